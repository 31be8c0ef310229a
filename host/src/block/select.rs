//! Decides which columns a body sends, and writes the SQL that gives absent values their defaults.
//!
//! A column that no row has is left out of the insert, so the server fills it. One that only some rows have is sent
//! with defaults of its type in the gaps; if it has a `DEFAULT`, a column of flags goes with it, and the expression is
//! evaluated in the `SELECT`, where aliases stand for the columns that it mentions.

use penstock_columns::Type;

use super::quote_name;
use super::wire::{self, cast};
use crate::config::WireFormat;
use crate::sandbox::import::{column_type, nested_groups};
use crate::schema::{Column, Table};

/// Which of a body's rows have a value in a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Given {
    Never,
    Sometimes,
    Always,
}

/// A column of the body itself.
#[derive(Clone, Debug)]
pub(super) struct Sent {
    pub name: String,
    pub ty: Type,
    /// Its place among the table's columns.
    pub column: usize,
    /// It holds 1 where the column has a value, instead of the values.
    pub is_flags: bool,
}

pub(super) struct Selection {
    pub sent: Vec<Sent>,
    pub with: String,
    pub selects: Vec<(String, String)>,
}

pub(super) struct Selector {
    pub table: Table,
    pub types: Vec<Type>,
    format: WireFormat,
    nested: Vec<Vec<usize>>,
    /// Starts the name of each sent column, and of none of the table's.
    prefix: String,
}

impl Selector {
    pub fn new(table: &Table, format: WireFormat) -> Result<Self, String> {
        let types = table.columns.iter().map(|column| column_type(table, column)).collect::<Result<Vec<_>, _>>()?;
        if types.is_empty() {
            return Err(format!("{} has no column that an insert can fill", table.name));
        }
        let nested = nested_groups(table.columns.iter().map(|column| column.name.as_str()).zip(&types));
        let mut prefix = String::from("sent_");
        while table.columns.iter().chain(&table.computed).any(|column| column.name.starts_with(&prefix)) {
            prefix.push('_');
        }
        Ok(Self { table: table.clone(), types, format, nested, prefix })
    }

    pub fn select(&self, mut given: Vec<Given>) -> Selection {
        // A body needs a column to have rows.
        if given.iter().all(|given| *given == Given::Never) {
            given[0] = Given::Sometimes;
        }
        // The server cannot read a part of a column that it fills itself, as in `MATERIALIZED point.x`.
        for (given, column) in given.iter_mut().zip(&self.table.columns) {
            let mut expressions = self.all_columns().filter_map(|other| other.default.as_deref());
            if *given == Given::Never && expressions.any(|expression| may_mention_part(expression, &column.name)) {
                *given = Given::Sometimes;
            }
        }
        // The server would pad a missing member with zeros, which an enum need not have.
        for members in &self.nested {
            if members.iter().any(|member| given[*member] != Given::Never) {
                for &member in members {
                    if given[member] == Given::Never && self.table.columns[member].default.is_none() {
                        given[member] = Given::Sometimes;
                    }
                }
            }
        }
        let has_flags = |index: usize| given[index] == Given::Sometimes && self.table.columns[index].default.is_some();
        let aliased = self.with_mentions((0..given.len()).filter(|index| has_flags(*index)).collect());

        let mut selection = Selection { sent: Vec::new(), with: String::new(), selects: Vec::new() };
        let mut aliases = Vec::new();
        for (index, column) in self.all_columns().enumerate() {
            let is_insertable = index < given.len();
            let is_sent = is_insertable && given[index] != Given::Never;
            if is_sent {
                if has_flags(index) {
                    let flags = Sent { name: self.flags(index), ty: Type::UInt(8), column: index, is_flags: true };
                    selection.sent.push(flags);
                }
                let ty = wire::carrier(&self.types[index], self.format);
                selection.sent.push(Sent { name: self.values(index), ty, column: index, is_flags: false });
            }
            if aliased[index] {
                let name = quote_name(&column.name);
                let value = match is_sent.then(|| cast(&self.value(index, &given), &column.type_name)) {
                    Some(value) if has_flags(index) => {
                        let choice = format!("if({}, {value}, {})", self.flags(index), default(column));
                        cast(&choice, &column.type_name)
                    }
                    Some(value) => value,
                    None => default(column),
                };
                aliases.push(format!("{value} AS {name}"));
                // Inserted even if no row has it, so that a random default is drawn once.
                if is_sent || (is_insertable && column.default.is_some()) {
                    selection.selects.push((column.name.clone(), name));
                }
            } else if is_sent {
                selection.selects.push((column.name.clone(), self.value(index, &given)));
            }
        }
        if !aliases.is_empty() {
            selection.with = format!("WITH {} ", aliases.join(", "));
        }
        selection
    }

    fn all_columns(&self) -> impl Iterator<Item = &Column> {
        self.table.columns.iter().chain(&self.table.computed)
    }

    fn values(&self, index: usize) -> String {
        format!("{}{index}", self.prefix)
    }

    fn flags(&self, index: usize) -> String {
        format!("{}{index}_present", self.prefix)
    }

    /// What was sent, as something that the server converts to the column's type without loss.
    fn value(&self, index: usize, given: &[Given]) -> String {
        let (column, sent) = (&self.table.columns[index], self.values(index));
        let restored = wire::restore(&self.types[index], self.format, &sent, 0);
        let value = restored.map_or(sent, |restored| cast(&restored, &column.type_name));
        match self.nested.iter().find(|members| members.contains(&index)) {
            Some(members) if given[index] == Given::Sometimes && column.default.is_none() => {
                let sent = members.iter().filter(|member| given[**member] != Given::Never);
                let lengths: String = sent.map(|member| format!(", length({})", self.values(*member))).collect();
                let Type::Array(item) = self.types[index].plain() else { unreachable!("members are arrays") };
                format!("arrayResize({value}, greatest(toUInt64(0){lengths}), {})", type_default(&item.to_string()))
            }
            _ => value,
        }
    }

    /// Marks these columns, and those that their defaults may mention, at any remove. One too many does no harm.
    fn with_mentions(&self, mut open: Vec<usize>) -> Vec<bool> {
        let columns: Vec<&Column> = self.all_columns().collect();
        let mut marked = vec![false; columns.len()];
        while let Some(index) = open.pop() {
            if !std::mem::replace(&mut marked[index], true)
                && let Some(expression) = &columns[index].default
            {
                open.extend((0..columns.len()).filter(|other| may_mention(expression, &columns[*other].name)));
            }
        }
        marked
    }
}

fn may_mention(expression: &str, name: &str) -> bool {
    let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    if !name.chars().all(is_word) {
        // It may be spelled with escapes, or in parts.
        return expression.contains(['`', '"', '.']);
    }
    expression.split(|character| !is_word(character)).any(|word| word == name)
}

fn may_mention_part(expression: &str, name: &str) -> bool {
    expression.contains('.') && [name, &quote_name(name)].iter().any(|name| expression.contains(&format!("{name}.")))
}

fn default(column: &Column) -> String {
    match &column.default {
        Some(expression) => cast(&format!("({expression})"), &column.type_name),
        None => type_default(&column.type_name),
    }
}

fn type_default(type_name: &str) -> String {
    format!("defaultValueOfTypeName({})", super::quote_text(type_name))
}
