//! Finishing a block that may have been sent before: trust its token, or find proof, or halt.
//!
//! The order matters. The new ticket stops sendings from starting, the baselines wait for those that did start, and
//! so nothing but this host's own sending can change what the baselines and the proofs then show.

use std::collections::BTreeMap;
use std::time::Duration;

use super::copies::Copies;
use super::evidence::{Proof, Records};
use super::halt::HaltKind;
use super::in_flight::{InFlightBlock, Phase};
use super::ledger::{InsertState, PendingBlock, Target};
use super::machine::Machine;
use super::messages::{Action, BaselineRequest, BlockId, Built, Incident, ProofRequest, SEND_DEADLINE};
use super::prepare::{choose_shard, new_target};
use super::storage::KnownTable;
use super::trust::{Baseline, Doubt, TokenScope};

/// A table that is filled from another may read a replica that lags, and so need another turn.
const FILLS_PER_STORE: usize = 4;
const REDEFINED: &str = "the table or its views have been redefined since";

pub(super) struct Sending {
    pub body: String,
    pub deadline: u64,
    pub max_parts: Option<u64>,
    pub only: Option<Records>,
    pub into: Option<String>,
    pub copies: Copies,
    pub token_scope: Option<TokenScope>,
    pub omit_gone_columns: bool,
    pub is_first: bool,
}

impl Sending {
    /// A sending that leans on no earlier one. `age` is that of the target's baseline.
    pub fn whole(target: &Target, age: Duration) -> Self {
        Self {
            body: target.body.clone(),
            deadline: target.baseline.server_time + (age + SEND_DEADLINE).as_secs(),
            max_parts: None,
            only: None,
            into: None,
            copies: target.baseline.copies(target.shard),
            token_scope: target.baseline.token_scope.clone(),
            omit_gone_columns: target.replay,
            is_first: false,
        }
    }
}

pub(super) struct ReplayEvidence {
    baselines: BTreeMap<String, Baseline>,
    baselines_at: Duration,
    trusts: BTreeMap<String, TokenTrust>,
    unanswered: usize,
    failed: bool,
}

enum TokenTrust {
    Unsent,
    Trusted { room: u64 },
    Doubted { doubt: Doubt, proof: Option<Proof> },
}

impl Machine {
    pub(super) fn begin_replay(&mut self, id: BlockId) {
        let in_flight = self.in_flight.get_mut(&id).expect("only a block in flight is replayed");
        if in_flight.has_landed() {
            in_flight.phase = Phase::Settling;
        } else if let Some(built) = &in_flight.built {
            in_flight.phase = Phase::TakingBaselines;
            let targets = &in_flight.block.plan.targets;
            self.actions.push(Action::TakeBaselines(BaselineRequest {
                block: id,
                token: in_flight.block.token.clone(),
                bodies: targets.iter().map(|target| &target.body).chain(built.rows.keys()).cloned().collect(),
                since: targets.iter().map(|target| target.baseline.server_time).min().unwrap_or(0),
            }));
        } else {
            in_flight.phase = Phase::Rebuilding;
            let topic_ids = self.view.topic_ids(&in_flight.block.ranges);
            self.actions.push(Action::Rebuild { block: id, pending: in_flight.block.clone(), topic_ids });
        }
    }

    pub(super) fn rebuilt(&mut self, id: BlockId, built: Option<Built>) {
        if built.is_none() {
            return self.retry(id);
        }
        self.in_flight_block(id).built = built;
        self.begin_replay(id);
    }

