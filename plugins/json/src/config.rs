//! The options, as users write them.

use std::collections::BTreeMap;
use std::fmt;

use penstock_sdk::{Conversion, DateOrder, TimeUnit, serde_json};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::source::Source;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default)]
    pub columns: BTreeMap<String, Mapping>,
    #[serde(default)]
    pub filter: Conditions,
    pub explode: Option<Source>,
    pub keep_unknown: Option<String>,
    pub route: Option<Route>,
    #[serde(default)]
    pub tables: BTreeMap<String, TableSettings>,
    pub envelope: Option<bool>,
    time_unit: Option<TimeUnit>,
    time_zone: Option<String>,
    date_order: Option<DateOrder>,
    round: Option<bool>,
}

impl Settings {
    pub fn conversion(&self) -> Conversion {
        let Self { time_unit, date_order, round, .. } = *self;
        Conversion { time_unit, time_zone: self.time_zone.clone(), date_order, round }
    }
}

pub type Conditions = BTreeMap<String, serde_json::Value>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct TableSettings {
    pub columns: BTreeMap<String, Mapping>,
    pub filter: Conditions,
    pub explode: Option<Source>,
    pub keep_unknown: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub by: Source,
    #[serde(default)]
    pub to: BTreeMap<String, Names>,
    pub otherwise: Option<Names>,
}

/// A source alone, or with options.
pub struct Mapping {
    pub from: Option<Source>,
    pub conversion: Conversion,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FullMapping {
    from: Option<Source>,
    time_unit: Option<TimeUnit>,
    time_zone: Option<String>,
    date_order: Option<DateOrder>,
    round: Option<bool>,
}

// An untagged enum would not say what is wrong.
impl<'de> Deserialize<'de> for Mapping {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Mapping;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a path such as `user.id`, or options such as `{from: user.born, time_unit: ms}`")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Mapping, E> {
                Ok(Mapping { from: Some(text.parse().map_err(E::custom)?), conversion: Conversion::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Mapping, A::Error> {
                let FullMapping { from, time_unit, time_zone, date_order, round } =
                    FullMapping::deserialize(MapAccessDeserializer::new(map))?;
                Ok(Mapping { from, conversion: Conversion { time_unit, time_zone, date_order, round } })
            }
        }
        deserializer.deserialize_any(Either)
    }
}

/// One table, or a list of them.
pub struct Names(pub Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table, a list of tables, or `[]` for none")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Vec<String>, E> {
                Ok(vec![name.to_owned()])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Vec<String>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(names))
            }
        }
        deserializer.deserialize_any(Either).map(Self)
    }
}
