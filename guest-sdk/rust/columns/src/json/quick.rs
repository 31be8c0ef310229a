//! Scalars in their usual spellings. Each function adds nothing if it returns `None`,
//! and then the general reader decides.

use super::scan::{self, byte};
use super::simd;
use crate::builder::{Kind, POWERS_OF_TEN};
use crate::time::parse_iso;
use crate::{Builder, Value};

#[inline(always)]
pub(super) fn scalar(builder: &mut Builder, input: &[u8], at: usize) -> Option<usize> {
    let first = byte(input, at);
    let is_quoted = first == b'"';
    let at = at + usize::from(is_quoted);
    match builder.kind {
        Kind::String if is_quoted => return string(builder, input, at),
        Kind::Int { .. } | Kind::Float64 | Kind::Float32 | Kind::Decimal { .. } => {}
        Kind::DateTime { .. } | Kind::Date if is_quoted => {
            let (moment, rest @ [b'"', ..]) = parse_iso(input.get(at..)?)? else { return None };
            return builder.try_moment(moment).then_some(input.len() - rest.len() + 1);
        }
        Kind::DateTime { .. } => {}
        Kind::Bool => {
            let value = first == b't';
            let is_spelt = scan::is_word(input, at + usize::from(!value), if value { b"true" } else { b"alse" });
            return (is_spelt && (value || first == b'f') && builder.try_push(Value::Bool(value)))
                .then_some(at + 5 - usize::from(value));
        }
        Kind::Uuid if is_quoted => {
            let (text, [b'"', ..]) = input.get(at..)?.split_first_chunk()? else { return None };
            builder.put_uuid(simd::uuid(text)?);
            return Some(at + text.len() + 1);
        }
        Kind::Enum | Kind::FixedString | Kind::Ipv4 if is_quoted => return short_text(builder, input, at),
        _ => return None,
    }
    number(builder, input, at, is_quoted)
}

/// A number or a time that is all of `text`.
pub(crate) fn try_text(builder: &mut Builder, text: &[u8]) -> bool {
    if let (Kind::DateTime { .. } | Kind::Date, Some((moment, []))) = (builder.kind, parse_iso(text)) {
        return builder.try_moment(moment);
    }
    if !matches!(builder.kind, Kind::Int { .. } | Kind::Float64 | Kind::Float32 | Kind::Decimal { .. }) {
        return false;
    }
    let len = builder.len;
    let is_whole = number(builder, text, 0, false) == Some(text.len());
    if !is_whole {
        builder.truncate(len);
    }
    is_whole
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

#[inline(never)]
fn short_text(builder: &mut Builder, input: &[u8], start: usize) -> Option<usize> {
    let end = scan::plain_run(input, start);
    let text = input.get(start..end).filter(|_| byte(input, end) == b'"')?;
    let is_added = match builder.kind {
        Kind::Enum => builder.try_enum_name(text),
        Kind::Ipv4 => builder.try_stored(ipv4(input, start, end)?),
        _ => builder.bytes(text).is_ok(),
    };
    is_added.then_some(end + 1)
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

/// Adds a run of digits to `value`, wrapping.
#[inline(always)]
fn digits(input: &[u8], mut at: usize, mut value: u64) -> (u64, usize) {
    loop {
        let (part, count) = simd::leading_digits(simd::word(input, at));
        (value, at) = (value.wrapping_mul(POWERS_OF_TEN[count] as u64).wrapping_add(part), at + count);
        if count < 8 {
            return (value, at);
        }
    }
}

#[inline(always)]
fn number(builder: &mut Builder, input: &[u8], start: usize, is_quoted: bool) -> Option<usize> {
    let is_negative = byte(input, start) == b'-';
    let first = start + usize::from(is_negative);
    let (mut size, mut end) = digits(input, first, 0);
    let whole = end - first;
    if whole == 0 || (whole > 1 && byte(input, first) == b'0') {
        return None;
    }
    let mut places = 0;
    if byte(input, end) == b'.' {
        (size, end) = digits(input, end + 1, size);
        places = end - first - whole - 1;
        if places == 0 {
            return None;
        }
    }
    let follower = byte(input, end);
    if follower | 0x20 == b'e' || (is_quoted && follower != b'"') {
        return None;
    }
    let signed = if is_negative { (size as i64).wrapping_neg() } else { size as i64 };
    // A float keeps the sign of zero, which an integer cannot carry.
    let is_exact = whole + places <= 19 && size as i64 >= i64::from(is_negative);
    let is_added = is_exact && if places == 0 { builder.try_int(signed) } else { builder.try_fraction(signed, places) };
    (is_added || long_number(builder, &input[start..end], size, places)).then_some(end + usize::from(is_quoted))
}

/// Floats with all their digits, and the upper half of `UInt64`. `size` holds the digits, wrapped.
#[inline(never)]
fn long_number(builder: &mut Builder, text: &[u8], size: u64, places: usize) -> bool {
    let has_not_wrapped = matches!((text.len(), text), (19, [b'1'..=b'9', ..]))
        || (matches!((text.len(), text), (20, [b'1', ..])) && size >= 10_u64.pow(19));
    match builder.ty() {
        crate::Type::UInt(64) if places == 0 && has_not_wrapped => builder.put_array(size.to_le_bytes()),
        crate::Type::Float64 => match str::from_utf8(text).map(str::parse::<f64>) {
            Ok(Ok(number)) if number.is_normal() => builder.put_array(number.to_le_bytes()),
            _ => return false,
        },
        _ => return false,
    }
    true
}
