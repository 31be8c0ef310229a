"""The `avro` plugin, on messages from confluent-kafka's serializer."""

import dataclasses
import io
import json
import random
import uuid
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.schema_registry import SchemaReference, header_schema_id_serializer

from formats.schema_formats import assert_reasons, avro_record, avro_writer, init_and_load, load
from harness import Record
from harness.registry import Registry

UUID = "123e4567-e89b-42d3-a456-426614174000"


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


def array(items):
    return {"type": "array", "items": items}


def bare(schema, value):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()


def test_each_type_reaches_its_column(rig, registry):
    fixed = {"type": "fixed", "name": "Sixteen", "size": 16}
    # The Avro type, the value, the column's type, and the column as text.
    cases = [
        ("boolean", True, "Bool", "true"),
        ("int", -(2**31), "Int32", "-2147483648"),
        ("long", 2**63 - 1, "UInt64", "9223372036854775807"),
        ("float", 0.1, "Decimal(9, 2)", "0.1"),
        ("double", -1e300, "Float64", "-1e300"),
        ("string", "née, and longer than a word", "LowCardinality(String)", "née, and longer than a word"),
        ("bytes", b"\x7f\0\0\x01", "IPv4", "127.0.0.1"),
        ({"type": "enum", "name": "E", "symbols": ["a", "b"]}, "b", "Enum8('b' = 5, 'a' = 6)", "b"),
        (logical("bytes", "decimal", precision=22, scale=3), Decimal("-0.001"), "Decimal(22, 3)", "-0.001"),
        (logical("bytes", "decimal", precision=60, scale=1), Decimal("-" + "9" * 50), "Int256", "-" + "9" * 50),
        (fixed | {"logicalType": "decimal", "precision": 9, "scale": 2}, Decimal("12.34"), "Decimal(9, 4)", "12.34"),
        (logical("bytes", "big-decimal"), b"\x04\x04\xd2\x04", "Decimal(9, 2)", "12.34"),
        (logical("long", "timestamp-millis"), 1700000000123, "DateTime64(9, 'UTC')", "2023-11-14 22:13:20.123000000"),
        (logical("long", "timestamp-micros"), -1, "DateTime64(6, 'UTC')", "1969-12-31 23:59:59.999999"),
        (logical("long", "timestamp-nanos"), 5, "Int64", "5"),
        (logical("long", "local-timestamp-millis"), 1700000000000, "DateTime('Asia/Tokyo')", "2023-11-14 22:13:20"),
        (logical("int", "date"), -1, "Date32", "1969-12-31"),
        (logical("long", "time-micros"), 3_600_000_001, "Time64(6)", "01:00:00.000001"),
        (logical("string", "uuid"), uuid.UUID(UUID), "UUID", UUID),
        (fixed | {"name": "U", "logicalType": "uuid"}, uuid.UUID(UUID).bytes, "String", UUID),
        (
            fixed | {"name": "D", "size": 12, "logicalType": "duration"},
            b"\1\0\0\0\2\0\0\0\3\0\0\0",
            "Tuple(days UInt8, months UInt8)",
            "(2,1)",
        ),
        (logical("long", "made-up"), 3, "Int8", "3"),
        (["null", "long", "string"], "x", "Variant(Int64, String)", "x"),
        (["string", "null"], None, "Int32 DEFAULT 7", "7"),
        (array(["null", "int"]), [1, None], "Array(Nullable(Int8))", "[1,NULL]"),
        (array(array("string")), [["a"], []], "Array(Array(String))", "[['a'],[]]"),
        ({"type": "map", "values": "long"}, {"1": 2}, "Map(UInt8, Int64)", "{1:2}"),
        (
            array(avro_record("Pair", key="int", value="string")),
            [{"key": 1, "value": "a"}],
            "Map(Int8, String)",
            "{1:'a'}",
        ),
        (avro_record("P", x="double", y="double"), {"x": 1, "y": 2}, "Point", "(1,2)"),
        ("P", {"x": 1.5, "y": 2}, "String", '{"x":1.5,"y":2.0}'),
        ("P", {"x": 1.5, "y": 2.5}, "JSON", '{"x":1.5,"y":2.5}'),
    ]
    names = [f"c{index}" for index in range(len(cases))]
    write = avro_writer(
        registry, avro_record("All", **{name: case[0] for name, case in zip(names, cases, strict=True)})
    )
    record = write({name: case[1] for name, case in zip(names, cases, strict=True)})
    assert b"\x02\xff" in record.value, "-0.001 is the one byte FF"
    load(
        rig, registry, "avro", ", ".join(f"{name} {case[2]}" for name, case in zip(names, cases, strict=True)), [record]
    )
    assert_reasons(rig, {})
    assert rig.db.sql(f"SELECT {', '.join(f'toString({name})' for name in names)} FROM events") == [
        tuple(case[3] for case in cases)
    ]


