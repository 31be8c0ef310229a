"""`start:` and `end:`."""

import confluent_kafka
import pytest

from harness import Record, wait_until
from harness.ledger import forget_later_fields

DAY = 86_400_000


def ids(rig):
    return rig.db.column("SELECT id FROM events ORDER BY id")


def test_start_and_end_bound_a_pipeline_by_time_and_it_exits(rig):
    topic = rig.topic(partitions=2, config={"retention.ms": -1})
    topic.produce(Record({"id": day, "amount": 1}, timestamp=DAY * (20_000 + day)) for day in range(10))
    rig.table()
    rig.penstock("run", rig.config(start="2024-10-07", end="2024-10-11"))
    assert ids(rig) == [3, 4, 5, 6]


def test_end_takes_an_offset_for_each_partition(rig):
    topic = rig.topic(partitions=2)
    topic.produce({"id": n, "amount": 1} for n in range(10))
    rig.table()
    one = {f"{topic.name}/0": 2}
    assert f"{topic.name}/1" in rig.penstock("run", rig.config(end={"offsets": one}), code=78).stderr
    rig.penstock("run", rig.config(end={"offsets": one | {f"{topic.name}/1": 1}}))
    assert ids(rig) == [0, 1, 2]


def test_start_latest_skips_only_what_was_there_at_first(rig):
    topic = rig.topic()
    topic.produce([{"id": 1, "amount": 1}])
    rig.table()
    config = rig.config(start="latest")
    rig.load(config)
    topic.produce([{"id": 2, "amount": 1}])
    rig.load(config)
    assert ids(rig) == [2]
    rig.penstock("audit", config)


def test_start_takes_over_from_another_group_once_it_has_stopped(rig):
    topic = rig.topic()
    topic.produce({"id": n, "amount": 1} for n in range(5))
    rig.table()
    other = f"{rig.name}.old"
    topic.set_group_offsets(other, {0: 3})
    config = rig.config(start={"group": other})
    options = {"bootstrap.servers": rig.kafka.brokers, "group.id": other, "enable.auto.commit": False}
    consumer = confluent_kafka.Consumer(options)
    try:
        consumer.subscribe([topic.name])
        wait_until(lambda: consumer.poll(0.1), "the other group to read")
        assert "is active" in rig.load(config, code=78).stderr
    finally:
        consumer.close()
    rig.load(config)
    assert ids(rig) == [3, 4]


@pytest.fixture
def days(rig):
    """Record N is of October N + 4, 2024."""
    rig.topic().produce(Record({"id": day, "amount": 1}, timestamp=DAY * (20_000 + day)) for day in range(12))
    rig.table()


@pytest.mark.usefixtures("days")
@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
@pytest.mark.parametrize(
    ("start", "end", "more"), [("2024-10-04", "2024-10-06", [0, 1]), ("2024-10-13", "2024-10-15", [9, 10])]
)
def test_a_finished_backfill_with_another_range_is_refused_with_the_command_that_loads_it(
    rig, delivery, start, end, more
):
    rig.penstock("run", rig.config(start="2024-10-08", end="2024-10-11", delivery=delivery))
    config = rig.config(start=start, end=end, delivery=delivery)

    command = rig.penstock("run", config, code=78).stderr.split("`penstock ")[1].split("`")[0]
    assert ids(rig) == [4, 5, 6]
    assert rig.report(*command.split(), "--yes")["doubled"] == []
    rig.penstock("run", config)
    rig.penstock("run", config)

    assert ids(rig) == sorted([4, 5, 6, *more])


@pytest.mark.usefixtures("days")
def test_a_finished_backfill_goes_on_into_a_range_that_follows_it(rig):
    rig.penstock("run", rig.config(start="2024-10-05", end="2024-10-07"))
    rig.penstock("run", rig.config(start="2024-10-05", end="2024-10-08"))
    rig.penstock("run", rig.config(start="2024-10-08", end="2024-10-10"))
    assert ids(rig) == [1, 2, 3, 4, 5]
    assert "--to start" in rig.penstock("run", rig.config(start="2024-10-04", end="2024-10-10"), code=78).stderr


@pytest.mark.usefixtures("days")
def test_a_backfill_that_an_earlier_release_finished_is_refused_another_range(rig):
    config = rig.config(start="2024-10-08", end="2024-10-11")
    rig.penstock("run", config)
    forget_later_fields(rig)
    assert "--to start" in rig.penstock("run", rig.config(start="2024-10-04", end="2024-10-06"), code=78).stderr
    rig.penstock("run", config)
    assert ids(rig) == [4, 5, 6]
