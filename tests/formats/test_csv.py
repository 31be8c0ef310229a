"""The `csv` and `raw` plugins, from Kafka to ClickHouse."""

import csv
import io
import random

import pytest

from harness import Record

FIELDS = ["n", "s", "d", "f", "at", "u", "a", "m"]


def load(rig, columns, records, /, plugin="csv", **config):
    """The rows in order of offset, and the reasons of the dead letters by offset."""
    rig.table(f"{columns}, _offset Int64")
    rig.topic().produce(records)
    rig.load(rig.config(plugin=plugin, config=config))
    rows = rig.db.sql("SELECT * EXCEPT _offset FROM events ORDER BY _offset")
    return rows, {letter["offset"]: letter["reason"] for letter in rig.dead_letters()}


def test_lines_fill_the_columns_by_fields_or_by_their_header(rig):
    records = [
        "id,name,n",
        "1,plain,200",
        '\ufeff2, "a ""b"",\r\nc" ,3\r\n\r\n3,,\r\n',
        '4,"",\\N,',
        "N,other,ID\n5,x,6",
        None,
        "7,x,300",
        "8,x,1\n9,x",
        "10;x;1",
        '11,"x,1',
        "name,id,n",
        "",
    ]
    columns = "id UInt8, name String DEFAULT 'none', n Nullable(UInt8) DEFAULT 7"
    rows, letters = load(rig, columns, records, fields=["id", "name", "n"])
    assert sorted(rows) == [(1, "plain", 200), (2, 'a "b",\r\nc', 3), (3, "none", 7), (4, "", None), (6, "none", 5)]
    assert letters == {
        6: 'column `n`: "300" does not fit UInt8: it is out of range',
        7: "line 2: expected 3 fields (id, name, n), found 2",
        8: "expected 3 fields (id, name, n), found 1; is the separator right?",
        9: "field 2: its quote is never closed",
        10: "this header does not apply to later messages: set `fields: [name, id, n]`",
        11: "the message is empty",
    }


def test_without_fields_a_message_needs_a_header(rig):
    rows, letters = load(rig, "a UInt8, b UInt8", ["b,a\n2,1", "1,2", "a,b"])
    assert rows == [(1, 2)]
    assert letters == {
        1: "the message has no header, so name the fields in their order, as in `fields: [a, b]`",
        2: "this header does not apply to later messages: set `fields: [a, b]`",
    }


def test_options_describe_another_dialect(rig):
    rows, letters = load(
        rig,
        "id UInt64, name Nullable(String), at DateTime('UTC'), born DateTime64(0, 'UTC')",
        ["14/11/2023 23:13:20 || x || 'a || b' || 18446744073709551615 || -1", "1700000000|| ||NA||2||0"],
        separator="||",
        quote="'",
        trim=True,
        fields=["at", "unused", "name", "id", "born"],
        nulls=["NA"],
        date_order="dmy",
        time_zone="Europe/Berlin",
        columns={"born": {"time_unit": "s"}},
    )
    at = "2023-11-14 22:13:20"
    assert rows == [(2**64 - 1, "a || b", at, "1969-12-31 23:59:59"), (2, None, at, "1970-01-01 00:00:00")]
    assert letters == {}


def test_what_python_writes_comes_back_equal(rig):
    rng = random.Random(5)
    written = [(n, *("".join(rng.choices('ab ,;"\r\né', k=rng.randrange(8))) for _ in "ab")) for n in range(1000)]

    def message(rows):
        text = io.StringIO()
        csv.writer(text, delimiter=";", quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])).writerows(rows)
        return text.getvalue()

    messages = [message([("n", "a", "b"), *written[start : start + 10]]) for start in range(0, 1000, 10)]
    rows, letters = load(rig, "b String, n UInt16, a String", messages, separator=";", header=True)
    assert (sorted((n, a, b) for b, n, a in rows), letters) == (written, {})


@pytest.mark.parametrize(
    ("output", "config"),
    [("CSVWithNames", {}), ("TSV", {"separator": "\t", "quote": "", "escape": "\\", "fields": FIELDS})],
)
def test_what_clickhouse_writes_comes_back_equal(rig, output, config):
    columns = (
        "n Int128, s Nullable(String), d Decimal(20, 4), f Float64, at DateTime64(6, 'Asia/Tokyo'), u UUID, "
        "a Array(Nullable(String)), m Map(UInt8, Tuple(Date, Float32))"
    )
    rig.db.sql(f"CREATE TABLE source ({columns}) ENGINE = Memory")
    rig.db.sql(
        "INSERT INTO source SELECT toInt128(-3) * number, if(number = 1, NULL, 'a\\t\"b\\'\\\\\\n'), number / 8, "
        "1 / number, toDateTime64(1700000000.25 + number, 6), generateUUIDv4(), ['x\\'\\n,\"', NULL], "
        "map(number, (toDate(number), 0.1)) FROM numbers(5)"
    )
    _, letters = load(rig, columns, [rig.db.raw(f"SELECT * FROM source FORMAT {output}")], **config)
    assert letters == {}
    landed = rig.db.raw("SELECT * EXCEPT _offset FROM events ORDER BY n")
    assert landed == rig.db.raw("SELECT * FROM source ORDER BY n")


def test_raw_keeps_every_byte_and_tells_a_tombstone_from_an_empty_value(rig):
    rig.table("value Nullable(String), note String, _key String, _offset Int64")
    rig.topic().produce([Record(b"\xff\0\n", key="k"), "", None])
    rig.load(rig.config(plugin="raw"))
    assert rig.db.sql("SELECT hex(value), _key FROM events ORDER BY _offset") == [("FF000A", "k"), ("", ""), (None, "")]


def test_raw_splits_lines_and_converts_them(rig):
    records = ["1\r\n2\n\n", None, "3\nx", "4"]
    rows, letters = load(rig, "other String, n UInt8", records, plugin="raw", column="n", lines=True)
    assert sorted(rows) == [("", 1), ("", 2), ("", 4)]
    assert letters == {2: 'column `n`: "x" does not fit UInt8: it is not a number'}
