//! Numbers in decimal notation, read without rounding.

use crate::{Value, Wide};

/// `digits` times 10 to the `exponent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exact {
    pub digits: Wide,
    pub exponent: i32,
}

/// Far beyond any column, and far from overflow.
const MAX_EXPONENT: i64 = 1_000_000_000;

impl Exact {
    pub fn of(value: Value<'_>) -> Option<Self> {
        let whole = |digits| Some(Self { digits, exponent: 0 });
        match value {
            Value::Bool(value) => whole(u64::from(value).into()),
            Value::Int(number) => whole(number.into()),
            Value::UInt(number) => whole(number.into()),
            // Above 2^53 the shortest digits that identify a float are not its value.
            Value::Float(number) if number.fract() == 0.0 && number.abs() < 1e38 => whole((number as i128).into()),
            Value::Float32(number) if number.fract() == 0.0 => Self::of(Value::Float(number.into())),
            Value::Float(_) | Value::Float32(_) => Self::parse(&value.to_string()),
            Value::Decimal { unscaled, scale } => Some(Self { digits: unscaled, exponent: bounded(-i64::from(scale)) }),
            Value::Number(text) | Value::Text(text) => Self::parse(text),
            _ => None,
        }
    }

    /// `None` if it is no number, or has more significant digits than 256 bits hold.
    pub fn parse(text: &str) -> Option<Self> {
        let (negative, text) = split_sign(text.trim_ascii().as_bytes());
        let (mantissa, mut exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&text[..at], parse_exponent(&text[at + 1..])?),
            None => (text, 0),
        };
        if matches!(mantissa, b"" | b".") {
            return None;
        }
        let (mut digits, mut zeros, mut in_fraction) = (Wide::default(), 0, false);
        for &byte in mantissa {
            match byte {
                b'.' if !in_fraction => {
                    in_fraction = true;
                    continue;
                }
                b'0' => zeros += 1,
                b'1'..=b'9' => {
                    digits = digits.shifted(zeros)?.multiply_add(10, u64::from(byte - b'0'))?;
                    zeros = 0;
                }
                _ => return None,
            }
            exponent -= i64::from(in_fraction);
        }
        let digits = if negative { digits.negated() } else { digits };
        Some(Self { digits, exponent: bounded(exponent + i64::from(zeros)) })
    }

    /// In units of 10 to the minus `scale`. `None` if that overflows or leaves a fraction.
    pub fn scaled(self, scale: u8) -> Option<Wide> {
        self.digits.shifted(self.exponent + i32::from(scale))
    }

    /// How many digits lie beyond the `scale`, be they zeros or not.
    pub fn digits_beyond(self, scale: u8) -> u32 {
        (self.exponent + i32::from(scale)).min(0).unsigned_abs()
    }

    /// In units of 10 to the minus `scale`, rounded down.
    pub fn floor(self, scale: u8) -> Option<i128> {
        match self.digits_beyond(scale) {
            0 => self.scaled(scale)?.to_i128(),
            beyond => Some(self.digits.to_i128()?.div_euclid(10_i128.checked_pow(beyond)?)),
        }
    }
}

fn bounded(exponent: i64) -> i32 {
    exponent.clamp(-MAX_EXPONENT, MAX_EXPONENT) as i32
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

fn parse_exponent(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let size = digits.iter().fold(0, |size, digit| (size * 10 + i64::from(digit - b'0')).min(MAX_EXPONENT));
    Some(if negative { -size } else { size })
}
