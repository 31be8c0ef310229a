//! Splits a message into lines and cells.
//!
//! `csv-core` 0.1 cannot replace this. It does not say whether a field was quoted, and `""` is an empty string where an
//! empty field is the column's default. It accepts `"a"b` and a quote that is never closed, which must be rejected.
//! Its separator is one byte.

use std::borrow::Cow;
use std::fmt::Display;

use penstock_sdk::Result;

use crate::text::without_bom;

/// Far more than a table has columns.
const MAX_CELLS: usize = 100_000;

pub struct Dialect {
    separator: Vec<u8>,
    quote: Option<u8>,
    escape: Option<u8>,
    trims: bool,
    /// The bytes at which an unquoted cell may end, or needs a second look.
    stops: [bool; 256],
}

impl Dialect {
    pub fn new(separator: Option<String>, quote: Option<String>, escape: Option<String>, trims: bool) -> Result<Self> {
        let one_byte = |option: &str, text: &str| match *text.as_bytes() {
            [] => Ok(None),
            [byte] if !matches!(byte, b'\r' | b'\n') => Ok(Some(byte)),
            _ => Err(format!("{option}: expected one ASCII character, or \"\" for none")),
        };
        let quote = one_byte("quote", quote.as_deref().unwrap_or("\""))?;
        let escape = one_byte("escape", escape.as_deref().unwrap_or(""))?.filter(|escape| Some(*escape) != quote);
        // Outside double quotes, YAML leaves `\t` as two characters.
        let separator = match separator.as_deref().unwrap_or(",") {
            r"\t" | "tab" => "\t",
            other => other,
        };
        let reserved = || [b'\r', b'\n'].into_iter().chain(quote).chain(escape);
        if separator.is_empty() || reserved().any(|byte| separator.as_bytes().contains(&byte)) {
            return Err("separator: it must not be empty, nor hold a line break, the quote or the escape".into());
        }
        let mut stops = [false; 256];
        for byte in [b'\r', b'\n', separator.as_bytes()[0]].into_iter().chain(escape) {
            stops[usize::from(byte)] = true;
        }
        Ok(Self { separator: separator.into(), quote, escape, trims, stops })
    }

    #[inline]
    fn after_separator<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        match self.separator.as_slice() {
            [only] => text.split_first().filter(|(first, _)| *first == only).map(|(_, rest)| rest),
            longer => text.strip_prefix(longer),
        }
    }

    fn after_padding<'a>(&self, mut text: &'a [u8]) -> &'a [u8] {
        while let ([b' ' | b'\t', rest @ ..], None) = (text, self.after_separator(text)) {
            text = rest;
        }
        text
    }
}

pub struct Cell<'a> {
    /// As it was written, but for the quotes around it.
    pub raw: &'a [u8],
    pub text: Cow<'a, [u8]>,
    pub is_quoted: bool,
}

impl Cell<'_> {
    pub fn is_blank(&self) -> bool {
        self.raw.is_empty() && !self.is_quoted
    }
}

pub struct Lines<'a> {
    dialect: &'a Dialect,
    message: &'a [u8],
    rest: &'a [u8],
    /// Where the last line began.
    start: usize,
}

impl<'a> Lines<'a> {
    pub fn new(message: &'a [u8], dialect: &'a Dialect) -> Result<Self> {
        let message = without_bom(message).map_err(|what| format!("the message {what}"))?;
        Ok(Self { dialect, message, rest: message, start: 0 })
    }

    /// Names the last line in an error, if the message has several.
    pub fn locate(&self, error: &dyn Display) -> String {
        if !self.message.trim_ascii_end().contains(&b'\n') {
            return error.to_string();
        }
        format!("line {}: {error}", 1 + self.message[..self.start].iter().filter(|byte| **byte == b'\n').count())
    }

    /// Replaces `cells` by those of the next line that is not empty. False at the end.
    pub fn next(&mut self, cells: &mut Vec<Cell<'a>>) -> Result<bool, String> {
        cells.clear();
        while let [b'\r' | b'\n', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.start = self.message.len() - self.rest.len();
        if self.rest.is_empty() {
            return Ok(false);
        }
        while cells.len() < MAX_CELLS {
            let padded = self.dialect.after_padding(self.rest);
            let cell = match padded.split_first() {
                Some((first, inside)) if Some(*first) == self.dialect.quote => self.quoted(inside, *first),
                _ => self.bare(if self.dialect.trims { padded } else { self.rest }),
            };
            cells.push(cell.map_err(|why| self.locate(&format_args!("field {}: {why}", cells.len() + 1)))?);
            match (self.dialect.after_separator(self.rest), self.rest) {
                (Some(rest), _) => self.rest = rest,
                (None, [] | [b'\r' | b'\n', ..]) => return Ok(true),
                _ => return Err(self.locate(&format_args!("field {}: text follows its closing quote", cells.len()))),
            }
        }
        Err(self.locate(&format_args!("it has more than {MAX_CELLS} fields")))
    }

    fn bare(&mut self, text: &'a [u8]) -> Result<Cell<'a>, &'static str> {
        let (mut end, mut has_escape) = (0, false);
        loop {
            end += text[end..].iter().take_while(|byte| !self.dialect.stops[usize::from(**byte)]).count();
            match &text[end..] {
                [] | [b'\r' | b'\n', ..] => break,
                [last] if Some(*last) == self.dialect.escape => return Err("the message ends in an escape"),
                [first, ..] if Some(*first) == self.dialect.escape => (end, has_escape) = (end + 2, true),
                rest if self.dialect.after_separator(rest).is_some() => break,
                _ => end += 1,
            }
        }
        self.rest = &text[end..];
        let raw = if self.dialect.trims { text[..end].trim_ascii_end() } else { &text[..end] };
        Ok(Cell { raw, text: if has_escape { self.unescaped(raw, None) } else { raw.into() }, is_quoted: false })
    }

    fn quoted(&mut self, text: &'a [u8], quote: u8) -> Result<Cell<'a>, &'static str> {
        let (mut end, mut has_escape) = (0, false);
        loop {
            let is_special = |byte: &u8| *byte == quote || Some(*byte) == self.dialect.escape;
            end +=
                text.get(end..).and_then(|rest| rest.iter().position(is_special)).ok_or("its quote is never closed")?;
            if text[end] == quote && text.get(end + 1) != Some(&quote) {
                break;
            }
            (end, has_escape) = (end + 2, true);
        }
        self.rest = self.dialect.after_padding(&text[end + 1..]);
        let raw = &text[..end];
        Ok(Cell { raw, text: if has_escape { self.unescaped(raw, Some(quote)) } else { raw.into() }, is_quoted: true })
    }

    fn unescaped(&self, raw: &[u8], quote: Option<u8>) -> Cow<'a, [u8]> {
        let (mut bytes, mut text) = (raw.iter().copied(), Vec::with_capacity(raw.len()));
        while let Some(byte) = bytes.next() {
            text.extend(match Some(byte) {
                escape if escape == self.dialect.escape => bytes.next().map(escaped),
                doubled if doubled == quote => bytes.next(),
                plain => plain,
            });
        }
        text.into()
    }
}

/// The byte that a backslash and this one stand for.
pub fn escaped(byte: u8) -> u8 {
    match byte {
        b'0' => 0,
        b'b' => 0x08,
        b'f' => 0x0C,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0B,
        same => same,
    }
}