def test_random_values_come_out_as_they_went_in(rig, registry):
    rng = random.Random(1)
    item = avro_record("Item", sku="string", n=["null", "int"])
    schema = avro_record("R", id="long", note=["null", "string"], items=array(item), m={"type": "map", "values": "int"})

    def text():
        return "".join(rng.choices('ab"\\é😀\0', k=rng.randrange(40)))

    def number(bits):
        return rng.getrandbits(rng.randrange(bits)) * rng.choice([1, -1])

    values = [
        {
            "id": number(64),
            "note": rng.choice([None, text()]),
            "items": [{"sku": text(), "n": rng.choice([None, number(32)])} for _ in range(rng.randrange(4))],
            "m": {text(): number(32) for _ in range(rng.randrange(3))},
        }
        for _ in range(500)
    ]
    columns = "id Int64, note Nullable(String), items Array(Tuple(sku String, n Nullable(Int32))), m Map(String, Int32)"
    assert load(rig, registry, "avro", columns, map(avro_writer(registry, schema), values)) == values


def test_bytes_at_the_top_have_no_length_after_a_registrys_id(rig, registry):
    values = [b"\x04ab", b"", b"\xff" * 200]
    records = [*map(avro_writer(registry, {"type": "bytes"}), values), avro_writer(registry, ["null", "bytes"])(b"ab")]
    assert [record.value[5:] for record in records] == [*values, b"\x02\x04ab"]
    load(rig, registry, "avro", "value String", records, config={"columns": {"value": "$"}})
    assert rig.db.column("SELECT hex(value) FROM events ORDER BY _offset") == ["046162", "", "FF" * 200, "6162"]


def test_a_map_gives_a_path_its_last_entry_and_fills_no_tuple_by_position(rig):
    schema = avro_record("R", m={"type": "map", "values": "int"}, pair=["null", {"type": "map", "values": "int"}])
    (rig.folder / "r.avsc").write_text(json.dumps(schema))
    twice = b"\x04\x02k\x02\x02k\x04\0\0"
    assert fastavro.schemaless_reader(io.BytesIO(twice), schema, None) == {"m": {"k": 2}, "pair": None}
    records = [twice, bare(schema, {"m": {}, "pair": {"y": 2, "x": 1}})]
    keys = {"files": {"r": "r.avsc"}, "config": {"schema": "r"}}
    load(rig, None, "avro", "`m.k` Int32, `m.K` Int32, pair Tuple(Int32, Int32)", records, **keys)
    assert rig.db.sql("SELECT `m.k`, `m.K` FROM events") == [(2, 2)]
    assert_reasons(rig, {1: "entries have no order"})


def test_writers_schemas_may_differ_and_refer_to_others(rig, registry):
    registry.register("shop/user v1", {"schema": json.dumps(avro_record("shop.User", Name="string"))})
    references = [SchemaReference("shop.User", "shop/user v1", 1)]
    old = avro_writer(registry, avro_record("Order", id="int", gone="string"))
    newer = avro_record("shop.Order", user=["null", "User"], items=array(avro_record("Item", sku="string")), id="long")
    new = avro_writer(registry, newer, references)
    in_header = avro_writer(registry, newer, references, **{"schema.id.serializer": header_schema_id_serializer})
    records = [
        old({"id": 1, "gone": "x"}),
        new({"user": {"Name": "ann"}, "items": [{"sku": "a"}, {"sku": "b"}], "id": 2}),
        in_header({"user": None, "items": [], "id": 3}),
        old({"id": 4, "gone": "y"}),
    ]
    assert records[2].headers
    columns = "id Int64, `user.name` String DEFAULT 'nobody', items Nested(sku String)"
    rows = [tuple(row.values()) for row in load(rig, registry, "avro", columns, records)]
    assert rows == [(1, "nobody", []), (2, "ann", ["a", "b"]), (3, "nobody", []), (4, "nobody", [])]


