//! What a plugin may ask the host for.

use bytes::Bytes;

/// The bytes behind a name, or why there is no such thing.
pub type Answer = Result<Bytes, String>;

/// A lookup that has no answer for now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Outage(pub String);

pub trait Lookups: Send + Sync {
    /// May block, for a bounded time.
    fn fetch(&self, name: &str) -> Result<Answer, Outage>;

    /// The answer, if no server has to be asked for it.
    fn cached(&self, _name: &str) -> Option<Answer> {
        None
    }
}
