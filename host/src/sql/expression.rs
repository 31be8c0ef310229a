//! Finds the columns that a default's expression mentions.

use super::{dotted_names, quote_name, replace, tokens};

#[derive(Debug)]
pub struct Expression {
    /// With each dotted column name in backquotes, as an alias must be written.
    pub text: String,
    pub mentions: Vec<Mention>,
}

/// May be no more than a keyword or a lambda's parameter that is spelled like the column.
#[derive(Debug)]
pub struct Mention {
    pub column: usize,
    /// As in `point.x`.
    pub is_of_part: bool,
}

impl Expression {
    /// `source` is as the server formats it.
    pub fn new(source: &str, columns: &[&str]) -> Self {
        let (tokens, mut mentions, mut quoted, mut at) = (tokens(source), Vec::new(), Vec::new(), 0);
        while at < tokens.len() {
            let names = dotted_names(&tokens[at..]);
            let column = |dots: usize| Some((dots, columns.iter().position(|known| *known == names[dots])?));
            if let Some((dots, column)) = (0..names.len()).rev().find_map(column) {
                mentions.push(Mention { column, is_of_part: dots + 1 < names.len() });
                if dots > 0 {
                    quoted.push((tokens[at].span.start..tokens[at + 2 * dots].span.end, quote_name(columns[column])));
                }
            }
            at += (2 * names.len()).max(2) - 1;
        }
        Self { text: replace(source, quoted), mentions }
    }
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
