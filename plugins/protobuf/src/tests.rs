//! `tests/test_protobuf.py` checks the rows themselves, in ClickHouse.

use penstock_sdk::serde_json::json;
use penstock_sdk::testing::{Message, fuzz, provide, run};
use penstock_sdk::{Config, Output, Plugin, Record, Result};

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

fn order(depth: usize) -> Vec<u8> {
    (0..depth).fold([FIELDS, EXTRA].concat(), |inner, _| {
        let length = [inner.len() as u8 | 0x80, (inner.len() >> 7) as u8 | 0x80, (inner.len() >> 14) as u8];
        [FIELDS, b"\x4a", &length, &inner].concat()
    })
}

#[test]
fn fuzzed_messages() {
    provide("registry:schemas/ids/1", json!({ "schema": SCHEMA, "schemaType": "PROTOBUF" }).to_string());
    let framed = |depth| [b"\0\0\0\0\x01\0".as_slice(), &order(depth)].concat();
    let samples = [0, 2].map(|depth| Message { key: Some(framed(0)), ..Message::new(framed(depth)) });
    fuzz::<ProtobufPlugin>("{}", &[("t", COLUMNS)], &samples);
    let config = r#"{"columns": {"whole": "$", "key": "_key.items[0].sku"}, "filter": {"kind": "B"}}"#;
    let others = "whole String, key String, items Array(Tuple(sku UInt32)), `next.next.id` Int64, sizes String";
    fuzz::<ProtobufPlugin>(config, &[("t", COLUMNS), ("u", others)], &samples);
}

#[test]
fn fuzzed_schemas() {
    struct Parser;
    impl Plugin for Parser {
        fn new(_: &Config, _: &mut Output) -> Result<Self> {
            Ok(Self)
        }

        fn transform(&mut self, record: &Record, _: &mut Output) -> Result {
            provide("file:s", record.text()?);
            let messages = [Message::new(order(1)), Message::new("")];
            run::<ProtobufPlugin>(r#"{"schema": "s"}"#, &[("t", COLUMNS)], &messages)?;
            Ok(())
        }
    }
    fuzz::<Parser>("{}", &[], &[Message::new(SCHEMA)]);
}

#[test]
fn nesting_is_limited() {
    provide("file:s", SCHEMA);
    let messages = [order(90), order(2000), b"\xa3\x01".repeat(50_000)].map(Message::new);
    let found = run::<ProtobufPlugin>(r#"{"schema": "s"}"#, &[("t", COLUMNS)], &messages).unwrap().rejections;
    assert_eq!(found.iter().map(|(record, _)| *record).collect::<Vec<_>>(), [1, 2]);
    assert!(found.iter().all(|(_, reason)| reason.ends_with("it nests more than 100 levels deep")), "{found:?}");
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
        provide("file:s", schema);
        let refusal = run::<ProtobufPlugin>(r#"{"schema": "s"}"#, &[("t", COLUMNS)], &[]).unwrap_err();
        assert!(refusal.contains(cause), "{schema}: {refusal}");
    }
}
