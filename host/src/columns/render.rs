//! Writes validated rows and values as JSON that converts back to the same.

use std::net::{Ipv4Addr, Ipv6Addr};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use penstock_columns::{NULL_VARIANT, Type, Unit, Value, Wide, json};

use super::rows::Rows;
use crate::schema::Table;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    Bare,
    /// Decimals and integers beyond 64 bits are quoted, for a reader that would take them for floats.
    QuoteLong,
}

/// One JSON object for each row, without the columns that it leaves out. `rows` were validated for `table`.
pub fn render_rows(table: &Table, rows: &Rows) -> Vec<String> {
    let seen = table.columns.iter().filter(|column| !column.is_filled_by_host());
    let columns: Vec<_> = (seen.zip(&rows.columns))
        .filter_map(|(column, values)| {
            Some((&column.name, column.type_name.parse::<Type>().ok()?.plain(), values.as_ref()?))
        })
        .collect();
    let render = |row| {
        let mut out = Vec::new();
        let present = columns.iter().filter(|(.., values)| values.present.as_ref().is_none_or(|bits| bits.value(row)));
        write_sequence(b"{}", present, &mut out, |(name, ty, values), out| {
            json::write_string(name, out);
            out.push(b':');
            write_json(ty, &values.array, row, Numbers::Bare, out);
        });
        String::from_utf8_lossy(&out).into_owned()
    };
    (0..rows.records.len()).map(render).collect()
}

/// `ty` is [plain](Type::plain). Date-times are written in UTC.
pub fn write_json(ty: &Type, array: &ArrayRef, row: usize, numbers: Numbers, out: &mut Vec<u8>) {
    let write = |ty: &Type, array: &ArrayRef, row, out: &mut Vec<u8>| write_json(ty, array, row, numbers, out);
    match ty {
        Type::Nullable(_) if array.is_null(row) => out.extend_from_slice(b"null"),
        Type::Nullable(inner) => write(inner, array, row, out),
        Type::Array(item) => {
            let items = array.as_list::<i32>().value(row);
            write_sequence(b"[]", 0..items.len(), out, |index, out| write(item, &items, index, out));
        }
        Type::Map(key, value) => {
            let entries = array.as_list::<i32>().value(row);
            write_sequence(b"{}", 0..entries.len(), out, |index, out| {
                let start = out.len();
                write(key, entries.as_struct().column(0), index, out);
                if out[start] != b'"' {
                    let bare = out.split_off(start);
                    json::write_string(&String::from_utf8_lossy(&bare), out);
                }
                out.push(b':');
                write(value, entries.as_struct().column(1), index, out);
            });
        }
        Type::Tuple(fields) => {
            let brackets = if fields[0].name.is_some() { b"{}" } else { b"[]" };
            write_sequence(brackets, fields.iter().zip(array.as_struct().columns()), out, |(field, array), out| {
                if let Some(name) = &field.name {
                    json::write_string(name, out);
                    out.push(b':');
                }
                write(&field.ty, array, row, out);
            });
        }
        Type::Variant(alternatives) => match array.as_struct().column(0).as_fixed_size_binary().value(row)[0] {
            NULL_VARIANT => out.extend_from_slice(b"null"),
            number => {
                let held = array.as_struct().column(usize::from(number) + 1).as_list::<i32>().value(row);
                write(&alternatives[usize::from(number)], &held, 0, out);
            }
        },
        Type::String => Value::Bytes(array.as_binary::<i32>().value(row)).write_json(out),
        Type::Json(_) | Type::Dynamic(_) => match array.as_binary::<i32>().value(row) {
            b"" => out.extend_from_slice(if matches!(ty, Type::Json(_)) { b"{}" } else { b"null" }),
            // Outside a string a line break is only white space, and inside one it is escaped.
            text => out.extend(text.iter().filter(|byte| !matches!(byte, b'\n' | b'\r'))),
        },
        _ => write_fixed(ty, array.as_fixed_size_binary().value(row), numbers, out),
    }
}

/// Writes items between brackets, with commas between them.
fn write_sequence<T>(
    [open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(*open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(*close);
}

fn write_fixed(ty: &Type, bytes: &[u8], numbers: Numbers, out: &mut Vec<u8>) {
    let bits = bytes.iter().take(16).rev().fold(0_u128, |bits, byte| bits << 8 | u128::from(*byte));
    let wide = |is_signed| Wide::from_le_bytes(bytes, is_signed).unwrap_or_default();
    let signed = || wide(true).to_i64().unwrap_or_default();
    let long = |unscaled, scale: u8, out: &mut Vec<u8>| {
        let value = Value::Decimal { unscaled, scale: scale.into() };
        if numbers == Numbers::Bare { value.write_json(out) } else { json::write_string(&value.to_string(), out) }
    };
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
        Type::Uuid => {
            let hex = format!("{:032x}", bits.rotate_left(64));
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
        Type::Ipv4 => Ipv4Addr::from_bits(bits as u32).to_string(),
        Type::Ipv6 => Ipv6Addr::from_bits(bits.swap_bytes()).to_string(),
        _ => {
            let padding = bytes.iter().rev().take_while(|byte| **byte == 0).count();
            return Value::Bytes(&bytes[..bytes.len() - padding]).write_json(out);
        }
    };
    json::write_string(&text, out);
}

fn date_time(ticks: i64, precision: u8) -> String {
    let (seconds, fraction) = split_ticks(ticks, precision);
    format!("{}{fraction}Z", Value::LocalTimestamp(seconds, Unit::Seconds))
}

fn clock(ticks: i64, precision: u8) -> String {
    let (seconds, fraction) = split_ticks(ticks.saturating_abs(), precision);
    let sign = if ticks < 0 { "-" } else { "" };
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// Whole seconds, and the text of the rest.
fn split_ticks(ticks: i64, precision: u8) -> (i64, String) {
    let (per_second, digits) = (10_i64.pow(precision.into()), usize::from(precision));
    let fraction = if digits == 0 { String::new() } else { format!(".{:0digits$}", ticks.rem_euclid(per_second)) };
    (ticks.div_euclid(per_second), fraction)
}
