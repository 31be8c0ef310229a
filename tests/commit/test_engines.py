"""Replays and proofs, for each kind of table and view."""

import pytest

from harness import EVENT_COLUMNS, UNLOGGED, wait_until

WINDOW = "SETTINGS non_replicated_deduplication_window = 2000"
RECORDS = 600
TOTAL = sum(n + 1 for n in range(RECORDS))


def cases(table, slow):
    return [pytest.param(*case, id=name, marks=[pytest.mark.slow] * (name in slow)) for name, case in table.items()]


def events(engine="MergeTree", rest="ORDER BY id", more=""):
    return f"CREATE TABLE events ({EVENT_COLUMNS}{more}) ENGINE = {engine} {rest} {WINDOW}"


NULL = f"CREATE TABLE events ({EVENT_COLUMNS}) ENGINE = Null"
COPY = f"CREATE TABLE copy ({EVENT_COLUMNS}) ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id {WINDOW}"
TO_COPY = "CREATE MATERIALIZED VIEW to_copy TO copy AS SELECT * FROM events"
SUMS = f"CREATE TABLE sums (bucket UInt8, total UInt64) ENGINE = SummingMergeTree ORDER BY bucket {WINDOW}"
TO_SUMS = "CREATE MATERIALIZED VIEW to_sums TO sums AS SELECT id % 7 AS bucket, sum(amount) AS total FROM {} GROUP BY 1"


def hold_the_block(rig, statements, at, values=None, **keys):
    """Starts a host whose one block is held on its way to ClickHouse, or on the way back."""
    rig.topic().produce(values or [{"id": n, "amount": n + 1} for n in range(RECORDS)])
    for statement in statements:
        rig.db.sql(statement)
    proxy = rig.proxy()
    held = proxy.hold("insert", at=at)
    host = rig.host(rig.config(via=proxy, tables=["events"], block={"max_wait": "1s"}, **keys))
    held.wait()
    return host, held, proxy


def forget_tokens(rig, table="events"):
    """The time of an alteration is known to the second."""
    altered = f"SELECT metadata_modification_time FROM system.tables WHERE database = '{rig.name}' AND name = '{table}'"
    wait_until(lambda: rig.db.value(f"SELECT now() > ({altered})"), "the next second")
    for window in 0, 2000:
        rig.db.sql(f"ALTER TABLE {table} MODIFY SETTING non_replicated_deduplication_window = {window}")


SET_UPS = {
    "replacing": ([events("ReplacingMergeTree")], "sum(amount) FROM events"),
    "summing": ([events("SummingMergeTree(amount)", "ORDER BY id % 5")], "sum(amount) FROM events"),
    "collapsing": ([events("CollapsingMergeTree(sign)", more=", sign Int8 DEFAULT 1")], "sum(amount) FROM events"),
    "versioned": (
        [events("VersionedCollapsingMergeTree(sign, amount)", more=", sign Int8 DEFAULT 1")],
        "sum(amount) FROM events",
    ),
    "projection": (
        [events(more=", PROJECTION sums (SELECT id % 7, sum(amount) GROUP BY id % 7)")],
        "sum(n) FROM (SELECT sum(amount) AS n FROM events GROUP BY id % 7) SETTINGS force_optimize_projection = 1",
    ),
    "aggregating view": (
        [
            events(),
            f"CREATE MATERIALIZED VIEW states ENGINE = AggregatingMergeTree ORDER BY bucket {WINDOW} "
            "AS SELECT id % 7 AS bucket, sumState(amount) AS total FROM events GROUP BY bucket",
        ],
        "sumMerge(total) FROM states",
    ),
    "null and a chain": ([NULL, COPY, TO_COPY, SUMS, TO_SUMS.format("copy")], "sum(total) FROM sums"),
    "two views into one table": (
        [NULL, COPY, f"{TO_COPY} WHERE id < 9", f"{TO_COPY.replace('to_copy', 'rest')} WHERE id >= 9"],
        "sum(amount) FROM copy",
    ),
    "a view that multiplies rows": (
        [NULL, COPY, f"{TO_COPY} ARRAY JOIN range(2000) AS n"],
        "intDiv(sum(amount), 2000) FROM copy",
    ),
    "300 partitions": ([events(rest="PARTITION BY id % 300 ORDER BY id")], "sum(amount) FROM events"),
}


