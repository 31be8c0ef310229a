"""Real Debezium on a real PostgreSQL: after random changes and host kills, ClickHouse equals the source."""

import contextlib
import random
import tempfile
from pathlib import Path

import pytest

from harness import wait_until
from harness.registry import Registry
from services.debezium import DebeziumServer, PostgresServer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROUNDS = 6
SOURCE = """
    CREATE TABLE orders (id int PRIMARY KEY, shop int NOT NULL, total numeric(12, 2) NOT NULL, rate numeric,
        note text, placed timestamptz NOT NULL, seen timestamp NOT NULL, day date NOT NULL, ref uuid NOT NULL,
        sizes int[] NOT NULL, weight float8 NOT NULL, large text NOT NULL);
    ALTER TABLE orders REPLICA IDENTITY FULL, ALTER large SET STORAGE EXTERNAL;
"""
COLUMNS = """id Int32, shop Int32, total Decimal(12, 2), rate Nullable(Decimal(18, 6)), note Nullable(String),
    placed DateTime64(6, 'UTC'), seen DateTime64(6, 'UTC'), day Date32, ref UUID, sizes Array(Int32), weight Float64,
    large String"""
SETTINGS = "SETTINGS non_replicated_deduplication_window = 1000"
TARGETS = [
    f"""CREATE TABLE latest ({COLUMNS}, _version UInt64, _is_deleted UInt8)
        ENGINE = ReplacingMergeTree(_version, _is_deleted) ORDER BY id {SETTINGS}""",
    f"""CREATE TABLE changes ({COLUMNS}, _sign Int8, _version UInt64,
            PROJECTION by_shop (SELECT shop, sum(_sign), sum(total * _sign) GROUP BY shop))
        ENGINE = VersionedCollapsingMergeTree(_sign, _version) ORDER BY id
        {SETTINGS}, deduplicate_merge_projection_mode = 'rebuild'""",
    f"""CREATE TABLE history ({COLUMNS}, _op String, _partition Int32, _offset Int64)
        ENGINE = MergeTree ORDER BY id {SETTINGS}""",
    f"""CREATE TABLE shops (shop Int32, n Int64, amount Decimal(38, 2))
        ENGINE = SummingMergeTree ORDER BY shop {SETTINGS}""",
    """CREATE MATERIALIZED VIEW shops_view TO shops AS
        SELECT shop, sum(_sign) AS n, sum(total * _sign) AS amount FROM changes GROUP BY shop""",
]
# The same texts from both servers.
IN_POSTGRES = """id, shop, trim_scale(total), coalesce(trim_scale(rate)::text, '-'), coalesce(note, '-'),
    trim_scale(extract(epoch FROM placed) * 1000000), trim_scale(extract(epoch FROM seen) * 1000000), day, ref,
    array_to_string(sizes, ','), weight, md5(large)"""
IN_CLICKHOUSE = """id, shop, toString(total), coalesce(toString(rate), '-'), coalesce(note, '-'),
    toUnixTimestamp64Micro(placed), toUnixTimestamp64Micro(seen), day, ref,
    arrayStringConcat(sizes, ','), toString(weight), lower(hex(MD5(large)))"""


def values(rng):
    moment = f"timestamp '1960-01-01' + interval '{rng.randrange(2**51)} microseconds'"
    return {
        "shop": rng.randrange(8),
        "total": rng.randrange(-(10**8), 10**8) / 100,
        "rate": rng.choice(["NULL", "1.50", rng.randrange(10**6) / 1000]),
        "note": rng.choice(["NULL", "''", "'née \"x\"'", "'a'"]),
        "placed": f"({moment}) AT TIME ZONE 'UTC'",
        "seen": moment,
        "day": f"date '1960-01-01' + {rng.randrange(40000)}",
        "ref": f"'{rng.getrandbits(128):032x}'",
        "sizes": f"ARRAY{rng.sample(range(-9, 9), rng.randrange(3))}::int[]",
        "weight": rng.randrange(10**6) / 7,
        # Large enough to be stored apart, and so to be left out of an update's new row.
        "large": f"repeat('{rng.getrandbits(32):08x}', {rng.choice([1, 1, 1, 400])})",
    }


def insert(rng, number):
    row = {"id": number} | values(rng)
    return f"INSERT INTO orders ({', '.join(row)}) VALUES ({', '.join(map(str, row.values()))}) ON CONFLICT DO NOTHING;"


