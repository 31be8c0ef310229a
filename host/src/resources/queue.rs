//! The memory of what one reader has fetched and not yet taken. It has an allowance, and borrows the rest from the
//! reserve.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::memory::{self, NoRoom, RESERVE, in_mib};
use super::reserve::{Claim, Ticket};
use super::{lock, plan};

/// Responses up to this size may be metadata, so they never wait.
const SMALL_RESPONSE: u64 = 64 << 10;
/// Well below the time after which librdkafka gives up on a request.
const RESPONSE_WAIT: Duration = Duration::from_secs(20);
/// For how long borrowed memory is kept though others wait for it.
const TURN: Duration = Duration::from_secs(1);

pub struct QueueMemory {
    record_overhead: u64,
    ticket: Ticket,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    allowance: u64,
    /// Of the allowance.
    used: u64,
    /// Of the reserve.
    borrowed: u64,
    /// Those of the holds that have borrowed.
    borrowing_batches: usize,
    borrowing_since: Option<Instant>,
    /// Since then.
    largest_record: u64,
    is_rereading: bool,
    /// Their count, and their bytes.
    envelopes: (u64, u64),
}

#[derive(Clone, Copy)]
pub struct BatchSize {
    pub packed: u64,
    pub unpacked: u64,
    pub records: u64,
}

impl QueueMemory {
    /// A queued record takes `record_overhead` beside its bytes.
    pub fn new(allowance: u64, record_overhead: u64) -> Arc<Self> {
        let state = Mutex::new(State { allowance, ..State::default() });
        Arc::new(Self { record_overhead, ticket: Ticket::unique(), state })
    }

    pub fn set_allowance(&self, allowance: u64) {
        lock(&self.state).allowance = allowance;
    }

    /// A block that is read again frees nothing until it is whole, so its batches must not wait for the budget.
    pub fn set_rereading(&self) {
        lock(&self.state).is_rereading = true;
    }

    /// The size of the largest record that may be queued, while the queue is over its allowance.
    pub fn largest_record(&self) -> Option<u64> {
        let state = lock(&self.state);
        state.borrowing_since.map(|_| state.largest_record)
    }

    /// How many of the batches are queued as one message, and their bytes.
    pub fn envelopes(&self) -> (u64, u64) {
        lock(&self.state).envelopes
    }

    /// Whether the queue should be dropped, and fetched again later.
    pub fn must_yield(&self) -> bool {
        let since = lock(&self.state).borrowing_since;
        since.is_some_and(|since| since.elapsed() > TURN) && RESERVE.is_contended()
    }

    /// A response that has begun to arrive cannot be refused, so this waits for room.
    pub fn hold_response(self: &Arc<Self>, bytes: u64) -> Hold {
        let (mut hold, rest) = self.within_allowance(bytes);
        if rest > 0 {
            if bytes > SMALL_RESPONSE {
                hold.claim.wait_for(self.ticket, rest.min(RESERVE.size()), RESPONSE_WAIT);
            }
            hold.claim.resize(rest);
            hold.note_claim();
        }
        if bytes > SMALL_RESPONSE {
            memory::expect_growth(bytes);
        }
        hold
    }

    /// For a batch that is about to be unpacked.
    pub fn hold_batch(self: &Arc<Self>, batch: BatchSize) -> Result<Hold, NoRoom> {
        let bytes = self.cost(batch);
        let (mut hold, rest) = self.within_allowance(bytes);
        if rest == 0 {
            memory::expect_growth(bytes);
            return Ok(hold);
        }
        let (reserve, with_response) = (RESERVE.size(), bytes + batch.packed);
        if with_response > reserve {
            return Err(too_large("a batch takes", with_response, " once it is unpacked"));
        }
        // One batch is enough to go on with. But a large one would never find the reserve spare.
        let is_needed = lock(&self.state).borrowing_batches == 0 || rest > reserve / 4;
        let is_granted = match is_needed {
            true => hold.claim.add_in_turn(self.ticket, rest),
            false => hold.claim.add_if_spare(rest),
        };
        if !is_granted {
            return Err(NoRoom::Yet);
        }
        memory::expect_growth(bytes);
        hold.is_borrowing_batch = true;
        lock(&self.state).borrowing_batches += 1;
        hold.note_claim();
        Ok(hold)
    }