def test_a_union_of_events_is_routed_filtered_and_mapped(rig, registry):
    write = avro_writer(registry, [avro_record("a.Click", url="string"), avro_record("a.Sale", cents=array("int"))])
    key = avro_writer(registry, avro_record("Key", user="int"))({"user": 7}).value
    values = [{"url": "/"}, {"cents": [5, 6]}, {"url": "/health"}]
    rig.table("user Int32, url String", name="clicks")
    rig.table("user Int32, kind String, second Int32", name="sales")
    rig.topic().produce(dataclasses.replace(write(value), key=key) for value in values)
    config = {
        "columns": {"user": "_key.user", "kind": "_schema", "second": "cents[1]"},
        "route": {"by": "_schema", "to": {"a.Click": "clicks", "a.Sale": "sales"}},
        "tables": {"clicks": {"filter": {"url": {"not": "/health"}}}},
    }
    rig.load(rig.config(plugin="avro", schema_registry={"url": registry.url}, config=config))
    assert rig.db.sql("SELECT * FROM clicks") == [(7, "/")]
    assert rig.db.sql("SELECT * FROM sales") == [(7, "a.Sale", 6)]


def test_a_bad_message_is_a_dead_letter_that_names_the_cause(rig, registry):
    write = avro_writer(registry, avro_record("R", n="int", s="string"))
    good = write({"n": 1, "s": "ab"}).value
    other = registry.register("p", {"schema": "message A {}", "schemaType": "PROTOBUF"})["id"]
    bad = {
        write({"n": 300, "s": ""}).value: "column `n`: 300 does not fit UInt8",
        good[:-1]: "it ends inside a value",
        good + b"\0": "1 bytes are left over",
        good[:-1] + b"\xff": "not UTF-8",
        b"\0\0\0\0\x63": "the schema registry has no schemas/ids/99",
        bytes([0, 0, 0, 0, other]): "try the plugin `protobuf`",
        b'{"n": 1}': "try the plugin `json`",
        b"": "it is empty",
    }
    assert load(rig, registry, "avro", "n UInt8, s String", [*bad, Record(None), good]) == [{"n": 1, "s": "ab"}]
    assert_reasons(rig, dict(enumerate(bad.values())))


@pytest.mark.parametrize("framed", [False, True])
def test_schema_files_take_the_place_of_a_registry(rig, framed):
    user = avro_record("User", name="string")
    (rig.folder / "user.avsc").write_text("\ufeff" + json.dumps(user))
    (rig.folder / "order.avsc").write_text(json.dumps(avro_record("Order", id="int", user="User")))
    message = bare(avro_record("Order", id="int", user=user), {"id": 7, "user": {"name": "ann"}})
    keys = {
        "files": {"user": "user.avsc", "order": "order.avsc"},
        "config": {"schema": ["user", "order"], "framed": framed},
    }
    rows = load(rig, None, "avro", "id Int32, user Tuple(name String)", [message, b"\0\0\0\0\x09" + message], **keys)
    assert rows == [{"id": 7, "user": {"name": "ann"}}]
    assert_reasons(rig, {0: "does not start with a schema registry's id"} if framed else {1: "set `framed: true`"})


def test_init_proposes_a_table_from_the_schemas(rig, registry):
    fields = {
        "at": logical("long", "timestamp-millis"),
        "price": ["null", logical("bytes", "decimal", precision=9, scale=2)],
        "user": ["null", avro_record("User", id="long", kind={"type": "enum", "name": "K", "symbols": ["a"]})],
        "items": array(avro_record("Item", sku="string", n=["null", "int"])),
    }
    value = {"at": 5, "price": Decimal("1.50"), "user": None, "items": [{"sku": "a", "n": None}], "added": 1}
    old, new = avro_record("R", **fields), avro_record("R", **fields, added="int")
    records = [avro_writer(registry, old)({key: value[key] for key in fields}), avro_writer(registry, new)(value)]
    assert init_and_load(rig, registry, records) == (
        "Avro",
        {
            "at": "DateTime64(3, 'UTC')",
            "price": "Nullable(Decimal(9, 2))",
            "user.id": "Nullable(Int64)",
            "user.kind": "LowCardinality(Nullable(String))",
            "items": "Array(Tuple(sku String, n Nullable(Int32)))",
            "added": "Nullable(Int32)",
        },
    )
    assert rig.db.sql("SELECT toString(price), added FROM t ORDER BY _offset") == [("1.5", None), ("1.5", 1)]
