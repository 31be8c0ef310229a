//! What went wrong with Kafka, and whether waiting will help.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::http::certificate_fault;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    outage: bool,
}

impl Error {
    /// False for a wrong password, certificate, ACL or option.
    pub fn is_outage(&self) -> bool {
        self.outage
    }

    pub(super) fn outage(message: impl Into<String>) -> Self {
        Self { message: message.into(), outage: true }
    }

    pub(super) fn refusal(message: impl Into<String>) -> Self {
        Self { message: message.into(), outage: false }
    }

    /// A broker's answer to a request. `doing` continues "cannot".
    pub(super) fn answer(doing: &str, code: Code, detail: &str) -> Self {
        let denied = |needs: &str| Self::refusal(format!("cannot {doing}: Kafka's ACLs deny it; allow {needs}"));
        match code {
            Code::TopicAuthorizationFailed => denied("Read on the topic"),
            Code::GroupAuthorizationFailed => denied("Read on the group"),
            Code::InvalidTopic
            | Code::InvalidGroupId
            | Code::InvalidSessionTimeout
            | Code::InconsistentGroupProtocol
            | Code::UnsupportedVersion
            | Code::UnsupportedFeature
            | Code::InvalidArgument => Self::refusal(format!("cannot {doing}: {detail}")),
            _ => Self::outage(format!("cannot {doing}: {detail}")),
        }
    }

    pub(super) fn from_code(doing: &str, code: Code) -> Self {
        Self::answer(doing, code, &code.to_string())
    }

    pub(super) fn from_library(doing: &str, error: &KafkaError) -> Self {
        Self::from_code(doing, error.rdkafka_error_code().unwrap_or(Code::InvalidArgument))
    }

    /// Why a connection failed, if that is what librdkafka reports. Its codes do not tell a refused handshake from
    /// one that was cut, so this reads the text.
    pub(super) fn connection(code: Code, text: &str) -> Option<Self> {
        if !matches!(code, Code::Authentication | Code::SSL | Code::BrokerTransportFailure | Code::Resolve) {
            return None;
        }
        let lower = text.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        if let Some(fault) = certificate_fault(text) {
            return Some(Self::refusal(format!("TLS with Kafka failed: {fault}; check the `ssl.*` options ({text})")));
        }
        let cause = if says(&["alert handshake failure", "alert protocol version", "wrong version number"]) {
            "Kafka refused the TLS handshake; check `security.protocol` and the client certificate"
        } else if code != Code::Authentication || says(&["disconnected", "transport failure", "timed out"]) {
            return Some(Self::outage(format!("cannot reach Kafka: {text}")));
        } else if says(&["unsupported sasl mechanism", "not valid in current sasl state"]) {
            "Kafka does not offer this SASL mechanism here; check `sasl.mechanism` and `security.protocol`"
        } else if says(&["invalid_token", "insufficient_scope"]) {
            "Kafka refused the OAuth token"
        } else {
            "Kafka refused the user name or password"
        };
        Some(Self::refusal(format!("{cause} ({text})")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handshake_that_is_cut_is_an_outage_and_one_that_is_refused_is_not() {
        for (code, text, outage) in [
            (Code::SSL, "SSL handshake failed: Disconnected: connecting to a PLAINTEXT broker listener?", true),
            (Code::SSL, "SSL handshake failed: error:0A000086:SSL routines::certificate verify failed", false),
            (Code::BrokerTransportFailure, "Receive failed: SSL routines::tlsv13 alert certificate required", false),
            (Code::BrokerTransportFailure, "Connect to ipv4#127.0.0.1:1 failed: Connection refused", true),
            (Code::Authentication, "SASL PLAIN mechanism handshake failed: Local: Broker transport failure", true),
            (Code::Authentication, "SASL authentication error: Invalid username or password", false),
        ] {
            assert_eq!(Error::connection(code, text).map(|error| error.is_outage()), Some(outage), "{text}");
        }
    }
}
