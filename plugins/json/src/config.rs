//! The options, as users write them.

use std::collections::BTreeMap;

use penstock_formats::config::{ColumnOptions, Conditions};
use penstock_formats::source::Source;
use serde::Deserialize;

penstock_formats::settings!(Settings<TableSettings> {
    explode: Option<Source>,
    keep_unknown: Option<String>,
    envelope: Option<bool>,
});

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct TableSettings {
    pub columns: BTreeMap<String, ColumnOptions>,
    pub filter: Conditions,
    pub explode: Option<Source>,
    pub keep_unknown: Option<String>,
}
