//! Topics by name and by pattern.
//!
//! Patterns are matched here, because librdkafka and the brokers each have a dialect of their own, and the group
//! protocol would decide which one applies.

use std::collections::{BTreeMap, BTreeSet};

use regex::RegexSet;

use super::topics::{self, Topic};
use crate::kafka::client::Client;
use crate::kafka::error::Error;

const INTERNAL_TOPICS: [&str; 3] = ["__consumer_offsets", "__transaction_state", "__share_group_state"];

pub struct Subscription {
    names: BTreeSet<String>,
    patterns: RegexSet,
}

impl Subscription {
    pub fn new(entries: &[String]) -> Result<Self, Error> {
        let (patterns, names): (BTreeSet<_>, _) = entries.iter().cloned().partition(|entry| entry.starts_with('^'));
        let patterns =
            RegexSet::new(patterns).map_err(|cause| Error::refusal(format!("bad topic pattern: {cause}")))?;
        Ok(Self { names, patterns })
    }

    /// The topics that exist now.
    pub fn resolve(&self, client: &Client) -> Result<BTreeMap<String, Topic>, Error> {
        let mut names = self.names.clone();
        if !self.patterns.is_empty() {
            names.extend(topics::names(client, None)?.into_iter().filter(|name| self.matches(name)));
        }
        topics::describe(client, &Vec::from_iter(names))
    }

    /// The names that the config spells out.
    pub fn names(&self) -> &BTreeSet<String> {
        &self.names
    }

    /// Says what the config asks for in vain.
    pub fn missing(&self, found: &BTreeMap<String, Topic>) -> Option<String> {
        match self.names.iter().find(|name| !found.contains_key(*name)) {
            Some(name) => Some(format!("topic `{name}` does not exist")),
            None => found.is_empty().then(|| format!("no topic matches `{}`", self.patterns.patterns().join("` or `"))),
        }
    }

    fn matches(&self, name: &str) -> bool {
        self.patterns.is_match(name) && !INTERNAL_TOPICS.contains(&name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_a_prefix_and_never_kafkas_own_topics() {
        let subscription = Subscription::new(&[r"^logs\.\d".into(), "^_".into(), "a.b".into()]).unwrap();
        let names = ["logs.1", "logs.1.eu", "logs.x", "my.logs.1", "_audit", "__consumer_offsets", "axb"];
        let matched: Vec<_> = names.into_iter().filter(|name| subscription.matches(name)).collect();
        assert_eq!(matched, ["logs.1", "logs.1.eu", "_audit"]);
    }
}