@pytest.mark.parametrize(("statements", "total"), cases(SET_UPS, slow={"versioned", "a view that multiplies rows"}))
def test_a_replay_after_a_lost_answer_changes_nothing(rig, statements, total):
    _, held, proxy = hold_the_block(rig, statements, "reply")
    for table in rig.db.column(f"SELECT name FROM system.tables WHERE database = '{rig.name}' AND engine LIKE '%Tree'"):
        # A merge could hide a second copy.
        rig.db.sql(f"SYSTEM STOP MERGES `{table}`")
    held.discard()
    rig.wait_until_settled()
    first, second, *_ = proxy.requests("insert")
    assert first.params["insert_deduplication_token"] == second.params["insert_deduplication_token"]
    assert rig.db.value(f"SELECT {total}") == TOTAL


def test_a_replay_completes_an_insert_that_reached_some_partitions_and_no_view(rig):
    statements = [events(rest="PARTITION BY id % 3 ORDER BY id"), SUMS, TO_SUMS.format("events")]
    _, held, _ = hold_the_block(rig, statements, "reply")
    rig.db.as_if_never_written("ALTER TABLE events DROP PARTITION 1")
    rig.db.as_if_never_written("TRUNCATE TABLE sums")
    held.discard()
    rig.wait_until_settled()
    rig.assert_exactly_once()
    assert rig.db.value("SELECT sum(total) FROM sums") == TOTAL


@pytest.mark.slow
def test_a_block_with_more_parts_than_the_window_trusts_is_proved_instead(rig):
    statement = events(rest="PARTITION BY id ORDER BY id").replace("2000", "1000")
    host, held, _ = hold_the_block(rig, [statement], "request")
    held.discard()
    rig.wait_until_settled()
    rig.assert_exactly_once()
    assert host.lines("more parts than the deduplication window")


def test_the_query_log_proves_what_no_count_can(rig):
    host, held, proxy = hold_the_block(rig, [NULL, SUMS, TO_SUMS.format("events")], "reply")
    forget_tokens(rig, "sums")
    held.discard()
    rig.wait_until_settled()
    assert len(proxy.requests("insert")) == 1
    assert rig.db.value("SELECT sum(total) FROM sums") == TOTAL
    assert host.lines("was altered")


@pytest.mark.parametrize(
    ("statements", "table", "at"),
    [
        ([events()], "events", "request"),
        ([events()], "events", "reply"),
        ([NULL, COPY, TO_COPY], "copy", "request"),
        ([NULL, COPY, TO_COPY], "copy", "reply"),
        ([events("ReplacingMergeTree")], "events", "reply"),
        ([events(), SUMS, TO_SUMS.format("events")], "events", "request"),
    ],
    ids=["missing", "landed", "missing behind a view", "landed behind a view", "replacing", "untouched sums"],
)
def test_a_count_proves_what_landed(rig, statements, table, at):
    host, held, proxy = hold_the_block(rig, statements, at, clickhouse=UNLOGGED)
    forget_tokens(rig, table)
    held.discard()
    rig.wait_until_settled()
    rig.assert_exactly_once(table)
    assert len(proxy.requests("insert")) == (1 if at == "reply" else 2)
    assert host.lines("was altered")


@pytest.mark.parametrize("ttl", ["", "TTL toDate(id) RECOMPRESS CODEC(ZSTD)"], ids=["plain", "a TTL that keeps rows"])
def test_only_the_records_that_a_count_misses_are_sent_again(rig, ttl):
    table = events(rest=f"PARTITION BY id % 3 ORDER BY id {ttl}")
    _, held, _ = hold_the_block(rig, [table], "reply", clickhouse=UNLOGGED)
    rig.db.as_if_never_written("ALTER TABLE events DROP PARTITION 1")
    forget_tokens(rig)
    held.discard()
    rig.wait_until_settled()
    rig.assert_exactly_once()


