//! Which functions give the same value in a replay. One that is not known to do so counts as unstable.
//!
//! The server writes out the body of a SQL function where it stores a table or view, so only its own functions and
//! executable ones are ever met.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::clickhouse::client::{Client, Error, Request};

/// For servers such as 25.8, whose `system.functions` has no column `deterministic`: what 26.11 says in it.
const DETERMINISTIC: &str = include_str!("deterministic_functions.txt");

/// The server calls these non-deterministic, as they multiply rows or differ between servers that are set up apart.
/// `toDate` depends on the time zone just as much.
const REPEATABLE: &[&str] = &["arrayJoin", "timezone", "serverTimezone"];
/// Deterministic in 25.8, and gone from 26.11.
const RETIRED: &[&str] =
    &["snowflakeToDateTime", "snowflakeToDateTime64", "dateTimeToSnowflake", "dateTime64ToSnowflake"];
/// Some versions call these deterministic.
const UNREPEATABLE: &[&str] = &["tid", "arrayShuffle", "arrayPartialShuffle", "arrayRandomSample"];
/// Written like calls, but not listed as functions.
const SYNTAX: &[&str] =
    &["APPLY", "COLUMNS", "CUBE", "EXCEPT", "NOT", "REPLACE", "ROLLUP", "exists", "grouping", "lambda", "untuple"];
const OF_THE_INSERT: &str = "now now64 nowInBlock nowInBlock64 today yesterday UTCTimestamp localtime hostName FQDN \
    serverUUID version currentUser currentDatabase queryID initialQueryID initialQueryStartTime";

// The server says nothing of aggregate functions.
const AGGREGATES: &str = "count min max sum sumWithOverflow uniqExact groupBitAnd groupBitOr groupBitXor groupBitmap \
    groupArraySorted minMappedArrays maxMappedArrays sumMappedArrays quantileExact quantileExactLow quantileExactHigh \
    singleValueOrNull";
const ORDERED_AGGREGATES: &str = "any anyLast anyHeavy any_respect_nulls anyLast_respect_nulls argMin argMax avg \
    avgWeighted uniq groupArray groupUniqArray first_value last_value nth_value row_number rank denseRank lag lead \
    lagInFrame leadInFrame";
const COMBINATORS: &str = "SimpleState State Merge If Array Map ForEach Distinct OrDefault OrNull Resample Tuple";
const ORDERED_COMBINATORS: &str = "ArgMin ArgMax";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Determinism {
    Deterministic,
    /// The same rows give the same value.
    Aggregate,
    /// The same rows in the same order do.
    OrderedAggregate,
    /// It may sample its rows.
    OtherAggregate,
    /// It says when, where or by whom the insert is run.
    OfTheInsert,
    Unstable,
}

impl Determinism {
    pub fn is_aggregate(self) -> bool {
        matches!(self, Self::Aggregate | Self::OrderedAggregate | Self::OtherAggregate)
    }
}

#[derive(Default)]
pub struct Functions {
    by_name: BTreeMap<String, Determinism>,
    /// Those that may be written in any case.
    by_lower_case: BTreeMap<String, Determinism>,
}

#[derive(Default, Deserialize)]
struct Listed {
    name: String,
    is_aggregate: u8,
    case_insensitive: u8,
    alias_to: String,
    deterministic: Option<u8>,
}

impl Functions {
    pub(super) async fn read(client: &Client, step: &str) -> Result<Self, Error> {
        let sql = "SELECT COLUMNS('^(name|is_aggregate|case_insensitive|alias_to|deterministic)$') \
                   FROM system.functions WHERE origin = 'System'";
        let listed: Vec<Listed> = client.rows(Request::new(step, sql)).await?;
        if listed.is_empty() {
            return Err(Error::Unavailable("ClickHouse listed no functions".into()));
        }
        Ok(Self::new(&listed))
    }

