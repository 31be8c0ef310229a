//! The one way that text gets into SQL.

/// An identifier, in backquotes.
pub fn quote_name(name: &str) -> String {
    quote('`', name)
}

/// A string literal.
pub fn quote_text(text: &str) -> String {
    quote('\'', text)
}

fn quote(mark: char, text: &str) -> String {
    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push(mark);
    for character in text.chars() {
        if character.is_ascii_control() {
            quoted.push_str(&format!("\\x{:02X}", u32::from(character)));
            continue;
        }
        if character == mark || character == '\\' {
            quoted.push('\\');
        }
        quoted.push(character);
    }
    quoted.push(mark);
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_ends_a_quote_early() {
        assert_eq!(quote_name("a`b\\'é\n"), r"`a\`b\\'é\x0A`");
        assert_eq!(quote_text("a`b\\'é\0"), r"'a`b\\\'é\x00'");
    }
}
