//! Types that schemas import and registries do not hold.

/// A message that stands for one value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Known {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    Decimal,
    /// It stands for its one field.
    Wrapper,
    /// It stands for the field that is set: `google.protobuf.Value`.
    Choice,
}

/// The fields of a type of this full name, in proto3, and what it stands for.
pub fn definition(name: &str) -> Option<(&'static str, Option<Known>)> {
    let wrapper = |fields| (fields, Some(Known::Wrapper));
    Some(match name.strip_prefix("google.protobuf.").unwrap_or(name) {
        _ if !name.contains('.') => return None,
        "Timestamp" => ("int64 seconds = 1; int32 nanos = 2;", Some(Known::Timestamp)),
        "Duration" => ("int64 seconds = 1; int32 nanos = 2;", Some(Known::Duration)),
        "DoubleValue" => wrapper("double value = 1;"),
        "FloatValue" => wrapper("float value = 1;"),
        "Int64Value" => wrapper("int64 value = 1;"),
        "UInt64Value" => wrapper("uint64 value = 1;"),
        "Int32Value" => wrapper("int32 value = 1;"),
        "UInt32Value" => wrapper("uint32 value = 1;"),
        "BoolValue" => wrapper("bool value = 1;"),
        "StringValue" | "google.type.Decimal" => wrapper("string value = 1;"),
        "BytesValue" => wrapper("bytes value = 1;"),
        "FieldMask" => wrapper("repeated string paths = 1;"),
        "Struct" => wrapper("map<string, .google.protobuf.Value> fields = 1;"),
        "ListValue" => wrapper("repeated .google.protobuf.Value values = 1;"),
        "Value" => (
            "oneof kind { int32 null_value = 1; double number_value = 2; string string_value = 3; bool bool_value = 4;
                .google.protobuf.Struct struct_value = 5; .google.protobuf.ListValue list_value = 6; }",
            Some(Known::Choice),
        ),
        "Any" => ("string type_url = 1; bytes value = 2;", None),
        "Empty" => ("", None),
        "google.type.Date" => ("int32 year = 1; int32 month = 2; int32 day = 3;", Some(Known::Date)),
        "google.type.TimeOfDay" => {
            ("int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4;", Some(Known::TimeOfDay))
        }
        "google.type.LatLng" => ("double latitude = 1; double longitude = 2;", None),
        "google.type.Money" => ("string currency_code = 1; int64 units = 2; int32 nanos = 3;", None),
        "confluent.type.Decimal" => ("bytes value = 1; uint32 precision = 2; int32 scale = 3;", Some(Known::Decimal)),
        _ => return None,
    })
}
