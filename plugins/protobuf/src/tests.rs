//! `tests/formats/test_protobuf.py` checks the rows themselves, in ClickHouse.

use penstock_formats::protobuf::Schema;
use penstock_formats::testing::{Sample, fuzz_messages, fuzz_schemas, rejections};
use penstock_sdk::testing::{Message, provide, run};

use crate::ProtobufPlugin;

const SCHEMA: &str = r#"syntax = "proto2"; package shop; import "google/protobuf/timestamp.proto"; // é
    option (a.b) = { c: [1, 2] }; /* } */
    message Order {
        required int32 id = 1; optional string note = 2 [default = "\x41\n\u00e9", (x).y = { z: "]" }];
        optional google.protobuf.Timestamp at = 3; optional .confluent.type.Decimal total = 4;
        enum Kind { option allow_alias = true; A = 0; B = 0x1; C = -1 [deprecated = true]; } optional Kind kind = 5;
        repeated sint64 sizes = 6 [packed = true]; map<string, int32> counts = 7;
        repeated group Items = 8 { optional fixed32 sku = 1; }
        oneof more { Order next = 9; google.protobuf.Value extra = 10; } reserved 11 to 13;
        optional google.type.Date day = 14; optional google.protobuf.Duration took = 15;
    }
    service Shop { rpc Get (Order) returns (Order) { option deprecated = true; } }"#;
const FIELDS: &[u8] = b"\x08\x07\x12\x02hi\x1a\x04\x08\x01\x10\x05\x22\x06\x0a\x02\x04\xd2\x18\x02\x28\x01\
    \x32\x02\x01\x02\x30\x03\x3a\x05\x0a\x01k\x10\x03\x43\x0d\x01\0\0\0\x44\x72\x07\x08\xe7\x0f\x10\x0b\x18\x0e\x7a\x02\x08\x05";
/// `extra` as `{"a": [true]}`.
const EXTRA: &[u8] = b"\x52\x0f\x2a\x0d\x0a\x0b\x0a\x01a\x12\x06\x32\x04\x0a\x02\x20\x01";
const COLUMNS: &str = "id UInt8, note Nullable(String), at DateTime64(3, 'UTC'), total Decimal(9, 2), kind String, \
    sizes Array(Int8), counts Map(String, Int8), `items.sku` Array(UInt32), next Nullable(JSON), extra Dynamic, \
    day Date, took Float64";

struct Orders;

impl Sample for Orders {
    type Format = Schema;
    const SCHEMA: &str = SCHEMA;
    const COLUMNS: &str = COLUMNS;
    const OTHER_COLUMNS: &str = "items Array(Tuple(sku UInt32)), sizes String";
    const KIND: &str = "B";
    const INDEXES: &[u8] = b"\0";

    fn order(depth: usize) -> Vec<u8> {
        (0..depth).fold([FIELDS, EXTRA].concat(), |inner, _| {
            let length = [inner.len() as u8 | 0x80, (inner.len() >> 7) as u8 | 0x80, (inner.len() >> 14) as u8];
            [FIELDS, b"\x4a", &length, &inner].concat()
        })
    }
}

#[test]
fn fuzzed_messages() {
    fuzz_messages::<Orders>();
}

#[test]
fn fuzzed_schemas() {
    fuzz_schemas::<Orders>();
}

/// A message that fails sends the next straight to the general reader, and a tombstone does not.
#[test]
fn the_pass_in_order_agrees_with_the_general_reader() {
    let schema = r#"syntax = "proto3"; message M { string s = 4; uint64 u = 1; google.protobuf.Timestamp at = 2;
        int64 i = 3; double d = 5; bool b = 6; sint32 z = 7; string unused = 8; repeated string tags = 10;
        repeated int32 sizes = 11; oneof which { int32 x = 12; string y = 13; } M next = 14; optional bool far = 16; }"#;
    let columns = "u UInt64, at DateTime64(9, 'UTC'), i Int8, s String, d Float64, b Bool, z Int8, tags Array(String), \
        sizes Array(Int32), x Nullable(Int32), y Nullable(String), `next.u` UInt64, `next.x` Int32, far Nullable(Bool)";
    let sample = b"\x08\x07\x12\x04\x08\x01\x10\x05\x18\x02\x22\x02hi\x29\0\0\0\0\0\0\xf0\x3f\x30\x01\x38\x03\x42\x01x\
        \x48\x01\x52\x01a\x52\x00\x5a\x02\x01\x02\x58\x03\x60\x09\x72\x04\x08\x01\x60\x02\x80\x01\x01\x88\x01\x00";
    provide("file:s", schema);
    let after = |first: Option<&[u8]>, bytes: &[u8]| {
        let messages = [Message { value: first.map(Vec::from), ..Message::default() }, Message::new(bytes)];
        let mut outcome = run::<ProtobufPlugin>(r#"{"schema": "s"}"#, &[("t", columns)], &messages).unwrap();
        outcome.rejections.retain(|(record, _)| *record == 1);
        outcome.counters.retain(|(name, _)| name == "unknown_fields");
        outcome
    };
    assert_eq!(after(None, sample).tables[0].0, [1]);
    for position in 0..sample.len() {
        let tags = (0..16).flat_map(|number| [number << 3, number << 3 | 2]);
        let changed =
            tags.chain([1, 0x80, 0xFF]).map(|byte| [&sample[..position], &[byte], &sample[position + 1..]].concat());
        for bytes in changed.chain([sample[..position].to_vec(), sample[position..].to_vec()]) {
            assert_eq!(after(None, &bytes), after(Some(b"\xff"), &bytes), "{bytes:x?}");
        }
    }
}

#[test]
fn nesting_is_limited() {
    let messages = [Orders::order(90), Orders::order(2000), b"\xa3\x01".repeat(50_000)];
    let found = rejections::<Schema>(SCHEMA, COLUMNS, &messages).unwrap();
    assert_eq!(found.iter().map(|(record, _)| *record).collect::<Vec<_>>(), [1, 2]);
    assert!(found.iter().all(|(_, reason)| reason.ends_with("it nests more than 100 levels deep")), "{found:?}");
}

#[test]
fn an_import_that_only_options_use_may_be_missing() {
    let schema = r#"syntax = "proto3"; import "validate/validate.proto";
        message M { int32 id = 1 [(validate.rules).int32.gt = 0]; }"#;
    assert_eq!(rejections::<Schema>(schema, "id Int32", &[b"\x08\x07".to_vec()]), Ok(Vec::new()));
}

#[test]
fn a_bad_schema_is_refused_with_its_cause() {
    let cases = [
        ("message A {\n int32 a = 1\n}", "s: line 3: expected `;`, found `}`"),
        ("message A { B b = 1; }", "`A` has a field of the type `B`, which no file at hand defines"),
        ("message A {} message B {}", "set `message` to one of A, B"),
        ("message A { int32 a = 0; }", "a field's number is out of range"),
        ("", "it has no message"),
    ];
    for (schema, cause) in cases {
        let refusal = rejections::<Schema>(schema, COLUMNS, &[]).unwrap_err();
        assert!(refusal.contains(cause), "{schema}: {refusal}");
    }
}