    /// `baselines` has every body that is planned or built.
    pub(super) fn took_baselines(&mut self, id: BlockId, baselines: Option<BTreeMap<String, Baseline>>) {
        let Some(mut baselines) = baselines else { return self.retry(id) };
        if self.must_wait_for_tables(id, &baselines) {
            return self.retry(id);
        }
        let storage = self.storage().cloned().unwrap_or_default();
        baselines.iter_mut().for_each(|(body, baseline)| storage.mark_lagging(body, baseline));
        let in_flight = self.in_flight.get_mut(&id).expect("an answer is for a block in flight");
        let repair_since = in_flight.block.plan.repair_since;
        // What a split takes out of a repair may be a dead letter already.
        let plan = &mut in_flight.block.plan;
        for (body, &rows) in in_flight.built.iter().flat_map(|built| &built.rows) {
            if repair_since.is_some() && plan.split.is_some() && plan.targets.iter().all(|it| it.body != *body) {
                let target = new_target(body, rows, &baselines[body], &mut self.random);
                plan.targets.push(Target { state: InsertState::Count, ..target });
            }
        }
        let since_repair = |body: &str, at: fn(&KnownTable) -> Option<u64>| {
            repair_since.is_some() && storage.tables.get(body).and_then(at) >= repair_since
        };
        let has_lost = |body: &str| since_repair(body, |table| table.lost_at);
        // Its rows may be in tables that are gone, or in none, as a new view is not fed the past.
        let is_redefined = |body: &str| since_repair(body, |table| table.redefined_at.checked_sub(1));
        for target in in_flight.block.plan.targets.iter_mut().filter(|it| is_redefined(&it.body) && !has_lost(&it.body))
        {
            target.state = InsertState::Landed;
        }
        // In a repair, rows from before a rewind can hide a loss, but cannot make it double any.
        let gone = self.settings.source.why_uncountable().or(lost_records(in_flight));
        let reloaded = in_flight.reloaded.clone();
        let counts_are_void = |body: &str| {
            let reloaded = reloaded.clone().filter(|_| repair_since.is_none() || has_lost(body));
            gone.clone().or(reloaded).or(is_redefined(body).then(|| REDEFINED.into()))
        };
        let mut evidence =
            ReplayEvidence { baselines, baselines_at: self.now, trusts: BTreeMap::new(), unanswered: 0, failed: false };
        for target in in_flight.block.plan.targets.iter().filter(|target| target.state != InsertState::Landed) {
            let trust = token_trust(in_flight, target, &evidence.baselines[&target.body]);
            if let TokenTrust::Doubted { .. } = trust {
                evidence.unanswered += 1;
                self.actions.push(Action::Prove(ProofRequest {
                    block: id,
                    token: in_flight.block.token.clone(),
                    body: target.body.clone(),
                    rows: rows_when_whole(in_flight, target),
                    ranges: in_flight.block.ranges.clone(),
                    then: target.baseline.clone(),
                    counts_are_void: counts_are_void(&target.body),
                    ticketed_at: in_flight.ticketed_at.unwrap_or(self.now),
                    may_be_running: !in_flight.ended.contains(&target.body)
                        && !in_flight.block.plan.is_unsent_repair(target),
                    repair_since,
                    has_lost_rows: has_lost(&target.body),
                }));
            }
            evidence.trusts.insert(target.body.clone(), trust);
        }
        self.await_proofs(id, evidence);
    }

    /// A token outlives the only copy of its part, so a replay without a quorum can succeed and insert nothing.
    ///
    /// And an inspection must have recorded a restart before new parts hide what it took, and a lone replica before
    /// it acknowledges a part whose first quorum can still fail.
    fn must_wait_for_tables(&mut self, id: BlockId, baselines: &BTreeMap<String, Baseline>) -> bool {
        let in_flight = &self.in_flight[&id];
        let open = in_flight.block.plan.targets.iter().filter(|target| target.state != InsertState::Landed);
        let mut open = open.map(|target| (&target.body, &baselines[&target.body]));
        let is_unrecorded = |(body, now): (&String, _)| {
            self.storage().is_some_and(|known| known.lacks_lone_replica(body, now) || !known.has_runs_of(body, now))
        };
        if self.inspects() && open.clone().filter(|(body, _)| self.inspects_table(body)).any(is_unrecorded) {
            self.inspector.want();
            return true;
        }
        open.any(|(body, now)| {
            !in_flight.unsent.contains(body) && now.stores.iter().any(|store| store.history.lacks_parts)
        })
    }

    pub(super) fn proved(&mut self, id: BlockId, body: String, found: Option<Proof>) {
        let Phase::Proving(mut evidence) =
            std::mem::replace(&mut self.in_flight_block(id).phase, Phase::TakingBaselines)
        else {
            panic!("a proof was answered that was not asked for");
        };
        evidence.unanswered -= 1;
        evidence.failed |= found.is_none();
        if let Some(TokenTrust::Doubted { proof, .. }) = evidence.trusts.get_mut(&body) {
            *proof = found;
        }
        self.await_proofs(id, evidence);
    }

    fn await_proofs(&mut self, id: BlockId, evidence: ReplayEvidence) {
        if evidence.unanswered > 0 {
            self.in_flight_block(id).phase = Phase::Proving(evidence);
        } else if evidence.failed {
            self.retry(id);
        } else {
            self.conclude(id, evidence);
        }
    }

