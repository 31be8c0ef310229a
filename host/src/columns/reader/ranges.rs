//! Finds stored numbers that their type does not allow, and that ClickHouse would store or show as others.

use penstock_columns::{Type, Wide};

/// Calls `misfit` with the position of each such value among fixed-width ones, and a reason.
pub(super) fn check(ty: &Type, width: usize, data: &[u8], mut misfit: impl FnMut(usize, String)) {
    let mut too_large = |slot, number: &dyn std::fmt::Display| misfit(slot, format!("{ty} cannot store {number}"));
    match ty {
        // Every bit pattern is a value.
        Type::Date | Type::DateTime { .. } => {}
        Type::Decimal { precision: precision @ ..=18, .. } => {
            let limit = 10_u64.pow((*precision).into());
            scan(width, data, |number| number.unsigned_abs() < limit, too_large);
        }
        Type::Decimal { precision, .. } => {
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
        _ => {
            if let Some((first, last)) = ty.range().map(|range| range.into_inner()) {
                scan(width, data, |number| first <= number && number <= last, too_large);
            }
        }
    }
}

fn scan(width: usize, data: &[u8], fits: impl Fn(i64) -> bool, misfit: impl FnMut(usize, &dyn std::fmt::Display)) {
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
    mut misfit: impl FnMut(usize, &dyn std::fmt::Display),
) {
    for (slot, bytes) in data.as_chunks().0.iter().enumerate() {
        let number = read(*bytes);
        if !fits(number) {
            misfit(slot, &{ number });
        }
    }
}
