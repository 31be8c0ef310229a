"""The `json` plugin, from Kafka to ClickHouse."""

import json
import random
import struct
import uuid

from harness import Record


def load(rig, columns, records, select="*", **config):
    """The rows in order of offset, and the reasons of the dead letters by offset."""
    rig.table(f"{columns}, _offset Int64")
    rig.topic().produce(records)
    rig.load(rig.config(config=config))
    select = select.replace("*", "* EXCEPT _offset")
    return rig.db.sql(f"SELECT {select} FROM events ORDER BY _offset"), reasons(rig)


def reasons(rig):
    return {letter["offset"]: letter["reason"] for letter in rig.dead_letters()}


def assert_reasons(found, expected):
    assert found.keys() == expected.keys(), found
    for offset, part in expected.items():
        assert part in found[offset]


def test_a_value_that_does_not_fit_is_a_dead_letter_and_its_neighbours_land(rig):
    most = 2**64 - 1
    records = [{"n": 1}, {"n": "x"}, {"n": 3}, {"n": 200, "big": most}, {"n": 300}, {"n": "4", "big": str(most)}]
    rows, letters = load(rig, "n UInt8, big UInt64", records)
    assert rows == [(1, 0), (3, 0), (200, most), (4, most)]
    assert letters == {
        1: 'column `n`: "x" does not fit UInt8: it is not a number',
        4: "column `n`: 300 does not fit UInt8: it is out of range",
    }


def test_absent_differs_from_null(rig):
    columns = (
        "id Int32, maybe Nullable(Int32) DEFAULT 7, n Int32 DEFAULT id * 10, m Map(String, String), a Array(String)"
    )
    nulls = {"id": 2, "maybe": None, "n": None, "m": None, "a": None}
    rows, letters = load(rig, columns, [{"id": 1}, nulls, {"id": 3, "maybe": 0, "n": 0, "m": {"k": "v"}, "a": ["x"]}])
    assert rows == [(1, 7, 10, {}, []), (2, None, 20, {}, []), (3, 0, 0, {"k": "v"}, ["x"])]
    assert letters == {}


def test_an_object_fills_a_map_a_string_or_json(rig):
    records = ['{"m":{"a":1},"s":{"a":1},"j":{"a":1}}', '{"j":{"a":1,"a":2}}', '{"s":"after"}']
    rows, letters = load(rig, "m Map(String, Int64), s String, j JSON", records)
    assert rows == [({"a": 1}, '{"a":1}', {"a": 1}), ({}, "after", {})]
    assert_reasons(letters, {1: "occurs twice"})


def test_times_find_their_unit_and_their_zone(rig):
    times = [1700000000, 1700000000123, "2023-11-14T23:13:20.123+01:00", 1700000000123456789, 0, 12345]
    records = [{"at": at, "berlin": "2023-11-14 22:13:20"} for at in times]
    columns = "at DateTime64(3, 'UTC'), berlin DateTime('Europe/Berlin')"
    rows, letters = load(rig, columns, records, select="toString(at), toString(berlin, 'UTC')")
    expected = ["2023-11-14 22:13:20.000", *["2023-11-14 22:13:20.123"] * 3, "1970-01-01 00:00:00.000"]
    assert rows == [(at, "2023-11-14 21:13:20") for at in expected]
    assert_reasons(letters, {5: "`time_unit`"})


def test_messages_as_people_produce_them_equal_clean_ones(rig):
    clean = '{"id":1,"name":"é"}'
    schema = {"type": "struct", "fields": [{"field": "id", "type": "int32"}]}
    same = [
        clean,
        "\ufeff" + clean,
        json.dumps({"name": "é", "extra": [float("nan")], "id": "1"}, indent=2).replace("\n", "\r\n"),
        '{"ID":1.0,"Name":"é"}\n',
        clean + "\0",
        json.dumps(clean),
        b"\0\0\0\0\7" + clean.encode(),
        {"schema": schema, "payload": json.loads(clean)},
        {"payload": json.loads(clean), "schema": None},
    ]
    twice = [f"[{clean}, {clean}]", f"{clean}\n{clean}\n", clean + clean]
    skipped = [None, "[]", {"schema": None, "payload": None}]
    refused = {
        b"": "is empty",
        clean.encode("utf-16"): "UTF-16",
        clean.encode("latin-1"): "not UTF-8",
        b"\0\0\0\0\7\2\4": "`avro`",
        b"{'id': 1}": "single quote",
        f"{clean}\n{clean[:-3]}".encode(): "expected a closing quote, found the end",
        b"[1]": "must be a JSON object",
    }
    rows, letters = load(rig, "id UInt8, name String", [*refused, *same, *twice, *skipped])
    assert rows == [(1, "é")] * (len(same) + 2 * len(twice))
    assert_reasons(letters, dict(enumerate(refused.values())))