    fn cost(&self, batch: BatchSize) -> u64 {
        batch.unpacked + batch.records * self.record_overhead
    }

    /// Holds as many of the bytes as the allowance has left, and gives the rest.
    fn within_allowance(self: &Arc<Self>, bytes: u64) -> (Hold, u64) {
        let own = lock(&self.state).take(bytes);
        let (queue, claim) = (self.clone(), RESERVE.claim());
        (Hold { queue, own, claim, noted: 0, is_borrowing_batch: false, envelope: None }, bytes - own)
    }
}

impl State {
    fn take(&mut self, wanted: u64) -> u64 {
        let bytes = wanted.min(self.allowance.saturating_sub(self.used));
        self.used += bytes;
        bytes
    }
}

fn too_large(what: &str, bytes: u64, when: &str) -> NoRoom {
    NoRoom::Ever(format!("{what} {}{when}, {}", in_mib(bytes), memory::remedy_for_batch(bytes)))
}

/// One buffer's bytes, counted until this is dropped.
#[must_use]
pub struct Hold {
    queue: Arc<QueueMemory>,
    own: u64,
    claim: Claim,
    /// How much of the claim the queue's state counts.
    noted: u64,
    is_borrowing_batch: bool,
    /// Its bytes, if it is one.
    envelope: Option<u64>,
}

impl Hold {
    /// Gives back what the batch turned out not to need. A large record is copied whole into a chunk, into columns
    /// and into a block, so it must also find room in the budget.
    pub fn settle(&mut self, batch: BatchSize, largest_record: impl FnOnce() -> u64) -> Result<(), NoRoom> {
        let bytes = self.queue.cost(batch);
        let own = self.own.min(bytes);
        lock(&self.queue.state).used -= std::mem::replace(&mut self.own, own) - own;
        self.claim.resize(bytes - own);
        self.note_claim();
        if self.claim.bytes() == 0 {
            lock(&self.queue.state).borrowing_batches -= usize::from(std::mem::take(&mut self.is_borrowing_batch));
            return Ok(());
        }
        let (largest, budget) = (largest_record(), memory::budget());
        if largest > plan::largest_record(budget.limit()) {
            return Err(too_large("a batch has a record of", largest, ""));
        }
        let mut state = lock(&self.queue.state);
        state.largest_record = state.largest_record.max(largest);
        let has_room = budget.used() <= (budget.limit() / 2).max(budget.limit() - largest);
        if largest <= state.allowance || has_room || state.is_rereading { Ok(()) } else { Err(NoRoom::Yet) }
    }

    /// For a batch whose records are queued as one message.
    pub fn note_envelope(&mut self, bytes: u64) {
        let (count, sum) = &mut lock(&self.queue.state).envelopes;
        (*count, *sum, self.envelope) = (*count + 1, *sum + bytes, Some(bytes));
    }

    /// Counts the records of a batch that lies in this response uncompressed.
    pub fn add_records(&mut self, records: u64, bytes: u64) {
        let overhead = records * self.queue.record_overhead;
        memory::expect_growth(overhead);
        let own = lock(&self.queue.state).take(overhead);
        self.own += own;
        self.claim.resize(self.claim.bytes() + overhead - own);
        self.note_claim();
        let mut state = lock(&self.queue.state);
        if state.borrowing_since.is_some() {
            state.largest_record = state.largest_record.max(bytes / records.max(1));
        }
    }

    fn note_claim(&mut self) {
        let noted = std::mem::replace(&mut self.noted, self.claim.bytes());
        if noted == self.noted {
            return;
        }
        let mut state = lock(&self.queue.state);
        state.borrowed = state.borrowed - noted + self.noted;
        if state.borrowed == 0 {
            (state.borrowing_since, state.largest_record) = (None, 0);
        } else {
            state.borrowing_since.get_or_insert_with(Instant::now);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.claim.resize(0);
        self.note_claim();
        let mut state = lock(&self.queue.state);
        state.used -= self.own;
        if let Some(bytes) = self.envelope {
            state.envelopes = (state.envelopes.0 - 1, state.envelopes.1 - bytes);
        }
        state.borrowing_batches -= usize::from(self.is_borrowing_batch);
    }
}
