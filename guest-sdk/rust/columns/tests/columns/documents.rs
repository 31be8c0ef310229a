//! Random JSON, spelt in every way that the grammar allows, and damage to it.

use fastrand::Rng;

pub fn space(rng: &mut Rng) -> &'static str {
    ["", "", "", " ", " ", "\n\t  ", "\r\n"][rng.usize(..7)]
}

pub fn text(rng: &mut Rng) -> String {
    let length = [rng.usize(..4), rng.usize(..20), rng.usize(..70)][rng.usize(..3)];
    let character = |rng: &mut Rng| match rng.u8(..24) {
        0 => rng.char(..),
        1 => rng.char(..'\u{900}'),
        2 => rng.choice("\"\\/\n\t\0\x7f{}[],:".chars().collect::<Vec<_>>()).unwrap(),
        _ => rng.alphanumeric(),
    };
    (0..length).map(|_| character(rng)).collect()
}

pub fn quoted(rng: &mut Rng, text: &str) -> String {
    let escapes = rng.bool();
    let spell = |character: char| match escapes && rng.u8(..6) == 0 {
        true => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
        false => {
            let quoted = serde_json::to_string(&character).unwrap();
            quoted[1..quoted.len() - 1].to_owned()
        }
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

pub fn number(rng: &mut Rng) -> String {
    let digits = |rng: &mut Rng| (0..rng.usize(1..22)).map(|_| rng.digit(10)).collect::<String>();
    let whole = match rng.u8(..4) {
        0 => (1_u128 << [7, 8, 15, 16, 24, 31, 32, 53, 63, 64][rng.usize(..10)]) + rng.u128(..3) - 1,
        1 => rng.u128(..300),
        _ => digits(rng).parse().unwrap(),
    };
    let fraction = match rng.u8(..6) {
        0 => format!(".{}", digits(rng)),
        1 => format!(".{:02}", rng.u8(..100)),
        _ => String::new(),
    };
    let exponent =
        if rng.u8(..8) == 0 { format!("{}{}", ["e", "E+", "e-"][rng.usize(..3)], rng.u8(..12)) } else { String::new() };
    format!("{}{whole}{fraction}{exponent}", if rng.u8(..3) == 0 { "-" } else { "" })
}

pub fn object(rng: &mut Rng, members: &[(String, String)]) -> String {
    let member = |(key, value): &(String, String)| {
        format!("{}{}{}:{}{value}{}", space(rng), quoted(rng, key), space(rng), space(rng), space(rng))
    };
    format!("{{{}{}}}", members.iter().map(member).collect::<Vec<_>>().join(","), space(rng))
}

pub fn value(rng: &mut Rng, depth: u32) -> String {
    match rng.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => ["true", "false", "null"][rng.usize(..3)].to_owned(),
        1 | 2 => number(rng),
        3..6 => {
            let text = text(rng);
            quoted(rng, &text)
        }
        6 => {
            let items: Vec<_> = (0..rng.u8(..4)).map(|_| format!("{}{}", value(rng, depth - 1), space(rng))).collect();
            format!("[{}{}]", space(rng), items.join(","))
        }
        _ => {
            let members: Vec<_> = (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect();
            object(rng, &members)
        }
    }
}

pub fn damaged(rng: &mut Rng, text: &[u8]) -> Vec<u8> {
    let mut bytes = text.to_vec();
    for _ in 0..rng.u8(1..3) {
        let at = rng.usize(..=bytes.len());
        let byte = if rng.bool() { rng.u8(..) } else { *rng.choice(b"\"\\{}[],:.-+e0199 ut\0").unwrap() };
        match rng.u8(..8) {
            0 => bytes.truncate(at),
            1 | 2 if at < bytes.len() => drop(bytes.remove(at)),
            3..6 if at < bytes.len() => bytes[at] = byte,
            _ => bytes.insert(at, byte),
        }
    }
    bytes
}