    fn new(listed: &[Listed]) -> Self {
        let server_says = listed.iter().any(|function| function.deterministic.is_some());
        let bundled: BTreeSet<_> = DETERMINISTIC.lines().chain(RETIRED.iter().copied()).collect();
        let mut functions = Self::default();
        for function in listed {
            let name = if function.alias_to.is_empty() { &function.name } else { &function.alias_to }.as_str();
            let is_deterministic = if server_says { function.deterministic == Some(1) } else { bundled.contains(name) };
            let is_in = |list: &str| list.split(' ').any(|known| known == name);
            let determinism = match function.is_aggregate {
                0 if REPEATABLE.contains(&name) => Determinism::Deterministic,
                0 if is_deterministic && !UNREPEATABLE.contains(&name) => Determinism::Deterministic,
                0 if is_in(OF_THE_INSERT) => Determinism::OfTheInsert,
                0 => Determinism::Unstable,
                _ if is_in(AGGREGATES) => Determinism::Aggregate,
                _ if is_in(ORDERED_AGGREGATES) => Determinism::OrderedAggregate,
                _ => Determinism::OtherAggregate,
            };
            functions.by_name.insert(function.name.clone(), determinism);
            if function.case_insensitive != 0 {
                functions.by_lower_case.insert(function.name.to_ascii_lowercase(), determinism);
            }
        }
        functions
    }

    /// `None` if the server has no function of this name.
    pub fn listed(&self, name: &str) -> Option<Determinism> {
        self.by_name.get(name).or_else(|| self.by_lower_case.get(&name.to_ascii_lowercase())).copied()
    }

    /// Of a name that is written as a call, with any combinators.
    pub fn called(&self, name: &str) -> Determinism {
        if SYNTAX.contains(&name) {
            return Determinism::Deterministic;
        }
        self.listed(name).or_else(|| self.combined(name)).unwrap_or(Determinism::Unstable)
    }

    fn combined(&self, mut name: &str) -> Option<Determinism> {
        let mut least = Determinism::Aggregate;
        loop {
            let without = |list: &str| list.split(' ').find_map(|suffix| name.strip_suffix(suffix));
            let ordered = without(ORDERED_COMBINATORS);
            name = ordered.or_else(|| without(COMBINATORS))?;
            if ordered.is_some() {
                least = Determinism::OrderedAggregate;
            }
            if let Some(base) = self.listed(name).filter(|base| base.is_aggregate()) {
                return Some(base.max(least));
            }
        }
    }
}

#[cfg(test)]
impl Functions {
    /// As a server without the column `deterministic` lists them.
    pub fn sample() -> Self {
        let function = |name: &str, is_aggregate, alias_to: &str| Listed {
            name: name.into(),
            is_aggregate,
            case_insensitive: u8::from(["now", "user", "sum", "lcase"].contains(&name)),
            alias_to: alias_to.into(),
            deterministic: None,
        };
        let scalars = DETERMINISTIC.lines().chain(["now", "today", "rand", "dictGet", "arrayJoin", "version"]);
        let aggregates = ["sum", "min", "max", "count", "any", "groupArray", "groupArraySample"];
        let aliases = [("lcase", "lower"), ("user", "currentUser")].map(|(name, to)| function(name, 0, to));
        let listed = scalars.map(|name| function(name, 0, "")).chain(aggregates.map(|name| function(name, 1, "")));
        Self::new(&Vec::from_iter(listed.chain(aliases)))
    }
}

#[cfg(test)]
mod tests {
    use super::Determinism::*;
    use super::*;

    #[test]
    fn a_name_is_known_through_aliases_cases_and_combinators_or_else_unstable() {
        let functions = Functions::sample();
        for (name, determinism) in [
            ("toDate", Deterministic),
            ("LCASE", Deterministic),
            ("arrayJoin", Deterministic),
            ("NOW", OfTheInsert),
            ("SUMIfOrNull", Aggregate),
            ("minSimpleState", Aggregate),
            ("sumArgMinIf", OrderedAggregate),
            ("groupArrayArray", OrderedAggregate),
            ("groupArraySampleState", OtherAggregate),
            ("rand", Unstable),
            ("tid", Unstable),
            ("TODATE", Unstable),
            ("toDateIf", Unstable),
            ("sumAnew", Unstable),
            ("my_program", Unstable),
        ] {
            assert_eq!(functions.called(name), determinism, "{name}");
        }
    }
}
