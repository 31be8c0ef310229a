"""Users whose profiles, constraints and row policies work against the promise."""

import pytest

from harness import UNLOGGED, Database
from services import Stack
from services.clickhouse import User

AGAINST_THE_PROMISE = {
    "async_insert": 1,
    "wait_for_async_insert": 0,
    "insert_deduplicate": 0,
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
    "deduplicate_blocks_in_dependent_materialized_views": 0,
    "use_strict_insert_block_limits": 1,
    "max_insert_block_size": 7,
    "min_insert_block_size_rows": 7,
    "max_block_size": 7,
    "max_partitions_per_insert_block": 2,
    "limit": 1,
    "use_query_cache": 1,
    "keeper_map_strict_mode": 0,
    "output_format_json_quote_64bit_integers": 1,
    "send_progress_in_http_headers": 1,
    "data_type_default_nullable": 1,
    "aggregate_functions_null_for_empty": 1,
    "transform_null_in": 1,
}
LOCKED = "<async_insert>1</async_insert><constraints><async_insert><readonly/></async_insert></constraints>"
POLICY = "<databases><policed><events><filter>id % 2 = 0</filter></events></policed></databases>"


@pytest.fixture(scope="module")
def server():
    users = {
        "awkward": User(profile="".join(f"<{name}>{value}</{name}>" for name, value in AGAINST_THE_PROMISE.items())),
        "locked": User(profile=LOCKED),
        "policed": User(extra_config=POLICY),
    }
    with Stack() as stack:
        server = stack.add_clickhouse(stack.add_zookeeper(), users=users)
        stack.start()
        yield server


def test_a_profile_cannot_undo_what_the_promise_rests_on(make_rig, server):
    rig = make_rig(clickhouse=server)
    rig.topic(partitions=10).produce_events(500)
    rig.table(clauses="PARTITION BY id % 5")
    proxy = rig.proxy()
    lost = proxy.drop("insert", at="reply")
    rig.load(rig.config(via=proxy, clickhouse={"user": "awkward"}))
    assert len(proxy.requests("insert")) > len(lost.struck) == 1
    rig.assert_exactly_once()


def test_a_constraint_on_a_pinned_setting_is_refused(make_rig, server):
    rig = make_rig(clickhouse=server)
    rig.topic()
    rig.table()
    report = rig.penstock("check", rig.config(clickhouse={"user": "locked"}), code=78).stdout
    assert "async_insert" in report
    assert "lift that constraint" in report


def test_rows_that_a_policy_hides_are_not_taken_for_missing(make_rig, server):
    rig = make_rig(clickhouse=server)
    rig.db = Database(server.url, "policed")
    rig.db.create()
    rig.topic().produce_events(20)
    rig.table("id UInt64, _partition Int32, _offset Int64")
    proxy = rig.proxy()
    held = proxy.hold("insert", at="reply")
    clickhouse = {"user": "policed", "database": "policed", **UNLOGGED}
    host = rig.host(rig.config(via=proxy, clickhouse=clickhouse))
    held.wait()
    server.restart()
    held.discard()
    assert "a row policy may hide them" in host.wait_for("pipeline halted", timeout=40)
    assert rig.count() == 20
