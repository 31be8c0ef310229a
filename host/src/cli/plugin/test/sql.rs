//! Splits SQL into words, quoted text and bracketed groups.

use anyhow::{Context, ensure};

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    /// The text from this token on.
    rest: &'a str,
}

impl<'a> Token<'a> {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// What is between its parentheses, if it is a group.
    pub fn inside(&self) -> Option<&'a str> {
        self.text.strip_prefix('(')?.strip_suffix(')')
    }

    /// As an identifier, without quotes or escapes.
    pub fn name(&self) -> String {
        let Some(quote) = self.text.chars().next().filter(|first| matches!(first, '`' | '"')) else {
            return self.text.to_owned();
        };
        let mut characters = self.text[1..self.text.len() - 1].chars();
        let unescape = || match characters.next()? {
            escape if escape == '\\' || escape == quote => characters.next(),
            character => Some(character),
        };
        std::iter::from_fn(unescape).collect()
    }
}

/// The text that consecutive tokens cover.
pub fn text<'a>(tokens: &[Token<'a>]) -> &'a str {
    let Some((first, last)) = tokens.first().zip(tokens.last()) else { return "" };
    &first.rest[..first.rest.len() - last.rest.len() + last.text.len()]
}

pub fn without_comments(mut sql: &str) -> anyhow::Result<String> {
    let mut clean = String::new();
    while !sql.is_empty() {
        let length = if sql.starts_with("--") || sql.starts_with("# ") {
            sql.find('\n').unwrap_or(sql.len())
        } else if sql.starts_with("/*") {
            clean.push(' ');
            sql.find("*/").context("a comment is never closed")? + 2
        } else {
            let length = atom_length(sql)?;
            clean.push_str(&sql[..length]);
            length
        };
        sql = &sql[length..];
    }
    Ok(clean)
}

pub fn tokens(sql: &str) -> anyhow::Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut rest = sql.trim_start();
    while !rest.is_empty() {
        let (mut length, mut depth) = (0, 0_usize);
        while length == 0 || depth > 0 {
            ensure!(length < rest.len(), "a bracket is never closed");
            depth += usize::from(rest[length..].starts_with(['(', '[', '{']));
            depth = depth.saturating_sub(usize::from(rest[length..].starts_with([')', ']', '}'])));
            length += atom_length(&rest[length..])?;
        }
        tokens.push(Token { text: &rest[..length], rest });
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

/// The length of the word, quoted text or single character at the start.
fn atom_length(sql: &str) -> anyhow::Result<usize> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_' || character == '$';
    match sql.chars().next() {
        Some(quote @ ('\'' | '"' | '`')) => {
            let (bytes, quote, mut at) = (sql.as_bytes(), quote as u8, 1);
            loop {
                match *bytes.get(at).context("a quote is never closed")? {
                    b'\\' => at += 2,
                    byte if byte != quote => at += 1,
                    _ if bytes.get(at + 1) == Some(&quote) => at += 2,
                    _ => return Ok(at + 1),
                }
            }
        }
        Some(first) if is_word(first) => Ok(sql.find(|character| !is_word(character)).unwrap_or(sql.len())),
        other => Ok(other.map_or(0, char::len_utf8)),
    }
}
