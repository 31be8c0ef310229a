"""A table forgets a pending block's token, and no count of its parts shows it."""

import concurrent.futures

import pytest

from harness import EVENT_COLUMNS, WINDOW, wait_until


@pytest.fixture
def rig(make_rig, clickhouse):
    return make_rig(clickhouse=clickhouse)


def land_a_block_and_die(rig):
    """Its insert is not in the query log, so only a count can prove it."""
    rig.topic().produce_events(100)
    rig.table(EVENT_COLUMNS)
    rig.crash_at("insert", "reply", clickhouse={"settings": {"log_queries": 0}}).discard()
    assert rig.count() == 100


def assert_it_is_proved_and_not_sent_again(rig, doubt):
    proxy = rig.proxy()
    said = rig.load(rig.config(via=proxy)).stderr
    assert "found proof" in said
    assert doubt in said
    assert proxy.requests("insert") == []
    assert rig.db.sql("SELECT count(), uniqExact(_offset) FROM events WHERE _topic != ''") == [(100, 100)]


def test_other_writers_asynchronous_inserts_count_against_the_window(rig):
    """Many of them share one part. `chdb-core` gives each a part of its own, so these have no rows."""
    land_a_block_and_die(rig)

    def insert(_):
        rig.db.raw("INSERT INTO events FORMAT CSV ", async_insert=1, async_insert_busy_timeout_ms=50)

    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        list(pool.map(insert, range(600)))
    assert rig.db.column("SELECT DISTINCT _part FROM events") == ["all_1_1_0"]

    assert_it_is_proved_and_not_sent_again(rig, "window")


@pytest.mark.parametrize(
    "statements",
    [
        ["DETACH PARTITION tuple()", "ATTACH PARTITION tuple()"],
        [
            "MODIFY SETTING non_replicated_deduplication_window = 0",
            "MODIFY SETTING non_replicated_deduplication_window = 1000",
            "ADD COLUMN later String",
        ],
    ],
    ids=["detach and attach", "window to 0 and back, and a new column"],
)
def test_statements_that_make_a_table_forget(rig, statements):
    land_a_block_and_die(rig)
    for statement in statements:
        rig.db.sql(f"ALTER TABLE events {statement}")

    assert_it_is_proved_and_not_sent_again(rig, "was altered")


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("TRUNCATE TABLE events", "someone has dropped parts"),
        ("ALTER TABLE events DETACH PARTITION tuple()", "they may be in a detached part"),
    ],
)
def test_rows_of_a_pending_block_that_a_person_removed_are_not_loaded_again_unasked(rig, statement, why):
    land_a_block_and_die(rig)
    rig.db.sql(statement)

    assert why in rig.load(code=1).stderr
    assert rig.count() == 0


def test_a_url_that_comes_to_lead_to_another_server_doubles_nothing(stack, make_rig):
    """Both servers have the same ledger, and each has a table of its own."""
    keeper = stack.add_zookeeper()
    first, second = stack.add_clickhouse(keeper), stack.add_clickhouse(keeper)
    stack.start()
    rig = make_rig(clickhouse=first)
    rig.topic().produce_events(100)
    rig.table(EVENT_COLUMNS)
    rig.penstock("check", rig.config())
    second.sql(f"CREATE DATABASE {rig.name}")
    second.sql(f"CREATE TABLE {rig.name}.events ({EVENT_COLUMNS}) ENGINE = MergeTree ORDER BY tuple() {WINDOW}")
    second.sql(rig.db.value("SHOW CREATE TABLE penstock_ledger"))
    proxy = rig.proxy()
    held = proxy.hold("insert")
    rig.host(rig.config(via=proxy))
    insert = held.wait()

    proxy.upstream = second.url
    held.release()
    proxy.hold("*", times=None)
    wait_until(lambda: insert.status, "the other server's answer")

    assert b"does not share the table" in insert.reply
    assert second.sql(f"SELECT count() FROM {rig.name}.events") == [[0]]
