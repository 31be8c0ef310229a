//! `tests/formats/test_json.py` checks the rows themselves, in ClickHouse.

use penstock_sdk::testing::{Message, fuzz, run};

use crate::JsonPlugin;

const ORDERS: &str = "id UInt64, at DateTime64(3, 'UTC'), total Decimal(18, 2), tags Array(String), \
    `items.sku` Array(String), `items.n` Array(UInt8), extra Nullable(JSON), rest Map(String, String)";
const ORDER: &str = r#"{"id":7,"at":"2023-11-14T22:13:20.5Z","total":"1.50","tags":["é\n"],"kind":"orders",
    "items":[{"sku":"a","n":1},{"SKU":"b","n":2,"x":null}],"extra":{"a":[1.5,{"b":2}]},"other":1}"#;

#[test]
fn fuzzed_messages() {
    let samples =
        [ORDER.to_owned(), format!("\u{feff}[{ORDER},{ORDER}]"), format!("{ORDER}\n{{}}"), format!("{ORDER:?}")];
    fuzz::<JsonPlugin>("{}", &[("orders", ORDERS)], &samples.map(Message::new));
}

#[test]
fn fuzzed_messages_with_every_option() {
    let config = r#"{"columns": {"id": "_key.id", "first": "items[0].sku"}, "keep_unknown": "rest",
        "filter": {"id": {"not": [0, null]}}, "route": {"by": "kind", "to": {"orders": ["orders", "items"]}},
        "tables": {"items": {"explode": "items", "filter": {"items.n": [1, 2]}, "columns": {"first": "tags[0]"}}}}"#;
    let tables = [("orders", ORDERS), ("items", "id UInt64, sku String, n UInt8, first String, rest String")];
    fuzz::<JsonPlugin>(config, &tables, &[Message { key: Some(br#"{"id":7}"#.to_vec()), ..Message::new(ORDER) }]);
}

#[test]
fn fuzzed_envelopes() {
    let envelope = r#"{"schema":{"type":"struct","fields":[{"field":"at","name":"Timestamp"},
        {"field":"total","name":"Decimal","parameters":{"scale":"2"}},
        {"field":"tags","type":"array","items":{"name":"Date"}},
        {"field":"rest","type":"map","keys":{"name":"Time"},"values":{"name":"io.debezium.data.VariableScaleDecimal"}}]},
        "payload":{"at":5,"total":"BNI=","tags":[19675],"rest":[[1,{"scale":1,"value":"/w=="}]]}}"#;
    fuzz::<JsonPlugin>("{}", &[("orders", ORDERS)], &[Message::new(envelope)]);
}

#[test]
fn a_bad_config_is_refused_with_its_cause() {
    let cases = [
        (
            r#"{"colums": {}}"#,
            "unknown field `colums`, expected one of `explode`, `keep_unknown`, `envelope`, `columns`",
        ),
        (r#"{"columns": {"ID2": "a"}}"#, "columns: there is no column `ID2` to fill; there are id, at"),
        (r#"{"columns": {"id": "a..b"}}"#, "columns.id: `a..b` is not a path"),
        (r#"{"columns": {"id": 5}}"#, "columns.id: invalid type: integer `5`, expected a path"),
        (r#"{"columns": {"at": {"time_unit": "min"}}}"#, "columns.at.time_unit: unknown variant `min`"),
        (r#"{"time_zone": "Berlin"}"#, "the time zone `Berlin` is unknown"),
        (r#"{"keep_unknown": "id"}"#, "keep_unknown: the column must be a Map, JSON or String"),
        (r#"{"filter": {"a": {"above": 1}}}"#, "filter.a: expected a value"),
        (r#"{"route": {"by": "a", "to": {"x": "nowhere"}}}"#, "route: the pipeline has no table `nowhere`"),
        (r#"{"tables": {"nowhere": {}}}"#, "tables: the pipeline has no table `nowhere`; it has orders"),
        (r#"{"explode": "_key"}"#, "explode: expected a path in the value"),
    ];
    for (config, cause) in cases {
        let refusal = run::<JsonPlugin>(config, &[("orders", ORDERS)], &[]).unwrap_err();
        assert!(refusal.contains(cause), "{config}: {refusal}");
    }
}
