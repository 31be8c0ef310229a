//! An exception that is on no list counts as an outage, but only for a short while.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::code;
use super::error::Error;
use crate::commit::UNEXPLAINED_LIMIT;

/// When each step first and last met each code that is on no list.
#[derive(Default)]
pub struct UnknownCodes(Mutex<BTreeMap<(String, u32), (Instant, Instant)>>);

impl UnknownCodes {
    /// Longer than the wait between two tries of a step.
    const FORGET_AFTER: Duration = Duration::from_secs(120);

    /// Makes an outage of such an exception, until it has lasted too long for one.
    pub fn judge(&self, step: &str, error: Error, now: Instant) -> Error {
        match error {
            Error::Exception { code, message } if !code::is_transient(code, &message) && !code::is_refusal(code) => {
                let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                seen.retain(|_, (_, last)| now.duration_since(*last) < Self::FORGET_AFTER);
                let (first, last) = seen.entry((step.to_owned(), code)).or_insert((now, now));
                *last = now;
                if now.duration_since(*first) < UNEXPLAINED_LIMIT {
                    Error::Unexplained { code, message }
                } else {
                    Error::Exception { code, message }
                }
            }
            error => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_code_is_an_outage_only_for_a_while() {
        let (codes, began) = (UnknownCodes::default(), Instant::now());
        let is_outage_at = |seconds| {
            let error = Error::answered("Code: 12345. DB::Exception: new");
            codes.judge("read", error, began + Duration::from_secs(seconds)).is_outage()
        };
        assert_eq!([0, 19, 21, 100, 400].map(is_outage_at), [true, true, false, false, true]);
    }
}
