//! Finds the columns that a default's expression mentions.

use crate::sql::quote_name;

pub(super) struct Expression {
    /// With each dotted column name in backquotes, as an alias must be written.
    pub text: String,
    pub mentions: Vec<Mention>,
}

/// May be no more than a keyword or a lambda's parameter that is spelled like the column.
pub(super) struct Mention {
    pub column: usize,
    /// As in `point.x`.
    pub is_of_part: bool,
}

impl Expression {
    /// `source` is as the server formats it, so it has no comments, and no spaces around dots.
    pub fn new(source: &str, columns: &[&str]) -> Self {
        let mut expression = Self { text: String::new(), mentions: Vec::new() };
        let mut rest = source;
        while let Some(first) = rest.chars().next() {
            let names = dotted_names(rest);
            let length = match names.last() {
                Some((_, end)) => *end,
                None if first == '\'' => quoted(rest).1,
                None => first.len_utf8(),
            };
            let column = |(name, end): &(String, usize)| Some((columns.iter().position(|known| known == name)?, *end));
            let mut copied = 0;
            if let Some((column, end)) = names.iter().rev().find_map(column) {
                expression.mentions.push(Mention { column, is_of_part: end < length });
                if end > names[0].1 {
                    expression.text += &quote_name(columns[column]);
                    copied = end;
                }
            }
            expression.text += &rest[copied..length];
            rest = &rest[length..];
        }
        expression
    }
}

/// For a text that starts with `a.b`: `a` and `a.b`, each with the place where it ends.
fn dotted_names(text: &str) -> Vec<(String, usize)> {
    let mut names: Vec<(String, usize)> = Vec::new();
    let mut start = 0;
    loop {
        let rest = &text[start..];
        let (part, length) = if rest.starts_with(['`', '"']) {
            quoted(rest)
        } else {
            let length = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
            (rest[..length].to_owned(), length)
        };
        if length == 0 {
            return names;
        }
        let name = names.last().map_or(part.clone(), |(before, _)| format!("{before}.{part}"));
        names.push((name, start + length));
        if !rest[length..].starts_with('.') {
            return names;
        }
        start += length + 1;
    }
}

/// What stands between the quote that starts `text` and its partner, and the length with both.
fn quoted(text: &str) -> (String, usize) {
    let mut characters = text.chars();
    let (mark, mut content) = (characters.next(), String::new());
    while let Some(character) = characters.next().filter(|character| Some(*character) != mark) {
        content.push(match (character == '\\').then(|| characters.next()).flatten() {
            None => character,
            Some('0') => '\0',
            Some('b') => '\x08',
            Some('f') => '\x0c',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some(other) => other,
        });
    }
    (content, text.len() - characters.as_str().len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_outside_strings_and_quoted_where_they_have_dots() {
        let columns = ["a", "n.k", "t", "b`\n", "unused"];
        let expression =
            Expression::new(r"f(a1, 'unused\' a é', n.k.size0, `b\`\n`) + t.x + 1.5 + `n.k` + a", &columns);
        assert_eq!(expression.text, r"f(a1, 'unused\' a é', `n.k`.size0, `b\`\n`) + t.x + 1.5 + `n.k` + a");
        let mentions = expression.mentions.iter().map(|mention| (mention.column, mention.is_of_part));
        assert_eq!(Vec::from_iter(mentions), [(1, true), (3, false), (2, true), (1, false), (0, false)]);
    }
}
