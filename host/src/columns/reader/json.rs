//! Checks the text of `JSON` and `Dynamic` values, which the server parses.
//!
//! The server would clamp a date or cut a decimal at a typed path, so those are converted here like any column, and
//! written back in a form that it reads exactly.

use std::collections::BTreeMap;

use penstock_columns::stored::Numbers;
use penstock_columns::{Column, TableBuilder, Type, Value, json, typed_paths};
use serde_json::value::RawValue;

use super::{ColumnReader, builder};
use crate::columns::render::write_json;

/// The typed paths of each `JSON` type within one column, by the text of its parameters.
pub(super) struct JsonChecks(BTreeMap<String, TypedPaths>);

struct TypedPaths(BTreeMap<String, (ColumnReader, TableBuilder)>);

impl JsonChecks {
    pub fn new(ty: &Type) -> Result<Self, String> {
        let mut checks = BTreeMap::new();
        let mut open = vec![ty];
        while let Some(ty) = open.pop() {
            match ty {
                Type::Nullable(inner) | Type::Array(inner) => open.push(inner),
                Type::Map(key, value) => open.extend([&**key, value]),
                Type::Tuple(fields) => open.extend(fields.iter().map(|field| &field.ty)),
                Type::Variant(alternatives) => open.extend(alternatives),
                Type::Json(Some(parameters)) => drop(checks.insert(parameters.clone(), TypedPaths::new(parameters)?)),
                _ => {}
            }
        }
        checks.retain(|_, paths| !paths.0.is_empty());
        Ok(Self(checks))
    }

    /// Appends what to send for `text`.
    pub fn copy(&self, ty: &Type, text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let text = text.trim_ascii();
        json::check_storable(text).map_err(|why| why.to_string())?;
        if let Type::Json(parameters) = ty {
            if !text.starts_with(b"{") {
                return Err("it is not a JSON object".into());
            }
            if let Some(paths) = parameters.as_ref().and_then(|parameters| self.0.get(parameters)) {
                return paths.copy_object("", text, out);
            }
        }
        out.extend_from_slice(text);
        Ok(())
    }
}

impl TypedPaths {
    fn new(parameters: &str) -> Result<Self, String> {
        let mut paths = BTreeMap::new();
        for (name, ty) in typed_paths(parameters).map_err(|why| why.to_string())? {
            let reader = ColumnReader::of(Column { name: name.clone(), ty, has_default: false })?;
            let empty = builder([&reader]);
            paths.insert(name, (reader, empty));
        }
        Ok(Self(paths))
    }

    fn copy_object(&self, prefix: &str, text: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        out.push(b'{');
        for (index, (key, value)) in members.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            json::write_string(key, out);
            out.push(b':');
            let (path, value) = (format!("{prefix}{key}"), value.get().as_bytes());
            let inner_prefix = format!("{path}.");
            if let Some((reader, empty)) = self.0.get(&path) {
                convert(reader, empty.clone(), value, out).map_err(|why| why.replacen("column", "path", 1))?;
            } else if value.starts_with(b"{") && self.0.keys().any(|typed| typed.starts_with(&inner_prefix)) {
                self.copy_object(&inner_prefix, value, out)?;
            } else {
                out.extend_from_slice(value);
            }
        }
        out.push(b'}');
        Ok(())
    }
}

fn convert(reader: &ColumnReader, mut table: TableBuilder, value: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    table.set(0, Value::Json(value)).and_then(|()| table.end_row(0)).map_err(|error| error.to_string())?;
    let mut misfits = Vec::new();
    match reader.read(table.finish().1.remove(0), 1, &mut misfits)? {
        Some(values) => write_json(&reader.column().ty, &values.array, 0, Numbers::QuoteLong, out),
        None => out.extend_from_slice(b"null"),
    }
    misfits.pop().map_or(Ok(()), |(_, why)| Err(why))
}
