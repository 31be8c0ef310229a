//! Reads the SQL that the server prints for its tables and views.

use crate::schema::TableName;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, or a name without quotes.
    Word,
    QuotedName,
    Text,
    Number,
    Symbol,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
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

pub fn tokens(sql: &str) -> Vec<Token> {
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
pub fn items(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    let depth = tokens.first().map_or(0, |first| first.depth);
    tokens.split(move |token| token.is(",") && token.depth == depth).filter(|item| !item.is_empty())
}

/// What is inside the bracket that `tokens` begins with.
pub fn bracketed(tokens: &[Token]) -> &[Token] {
    match tokens.split_first() {
        Some((open, rest)) if open.is("(") => &rest[..rest.iter().take_while(|token| token.depth > open.depth).count()],
        _ => &[],
    }
}

/// Whether `tokens` begins with a call. The server prints a space between a keyword and a bracket.
pub fn is_call(tokens: &[Token]) -> bool {
    matches!(tokens, [name, open, ..] if name.name().is_some() && open.is("(") && name.span.end == open.span.start)
}

/// The `database.table` that `tokens` begins with.
pub fn table_name(tokens: &[Token]) -> Option<TableName> {
    match tokens {
        [database, dot, name, ..] if dot.is(".") => {
            Some(TableName { database: database.name()?.to_owned(), name: name.name()?.to_owned() })
        }
        _ => None,
    }
}

/// The part of `sql` that these of its tokens came from.
pub fn source<'a>(sql: &'a str, tokens: &[Token]) -> &'a str {
    tokens.first().zip(tokens.last()).map_or("", |(first, last)| &sql[first.span.start..last.span.end])
}

pub fn is_keyword(token: &Token) -> bool {
    const KEYWORDS: &[&str] = &[
        "ALL", "AND", "ANTI", "ANY", "ARRAY", "AS", "ASOF", "BETWEEN", "CROSS", "DISTINCT", "FINAL", "FULL", "GLOBAL",
        "GROUP", "HAVING", "ILIKE", "IN", "INNER", "IS", "JOIN", "LEFT", "LIKE", "LIMIT", "NOT", "NULL", "ON", "OR",
        "ORDER", "PASTE", "PREWHERE", "QUALIFY", "RIGHT", "SEMI", "SETTINGS", "UNION", "USING", "WHERE", "WINDOW",
        "ASC", "BY", "DESC", "FROM", "OVER", "SELECT", "WITH", "true", "false",
    ];
    token.kind == Kind::Word && KEYWORDS.contains(&token.text.as_str())
}

pub fn is_word(token: &Token, words: &[&str]) -> bool {
    token.kind == Kind::Word && words.iter().any(|word| token.text.eq_ignore_ascii_case(word))
}

/// If `tokens` begins with `IN`, or with one of its functions: the `name` or `database.name` of the set, if it is one.
pub fn named_set(tokens: &[Token]) -> Option<&[Token]> {
    let (first, rest) = tokens.split_first()?;
    let is_function = ["in", "notIn", "nullIn", "notNullIn"].iter().any(|function| {
        first.text.trim_start_matches("global").trim_end_matches("IgnoreSet").eq_ignore_ascii_case(function)
    });
    let set = match rest {
        _ if first.kind != Kind::Word || !is_function => return None,
        _ if is_call(tokens) => items(bracketed(rest)).last()?,
        [open, ..] if open.is("(") => bracketed(rest),
        _ if !is_word(first, &["IN"]) || is_call(rest) => return None,
        _ => rest.get(..if table_name(rest).is_some() { 3 } else { 1 })?,
    };
    let is_name = match set {
        [only] => only.name().is_some() && !is_keyword(only),
        set => set.len() == 3 && table_name(set).is_some(),
    };
    is_name.then_some(set)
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
