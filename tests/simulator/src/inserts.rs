//! An insert's life: the network, the guard, then one part after another.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Rule;
use crate::checker::Failure;
use crate::clickhouse::{Body, Part, Sink, TABLES};
use crate::commit::{Copies, Event, InsertRequest, Sent, TokenScope, query_id};
use crate::host::Caller;
use crate::kafka::Record;
use crate::world::{Ms, Task, World};

const QUORUM_TIMEOUT: Ms = 10_000;

pub struct Insert {
    request: InsertRequest,
    /// `None` once nobody waits for the answer.
    caller: Option<Caller>,
    /// Each table partition, with its rows.
    parts: Vec<(usize, Vec<Record>)>,
}

pub struct Running {
    insert: Insert,
    pub server: usize,
    pub query_id: String,
    tables: std::ops::Range<usize>,
    parts_done: usize,
}

impl Running {
    /// Whether it counts on the tokens of an earlier sending.
    pub fn is_replay(&self) -> bool {
        self.insert.request.max_parts.is_some()
    }

    /// The next part's table, token and rows. A token counts once in each table partition, whatever the rows.
    fn next_part(&self) -> Option<(usize, u64, &[Record])> {
        let parts = &self.insert.parts;
        let (table, part) = (self.tables.start + self.parts_done / parts.len(), self.parts_done % parts.len());
        let (table_partition, rows) = &parts[part];
        self.tables.contains(&table).then_some((table, self.token(*table_partition), rows))
    }

    fn token(&self, table_partition: usize) -> u64 {
        xxh3_64_with_seed(self.insert.request.insert_token.as_bytes(), table_partition as u64)
    }
}

