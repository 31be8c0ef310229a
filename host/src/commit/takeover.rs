//! Pending blocks that this host does not hold: wait for their holder, then take them over.

use std::collections::BTreeMap;
use std::time::Duration;

use super::flight::Flight;
use super::ledger::Nonce;
use super::machine::Machine;
use super::messages::{Action, BlockId, Incident};

const FIRST_PATIENCE: Duration = Duration::from_millis(500);
const LONGEST_PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Watch {
    ticket: Option<Nonce>,
    since: Duration,
    /// How long a ticket may stand before it is taken. Each ticket lost raises it, so that of two owners
    /// one soon leaves the other time enough to finish.
    patience: Duration,
}

impl Machine {
    pub(super) fn follow_pending_blocks(&mut self) {
        // Hosts leave their group while paused, so then every block is everyone's to finish.
        let (paused, halted) = (self.view.is_paused(), self.view.halt().is_some());
        let mut tickets = BTreeMap::new();
        for (id, stamped) in &self.view.partitions {
            let Some(share) = &stamped.row.pending else { continue };
            let is_held = self.flights.values().any(|flight| flight.block.token == share.token);
            if !is_held && !halted && (paused || self.seats.contains_key(id)) {
                tickets.entry(share.token.clone()).or_insert(share.ticket);
            }
        }
        self.watches.retain(|token, _| tickets.contains_key(token));
        for (token, ticket) in tickets {
            let fresh = Watch { ticket: None, since: self.now, patience: FIRST_PATIENCE };
            let watch = self.watches.entry(token.clone()).or_insert(fresh);
            if watch.ticket.replace(ticket) != Some(ticket) {
                watch.since = self.now;
            }
            let (patience, due_at) = (watch.patience, watch.since + watch.patience);
            if self.is_due(due_at) {
                self.take_over(token, patience);
            }
        }
    }

    fn take_over(&mut self, token: String, patience: Duration) {
        let Some(block) = self.view.pending_block(&token) else { return };
        self.watches.remove(&token);
        self.actions.push(Action::Report(Incident::TookOver { token, ranges: block.ranges.clone() }));
        let (id, ticket) = (BlockId(self.number()), self.nonce());
        self.flights.insert(id, Flight::taken_over(block, ticket, patience));
    }

    pub(super) fn lost_ticket(&mut self, flight: &Flight) {
        let token = flight.block.token.clone();
        let patience = (flight.patience.max(FIRST_PATIENCE) * 4).min(LONGEST_PATIENCE);
        self.watches.insert(token.clone(), Watch { ticket: None, since: self.now, patience });
        self.actions.push(Action::Report(Incident::LostTicket { token }));
    }
}
