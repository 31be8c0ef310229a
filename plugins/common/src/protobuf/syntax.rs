//! Reads the messages and enums of a `.proto` file. Services, extensions and most options are passed over.
//!
//! `protox` 0.10 cannot replace this and `link`. It refuses a file that starts with `edition = "2023"`, and one whose
//! import is missing even if only options use it, as with `validate/validate.proto`. Both load here.
//! An instance lasts for one chunk, so any parser would run once for each schema in each chunk.

use super::schema::{Enum, Field, Message, Presence, Schema, Ty};
use crate::MAX_DEPTH;

const MAX_FIELD_NUMBER: u32 = (1 << 29) - 1;

/// Adds the file's types, with the names of their fields' types still to be resolved. Returns its imports.
pub fn read(text: &str, schema: &mut Schema) -> Result<Vec<String>, String> {
    let mut parser = Parser { rest: text, schema, is_implicit: false, is_delimited: false };
    parser.file().map_err(|why| {
        let line = text[..text.len() - parser.rest.len()].matches('\n').count() + 1;
        format!("line {line}: {why}")
    })
}

struct Parser<'a> {
    rest: &'a str,
    schema: &'a mut Schema,
    /// Whether a field with no label cannot be told from its zero.
    is_implicit: bool,
    /// Whether messages are written as groups.
    is_delimited: bool,
}

pub fn join(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.to_owned() } else { format!("{scope}.{name}") }
}

