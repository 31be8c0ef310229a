//! `tests/test_csv.py` checks the rows themselves, in ClickHouse.

use penstock_sdk::testing::{Message, fuzz, run};

use crate::CsvPlugin;

const TABLE: (&str, &str) = ("t", "id UInt32, name Nullable(String), day Date, tags Map(UInt8, Array(String))");

#[test]
fn fuzzed_lines() {
    let samples = [
        "1,\"a \"\"b\"\"\r\nc\",2023-11-14,\"{1:['x\\'y']}\"\r\n2,\\N,14 Nov 2023,\n",
        "\u{feff}name,ID,day,other\né, 3 ,19675,x",
    ];
    fuzz::<CsvPlugin>("{}", &[TABLE], &samples.map(Message::new));
}

#[test]
fn fuzzed_lines_of_another_dialect() {
    let config = r#"{"separator": "¦|", "quote": "'", "escape": "\\", "trim": true, "header": false}"#;
    fuzz::<CsvPlugin>(config, &[TABLE], &[Message::new(r#" 1 ¦| 'a\'b''' ¦|2023-11-14¦|{"1":["\|"]}"#)]);
}

#[test]
fn a_bad_config_is_refused_with_its_cause() {
    let cases = [
        (r#"{"delimiter": ";"}"#, "unknown field `delimiter`, expected one of `separator`"),
        (r#"{"separator": ""}"#, "separator: it must not be empty"),
        (r#"{"quote": "«"}"#, "quote: expected one ASCII character"),
        (r#"{"fields": ["id", "id"]}"#, "fields: two fields are named `id`"),
        (r#"{"fields": ["a", "b"]}"#, "fields: none of `a`, `b` is a column"),
        (r#"{"columns": {"when": {"time_unit": "s"}}}"#, "columns: there is no column `when`"),
    ];
    for (config, cause) in cases {
        let refusal = run::<CsvPlugin>(config, &[TABLE], &[]).unwrap_err();
        assert!(refusal.contains(cause), "{config}: {refusal}");
    }
}
