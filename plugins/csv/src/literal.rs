//! Arrays, maps and tuples as ClickHouse and Python print them: `['a',NULL]`, `{1:(2,'b')}`.

use std::borrow::Cow;

use penstock_formats::csv::{Cell, escaped};
use penstock_sdk::json::{Json, write_string};

/// JSON stays as it is, and so does text that is no such literal.
pub fn to_json<'a>(cell: &Cell, text: &'a str) -> Cow<'a, str> {
    if Json::parse(text.as_bytes()).is_ok() {
        return text.into();
    }
    // In TSV, ClickHouse does not escape a literal's own escapes again.
    translate(if cell.is_quoted { text.as_bytes() } else { cell.raw }).map_or(text.into(), Cow::Owned)
}

fn translate(mut rest: &[u8]) -> Option<String> {
    let mut json = Vec::with_capacity(rest.len());
    while let Some((&first, after)) = rest.split_first() {
        let word = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        rest = match first {
            b'\'' | b'"' => string(after, first, &mut json)?,
            _ if word > 0 => {
                let (word, after) = rest.split_at(word);
                if after.trim_ascii_start().starts_with(b":") {
                    write_string(str::from_utf8(word).ok()?, &mut json);
                } else {
                    json.extend_from_slice(json_word(word));
                }
                after
            }
            _ => {
                json.push(match first {
                    b'(' => b'[',
                    b')' => b']',
                    same => same,
                });
                after
            }
        };
    }
    Json::parse(&json).ok()?;
    String::from_utf8(json).ok()
}

fn json_word(word: &[u8]) -> &[u8] {
    match word {
        b"NULL" | b"None" => b"null",
        b"True" => b"true",
        b"False" => b"false",
        b"nan" | b"-nan" => b"NaN",
        b"inf" => b"Infinity",
        b"-inf" => b"-Infinity",
        same => same,
    }
}

fn string<'a>(mut rest: &'a [u8], quote: u8, json: &mut Vec<u8>) -> Option<&'a [u8]> {
    let mut text = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            // Dropping the backslash of an escape by number would change the text.
            [b'\\', b'x' | b'u' | b'U', ..] | [] => return None,
            [b'\\', byte, rest @ ..] => (escaped(*byte), rest),
            [byte, rest @ ..] if *byte != quote => (*byte, rest),
            [_, rest @ ..] => {
                write_string(str::from_utf8(&text).ok()?, json);
                return Some(rest);
            }
        };
        text.push(byte);
    }
}