def transaction(rng):
    def statement():
        number, other = rng.sample(range(300), 2)
        changed = ", ".join(f"{name} = {value}" for name, value in rng.sample(list(values(rng).items()), 2))
        choices = [
            insert(rng, number),
            f"UPDATE orders SET {changed} WHERE id = {number};",
            f"UPDATE orders SET shop = 7 - shop WHERE id BETWEEN {number} AND {number + 3};",
            f"UPDATE orders SET id = {other} WHERE id = {number} AND {other} NOT IN (SELECT id FROM orders);",
            f"DELETE FROM orders WHERE id = {number};",
        ]
        return rng.choices(choices, [3, 3, 1, 1, 1])[0]

    return f"BEGIN; {' '.join(statement() for _ in range(5))} {rng.choices(['COMMIT', 'ROLLBACK'], [9, 1])[0]};\n"


@pytest.mark.parametrize("encoding", ["json", "avro"])
def test_clickhouse_equals_the_source_after_random_changes_and_kills(rig, encoding):
    rng, proxy = random.Random(4), rig.proxy()
    topic = rig.topic(partitions=3, name="public.orders")
    for statement in TARGETS:
        rig.db.sql(statement)

    def texts(query):
        return [tuple(map(str, row)) for row in rig.db.sql(query)]

    with tempfile.TemporaryDirectory() as home, Registry() as registry, contextlib.ExitStack() as running:
        postgres = PostgresServer(Path(home)).start()
        running.callback(postgres.stop)
        postgres.sql(SOURCE + "".join(insert(rng, number) for number in range(150)))
        debezium = DebeziumServer(rig.folder / "debezium", rig.kafka.brokers, postgres, rig.name)
        running.callback(debezium.kill)
        if encoding == "avro":
            debezium.write_avro(registry.url)
        debezium.start()

        tables = ["latest", "changes", "history"]
        config = rig.config(via=proxy, plugin="debezium", tables=tables, schema_registry={"url": registry.url})
        for number in range(ROUNDS):
            # The host dies with a block in some of the tables, before or after the server has taken one more.
            fault = proxy.hold("insert", at=["request", "reply"][number % 2], skip=number % 3)
            host = rig.host(config)
            postgres.sql("".join(transaction(rng) for _ in range(60)))
            fault.wait()
            host.kill()
            fault.discard()
            if number == ROUNDS // 2:
                postgres.sql("ALTER TABLE orders ADD COLUMN added int")
        # One last change for each partition, to know when Debezium is through.
        postgres.sql("".join(insert(rng, number) for number in range(1000, 1030)))
        rig.host(config)
        wait_until(lambda: rig.db.value("SELECT uniqExact(id) FROM history WHERE id >= 1000") == 30, "the last changes")
        rig.wait_until_settled()
        rows = postgres.sql(f"SELECT {IN_POSTGRES} FROM orders ORDER BY id")
        sums = postgres.sql("SELECT shop, count(*), trim_scale(sum(total)) FROM orders GROUP BY shop ORDER BY shop")

    assert rig.dead_letters() == []
    assert bool(registry.fetched) == (encoding == "avro")
    assert len(rows) > 100
    assert rig.db.column("SELECT DISTINCT _op FROM history ORDER BY _op") == ["c", "d", "r", "u"]
    # Each delete has a tombstone, which gives the history no row.
    counts = "SELECT count() + countIf(_op = 'd'), count() - uniqExact(_partition, _offset) FROM history"
    assert rig.db.sql(counts) == [(sum(topic.end_offsets().values()), 0)]
    last = "(SELECT * FROM history ORDER BY id, _offset DESC LIMIT 1 BY id) WHERE _op != 'd'"
    for table in ("latest FINAL", "changes FINAL", last):
        assert texts(f"SELECT {IN_CLICKHOUSE} FROM {table} ORDER BY id") == rows, table
    assert texts("SELECT shop, sum(n), toString(sum(amount)) FROM shops GROUP BY shop ORDER BY shop") == sums
    projected = """SELECT shop, sum(_sign), toString(sum(total * _sign)) FROM changes GROUP BY shop ORDER BY shop
        SETTINGS force_optimize_projection = 1"""
    assert texts(projected) == sums
    rig.db.sql("OPTIMIZE TABLE changes FINAL")
    assert (texts(projected), rig.count("changes")) == (sums, len(rows))
