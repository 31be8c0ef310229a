"""Old records come from the broker more slowly than a fetch waits."""

import pytest

from harness import wait_until
from harness.tiered import TieredStorage


@pytest.fixture
def topic(rig):
    rig.table()
    topic = rig.topic(partitions=2)
    topic.produce_events(100, partition=0)
    return topic


def through(rig, storage):
    # A host learns at this interval that a log holds more than it gets.
    return rig.config(kafka={"brokers": storage.address, "options": {"topic.metadata.refresh.interval.ms": 1000}})


def test_old_records_are_loaded_while_new_ones_flow_and_then_the_wait_is_short_again(rig, topic):
    with TieredStorage(rig.kafka.brokers, {0: 100}, seconds=1) as storage:
        rig.host(through(rig, storage))

        def has_old_records():
            topic.produce_events(10, partition=1)
            return rig.db.value("SELECT count() FROM events WHERE _partition = 0") == 100

        wait_until(has_old_records, "the old records")
        assert storage.abandoned > 0
        wait_until(lambda: storage.last_wait <= 0.1, "the usual wait")
        rig.wait_until_settled()
    rig.assert_exactly_once()


@pytest.mark.parametrize(
    ("seconds", "abandons"), [(1, True), pytest.param(22, False, marks=pytest.mark.slow)], ids=["abandoned", "late"]
)
def test_a_block_is_rebuilt_and_audited(rig, topic, seconds, abandons):
    rig.crash_at("insert", "request", "--until-caught-up").discard()

    with TieredStorage(rig.kafka.brokers, {0: 100}, seconds, abandons) as storage:
        assert "identical=true" in rig.load(through(rig, storage)).stderr
        rig.assert_exactly_once()
        rig.db.sql("DELETE FROM events WHERE _offset = 41")
        assert "41" in rig.penstock("audit", through(rig, storage), code=None).stdout
        assert (storage.abandoned > 0) == abandons
