//! Makes one schema of `.proto` files: finds their imports, and the type that each field names.

use super::known;
use super::schema::{FIXED_32, FIXED_64, GROUP, Message, Presence, SIZED, Schema, Ty, VARINT};
use super::syntax::{self, join};
use crate::registry::{Lookup, MAX_DOCUMENTS, file};

/// Fields up to this number are found by index.
const DENSE_NUMBERS: u32 = 512;

fn scalar(name: &str) -> Option<(Ty, u8)> {
    Some(match name {
        "double" => (Ty::Double, FIXED_64),
        "float" => (Ty::Float, FIXED_32),
        "int32" => (Ty::Int32, VARINT),
        "int64" => (Ty::Int64, VARINT),
        "uint32" => (Ty::UInt32, VARINT),
        "uint64" => (Ty::UInt64, VARINT),
        "sint32" => (Ty::SInt32, VARINT),
        "sint64" => (Ty::SInt64, VARINT),
        "fixed32" => (Ty::UInt32, FIXED_32),
        "fixed64" => (Ty::UInt64, FIXED_64),
        "sfixed32" => (Ty::Int32, FIXED_32),
        "sfixed64" => (Ty::Int64, FIXED_64),
        "bool" => (Ty::Bool, VARINT),
        "string" => (Ty::String, SIZED),
        "bytes" => (Ty::Bytes, SIZED),
        _ => return None,
    })
}

impl Schema {
    /// Message indexes count in the last document.
    pub fn new(documents: &[String]) -> Result<Self, String> {
        let mut schema = Self::default();
        for document in documents {
            syntax::read(document, &mut schema)?;
        }
        schema.resolve().map(|()| schema)
    }

    /// An import is the entry of `files` with its path, or else with its file name. Only one that is used must be there.
    pub(super) fn read_files(names: &[String], lookup: &mut Lookup) -> Result<Self, String> {
        let (mut schema, mut imports) = (Self::default(), Vec::new());
        for name in names {
            imports.extend(syntax::read(&file(name, lookup)?, &mut schema).map_err(|why| format!("{name}: {why}"))?);
        }
        let (outermost, mut seen) = (schema.outermost.clone(), names.to_vec());
        while let Some(path) = imports.pop() {
            if seen.contains(&path) || path.starts_with("google/protobuf/") {
                continue;
            }
            if seen.len() == MAX_DOCUMENTS {
                return Err(format!("it has {MAX_DOCUMENTS} imports or more"));
            }
            if let Ok(text) = file(&path, lookup).or_else(|_| file(path.rsplit('/').next().unwrap_or(&path), lookup)) {
                imports.extend(syntax::read(&text, &mut schema).map_err(|why| format!("{path}: {why}"))?);
            }
            seen.push(path);
        }
        schema.outermost = outermost;
        schema.resolve().map(|()| schema)
    }

    fn resolve(&mut self) -> Result<(), String> {
        let outermost = self.outermost.clone();
        // Well-known types are added as they are met.
        let mut index = 0;
        while index < self.messages.len() {
            let (name, mut fields) =
                (self.messages[index].name.clone(), std::mem::take(&mut self.messages[index].fields));
            for field in &mut fields {
                (field.ty, field.wire_type) = match scalar(&field.type_name) {
                    Some(scalar) => scalar,
                    None => match self.find(&name, &field.type_name)? {
                        ty @ Ty::Message(_) => (ty, if field.is_group { GROUP } else { SIZED }),
                        ty => (ty, VARINT),
                    },
                };
            }
            let message = &mut self.messages[index];
            let highest = fields.iter().map(|field| field.number).filter(|number| *number < DENSE_NUMBERS).max();
            message.positions = vec![None; highest.unwrap_or(0) as usize + 1];
            for (position, field) in (0..).zip(&fields) {
                if let Some(entry) = message.positions.get_mut(field.number as usize) {
                    *entry = Some(position);
                }
            }
            let definition = known::definition(&name).filter(|(text, _)| {
                text.matches('=').count() == fields.len() && fields.iter().all(|it| it.wire_type != GROUP)
            });
            (message.fields, message.known) = (fields, definition.and_then(|(_, known)| known));
            index += 1;
        }
        self.outermost = outermost;
        self.mark_maps();
        Ok(())
    }

    fn mark_maps(&mut self) {
        let is_map = |message: &Message| message.is_entry && message.fields.iter().map(|it| it.number).eq([1, 2]);
        let maps: Vec<_> = self.messages.iter().map(is_map).collect();
        for (message, &is_entry) in self.messages.iter_mut().zip(&maps) {
            for field in &mut message.fields {
                match (field.presence, field.ty) {
                    _ if is_entry => field.presence = Presence::Always,
                    (Presence::Repeated, Ty::Message(entry)) if maps[entry] => field.presence = Presence::Map,
                    _ => {}
                }
            }
        }
    }

    /// From the innermost scope outwards.
    fn find(&mut self, user: &str, name: &str) -> Result<Ty, String> {
        let (mut scope, name) = name.strip_prefix('.').map_or((user, name), |absolute| ("", absolute));
        loop {
            let full_name = join(scope, name);
            if !self.names.contains_key(&full_name)
                && let (Some((fields, _)), Some((package, name))) =
                    (known::definition(&full_name), full_name.rsplit_once('.'))
            {
                syntax::read(&format!("syntax = 'proto3'; package {package}; message {name} {{ {fields} }}"), self)?;
            }
            match self.names.get(&full_name) {
                Some(ty) => return Ok(*ty),
                None if full_name == "google.protobuf.NullValue" => return Ok(Ty::Int32),
                None if scope.is_empty() => {
                    return Err(format!(
                        "`{user:.200}` has a field of the type `{name:.200}`, which no file at hand defines"
                    ));
                }
                None => scope = scope.rsplit_once('.').map_or("", |(outer, _)| outer),
            }
        }
    }
}