@pytest.mark.parametrize("at", ["request", "reply"])
def test_dead_letters_are_proved_like_rows(rig, at):
    host, held, _ = hold_the_block(rig, [events()], at, values=["not json"] * 3, clickhouse=UNLOGGED)
    forget_tokens(rig, "penstock_dead_letters")
    held.discard()
    rig.wait_until_settled()
    rig.assert_exactly_once(dead_letters=3)
    assert host.lines("was altered")


BLIND_SPOTS = {
    "a summing view": ([events(), SUMS, TO_SUMS.format("events")], [], "sums does not keep the columns"),
    "a filtering view": ([events(), COPY, f"{TO_COPY} WHERE id > 5"], [], "does not pass each row on"),
    "a view that lacks rows": ([events(), COPY, TO_COPY], ["TRUNCATE TABLE copy"], "someone has dropped parts"),
    "summed offsets": ([events("SummingMergeTree")], [], "merges the rows of different records"),
    "replaced rows": ([events("ReplacingMergeTree", "ORDER BY id % 5")], [], "its engine removes rows"),
    "expired rows": ([events(rest="ORDER BY id TTL toDate(id * 100)")], ["OPTIMIZE TABLE events FINAL"], "a TTL"),
    "deleted rows": (
        [events()],
        ["ALTER TABLE events DELETE WHERE id = 7 SETTINGS mutations_sync = 1"],
        "a mutation may have removed them",
    ),
    "detached rows": (
        [events(rest="PARTITION BY id % 3 ORDER BY id")],
        ["ALTER TABLE events DETACH PARTITION 1"],
        "in a detached part",
    ),
    "another table in its place": (
        [events()],
        ["CREATE TABLE spare AS events", "EXCHANGE TABLES events AND spare"],
        "the table that it replaced",
    ),
}


@pytest.mark.parametrize(
    ("statements", "meanwhile", "reason"),
    cases(BLIND_SPOTS, slow={"a filtering view", "summed offsets", "expired rows", "detached rows"}),
)
def test_a_count_that_could_mislead_is_no_proof(rig, statements, meanwhile, reason):
    host, held, proxy = hold_the_block(rig, statements, "reply", clickhouse=UNLOGGED)
    for statement in meanwhile:
        rig.db.sql(statement)
    forget_tokens(rig)
    held.discard()
    assert reason in host.wait_for("pipeline halted")
    assert len(proxy.requests("insert")) == 1


def test_another_topics_rows_are_not_taken_for_the_blocks(rig):
    rig.db.sql(events().replace("_topic LowCardinality(String), ", ""))
    other = rig.topic(name="other")
    other.produce_events(RECORDS)
    rig.load(rig.config(pipelines={"other": {"topics": [other], "tables": ["events"], "plugin": "json"}}))
    rig.topics.remove(other)
    try:
        host, held, _ = hold_the_block(rig, [], "request")
        forget_tokens(rig)
        held.discard()
        assert "the pipeline `other` also fills" in host.wait_for("pipeline halted")
    finally:
        rig.topics.append(other)


def test_a_view_that_is_added_later_and_has_no_tokens_never_gets_a_replay(rig):
    host, held, proxy = hold_the_block(rig, [events()], "reply", clickhouse=UNLOGGED)
    held.release()
    rig.wait_until_settled()
    rig.db.sql("CREATE MATERIALIZED VIEW recent ENGINE = Memory AS SELECT id FROM events")
    proxy.drop("insert", at="reply")
    rig.topics[0].produce_events(1)
    assert "cannot be counted" in host.wait_for("pipeline halted")
    assert rig.count("recent") == 1
