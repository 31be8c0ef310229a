//! Which topics exist.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::timeout;
use crate::kafka::client::Client;
use crate::kafka::error::Error;
use crate::kafka::ffi::admin::{self, TopicDescription};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: String,
    pub partitions: i32,
}

/// Of all topics that the user may see, or of one. This also renews the client's cache of leaders.
pub fn names(client: &Client, only: Option<&str>) -> Result<Vec<String>, Error> {
    let metadata = client.native.fetch_metadata(only, timeout::current(client)).map_err(|error| {
        let code = error.rdkafka_error_code().unwrap_or(Code::InvalidArgument);
        timeout::explain(client, "list Kafka's topics", code, &code.to_string())
    })?;
    *client.connection_error() = None;
    Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
}

/// Leaves out topics that do not exist. The names must be distinct.
pub fn describe(client: &Client, names: &[String]) -> Result<BTreeMap<String, Topic>, Error> {
    let mut topics = BTreeMap::new();
    if names.is_empty() {
        return Ok(topics);
    }
    let request = admin::describe_topics(client.handle(), names, timeout::longest(client))?;
    for TopicDescription { name, id, partitions, failure } in
        timeout::wait_for(client, "describe Kafka's topics", &request)?
    {
        match failure {
            Some((Code::UnknownTopicOrPartition, _)) => {}
            Some((code, detail)) => return Err(Error::answer(&format!("describe topic `{name}`"), code, &detail)),
            None => {
                // As Kafka's own tools print it.
                let id = URL_SAFE_NO_PAD.encode(id.as_flattened());
                topics.insert(name, Topic { id, partitions: partitions as i32 });
            }
        }
    }
    Ok(topics)
}
