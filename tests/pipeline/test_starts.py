"""What `start` concerns, and when it is refused or cannot be kept."""

import os

import pytest

from harness import Record
from harness.ledger import forget_later_fields

DAY = 86_400_000
QUICK_TO_NOTICE = {"options": {"topic.metadata.refresh.interval.ms": 500}}
DELIVERIES = ["exactly-once", "at-least-once"]


def ids(rig):
    return rig.db.column("SELECT id FROM events ORDER BY id")


def start_after_all(rig, kind):
    """A `start` that skips what the topics hold now."""
    if kind == "group":
        for topic in rig.topics:
            topic.set_group_offsets(f"{rig.name}.old", topic.end_offsets())
    return {"latest": "latest", "time": "2100-01-01", "group": {"group": f"{rig.name}.old"}}[kind]


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("kind", ["latest", "time", "group"])
def test_a_partition_that_is_added_while_no_host_runs_is_loaded_whole(rig, kind, delivery):
    topic = rig.topic()
    topic.produce_events(10)
    rig.table()
    config = rig.config(start=start_after_all(rig, kind), delivery=delivery)
    rig.load(config)

    topic.grow(2)
    topic.produce_events(100, partition=1)
    topic.set_group_offsets(f"{rig.name}.old", {1: 50})
    rig.load(config)

    assert ids(rig) == list(range(10, 110))


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_topics_and_partitions_that_appear_while_a_host_runs_are_loaded_whole(rig, delivery):
    rig.table()
    config = rig.config(topics=[rf"^{rig.name}\."], start="latest", delivery=delivery, kafka=QUICK_TO_NOTICE)
    host = rig.host(config)
    host.wait_for("plugin loaded")

    host.freeze()
    topic = rig.topic()
    topic.produce_events(100)
    host.thaw()
    rig.wait_until_settled()
    host.freeze()
    topic.grow(2)
    topic.produce_events(100, partition=1)
    host.thaw()
    rig.wait_until_settled()

    assert sorted(set(ids(rig))) == list(range(200))


@pytest.mark.parametrize("step", ["claim", "place"])
def test_latest_is_where_the_logs_ended_at_the_first_start_across_a_crash_and_for_every_host(rig, step):
    topic = rig.topic(partitions=4)
    topic.produce_events(40)
    rig.table()
    rig.crash_at(step, "request", start="latest").discard()

    topic.grow(5)
    topic.produce_events(100)
    config = rig.config(start="latest")
    rig.host(config), rig.host(config)
    rig.wait_until_settled()

    assert ids(rig) == list(range(40, 140))


def test_start_applies_to_a_topic_that_is_added_to_the_config(rig):
    first, second = rig.topic(), rig.topic()
    second.produce_events(10)
    rig.table()
    rig.load(rig.config(topics=[first], start="latest"))
    first.produce([{"id": 100, "amount": 1}])
    config = rig.config(start="latest")
    rig.load(config)
    second.produce_events(1)
    rig.load(config)
    assert ids(rig) == [10, 100]


def test_a_pipeline_that_an_earlier_release_began_has_had_its_first_start(rig):
    topic = rig.topic()
    topic.produce_events(10)
    rig.table()
    config = rig.config(start="latest")
    rig.load(config)
    forget_later_fields(rig)
    topic.grow(2)
    topic.produce_events(10)
    rig.load(config)
    assert ids(rig) == list(range(10, 20))


def test_check_is_no_first_start(rig):
    topic = rig.topic()
    rig.table()
    config = rig.config(start="latest")
    rig.penstock("check", config)
    topic.produce_events(10)
    rig.load(config)
    assert ids(rig) == []


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("reads_another_topic", [False, True])
def test_a_group_without_offsets_for_the_topics_is_refused(rig, reads_another_topic, delivery):
    topic, other, group = rig.topic(), rig.topic(), f"{rig.name}.old"
    topic.produce_events(10)
    rig.table()
    if reads_another_topic:
        other.set_group_offsets(group, {0: 0})
    config = rig.config(topics=[topic], start={"group": group}, delivery=delivery)

    assert f"{group}, which does not exist or has no offsets" in rig.penstock("check", config, code=78).stdout
    rig.load(config, code=78)
    assert "has no offsets" in rig.penstock("rewind", config, "--to", "start", "--yes", code=2).stderr
    assert rig.count() == 0


def test_a_group_that_is_gone_after_the_first_start_is_not_missed(rig):
    topic, group = rig.topic(partitions=2), f"{rig.name}.old"
    topic.produce_events(10)
    rig.table()
    topic.set_group_offsets(group, {0: 5})
    config = rig.config(start={"group": group})
    assert f"has no offset for {topic.name}/1" in rig.load(config).stderr
    rig.kafka.admin.delete_consumer_groups([group])[group].result()
    topic.produce_events(2)
    rig.load(config)
    assert ids(rig) == [1, 3, 5, 7, 9, 10, 11]


def test_a_time_before_the_logs_first_record_names_what_is_gone(rig):
    topic = rig.topic()
    topic.produce(Record({"id": day, "amount": 1}, timestamp=DAY * (20_000 + day)) for day in range(10))
    rig.table()
    early = rig.config(start="2024-10-05")
    assert "deleted" not in rig.penstock("check", early).stdout
    topic.delete_records(0, before=4)

    assert "deleted" not in rig.penstock("check", rig.config(start="2024-10-09")).stdout
    gone = f"Kafka has deleted {topic.name}/0 offsets 0-3"
    assert gone in rig.penstock("check", early).stdout
    assert gone in rig.load(early).stderr
    assert ids(rig) == [4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_a_groups_offset_before_the_logs_start_names_what_is_gone_and_halts(rig, delivery):
    topic, group = rig.topic(), f"{rig.name}.old"
    topic.produce_events(10)
    rig.table()
    topic.set_group_offsets(group, {0: 2})
    topic.delete_records(0, before=6)
    config = rig.config(start={"group": group}, delivery=delivery)

    assert f"Kafka has deleted {topic.name}/0 offsets 2-5" in rig.penstock("check", config).stdout
    assert "--to earliest --forward-only" in rig.load(config, code=1).stderr
    rig.penstock("rewind", config, "--to", "earliest", "--forward-only", "--yes")
    rig.load(config)
    assert ids(rig) == [6, 7, 8, 9]


@pytest.mark.slow
def test_a_log_that_is_truncated_and_grows_back_before_any_block_halts(stack, make_rig):
    """Four scenarios share one restart of the broker."""
    broker = stack.add_kafka()
    stack.start()
    rigs = started, rewound, after_marker, intact = [make_rig(kafka=broker) for _ in range(4)]
    tails = {}
    for rig in rigs:
        topic = rig.topic()
        rig.table()
        topic.produce_events(100)
        segment = broker.home / "data" / f"{topic.name}-0" / f"{0:020}.log"
        tails[rig] = (segment, segment.stat().st_size)
        topic.produce_events(50)
    producer = after_marker.topics[0].transactional_producer()
    with producer.transaction():
        producer.produce_events(1)
    for rig in (started, after_marker, intact):
        rig.load(rig.config(start="latest"))
    rewound.penstock("rewind", rewound.config(), "--to", 150, "--yes")

    broker.kill()
    for rig in (started, rewound, after_marker):
        os.truncate(*tails[rig])
    broker.start()
    for rig in rigs:
        rig.topics[0].produce_events(200)

    for rig in (started, rewound, after_marker):
        assert "offsets 100-1" in rig.load(rig.config(start="latest"), code=1).stderr
        assert rig.count() == 0
    intact.load(intact.config(start="latest"))
    assert ids(intact) == list(range(150, 350))
