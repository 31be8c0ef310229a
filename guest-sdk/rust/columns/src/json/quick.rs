//! Scalars in their usual spellings. Each function adds nothing if it returns `None`,
//! and then the general reader decides.

use super::scan::{self, byte};
use super::{simd, window};
use crate::builder::Kind;
use crate::time::parse_iso;
use crate::{Builder, Type};

#[inline(always)]
pub(super) fn scalar(builder: &mut Builder, input: &[u8], at: usize) -> Option<usize> {
    match builder.kind {
        Kind::String if byte(input, at) == b'"' => string(builder, input, at + 1),
        Kind::List | Kind::Map => None,
        _ => fixed(builder, input, at),
    }
}

#[inline(always)]
fn fixed(builder: &mut Builder, input: &[u8], at: usize) -> Option<usize> {
    let padded;
    let window = match input.get(at..)?.first_chunk() {
        Some(window) => window,
        None => {
            padded = window::padded(input, at);
            &padded
        }
    };
    window::fixed(builder, window).map(|length| at + length).or_else(|| rarer(builder, input, at))
}

#[inline(never)]
fn rarer(builder: &mut Builder, input: &[u8], at: usize) -> Option<usize> {
    if byte(input, at) != b'"' {
        let end = matches!(byte(input, at), b'-' | b'0'..=b'9').then(|| scan::number::<true>(input, at).ok())??;
        return long_number(builder, &input[at..end]).then_some(end);
    }
    let (start, end) = (at + 1, scan::plain_run(input, at + 1));
    let text = input.get(start..end).filter(|_| byte(input, end) == b'"')?;
    let is_added = match builder.kind {
        Kind::Enum => builder.try_enum_name(text),
        Kind::Ipv4 => builder.try_stored(ipv4(input, start, end)?),
        Kind::FixedString => builder.bytes(text).is_ok(),
        _ => try_text(builder, text),
    };
    is_added.then_some(end + 1)
}

/// A number or a time that is all of `text`.
pub(crate) fn try_text(builder: &mut Builder, text: &[u8]) -> bool {
    match builder.kind {
        Kind::DateTime { .. } | Kind::Date => {
            matches!(parse_iso(text), Some((moment, [])) if builder.try_moment(moment))
        }
        Kind::Int { .. } | Kind::Float64 | Kind::Float32 | Kind::Decimal { .. } => {
            let len = builder.len;
            if window::number(builder, &window::padded(text, 0), false) == Some(text.len()) {
                return true;
            }
            builder.truncate(len);
            long_number(builder, text)
        }
        _ => false,
    }
}

/// Floats with all their digits, and the upper half of `UInt64`.
fn long_number(builder: &mut Builder, text: &[u8]) -> bool {
    let text = str::from_utf8(text).unwrap_or_default();
    let bytes = match builder.ty() {
        Type::UInt(64) => text.parse().ok().map(u64::to_le_bytes),
        Type::Float64 => text.parse().ok().filter(|number: &f64| number.is_normal()).map(f64::to_le_bytes),
        _ => None,
    };
    bytes.map(|bytes| builder.put_array(bytes)).is_some()
}

#[inline(always)]
pub(super) fn string(builder: &mut Builder, input: &[u8], at: usize) -> Option<usize> {
    let start = builder.data.len();
    if !builder.has_room(input.len()) {
        return None;
    }
    let at = scan::copy_plain_run(input, at, &mut builder.data);
    let end = if byte(input, at) == b'"' { Ok(at + 1) } else { scan::copy_string_rest(input, at, &mut builder.data) };
    match end {
        Ok(_) => builder.end_bytes(),
        Err(_) => builder.data.truncate(start),
    }
    end.ok()
}

#[inline(always)]
fn ipv4(input: &[u8], mut at: usize, end: usize) -> Option<i64> {
    let mut address = 0;
    for separator in *b"...\"" {
        let (octet @ ..256, count @ 1..=3) = simd::leading_digits(simd::word(input, at)) else { return None };
        if byte(input, at + count) != separator || (count > 1 && byte(input, at) == b'0') {
            return None;
        }
        (address, at) = (address << 8 | octet as i64, at + count + 1);
    }
    (at == end + 1).then_some(address)
}