    fn conclude(&mut self, id: BlockId, mut evidence: ReplayEvidence) {
        let (ticket, age) = (self.nonce(), self.now.saturating_sub(evidence.baselines_at));
        let in_flight = self.in_flight.get_mut(&id).expect("only a block in flight concludes");
        let built = in_flight.built.clone().expect("a block is built before its baselines are taken");
        let mut decision = ReplayDecision {
            token: in_flight.block.token.clone(),
            built: &built,
            is_repair: in_flight.block.plan.repair_since.is_some(),
            tables_filled: &in_flight.tables_filled,
            age,
            // `when_unsure: replay` accepts duplicates. It does not accept the loss of what Kafka no longer has.
            replay_when_unsure: self.settings.replay_when_unsure
                && (built.digest == in_flight.block.plan.digest || built.gone.is_none()),
            random: &mut self.random,
            sendings: Vec::new(),
            incidents: Vec::new(),
            unsure: Vec::new(),
        };
        let mut plan = in_flight.block.plan.clone();
        for target in &mut plan.targets {
            if let Some(trust) = evidence.trusts.remove(&target.body) {
                decision.decide(target, trust, &evidence.baselines[&target.body]);
            }
        }
        let ReplayDecision { mut sendings, incidents, unsure, .. } = decision;
        if !unsure.is_empty() {
            for (known, decided) in in_flight.block.plan.targets.iter_mut().zip(plan.targets) {
                if decided.state == InsertState::Landed {
                    *known = decided;
                }
            }
            return in_flight.halt(HaltKind::Unsure, unsure.join("; "));
        }
        // A split adds a body. So may a rebuild that differs, which counts unless the original landed whole.
        let is_replayed = incidents.iter().any(|incident| matches!(incident, Incident::UnsureReplay { .. }));
        let adds_bodies = built.digest == plan.digest || is_replayed || !sendings.is_empty();
        if plan.split.is_some() || (adds_bodies && plan.repair_since.is_none()) {
            for (body, &rows) in &built.rows {
                if plan.targets.iter().all(|target| target.body != *body) {
                    let target = new_target(body, rows, &evidence.baselines[body], &mut self.random);
                    sendings.push(Sending::whole(&target, age));
                    plan.targets.push(target);
                }
            }
            plan.digest = built.digest;
        }
        self.actions.extend(incidents.into_iter().map(Action::Report));
        if sendings.is_empty() {
            in_flight.block.plan = plan;
            self.send(id, sendings);
        } else {
            in_flight.phase =
                Phase::Recording { block: PendingBlock { ticket, plan, ..in_flight.block.clone() }, sendings };
        }
    }
}

fn token_trust(in_flight: &InFlightBlock, target: &Target, now: &Baseline) -> TokenTrust {
    let trust = if in_flight.unsent.contains(&target.body) {
        return TokenTrust::Unsent;
    } else if in_flight.built.as_ref().is_none_or(|built| built.digest != in_flight.block.plan.digest) {
        Err(Doubt::BytesDiffer)
    } else if in_flight.block.plan.repair_since.is_some() && target.state == InsertState::Count {
        Err(Doubt::PartsLost)
    } else if target.state == InsertState::Count {
        Err(Doubt::PartlySent)
    } else {
        let room = target.baseline.room_for_replay(now);
        room.and_then(
            |room| if in_flight.too_many_parts.contains(&target.body) { Err(Doubt::TooManyParts) } else { Ok(room) },
        )
    };
    trust.map_or_else(|doubt| TokenTrust::Doubted { doubt, proof: None }, |room| TokenTrust::Trusted { room })
}

/// A split adds dead letters, so an insert that finished before it proves nothing.
fn rows_when_whole(in_flight: &InFlightBlock, target: &Target) -> u64 {
    let built = in_flight.built.as_ref().filter(|built| built.digest == in_flight.block.plan.digest);
    built.and_then(|built| built.rows.get(&target.body)).map_or(target.rows, |&rows| rows.max(target.rows))
}

/// Why the rebuilt block may lack records that still have to land. Compaction takes none such away.
fn lost_records(in_flight: &InFlightBlock) -> Option<String> {
    let plan = &in_flight.block.plan;
    let built = in_flight.built.as_ref().filter(|built| built.digest != plan.digest)?;
    let is_new = |body: &String| plan.targets.iter().all(|target| target.body != *body);
    let moved = built.rows.keys().any(is_new).then(|| "the plugin now sends rows elsewhere".to_owned());
    built.gone.clone().or(moved)
}

