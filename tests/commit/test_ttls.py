"""A count proves that rows are missing, unless a TTL may have removed them."""

import time

import pytest

from harness import EVENT_COLUMNS, UNLOGGED, WINDOW, wait_until
from harness.grants import manuals_grants
from services.clickhouse import User

RECORDS = 30
DAY = 86_400
MONTH = "INTERVAL 30 DAY"


def table(columns="", ttl="", name="events", order="id"):
    return (
        f"CREATE TABLE {name} ({EVENT_COLUMNS}, at DateTime{columns}) "
        f"ENGINE = MergeTree PARTITION BY id % 3 ORDER BY {order} {ttl and 'TTL ' + ttl} {WINDOW}"
    )


def behind_a_view(select, columns, ttl):
    view = f"CREATE MATERIALIZED VIEW to_copy TO copy AS SELECT {select} FROM events"
    return [table(), table(columns, ttl, name="copy"), view]


def hold_the_block(rig, statements, at, oldest, user=None):
    """One record is `oldest` days old. Each other one has a value for the column `given`."""
    now = int(time.time())
    rig.topic().produce(
        {"id": n, "amount": 1, "at": now - oldest * DAY * (n == 1), **({"given": now} if n % 2 else {})}
        for n in range(RECORDS)
    )
    for statement in statements:
        rig.db.sql(statement)
    proxy = rig.proxy()
    held = proxy.hold("insert", at=at)
    clickhouse = UNLOGGED | ({"user": user} if user else {})
    host = rig.host(rig.config(via=proxy, tables=["events"], clickhouse=clickhouse, block={"max_wait": "1s"}))
    held.wait()
    return host, held


def outcome(host):
    return wait_until(lambda: host.lines("block settled") + host.lines("pipeline halted"), "the block's end")[0]


@pytest.mark.parametrize(("oldest", "at"), [(29, "request"), (31, "reply")], ids=["unexpired", "expired"])
def test_clickhouse_is_killed_with_a_block_pending_under_the_least_grants(clickhouse, make_rig, oldest, at):
    rig = make_rig(clickhouse=clickhouse)
    clickhouse.users["penstock"] = User("", manuals_grants(rig.name), database=rig.name)
    clickhouse.restart()
    host, held = hold_the_block(rig, [table(ttl=f"at + {MONTH}")], at, oldest, user="penstock")
    rig.db.sql("OPTIMIZE TABLE events FINAL")
    clickhouse.restart()
    held.discard()
    if oldest > 30:
        assert "a TTL may have removed them" in outcome(host)
        assert rig.count() == RECORDS - 1
    else:
        assert "block settled" in outcome(host)
        rig.assert_exactly_once()


UNEXPIRED = {
    "the time of loading": [table(", seen DateTime64(3) DEFAULT now64()", "toDateTime(seen) + INTERVAL 1 HOUR")],
    "a default for some rows": [table(", given DateTime DEFAULT now()", f"given + {MONTH}")],
    "a materialized date": [
        table(", seen DateTime DEFAULT CURRENT_TIMESTAMP, day Date MATERIALIZED toDate(seen)", "day + 2")
    ],
    "a condition that spares the old row": [table(ttl=f"at + {MONTH} DELETE WHERE id != 1")],
    "a roll-up": [
        table(
            ttl="at + INTERVAL 1 YEAR GROUP BY id, amount SET at = max(at), _offset = max(_offset)",
            order="(id, amount)",
        )
    ],
    "offsets that are cleared": [table().replace("_offset Int64", "_offset Int64 TTL at + INTERVAL 1 YEAR")],
    "a view's own column": behind_a_view("*, at + INTERVAL 20 DAY AS later", ", later DateTime", f"later + {MONTH}"),
}
MAYBE_EXPIRED = {
    "a condition that takes the old row": [table(ttl=f"at + {MONTH} DELETE WHERE id = 1")],
    "a second rule": [table(ttl=f"at + INTERVAL 1 YEAR GROUP BY id SET amount = sum(amount), at + {MONTH}")],
    "offsets that are cleared": [table().replace("_offset Int64", f"_offset Int64 TTL at + {MONTH}")],
    "a time of loading that has passed": [table(", seen DateTime DEFAULT now()", "seen + INTERVAL 1 SECOND")],
    "a random default": [table(", due DateTime DEFAULT now() + rand() % 1000000", "due")],
    "a default that falls with the clock": [table(", due DateTime DEFAULT 4000000000 - toUInt32(now())", "due")],
    "a view's own column": behind_a_view(
        "*, at - INTERVAL 1 YEAR AS earlier", ", earlier DateTime", "earlier + INTERVAL 1 YEAR"
    ),
}


def lose_the_insert_and_its_token(rig, statements):
    host, held = hold_the_block(rig, statements, "request", oldest=40)
    # Another writer uses half of the window, which voids the token without altering a table.
    rig.db.sql(
        "INSERT INTO events (id, at, _partition) SELECT 0, now(), 9 FROM numbers(510) SETTINGS max_block_size = 1, "
        "min_insert_block_size_rows = 1, min_insert_block_size_bytes = 1, insert_deduplicate = 0, async_insert = 0"
    )
    held.discard()
    return outcome(host)


@pytest.mark.parametrize("statements", UNEXPIRED.values(), ids=UNEXPIRED)
def test_a_ttl_that_is_not_due_leaves_the_count_a_proof(rig, statements):
    assert "block settled" in lose_the_insert_and_its_token(rig, statements)
    assert rig.db.column("SELECT id FROM events WHERE _partition = 0 ORDER BY id") == list(range(RECORDS))


@pytest.mark.parametrize("statements", MAYBE_EXPIRED.values(), ids=MAYBE_EXPIRED)
def test_a_ttl_that_may_be_due_voids_the_count(rig, statements):
    assert "a TTL may have removed them" in lose_the_insert_and_its_token(rig, statements)


def test_a_ttl_that_was_lengthened_meanwhile_voids_the_count(rig):
    host, held = hold_the_block(rig, [table(ttl=f"at + {MONTH}")], "reply", oldest=40)
    rig.db.sql("OPTIMIZE TABLE events FINAL")
    now = rig.db.value("SELECT toUnixTimestamp(now())")
    wait_until(lambda: rig.db.value(f"SELECT now() > {now}"), "the next second")
    rig.db.sql("ALTER TABLE events MODIFY TTL at + INTERVAL 1 YEAR SETTINGS materialize_ttl_after_modify = 0")
    held.discard()
    assert "a TTL may have removed them" in outcome(host)
