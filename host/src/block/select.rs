//! Decides which columns a body sends, and writes the SQL that gives absent values their defaults.
//!
//! A column that no row has is left out of the insert, so the server fills it. One that only some rows have is sent
//! with defaults of its type in the gaps; if it has a `DEFAULT`, a column of flags goes with it, and the expression is
//! evaluated in the `SELECT`, where aliases stand for the columns that it mentions.

use penstock_columns::{Type, nested_groups};

use super::expression::Expression;
use super::wire::{self, cast};
use super::{quote_name, quote_text};
use crate::columns::column_error;
use crate::config::WireFormat;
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
    /// For each of the table's columns, and then each computed one.
    defaults: Vec<Option<Expression>>,
    /// Starts the name of each sent column, and of none of the table's.
    prefix: String,
}

impl Selector {
    pub fn new(table: &Table, format: WireFormat) -> Result<Self, String> {
        let parse = |column| declared_type(column).map_err(|why| column_error(table, column, why));
        let types = table.columns.iter().map(parse).collect::<Result<Vec<Type>, _>>()?;
        if types.is_empty() {
            return Err(format!("{} has no column that an insert can fill", table.name));
        }
        let nested = nested_groups(table.columns.iter().map(|column| column.name.as_str()).zip(&types));
        let mut prefix = String::from("sent_");
        while all_columns(table).any(|column| column.name.starts_with(&prefix)) {
            prefix.push('_');
        }
        let names: Vec<&str> = all_columns(table).map(|column| column.name.as_str()).collect();
        let default = |column: &Column| Some(Expression::new(column.default.as_ref()?, &names));
        let defaults = all_columns(table).map(default).collect();
        Ok(Self { table: table.clone(), types, format, nested, defaults, prefix })
    }

    pub fn select(&self, mut given: Vec<Given>) -> Selection {
        // A body needs a column to have rows.
        if given.iter().all(|given| *given == Given::Never) {
            given[0] = Given::Sometimes;
        }
        // The server cannot read a part of a column that it fills itself, as in `MATERIALIZED point.x`.
        for mention in self.defaults.iter().flatten().flat_map(|default| &default.mentions) {
            if mention.is_of_part && given.get(mention.column) == Some(&Given::Never) {
                given[mention.column] = Given::Sometimes;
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
        for (index, column) in all_columns(&self.table).enumerate() {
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
                let value = match is_sent.then(|| cast(&self.value(index, &given), column.declared_type())) {
                    Some(value) if has_flags(index) => {
                        let choice = format!("if({}, {value}, {})", self.flags(index), self.default(index, column));
                        cast(&choice, column.declared_type())
                    }
                    Some(value) => value,
                    None => self.default(index, column),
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

    fn default(&self, index: usize, column: &Column) -> String {
        match &self.defaults[index] {
            Some(expression) => cast(&format!("({})", expression.text), column.declared_type()),
            None => type_default(column.declared_type()),
        }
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
        let value = restored.map_or(sent, |restored| cast(&restored, column.declared_type()));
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

    /// Marks these columns, and those that their defaults mention, at any remove.
    fn with_mentions(&self, mut open: Vec<usize>) -> Vec<bool> {
        let mut marked = vec![false; self.defaults.len()];
        while let Some(index) = open.pop() {
            if !std::mem::replace(&mut marked[index], true)
                && let Some(expression) = &self.defaults[index]
            {
                open.extend(expression.mentions.iter().map(|mention| mention.column));
            }
        }
        marked
    }
}

fn declared_type(column: &Column) -> Result<Type, String> {
    let parse = |name: &str| name.parse::<Type>().map_err(|error| error.to_string());
    let declared = parse(column.declared_type())?;
    if declared.layout() != parse(&column.type_name)?.layout() {
        return Err("its Variant has alternatives that differ only in naming the server's time zone".into());
    }
    Ok(declared)
}

fn all_columns(table: &Table) -> impl Iterator<Item = &Column> {
    table.columns.iter().chain(&table.computed)
}

fn type_default(type_name: &str) -> String {
    format!("defaultValueOfTypeName({})", quote_text(type_name))
}