def test_an_envelopes_schema_decodes_its_logical_types(rig):
    def field(name, logical, **more):
        return {"field": name, "name": f"org.apache.kafka.connect.data.{logical}", **more}

    fields = [
        field("price", "Decimal", type="bytes", parameters={"scale": "2"}),
        field("born", "Timestamp", type="int64"),
        field("millis", "Timestamp", type="int64"),
        field("opens", "Time", type="int32"),
        {"field": "days", "type": "array", "items": field("", "Date", type="int32")},
    ]
    payload = {"price": "BNI=", "born": -1000, "millis": 5, "opens": 3_600_000, "days": [19675]}
    key = {"schema": {"type": "struct", "fields": []}, "payload": {"id": 7}}
    record = Record({"schema": {"type": "struct", "fields": fields}, "payload": payload}, key=key)
    columns = "id UInt8, price Decimal(9, 2), born DateTime64(0, 'UTC'), millis Int64, opens String, days Array(Date)"
    rig.table(columns)
    rig.topic().produce([record])
    rig.load(rig.config(config={"columns": {"id": "_key.id"}}))
    assert rig.db.sql("SELECT * FROM events") == [(7, 12.34, "1969-12-31 23:59:59", 5, "01:00:00.000", ["2023-11-14"])]


def test_columns_come_from_paths_keys_and_headers_and_the_rest_is_kept(rig):
    rig.table(
        "user UInt8, tag String, account UInt8, raw_key String, trace String, headers Map(String, String), "
        "sent DateTime('UTC'), born DateTime64(0, 'UTC'), local DateTime('UTC'), price Decimal(9, 2), "
        "`geo.city` String, rest Map(String, String)"
    )
    value = {
        "user": {"id": 1, "born": -86400, "name": "Ann"},
        "tags": ["a", "b"],
        "local": "14.11.2023 23:13:20",
        "price": 0.1 + 0.2,
        "geo": {"city": "Oslo"},
        "other": [1],
    }
    headers = [("trace", "old"), ("trace", "new")]
    record = Record(value, key='{"account":9}', headers=headers, timestamp=1_700_000_000_000)
    rig.topic(config={"retention.ms": -1}).produce([record])
    columns = {
        "user": "user.id",
        "tag": "tags[1]",
        "account": "_key.account",
        "raw_key": "_key",
        "trace": "_headers.trace",
        "headers": "_headers",
        "sent": "_timestamp",
        "born": {"from": "user.born", "time_unit": "s"},
        "price": {"round": True},
    }
    config = {"columns": columns, "time_zone": "Europe/Oslo", "date_order": "dmy", "keep_unknown": "rest"}
    rig.load(rig.config(config=config))
    assert rig.db.dicts("SELECT * REPLACE (mapValues(headers) AS headers) FROM events") == [
        {
            "user": 1,
            "tag": "b",
            "account": 9,
            "raw_key": '{"account":9}',
            "trace": "new",
            "headers": ["old", "new"],
            "sent": "2023-11-14 22:13:20",
            "born": "1969-12-31 00:00:00",
            "local": "2023-11-14 22:13:20",
            "price": 0.3,
            "geo.city": "Oslo",
            "rest": {"user.name": "Ann", "other": "[1]"},
        }
    ]


def test_objects_are_filtered_routed_and_exploded(rig):
    rig.table("id UInt8, `items.sku` Array(String)", name="orders")
    rig.table("order_id UInt8, id UInt8, shop String, sku String, rest JSON", name="lines")
    rig.table("id UInt8", name="clicks")
    items = [{"id": 5, "sku": "a", "gift": True}, {"id": 6, "sku": "void"}, {"id": 7, "sku": "b"}]
    rig.topic().produce(
        [
            {"type": "order", "id": 1, "items": items, "shop": "x"},
            [{"type": "clicks", "id": 2}, {"type": "clicks", "id": 3, "test": True}, {"type": "ping"}],
            {"type": "order", "id": 4, "items": []},
            {"type": "order", "id": 8, "items": [{"id": 1, "sku": "c"}, {"id": 300, "sku": "d"}]},
            {"type": "refund", "id": 9},
        ]
    )
    lines = {"explode": "items", "filter": {"items.sku": {"not": "void"}}, "columns": {"order_id": "id"}}
    config = {
        "filter": {"test": [False, None]},
        "route": {"by": "type", "to": {"order": ["orders", "lines"], "ping": []}},
        "tables": {"lines": lines | {"keep_unknown": "rest"}},
    }
    rig.load(rig.config(config=config))
    assert rig.db.sql("SELECT * FROM orders ORDER BY id") == [(1, ["a", "void", "b"]), (4, [])]
    assert rig.db.sql("SELECT * FROM lines ORDER BY id") == [
        (1, 5, "x", "a", {"gift": True, "type": "order"}),
        (1, 7, "x", "b", {"type": "order"}),
    ]
    assert rig.db.column("SELECT id FROM clicks") == [2]
    assert_reasons(reasons(rig), {3: "column `id`: 300", 4: "no table for `refund`"})