impl<'a> Parser<'a> {
    /// A word with its dots, a string with its quotes, or one sign. Empty at the end.
    fn next(&mut self) -> &'a str {
        loop {
            self.rest = self.rest.trim_ascii_start();
            let (comment, end) = match self.rest.as_bytes() {
                [b'/', b'/', ..] => (&self.rest[2..], "\n"),
                [b'/', b'*', ..] => (&self.rest[2..], "*/"),
                _ => break,
            };
            self.rest = comment.split_once(end).map_or("", |(_, rest)| rest);
        }
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-+".contains(byte) || !byte.is_ascii();
        let length = match self.rest.as_bytes() {
            [] => 0,
            [quote @ (b'"' | b'\''), inside @ ..] => {
                let mut is_escaped = false;
                let end = inside.iter().position(|byte| {
                    let is_end = byte == quote && !is_escaped;
                    is_escaped = *byte == b'\\' && !is_escaped;
                    is_end
                });
                end.map_or(self.rest.len(), |end| end + 2)
            }
            bytes => bytes.iter().take_while(|byte| is_word(byte)).count().max(1),
        };
        let token;
        (token, self.rest) = self.rest.split_at(length);
        token
    }

    fn accept(&mut self, token: &str) -> bool {
        let before = self.rest;
        self.next() == token || {
            self.rest = before;
            false
        }
    }

    fn expect(&mut self, wanted: &str) -> Result<(), String> {
        let found = self.next();
        if found == wanted { Ok(()) } else { Err(unexpected(&format!("`{wanted}`"), found)) }
    }

    fn name(&mut self) -> Result<&'a str, String> {
        let found = self.next();
        let is_name = found.starts_with(|first: char| first.is_ascii_alphabetic() || matches!(first, '_' | '.'));
        if is_name { Ok(found) } else { Err(unexpected("a name", found)) }
    }

    fn number(&mut self) -> Result<i64, String> {
        let is_negative = self.accept("-");
        let found = self.next();
        let number = integer(found).and_then(|number| i64::try_from(number).ok());
        number.map(|number| if is_negative { -number } else { number }).ok_or_else(|| unexpected("a number", found))
    }

    /// The tokens before the first of `ends` that is outside all brackets, and that end.
    fn until(&mut self, ends: &[&str]) -> Result<(Vec<&'a str>, &'a str), String> {
        let (mut tokens, mut depth) = (Vec::new(), 0_isize);
        loop {
            let token = self.next();
            match token {
                "" => return Err(unexpected(&format!("`{}`", ends[0]), token)),
                _ if depth == 0 && ends.contains(&token) => return Ok((tokens, token)),
                "{" | "[" | "(" => depth += 1,
                "}" | "]" | ")" => depth -= 1,
                _ => {}
            }
            tokens.push(token);
        }
    }

    /// Each option in brackets, as its tokens.
    fn options(&mut self) -> Result<Vec<Vec<&'a str>>, String> {
        let (mut options, mut has_more) = (Vec::new(), self.accept("["));
        while has_more {
            let (option, end) = self.until(&["]", ","])?;
            options.push(option);
            has_more = end == ",";
        }
        Ok(options)
    }

    fn skip_block(&mut self) -> Result<(), String> {
        self.until(&["{"])?;
        self.until(&["}"]).map(drop)
    }

    fn file(&mut self) -> Result<Vec<String>, String> {
        let (mut package, mut imports, mut outermost) = ("", Vec::new(), Vec::new());
        loop {
            match self.next() {
                "" => break,
                ";" | "export" | "local" => {}
                "syntax" => self.is_implicit = self.until(&[";"])?.0.iter().any(|token| token.contains("proto3")),
                "edition" => drop(self.until(&[";"])?),
                "option" => {
                    let option = self.until(&[";"])?.0;
                    (self.is_implicit, self.is_delimited) = features(&option, self.is_implicit, self.is_delimited);
                }
                "package" => package = self.name()?,
                "import" => {
                    imports.extend(self.until(&[";"])?.0.last().map(|path| path.trim_matches(['"', '\'']).into()))
                }
                "message" => {
                    let name = join(package, self.name()?);
                    outermost.push(self.message(name, 0)?);
                }
                "enum" => self.enumeration(package)?,
                "service" | "extend" => self.skip_block()?,
                found => return Err(unexpected("a definition such as `message`", found)),
            }
        }
        self.schema.outermost = outermost;
        Ok(imports)
    }

    fn enumeration(&mut self, scope: &str) -> Result<(), String> {
        let (name, mut values) = (join(scope, self.name()?), Vec::new());
        self.expect("{")?;
        while !self.accept("}") {
            if self.accept("option") || self.accept("reserved") {
                self.until(&[";"])?;
            } else if !self.accept(";") {
                let name = self.name()?;
                self.expect("=")?;
                values.push((self.number()?.try_into().or(Err("an enum's number is out of range"))?, name.to_owned()));
                self.options()?;
            }
        }
        self.schema.names.insert(name, Ty::Enum(self.schema.enums.len()));
        self.schema.enums.push(Enum { values });
        Ok(())
    }

    fn add_message(&mut self, name: String) -> usize {
        let index = self.schema.messages.len();
        self.schema.names.insert(name.clone(), Ty::Message(index));
        self.schema.messages.push(Message { name, ..Message::default() });
        index
    }

    fn message(&mut self, name: String, depth: usize) -> Result<usize, String> {
        if depth == MAX_DEPTH {
            return Err(format!("messages nest more than {MAX_DEPTH} levels deep"));
        }
        let index = self.add_message(name.clone());
        let (mut oneofs, mut oneof) = (0, None);
        self.expect("{")?;
        loop {
            match self.next() {
                "}" if oneof.take().is_none() => return Ok(index),
                "}" | ";" | "export" | "local" => {}
                "reserved" | "extensions" => drop(self.until(&[";"])?),
                "option" => {
                    // A registry may spell a map out.
                    let is_entry = self.until(&[";"])?.0 == ["map_entry", "=", "true"];
                    self.schema.messages[index].is_entry |= is_entry;
                }
                "extend" => self.skip_block()?,
                "enum" => self.enumeration(&name)?,
                "message" => {
                    let name = join(&name, self.name()?);
                    let nested = self.message(name, depth + 1)?;
                    self.schema.messages[index].nested.push(nested);
                }
                "oneof" => {
                    self.name()?;
                    self.expect("{")?;
                    oneofs += 1;
                    oneof = Some(oneofs);
                }
                "" => return Err(unexpected("`}`", "")),
                first => {
                    let field = self.field(first, index, oneof, depth)?;
                    self.schema.messages[index].fields.push(field);
                }
            }
        }
    }

    fn field(&mut self, first: &'a str, message: usize, oneof: Option<u32>, depth: usize) -> Result<Field, String> {
        let label = Some(first).filter(|first| matches!(*first, "optional" | "required" | "repeated"));
        let type_name = if label.is_some() { self.name()? } else { first };
        let mut entry = None;
        if type_name == "map" && self.accept("<") {
            let key = self.name()?;
            self.expect(",")?;
            entry = Some([("key", key), ("value", self.name()?)]);
            self.expect(">")?;
        }
        let name = self.name()?;
        self.expect("=")?;
        let number = u32::try_from(self.number()?).ok().filter(|number| (1..=MAX_FIELD_NUMBER).contains(number));
        let mut field = Field::new(name, number.ok_or("a field's number is out of range")?, type_name);
        let mut is_implicit = self.is_implicit;
        field.is_group = self.is_delimited && entry.is_none();
        for option in self.options()? {
            (is_implicit, field.is_group) = features(&option, is_implicit, field.is_group);
            if let ["default", "=", value @ ..] = option.as_slice() {
                field.default = Some(value.iter().flat_map(|part| unquoted(part)).collect());
            }
        }
        field.oneof = oneof;
        field.presence = match label {
            Some("repeated") => Presence::Repeated,
            None if is_implicit && oneof.is_none() => Presence::Implicit,
            _ => Presence::Explicit,
        };

        let scope = self.schema.messages[message].name.clone();
        if let Some(parts) = entry {
            let index = self.add_message(join(&scope, &format!("{name} entry")));
            let part = |(number, (name, type_name))| Field::new(name, number, type_name);
            self.schema.messages[index].fields = (1..).zip(parts).map(part).collect();
            self.schema.messages[index].is_entry = true;
            self.schema.messages[message].nested.push(index);
            (field.type_name, field.presence) = (format!("{name} entry"), Presence::Repeated);
        } else if type_name == "group" {
            let nested = self.message(join(&scope, name), depth + 1)?;
            self.schema.messages[message].nested.push(nested);
            (field.name, field.type_name, field.is_group) = (name.to_lowercase(), name.to_owned(), true);
            return Ok(field);
        }
        self.expect(";").map(|()| field)
    }
}

