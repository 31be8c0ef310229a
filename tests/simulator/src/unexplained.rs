//! Errors that are not known to pass by waiting: one that does pass, and one that a record causes each time.

use crate::Rule;
use crate::commit::{InsertRequest, Sent};
use crate::world::World;

impl World<'_> {
    /// What a host makes of an insert that broke off. The next sending does not meet the same error.
    pub fn passing_error(&mut self, request: &InsertRequest) -> Sent {
        if !request.is_first {
            return Sent::Unknown;
        }
        self.coverage.add("insert", "unknown error passes");
        let cause = "the server stumbles".to_owned();
        if self.keeps(Rule::RetryUnknownErrors) { Sent::Unexplained(cause) } else { Sent::Refused(cause) }
    }

    /// What it makes of a view that throws. Half of the blocks get a code that is on no list.
    pub fn view_error(&mut self, request: &InsertRequest) -> Sent {
        let cause = "the view throws".to_owned();
        if request.token.bytes().map(u32::from).sum::<u32>().is_multiple_of(2) {
            return Sent::Refused(cause);
        }
        self.coverage.add("insert", "unknown error lasts");
        if self.keeps(Rule::HaltOnUnknownErrors) { Sent::Unexplained(cause) } else { Sent::Unknown }
    }
}
