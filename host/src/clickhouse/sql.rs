//! Writes names into SQL, and reads the SQL that the server prints for its tables and views.

use crate::block::{quote_name, quote_text};
use crate::schema::TableName;

pub(super) fn quote_table(table: &TableName) -> String {
    format!("{}.{}", quote_name(&table.database), quote_name(&table.name))
}

/// For SQL that a person reads: quoted only where it must be.
pub(super) fn show_table(table: &TableName) -> String {
    format!("{}.{}", show_name(&table.database), show_name(&table.name))
}

pub(super) fn show_name(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_word_character);
    if is_plain { name.to_owned() } else { quote_name(name) }
}

pub(super) fn comma_separated(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(super) fn quote_texts(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    comma_separated(texts.into_iter().map(|text| quote_text(text.as_ref())))
}

/// Picks one table's rows out of a system table.
pub(super) fn is_table(table: &TableName) -> String {
    format!("database = {} AND table = {}", quote_text(&table.database), quote_text(&table.name))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword, or a name without quotes.
    Word,
    QuotedName,
    Text,
    Number,
    Symbol,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Token {
    pub kind: Kind,
    /// Without quotes and escapes.
    pub text: String,
    /// How many brackets are open around it. A bracket is not inside itself.
    pub depth: usize,
    pub span: std::ops::Range<usize>,
}

impl Token {
    /// Whether it is this keyword or symbol. The server prints keywords in capitals.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text == text
    }

    pub fn name(&self) -> Option<&str> {
        matches!(self.kind, Kind::Word | Kind::QuotedName).then_some(&self.text)
    }
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

pub(super) fn tokens(sql: &str) -> Vec<Token> {
    let (mut tokens, mut depth) = (Vec::new(), 0_usize);
    let mut rest = sql.char_indices().peekable();
    while let Some((start, first)) = rest.next() {
        let mut text = String::new();
        let kind = if first.is_whitespace() {
            continue;
        } else if matches!(first, '\'' | '`' | '"') {
            while let Some((_, character)) = rest.next().filter(|&(_, character)| character != first) {
                text.extend(if character == '\\' {
                    rest.next().map(|(_, next)| unescape(next))
                } else {
                    Some(character)
                });
            }
            if first == '\'' { Kind::Text } else { Kind::QuotedName }
        } else if is_word_character(first) {
            text.push(first);
            text.extend(std::iter::from_fn(|| {
                rest.next_if(|&(_, next)| is_word_character(next)).map(|(_, next)| next)
            }));
            if first.is_ascii_digit() { Kind::Number } else { Kind::Word }
        } else {
            text.push(first);
            Kind::Symbol
        };
        depth = depth.saturating_sub(usize::from(matches!(first, ')' | ']')));
        tokens.push(Token { kind, text, depth, span: start..rest.peek().map_or(sql.len(), |&(end, _)| end) });
        depth += usize::from(matches!(first, '(' | '['));
    }
    tokens
}

fn unescape(character: char) -> char {
    match character {
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        '0' => '\0',
        'b' => '\x08',
        'f' => '\x0c',
        other => other,
    }
}

/// Splits at the commas that are in no deeper bracket than the first token.
pub(super) fn items(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    let depth = tokens.first().map_or(0, |first| first.depth);
    tokens.split(move |token| token.is(",") && token.depth == depth).filter(|item| !item.is_empty())
}

/// What is inside the bracket that `tokens` begins with.
pub(super) fn bracketed(tokens: &[Token]) -> &[Token] {
    match tokens.split_first() {
        Some((open, rest)) if open.is("(") => &rest[..rest.iter().take_while(|token| token.depth > open.depth).count()],
        _ => &[],
    }
}

/// Whether `tokens` begins with a call. The server prints a space between a keyword and a bracket.
pub(super) fn is_call(tokens: &[Token]) -> bool {
    matches!(tokens, [name, open, ..] if name.name().is_some() && open.is("(") && name.span.end == open.span.start)
}

/// The `database.table` that `tokens` begins with.
pub(super) fn table_name(tokens: &[Token]) -> Option<TableName> {
    match tokens {
        [database, dot, name, ..] if dot.is(".") => {
            Some(TableName { database: database.name()?.to_owned(), name: name.name()?.to_owned() })
        }
        _ => None,
    }
}

/// The part of `sql` that these of its tokens came from.
pub(super) fn source<'a>(sql: &'a str, tokens: &[Token]) -> &'a str {
    tokens.first().zip(tokens.last()).map_or("", |(first, last)| &sql[first.span.start..last.span.end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_hide_commas_brackets_and_keywords() {
        let sql = r"Distributed('a,\'(', `b\`é`.c, f(x, [1, 2])) SETTINGS 'TTL'";
        let tokens = tokens(sql);
        let arguments: Vec<_> = items(bracketed(&tokens[1..])).collect();
        assert_eq!(arguments[0][0].text, "a,'(");
        assert_eq!(table_name(arguments[1]), Some(TableName { database: "b`é".into(), name: "c".into() }));
        assert_eq!(source(sql, arguments[2]), "f(x, [1, 2])");
        assert!(arguments.len() == 3 && !tokens.iter().any(|token| token.is("TTL")));
    }

    #[test]
    fn broken_sql_does_not_panic() {
        for sql in ["'open", "))(", "a\\", "`\\", ""] {
            assert!(tokens(sql).iter().all(|token| sql.get(token.span.clone()).is_some()));
        }
    }
}
