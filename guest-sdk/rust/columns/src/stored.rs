//! Values of fixed width as ClickHouse stores them: their defaults, their bounds and their text.
//!
//! The host checks and shows a plugin's output by these.

use std::fmt::{self, Display};
use std::net::{Ipv4Addr, Ipv6Addr};

use crate::{Type, Value, Wide, json, time};

/// What ClickHouse gives a value that is left out.
#[inline]
pub(crate) fn default_number(ty: &Type) -> i64 {
    match ty {
        Type::Enum8(entries) | Type::Enum16(entries) => entries.first().map_or(0, |(_, number)| (*number).into()),
        Type::Date32 => bounds(ty).0,
        _ => 0,
    }
}

/// The bytes of a value that is left out.
pub fn default_bytes(ty: &Type, width: usize) -> Vec<u8> {
    let mut bytes = default_number(ty).to_le_bytes().to_vec();
    bytes.resize(width, 0);
    bytes
}

/// The least and the greatest stored number, as far as 64 bits reach.
pub(crate) fn bounds(ty: &Type) -> (i64, i64) {
    match *ty {
        Type::Int(bits @ ..64) => (-1 << (bits - 1), (1 << (bits - 1)) - 1),
        Type::UInt(bits @ ..64) => (0, (1 << bits) - 1),
        Type::UInt(_) => (0, i64::MAX),
        Type::Ipv4 => (0, u32::MAX.into()),
        Type::Decimal { precision: precision @ ..=18, .. } => {
            let most = 10_i64.pow(precision.into()) - 1;
            (-most, most)
        }
        _ => ty.range().map_or((i64::MIN, i64::MAX), |range| range.into_inner()),
    }
}

/// Calls `misfit` with the position of each value that ClickHouse would store or show as another, and a reason.
pub fn check(ty: &Type, width: usize, data: &[u8], mut misfit: impl FnMut(usize, String)) {
    let mut too_large = |slot, number: &dyn Display| misfit(slot, format!("{ty} cannot store {number}"));
    match ty {
        // Every bit pattern is a value.
        Type::Date | Type::DateTime { .. } => {}
        Type::Decimal { precision: precision @ 19.., .. } => {
            for (slot, bytes) in data.chunks_exact(width).enumerate() {
                if let Some(number) = Wide::from_le_bytes(bytes, true).filter(|n| !n.has_at_most_digits(*precision)) {
                    too_large(slot, &number);
                }
            }
        }
        Type::Enum8(entries) | Type::Enum16(entries) => {
            let is_listed = |number| entries.binary_search_by_key(&number, |entry| entry.1.into()).is_ok();
            scan(width, data, is_listed, |slot, number| misfit(slot, format!("the enum has no number {number}")));
        }
        _ if matches!(ty, Type::Decimal { .. }) || ty.range().is_some() => {
            let (least, most) = bounds(ty);
            scan(width, data, |number| least <= number && number <= most, too_large);
        }
        _ => {}
    }
}

fn scan(width: usize, data: &[u8], fits: impl Fn(i64) -> bool, misfit: impl FnMut(usize, &dyn Display)) {
    match width {
        1 => scan_as(data, |bytes| i8::from_le_bytes(bytes).into(), fits, misfit),
        2 => scan_as(data, |bytes| i16::from_le_bytes(bytes).into(), fits, misfit),
        4 => scan_as(data, |bytes| i32::from_le_bytes(bytes).into(), fits, misfit),
        _ => scan_as(data, i64::from_le_bytes, fits, misfit),
    }
}

fn scan_as<const WIDTH: usize>(
    data: &[u8],
    read: impl Fn([u8; WIDTH]) -> i64,
    fits: impl Fn(i64) -> bool,
    mut misfit: impl FnMut(usize, &dyn Display),
) {
    for (slot, bytes) in data.as_chunks().0.iter().enumerate() {
        let number = read(*bytes);
        if !fits(number) {
            misfit(slot, &{ number });
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    Bare,
    /// Decimals and integers beyond 64 bits are quoted, for a reader that would take them for floats.
    QuoteLong,
}

/// Appends JSON that converts back to the same bytes. Date-times are written in UTC.
pub fn write_json(ty: &Type, bytes: &[u8], numbers: Numbers, out: &mut Vec<u8>) {
    let bits = bytes.iter().take(16).rev().fold(0_u128, |bits, byte| bits << 8 | u128::from(*byte));
    let wide = |is_signed| Wide::from_le_bytes(bytes, is_signed).unwrap_or_default();
    let signed = || wide(true).to_i64().unwrap_or_default();
    let long = |unscaled, scale: u8, out: &mut Vec<u8>| {
        let value = Value::Decimal { unscaled, scale: scale.into() };
        if numbers == Numbers::Bare { value.write_json(out) } else { json::write_string(&value.to_string(), out) }
    };
    let date_time = |ticks, digits| format!("{}Z", fmt::from_fn(|f| time::write_date_time(f, ticks, digits)));
    let clock = |ticks, digits| fmt::from_fn(|f| time::write_clock(f, ticks, digits)).to_string();
    let text = match ty {
        Type::Int(..=64) => return Value::Int(signed()).write_json(out),
        Type::UInt(..=64) => return Value::UInt(bits as u64).write_json(out),
        Type::Int(_) => return long(wide(true), 0, out),
        Type::UInt(_) => return long(wide(false), 0, out),
        Type::Decimal { scale, .. } => return long(wide(true), *scale, out),
        Type::Float64 => return Value::Float(f64::from_bits(bits as u64)).write_json(out),
        Type::Float32 => return Value::Float32(f32::from_bits(bits as u32)).write_json(out),
        Type::BFloat16 => return Value::Float32(f32::from_bits((bits as u32) << 16)).write_json(out),
        Type::Bool => return Value::Bool(bits != 0).write_json(out),
        Type::Date => Value::Date(bits as i64).to_string(),
        Type::Date32 => Value::Date(signed()).to_string(),
        Type::DateTime { .. } => date_time(bits as i64, 0),
        Type::DateTime64 { precision, .. } => date_time(signed(), *precision),
        Type::Time => clock(signed(), 0),
        Type::Time64 { precision } => clock(signed(), *precision),
        Type::Enum8(entries) | Type::Enum16(entries) => {
            let entry = entries.iter().find(|(_, number)| i64::from(*number) == signed());
            entry.map(|(name, _)| name.clone()).unwrap_or_default()
        }
        Type::Uuid => uuid_text(bits.rotate_left(64).to_be_bytes()),
        Type::Ipv4 => Ipv4Addr::from_bits(bits as u32).to_string(),
        Type::Ipv6 => Ipv6Addr::from_bits(bits.swap_bytes()).to_string(),
        _ => {
            let padding = bytes.iter().rev().take_while(|byte| **byte == 0).count();
            return Value::Bytes(&bytes[..bytes.len() - padding]).write_json(out);
        }
    };
    json::write_string(&text, out);
}

pub fn uuid_text(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