impl World<'_> {
    pub fn send_insert(&mut self, caller: Caller, mut request: InsertRequest) {
        let (body, held) = (Body::named(&request.body), &self.hosts[caller.host].blocks[&request.block]);
        let is_wanted = |record: &&Record| {
            let id = &self.kafka.logs[record.partition].id;
            request
                .only
                .as_ref()
                .is_none_or(|only| only.get(id).is_some_and(|offsets| offsets.contains(&record.offset)))
        };
        let mut parts: BTreeMap<usize, Vec<Record>> = BTreeMap::new();
        for record in held.rows(body).filter(is_wanted) {
            parts.entry(held.table_partition(record)).or_default().push(*record);
        }
        let parts = Vec::from_iter(parts);
        assert!(!parts.is_empty(), "an empty body would never meet the guard");
        if !self.keeps(Rule::Quorum) {
            request.copies = Copies::One;
        } else if !self.keeps(Rule::RepairOnlyMissing) {
            request.into = None;
        } else if !self.keeps(Rule::Token) {
            request.insert_token = self.random.u64(..).to_string();
        } else if !self.keeps(Rule::NewToken) {
            request.insert_token = request.token.clone();
        } else if !self.keeps(Rule::SameShard) {
            request.shard = request.shard.map(|_| self.random.u32(1..=2));
        }
        let passage = self.passage();
        if let Some(timeout) = passage.gives_up {
            let event = self.inserted(&request, Sent::Unknown);
            self.answer(caller, timeout, event);
        }
        if let Some(delay) = passage.arrives {
            if passage.gives_up.is_some_and(|timeout| timeout < delay) {
                self.insert_is_late();
            }
            let insert = Insert { request, caller: passage.gives_up.is_none().then_some(caller), parts };
            self.travelling += 1;
            self.after(delay, Task::Arrive(Box::new(insert)));
        }
        self.tempt_fate(1);
    }

    pub fn insert_arrives(&mut self, insert: Insert) {
        self.travelling -= 1;
        let (server, request) = (self.balance(), &insert.request);
        let query_id = query_id(&request.token, &request.body);
        if let Some(why) = self.obstacle(server, request, &query_id) {
            self.coverage.add("insert", why);
            return self.reply(&insert, Sent::NotStarted);
        }
        if request.max_parts.is_some_and(|most| insert.parts.len() as u64 > most) {
            self.coverage.add("insert", "no room in the window");
            return self.reply(&insert, Sent::TooManyParts);
        }
        self.trace(format_args!("STARTED on server {server}: {request:?}"));
        let all = Body::named(&request.body).tables();
        let tables =
            request.shard.map_or(all.clone(), |shard| all.start + shard as usize - 1..all.start + shard as usize);
        let alone = request.into.as_ref().map(|table| table.parse().expect("a store is named by its number"));
        let tables = alone.map_or(tables, |table: usize| table..table + 1);
        self.clickhouse.inserts += 1;
        let number = self.clickhouse.inserts;
        self.clickhouse.running.insert(number, Running { insert, server, query_id, tables, parts_done: 0 });
        self.schedule_part(number);
    }

    fn obstacle(&self, server: usize, request: &InsertRequest, query_id: &str) -> Option<&'static str> {
        let row = self.ledger.row_as_of(&request.partition, self.clickhouse.ledger_as_of(server, self.now));
        let pending = row.and_then(|row| row.pending.as_ref());
        let has_ticket = pending.is_some_and(|share| share.token == request.token && share.ticket == request.ticket);
        if self.now < self.ledger_down_until(server) {
            Some("server down")
        } else if self.clickhouse.running.values().any(|other| other.server == server && other.query_id == query_id) {
            Some("query id in use")
        } else if !has_ticket && self.keeps(Rule::GuardTicket) {
            Some("ticket refused")
        } else if self.now / 1000 > request.deadline && self.keeps(Rule::GuardDeadline) {
            Some("deadline passed")
        } else if request
            .token_scope
            .as_ref()
            .is_some_and(|it| *it != TokenScope::Server(self.clickhouse.servers[0].starts.to_string()))
        {
            Some("server restarted")
        } else if request.copies == Copies::Quorum && self.active_replicas() < 2 {
            Some("too few replicas")
        } else {
            None
        }
    }

    fn schedule_part(&mut self, number: u64) {
        let delay = if self.befalls("stalled insert", 4) { self.random.u64(..5000) } else { self.random.u64(1..5) };
        self.after(delay, Task::Part(number));
    }

    pub fn write_part(&mut self, number: u64) -> Result<(), Failure> {
        let Some(mut running) = self.clickhouse.running.remove(&number) else { return Ok(()) };
        let Some((table, token, rows)) = running.next_part() else {
            if running.insert.request.copies == Copies::Quorum {
                match self.quorum_at(&running) {
                    Some(at) if at <= self.now => {}
                    Some(at) if at < self.now + QUORUM_TIMEOUT => {
                        self.clickhouse.running.insert(number, running);
                        self.after(at - self.now, Task::Part(number));
                        return Ok(());
                    }
                    _ => {
                        self.coverage.add("insert", "no quorum");
                        self.reply(&running.insert, Sent::Unknown);
                        return Ok(());
                    }
                }
            }
            // The log counts the rows of views too.
            let rows = running.insert.parts.iter().map(|(_, rows)| (rows.len() * running.tables.len()) as u64).sum();
            let logged = running.insert.request.into.is_none().then_some((running.query_id, rows));
            self.clickhouse.servers[running.server].query_log.extend(logged);
            self.coverage.add("insert", "finished");
            self.reply(&running.insert, Sent::Landed);
            return Ok(());
        };
        if TABLES[table] == Sink::View && rows.iter().any(|record| self.clickhouse.refuses(record)) {
            let sent = self.view_error(&running.insert.request);
            self.reply(&running.insert, sent);
            return Ok(());
        } else if self.befalls("partial insert", 4) {
            let sent = self.passing_error(&running.insert.request);
            self.reply(&running.insert, sent);
            return Ok(());
        }
        if self.clickhouse.tables[table].log_token(token, self.now, self.scenario.replicated) {
            self.trace(format_args!("WROTE to {:?}: {rows:?}", TABLES[table]));
            let rows = rows.iter().map(|record| Ok((*record, self.checker.landed(record, TABLES[table])?)));
            let (rows, holder) = (rows.collect::<Result<_, _>>()?, running.server);
            let awaits_quorum = running.insert.request.copies == Copies::Quorum && self.active_replicas() == 2;
            let part = Part { at: self.now, token, rows, holder, copied_at: self.copied_at(holder), awaits_quorum };
            self.clickhouse.tables[table].parts.push(part);
        } else {
            self.coverage.add("insert", "part deduplicated");
            if running.insert.request.copies == Copies::One {
                let parts = self.clickhouse.tables[table].parts.iter_mut();
                parts.filter(|part| part.token == token).for_each(|part| part.awaits_quorum = false);
            }
        }
        running.parts_done += 1;
        self.clickhouse.running.insert(number, running);
        self.schedule_part(number);
        Ok(())
    }

    /// When both replicas have all the parts with the insert's tokens. `None` if they are still looking for one.
    fn quorum_at(&self, running: &Running) -> Option<Ms> {
        let tokens: Vec<_> = running.insert.parts.iter().map(|(partition, _)| running.token(*partition)).collect();
        let tables = &self.clickhouse.tables[running.tables.clone()];
        let mut orphans = tables.iter().flat_map(|table| &table.orphans);
        let is_lacking = orphans.any(|it| tokens.contains(&it.token) && (it.until > self.now || it.awaited_quorum));
        let parts = tables.iter().flat_map(|table| &table.parts).filter(|part| tokens.contains(&part.token));
        (!is_lacking).then(|| parts.map(|part| part.copied_at).max().unwrap_or(0))
    }

    /// Ends the inserts that run on a server. One that is killed may have logged a token and not yet its part.
    pub fn end_inserts(&mut self, server: usize, is_killed: bool) {
        let ended: Vec<_> = self.clickhouse.running.extract_if(.., |_, running| running.server == server).collect();
        for (_, running) in ended {
            if let Some((table, token, _)) = running.next_part()
                && is_killed
                && !self.scenario.replicated
                && self.clickhouse.tables[table].log_token(token, self.now, false)
            {
                self.coverage.add("insert", "token kept and part lost");
            }
            self.reply(&running.insert, Sent::Unknown);
        }
    }

    fn reply(&mut self, insert: &Insert, sent: Sent) {
        if let Some(caller) = insert.caller {
            let (delay, event) = (self.latency(), self.inserted(&insert.request, sent));
            self.answer(caller, delay, event);
        }
    }

    fn inserted(&self, request: &InsertRequest, sent: Sent) -> Event {
        let sent = match sent {
            Sent::Unknown if !self.keeps(Rule::ErrorsMayLand) => Sent::NotStarted,
            Sent::Unknown if !self.keeps(Rule::SettleAfterSuccess) => Sent::Landed,
            sent => sent,
        };
        // The request for it may fail.
        let is_recounted = request.recount && sent == Sent::Landed && !self.now.is_multiple_of(16);
        let after = is_recounted.then(|| Box::new(self.baseline(Body::named(&request.body), self.now)));
        Event::Inserted { block: request.block, body: request.body.clone(), sent, after }
    }
}
