"""`delivery: at-least-once`, on a ClickHouse with no Keeper and a table with no window."""

import pytest

from harness import judge, wait_until
from harness.rig import EVENT_COLUMNS


@pytest.fixture
def rig(stack, make_rig):
    clickhouse = stack.add_clickhouse(zookeeper=None)
    stack.start()
    rig = make_rig(clickhouse=clickhouse)
    rig.table(window=0)
    return rig


def test_it_needs_no_keeper_and_goes_on_from_the_groups_offsets(rig):
    topic = rig.topic(partitions=3)
    topic.produce_events(3000)
    topic.produce(["not JSON"])
    assert "keeper_map_path_prefix" in rig.load(code=78).output
    config = rig.config(delivery="at-least-once")

    rig.load(config)
    topic.produce_events(3000)
    rig.load(config)

    rig.assert_exactly_once(dead_letters=1)
    assert topic.group_offsets(rig.group) == topic.end_offsets()


@pytest.mark.parametrize("moment", ["request", "reply"])
def test_a_crash_may_double_rows_but_loses_none(rig, moment):
    topic = rig.topic(partitions=3)
    topic.produce_events(3000)
    rig.crash_at("insert", moment, delivery="at-least-once").discard()
    landed = rig.count()

    rig.load(rig.config(delivery="at-least-once"))

    verdict = judge(rig.db, [topic], "events")
    assert (verdict.lost, verdict.stray) == ([], [])
    assert len(verdict.doubled) == landed
    assert (landed > 0) == (moment == "reply")


def test_a_halt_for_rejections_ends_with_the_reload_that_its_remedy_names(rig):
    rig.topic().produce([{"id": 1, "amount": 1}, "not JSON"])
    config = rig.config(delivery="at-least-once", dead_letters={"max_share": 0})
    host = rig.host(config)
    assert "the reload ends the halt" in host.wait_for("pipeline halted")
    assert rig.count() == 0

    rig.config(file=config, delivery="at-least-once")

    rig.wait_until_settled()
    rig.assert_exactly_once(dead_letters=1)


def test_a_table_that_keeps_refusing_costs_the_other_no_second_copy(rig):
    topic = rig.topic(partitions=2)
    topic.produce_events(1000)
    rig.table(f"{EVENT_COLUMNS}, CONSTRAINT small CHECK id < 5", name="picky", window=0)
    proxy = rig.proxy()
    rig.host(rig.config(via=proxy, delivery="at-least-once"))

    def wait_for_refusals(more):
        def refusals():
            return sum("picky" in request.sql for request in proxy.requests("insert"))

        wanted = refusals() + more
        wait_until(lambda: refusals() >= wanted, "the block to be tried again")

    wait_for_refusals(2)
    topic.produce_events(500)
    wait_for_refusals(2)
    rig.db.sql("ALTER TABLE picky DROP CONSTRAINT small")
    rig.wait_until_settled()

    rig.assert_exactly_once()
    rig.assert_exactly_once("picky")


def expire_offsets(rig):
    wait_until(lambda: not rig.kafka.group_members(rig.group), "the group to be empty")
    rig.kafka.admin.delete_consumer_groups([rig.group])[rig.group].result()


def test_after_the_groups_offsets_expired_latest_skips_nothing_more(rig):
    topic = rig.topic(partitions=2)
    topic.produce_events(10)
    config = rig.config(delivery="at-least-once", start="latest")
    rig.load(config)
    topic.produce_events(100)
    expire_offsets(rig)

    rig.load(config)
    assert rig.db.column("SELECT id FROM events ORDER BY id") == list(range(10, 110))

    topic.produce_events(100)
    topic.delete_records(0, before=80)
    expire_offsets(rig)
    assert "offsets 5-79: Kafka has deleted these records" in rig.load(config, code=1).stderr
