//! `tests/test_avro.py` checks the rows themselves, in ClickHouse.

use penstock_formats::avro::Schema;
use penstock_sdk::serde_json::json;
use penstock_sdk::testing::{Message, fuzz, provide, run};
use penstock_sdk::{Config, Output, Plugin, Record, Result};

use crate::AvroPlugin;

const SCHEMA: &str = r#"{"type":"record","name":"Order","namespace":"shop","fields":[
    {"name":"id","type":"long"},{"name":"note","type":["null","string"]},
    {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}},
    {"name":"total","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}},
    {"name":"kind","type":{"type":"enum","name":"Kind","symbols":["a","b"]}},
    {"name":"tags","type":{"type":"array","items":"string"}},{"name":"counts","type":{"type":"map","values":"int"}},
    {"name":"items","type":{"type":"array","items":{"type":"record","name":"Item","fields":[
        {"name":"sku","type":{"type":"fixed","name":"Sku","size":2}},{"name":"ok","type":"boolean"}]}}},
    {"name":"next","type":["null","shop.Order"]}]}"#;
/// All but `next`.
const FIELDS: &[u8] = b"\x0e\x02\x04hi\x80\x01\x04\x04\xd2\x02\x03\x08\x02x\x02y\x00\x02\x02k\x06\x00\x02ab\x01\x00";
const COLUMNS: &str = "id UInt8, note Nullable(String), at DateTime64(3, 'UTC'), total Decimal(9, 2), kind String, \
    tags Array(String), counts Map(String, Int8), `items.sku` Array(String), `items.ok` Array(Bool), next Nullable(JSON)";

fn order(depth: usize) -> Vec<u8> {
    [&[FIELDS, b"\x02"].concat().repeat(depth), FIELDS, b"\x00"].concat()
}

fn reasons(schema: &str, columns: &str, messages: &[Vec<u8>]) -> Vec<(u32, String)> {
    provide("file:s", schema);
    let messages: Vec<_> = messages.iter().cloned().map(Message::new).collect();
    run::<AvroPlugin>(r#"{"schema": "s"}"#, &[("t", columns)], &messages).unwrap().rejections
}

#[test]
fn fuzzed_messages() {
    provide("registry:schemas/ids/1", json!({ "schema": SCHEMA }).to_string());
    let framed = |depth| [b"\0\0\0\0\x01".as_slice(), &order(depth)].concat();
    let samples = [0, 2].map(|depth| Message { key: Some(framed(0)), ..Message::new(framed(depth)) });
    fuzz::<AvroPlugin>("{}", &[("t", COLUMNS)], &samples);
    let config = r#"{"columns": {"whole": "$", "key": "_key.items[0].sku"}, "filter": {"kind": "b"}}"#;
    let others = "whole String, key String, items Array(Tuple(sku String, ok Bool)), `next.next.id` Int64, tags String";
    fuzz::<AvroPlugin>(config, &[("t", COLUMNS), ("u", others)], &samples);
}

#[test]
fn fuzzed_schemas() {
    struct Parser;
    impl Plugin for Parser {
        fn new(_: &Config, _: &mut Output) -> Result<Self> {
            Ok(Self)
        }

        fn transform(&mut self, record: &Record, _: &mut Output) -> Result {
            Schema::new(&[record.text()?.to_owned()])?;
            provide("file:s", record.text()?);
            run::<AvroPlugin>(r#"{"schema": "s"}"#, &[("t", COLUMNS)], &[Message::new(order(1))])?;
            Ok(())
        }
    }
    fuzz::<Parser>("{}", &[], &[Message::new(SCHEMA)]);
}

#[test]
fn nesting_is_limited() {
    let found = reasons(SCHEMA, COLUMNS, &[order(90), order(5000)]);
    assert_eq!(found, [(1, "it nests more than 100 levels deep".to_owned())]);
}

#[test]
fn an_array_of_nothing_is_not_endless() {
    let schema = r#"{"type":"record","name":"R","fields":[{"name":"a","type":{"type":"array","items":"null"}}]}"#;
    for columns in ["a Array(Nullable(Int8))", "a String", "other Int8"] {
        let found = reasons(schema, columns, &[b"\x06\x00".into(), b"\xfe\xff\xff\xff\xff\xff\xff\x7f\x00".into()]);
        assert!(matches!(found.as_slice(), [(1, reason)] if reason.contains("more than 1000 items of no bytes")));
    }
}

#[test]
fn a_bad_config_is_refused_with_its_cause() {
    provide("file:good", SCHEMA);
    provide("file:bad", r#"{"type":"record","name":"R","fields":[{"name":"a","type":"Gone"}]}"#);
    let cases = [
        (r#"{"shema": "good"}"#, "unknown field `shema`"),
        (r#"{"schema": "bad"}"#, "schema: a: the type `Gone` is not defined"),
        (r#"{"schema": "good", "message": "Order"}"#, "it has no `Order`; it has shop.Item"),
        (r#"{"message": "Order"}"#, "`schema`, which is not set"),
        (r#"{"columns": {"nope": "id"}}"#, "there is no column `nope`"),
    ];
    for (config, cause) in cases {
        let refusal = run::<AvroPlugin>(config, &[("t", COLUMNS)], &[]).unwrap_err();
        assert!(refusal.contains(cause), "{config}: {refusal}");
    }
}
