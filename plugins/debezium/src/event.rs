//! A change event's envelope.

use penstock_formats::Reason;
use penstock_formats::datum::{self, Datum, Visit};
use penstock_formats::source::{Source, text_of};
use penstock_sdk::Value;

use crate::placeholder;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Snapshot,
    Create,
    Update,
    Delete,
    Truncate,
    /// From `pg_logical_emit_message`.
    Message,
}

const OPS: [Op; 6] = [Op::Snapshot, Op::Create, Op::Update, Op::Delete, Op::Truncate, Op::Message];

impl Op {
    pub fn letter(self) -> &'static str {
        ["r", "c", "u", "d", "t", "m"][self as usize]
    }
}

pub struct Event<'a> {
    pub envelope: &'a dyn Datum,
    pub op: Op,
}

impl<'a> Event<'a> {
    pub fn new(envelope: &'a dyn Datum) -> Result<Self, Reason> {
        let mut op = None;
        envelope.each(&mut |key, member| {
            if key == Value::Text("op") {
                let form = member.form()?;
                let letter = form.value().and_then(text_of).unwrap_or_default();
                let known = OPS.into_iter().find(|op| op.letter() == letter);
                op = Some(
                    known
                        .ok_or_else(|| Reason::new(format!("the event's `op` is `{letter:.20}`, which is unknown")))?,
                );
            }
            Ok(())
        })?;
        let no_op = "it is not a change event, as it has no `op`. Leave Debezium's heartbeat, schema and transaction \
            topics out of `topics`, and do not flatten events with ExtractNewRecordState";
        Ok(Self { envelope, op: op.ok_or_else(|| Reason::new(no_op))? })
    }

    pub fn before(&self, visit: &mut Visit) -> Result<(), Reason> {
        let lacking = "the event has no `before`. In PostgreSQL, set the table's REPLICA IDENTITY to FULL";
        if self.image("before", visit)? { Ok(()) } else { Err(Reason::new(lacking)) }
    }

    pub fn after(&self, visit: &mut Visit) -> Result<(), Reason> {
        if self.image("after", visit)? { Ok(()) } else { Err(Reason::new("the event has no `after`")) }
    }

    /// Whether the event has it.
    fn image(&self, name: &str, visit: &mut Visit) -> Result<bool, Reason> {
        let mut is_found = false;
        self.envelope.each(&mut |key, member| match key {
            Value::Text(key) if key == name && !is_found => match member.form()? {
                datum::Form::Object => {
                    is_found = true;
                    visit(member)
                }
                form if form.is_null() => Ok(()),
                _ => Err(Reason::new(format!("the event's `{name}` is not a row"))),
            },
            _ => Ok(()),
        })?;
        Ok(is_found)
    }

    /// Such as `postgresql` or `mysql`.
    pub fn connector(&self) -> Result<Option<String>, Reason> {
        datum::text_at(self.envelope, &["source".into(), "connector".into()])
    }

    /// Fails if the source leads to a placeholder.
    pub fn refuse_placeholder(&self, source: &Source) -> Result<(), Reason> {
        let Source::Value(path) = source else { return Ok(()) };
        match path.0.split_first() {
            Some((first, rest)) if first == "_event" => placeholder::refuse_in_event(self.envelope, rest),
            _ => self.image("after", &mut |row| placeholder::refuse_in(row, &path.0)).map(drop),
        }
    }

    /// What filters and routes compare. `None` if the source lies outside the event.
    pub fn text(&self, source: &Source) -> Option<Result<Option<String>, Reason>> {
        let Source::Value(path) = source else { return None };
        Some(match path.0.split_first() {
            Some((first, rest)) if first == "_event" => datum::text_at(self.envelope, rest),
            Some((first, [])) if first == "_op" => Ok(Some(self.op.letter().to_owned())),
            _ => {
                let (name, mut text) = (if self.op == Op::Delete { "before" } else { "after" }, None);
                self.image(name, &mut |row| datum::text_at(row, &path.0).map(|found| text = found)).map(|_| text)
            }
        })
    }
}
