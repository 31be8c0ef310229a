//! The SQL that turns a column from the type that it is sent as into its own.

use penstock_columns::{Layout, Type};

use crate::block::{is_sent_as_variant, wire_type};
use crate::columns::entry_type;
use crate::config::WireFormat;
use crate::sql::{cast, comma_separated, quote_text};

/// Settings that a body needs if one of its type names has the word.
const SETTINGS: [(&str, &str, &str); 10] = [
    // The table has these types already, so nothing about them is suspicious or experimental any more.
    ("LowCardinality", "allow_suspicious_low_cardinality_types", "1"),
    ("FixedString", "allow_suspicious_fixed_string_types", "1"),
    ("Variant", "allow_suspicious_variant_types", "1"),
    ("Time", "enable_time_time64_type", "1"),
    ("Nullable(Tuple", "allow_experimental_nullable_tuple_type", "1"),
    // Text stays text: inference would turn "12" into a number, and "2020-02-31" into a day in March.
    ("Variant", "cast_string_to_variant_use_inference", "0"),
    ("JSON", "input_format_try_infer_dates", "0"),
    ("JSON", "input_format_try_infer_datetimes", "0"),
    ("JSON", "input_format_json_try_infer_numbers_from_strings", "0"),
    // A typed path's date-time is sent with its offset.
    ("JSON", "date_time_input_format", "best_effort"),
];

/// The settings for a query whose text, type names included, is among `texts`.
pub fn type_settings<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> Vec<(&'static str, &'static str)> {
    let is_needed = |word: &str| texts.clone().any(|text| text.contains(word));
    SETTINGS.iter().filter(|(word, ..)| is_needed(word)).map(|(_, name, value)| (*name, *value)).collect()
}

/// An expression that a cast makes a `ty` of, given `value` of its wire type. `None` if `value` itself will do.
pub fn restore(ty: &Type, format: WireFormat, value: &str, depth: usize) -> Option<String> {
    let each = |item: &Type, list: &str| {
        let name = format!("item{depth}");
        restore(item, format, &name, depth + 1).map(|restored| format!("arrayMap({name} -> {restored}, {list})"))
    };
    let element = |index: usize| format!("tupleElement({value}, {})", index + 1);
    match ty {
        Type::LowCardinality(inner) | Type::SimpleAggregateFunction { inner, .. } => {
            restore(inner, format, value, depth)
        }
        Type::Geo(geo) => restore(&geo.expand(), format, value, depth),
        Type::Nested(fields) => each(&Type::Tuple(fields.clone()), value),
        Type::Array(item) => each(item, value),
        Type::Map(key, item) if format == WireFormat::Native => {
            let keys = format!("mapKeys({value})");
            let items = format!("mapValues({value})");
            match (each(key, &keys), each(item, &items)) {
                (None, None) => None,
                (new_keys, new_items) => {
                    Some(format!("mapFromArrays({}, {})", new_keys.unwrap_or(keys), new_items.unwrap_or(items)))
                }
            }
        }
        Type::Map(key, item) => each(&entry_type(key, item), value),
        Type::Tuple(fields) => {
            let restored: Vec<_> = (fields.iter().enumerate())
                .map(|(index, field)| restore(&field.ty, format, &element(index), depth))
                .collect();
            if format == WireFormat::Native && restored.iter().all(Option::is_none) {
                return None;
            }
            let elements = restored.into_iter().enumerate().map(|(index, new)| new.unwrap_or_else(|| element(index)));
            Some(format!("tuple({})", comma_separated(elements)))
        }
        Type::Variant(alternatives) if is_sent_as_variant(alternatives, format) => None,
        Type::Variant(alternatives) => {
            let branch = |(index, alternative): (usize, &Type)| {
                let list = each(alternative, &element(index + 1)).unwrap_or_else(|| element(index + 1));
                let variant = cast(&cast("held", &alternative.to_string()), &ty.to_string());
                format!("{} = {index}, arrayMap(held -> {variant}, {list})[1], ", element(0))
            };
            let branches: String = alternatives.iter().enumerate().map(branch).collect();
            Some(format!("multiIf({branches}{})", cast("NULL", &ty.to_string())))
        }
        Type::Nullable(inner) if matches!(inner.layout(), Layout::Tuple(_)) => {
            let restored = restore(inner, format, &format!("assumeNotNull({value})"), depth)?;
            Some(format!("if(isNull({value}), NULL, {})", cast(&restored, &ty.to_string())))
        }
        Type::Nullable(inner) => restore_leaf(inner, format, value, &ty.to_string()),
        _ => restore_leaf(ty, format, value, &ty.to_string()),
    }
}

/// `target` is the name of `ty`, or of its `Nullable`.
fn restore_leaf(ty: &Type, format: WireFormat, value: &str, target: &str) -> Option<String> {
    let reinterpret = |ty: &Type| format!("reinterpret({value}, {})", quote_text(&ty.to_string()));
    Some(match ty {
        Type::Json(_) => cast(&format!("if(empty({value}), '{{}}', {value})"), target),
        // Read as a path of a JSON value. JSONExtract would be shorter, but it rounds large integers.
        Type::Dynamic(_) => {
            let is_object = format!("startsWith({value}, '{{')");
            let object = cast(&cast(&format!("if({is_object}, {value}, '{{}}')"), "JSON"), target);
            let wrapped = format!("if({is_object} OR empty({value}), '{{}}', concat('{{\"v\":', {value}, '}}'))");
            let other = cast(&format!("getSubcolumn({}, 'v')", cast(&wrapped, "JSON")), target);
            format!("if({is_object}, {object}, {other})")
        }
        _ if wire_type(ty, format) == *ty => return None,
        Type::Bool | Type::Enum8(_) | Type::Enum16(_) | Type::Ipv4 | Type::Ipv6 | Type::Time => cast(value, target),
        Type::Time64 { precision } => cast(&reinterpret(&Type::Decimal { precision: 18, scale: *precision }), target),
        _ => reinterpret(ty),
    })
}