def test_topics_route_to_tables_and_scalars_explode(rig):
    rig.table("id UInt8, tags String", name="tags")
    rig.table("id UInt8", name="others")
    tagged = rig.topic()
    tagged.produce([{"id": 1, "tags": ["a", "b"]}])
    rig.topic().produce([{"id": 2}])
    route = {"by": "_topic", "to": {tagged.name: "tags"}, "otherwise": "others"}
    rig.load(rig.config(config={"route": route, "tables": {"tags": {"explode": "tags"}}}))
    assert rig.db.sql("SELECT * FROM tags ORDER BY tags") == [(1, "a"), (1, "b")]
    assert rig.db.column("SELECT id FROM others") == [2]


def test_a_misspelt_column_refuses_the_config(rig):
    rig.table("user_id UInt8")
    rig.topic()
    refusal = rig.penstock("check", rig.config(config={"columns": {"usr_id": "user.id"}}), code=78)
    assert "there is no column `usr_id` to fill; there are user_id" in refusal.stdout + refusal.stderr


def trial(penstock, folder, columns, sample, name="sample.jsonl", config=None):
    (folder / "table.sql").write_text(f"CREATE TABLE t ({columns}) ENGINE = MergeTree ORDER BY tuple()")
    (folder / name).write_bytes(sample)
    (folder / "config.yaml").write_text(json.dumps(config or {}))
    return json.loads(penstock("plugin", "test", "json", "--sample", name, "--json", code=None).stdout)


def test_the_sandboxs_vector_code_agrees_with_python(penstock, tmp_path):
    """`cargo test` runs the reader natively, without WebAssembly's SIMD."""
    rng = random.Random(4)
    keys = ["s", "a_key_of_14_ch", "a_key_of_more_than_thirty_two_bytes_1", "a_key_of_more_than_thirty_two_bytes_2"]

    def text():
        return "".join(rng.choices('abc"\\\n\x7fé€😀', weights=[30] * 3 + [1] * 7, k=rng.randrange(50)))

    rows, lines = [], []
    for _ in range(2000):
        row = {key: text() for key in rng.sample(keys, rng.randrange(5))}
        row |= {"n": rng.getrandbits(rng.randrange(1, 32)), "f": struct.unpack("f", rng.randbytes(3) + b"\x41")[0]}
        row |= {"u": str(uuid.UUID(bytes=rng.randbytes(16)))}
        members = rng.sample([*row.items(), (f"x{text()}", [text()])], len(row) + 1)
        spacing = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
        if len(rows) > 1000:
            members, spacing = sorted(row.items(), reverse=True), (",", ":")
        lines.append(json.dumps(dict(members), ensure_ascii=rng.random() < 0.5, separators=spacing))
        rows.append(row)
    columns = ", ".join(f"{key} String" for key in keys) + ", n UInt32, f Float64, u UUID"
    near_hex = [f'{{"u":"0011223{digit}-4455-6677-8899-aabbccddeeff"}}' for digit in "/:@G`g"]
    rows.append({"u": "abcdef00-0000-0000-0000-000000abcdef"})
    lines.append('{"u":"ABCDEF00-0000-0000-0000-000000ABCDEF"}')
    report = trial(penstock, tmp_path, columns, "\n".join(['{"s":"\t"}', *near_hex, *lines, "{}"]).encode())
    assert [row["row"] for row in report["rows"]] == [*rows, {}]
    refused = {rejection["offset"]: rejection["reason"] for rejection in report["rejections"]}
    assert_reasons(refused, dict(enumerate(["control character"] + ["not a UUID"] * len(near_hex))))


def test_limits_lie_above_what_users_bring_and_end_in_a_dead_letter(penstock, tmp_path):
    def reasons_for(message, config=None):
        report = trial(penstock, tmp_path, "s String, n UInt8", message.encode(), "sample.bin", config)
        assert len(report["rows"]) + len(report["rejections"]) == 1
        return [rejection["reason"] for rejection in report["rejections"]]

    assert reasons_for(json.dumps({"s": "x" * 2**20, "other": ["y" * 100] * 200_000})) == []
    assert reasons_for('{"s":' + "[" * 255 + "]" * 255 + "}") == []
    assert reasons_for('{"s":' + "[" * 100_000) == ["the JSON nests more than 256 deep at byte 260"]
    (reason,) = reasons_for(json.dumps({"s": "x" * 100_000, "n": [1] * 100_000}), {"explode": "n"})
    assert "over 256 MiB" in reason