struct ReplayDecision<'a> {
    token: String,
    built: &'a Built,
    is_repair: bool,
    tables_filled: &'a BTreeMap<String, usize>,
    age: Duration,
    replay_when_unsure: bool,
    random: &'a mut fastrand::Rng,
    sendings: Vec<Sending>,
    incidents: Vec<Incident>,
    unsure: Vec<String>,
}

impl ReplayDecision<'_> {
    fn decide(&mut self, target: &mut Target, trust: TokenTrust, now: &Baseline) {
        let (token, body) = (self.token.clone(), target.body.clone());
        match trust {
            TokenTrust::Unsent => {
                self.rebase(target, now);
                self.send_whole(target, |sending| sending);
            }
            // The deadline runs from the baselines, which are what the trust rests on.
            TokenTrust::Trusted { room } => {
                let deadline = now.server_time + SEND_DEADLINE.as_secs();
                let (copies, token_scope) = (now.copies(target.shard), now.token_scope.clone());
                self.send_whole(target, |sending| Sending {
                    deadline,
                    max_parts: Some(room),
                    copies,
                    token_scope,
                    ..sending
                });
            }
            TokenTrust::Doubted { doubt, proof: Some(Proof::Missing(records)) }
                if records.values().any(|r| !r.is_empty()) =>
            {
                self.send_missing(target, now, &doubt, records, None);
            }
            TokenTrust::Doubted { doubt, proof: Some(Proof::MissingFrom(table, records)) }
                if self.tables_filled.get(&body).is_none_or(|&done| done < FILLS_PER_STORE * now.stores.len()) =>
            {
                self.send_missing(target, now, &doubt, records, Some(table));
            }
            TokenTrust::Doubted { doubt, proof: Some(Proof::Landed | Proof::Missing(_)) } => {
                let proved = Incident::Proved { token, body, doubt: doubt.to_string(), missing: 0 };
                self.incidents.extend((!self.is_repair).then_some(proved));
                target.baseline = now.clone();
                target.state = InsertState::Landed;
            }
            TokenTrust::Doubted { doubt, .. } if target.replay || self.replay_when_unsure => {
                self.incidents.push(Incident::UnsureReplay { token, body, doubt: self.explain(&doubt) });
                self.rebase(target, now);
                if doubt.risks_loss() {
                    target.salt = Some(self.random.u64(..));
                }
                self.send_whole(target, |sending| sending);
            }
            TokenTrust::Doubted { doubt, proof } => {
                let why = match proof {
                    Some(Proof::None(why)) => why,
                    Some(Proof::MissingFrom(table, _)) => format!("{table} does not keep the rows that it is given"),
                    _ => String::new(),
                };
                self.unsure.push(format!("{}, and there is no proof of what landed: {why}", self.explain(&doubt)));
            }
        }
        // The operator's leave is for one replay.
        target.replay = false;
    }

    fn send_missing(
        &mut self,
        target: &mut Target,
        now: &Baseline,
        doubt: &Doubt,
        only: Records,
        into: Option<String>,
    ) {
        let (token, body, missing) = (self.token.clone(), target.body.clone(), only.values().map(Vec::len).sum());
        self.incidents.push(match self.is_repair {
            true => Incident::Repaired { token, body, missing },
            false => Incident::Proved { token, body, doubt: doubt.to_string(), missing },
        });
        self.rebase(target, now);
        target.salt = Some(self.random.u64(..));
        target.state = InsertState::Count;
        // A view's target gets its rows on whichever shard has their source.
        let copies = now.copies(target.shard.filter(|_| into.is_none()));
        self.sendings.push(Sending { only: Some(only), into, copies, ..Sending::whole(target, self.age) });
    }

    /// A replay cannot bring back what Kafka has lost, so whoever chooses one must be told.
    fn explain(&self, doubt: &Doubt) -> String {
        match (doubt, &self.built.gone) {
            (Doubt::BytesDiffer, Some(gone)) => format!("{doubt} ({gone})"),
            _ => doubt.to_string(),
        }
    }

    fn rebase(&mut self, target: &mut Target, now: &Baseline) {
        // The chosen shard may be gone.
        if target.baseline.random_shards != now.random_shards {
            target.shard = choose_shard(&now.random_shards, self.random);
        }
        target.baseline = now.clone();
    }

    fn send_whole(&mut self, target: &mut Target, adjust: impl FnOnce(Sending) -> Sending) {
        if let Some(&rows) = self.built.rows.get(&target.body) {
            target.rows = rows;
            target.state = InsertState::Token;
            self.sendings.push(adjust(Sending::whole(target, self.age)));
        } else {
            target.state = InsertState::Landed;
        }
    }
}