/// What an option of an edition makes of presence and of the encoding of messages.
fn features(option: &[&str], is_implicit: bool, is_delimited: bool) -> (bool, bool) {
    let value = |feature: &str| {
        let is_it = |token: &str| token.strip_prefix("features.").unwrap_or(token) == feature;
        option.windows(3).find(|it| option[0].starts_with("features") && is_it(it[0])).map(|it| it[2])
    };
    (
        value("field_presence").map_or(is_implicit, |value| value == "IMPLICIT"),
        value("message_encoding").map_or(is_delimited, |value| value == "DELIMITED"),
    )
}

fn unexpected(wanted: &str, found: &str) -> String {
    if found.is_empty() {
        format!("expected {wanted}, found the end")
    } else {
        format!("expected {wanted}, found `{found:.40}`")
    }
}

/// Decimal, octal or hexadecimal.
pub fn integer(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };
    u64::from_str_radix(digits, radix).ok().map(|number| sign * i128::from(number))
}

/// A string's bytes, or any other token as it is.
fn unquoted(token: &str) -> Vec<u8> {
    let [b'"' | b'\'', inside @ .., _] = token.as_bytes() else { return token.into() };
    let (mut rest, mut bytes) = (inside, Vec::new());
    while let [first, after @ ..] = rest {
        let (skipped, most, radix) = match (first, after) {
            (b'\\', [b'x' | b'X', ..]) => (1, 2, 16),
            (b'\\', [b'u', ..]) => (1, 4, 16),
            (b'\\', [b'U', ..]) => (1, 8, 16),
            (b'\\', [b'0'..=b'7', ..]) => (0, 3, 8),
            (b'\\', [letter, after @ ..]) => {
                let control = b"abtnvfr".iter().position(|known| known == letter);
                bytes.push(control.map_or(*letter, |position| 7 + position as u8));
                rest = after;
                continue;
            }
            _ => {
                bytes.push(*first);
                rest = after;
                continue;
            }
        };
        let digits = after[skipped..].iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
        let (count, code) = digits.fold((0, 0), |(count, code), digit| (count + 1, code * radix + digit));
        match char::from_u32(code) {
            Some(character) if most > 3 => bytes.extend(character.to_string().bytes()),
            _ => bytes.push(code as u8),
        }
        rest = &after[skipped + count..];
    }
    bytes
}
