"""Patterns, partitions that appear, compaction, both group protocols, and Kafka options."""

import time

import pytest

from harness import Record, wait_until

PROTOCOLS = ["classic", "consumer"]


def kafka_keys(protocol):
    return {"options": {"group.protocol": protocol, "topic.metadata.refresh.interval.ms": 500}}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pattern_takes_the_topics_that_match_now_and_later(rig, protocol):
    rig.table()
    rig.topic(partitions=2, name="logs.1").produce_events(100)
    ignored = rig.topic(name="logs.x")
    ignored.produce_events(100)
    rig.host(rig.config(topics=[rf"^{rig.name}\.logs\.\d"], kafka=kafka_keys(protocol)))
    rig.wait_for_rows(100)

    rig.topic(partitions=2, name="logs.2.eu").produce_events(50)
    rig.wait_for_rows(150)

    ignored.delete()
    rig.topics.remove(ignored)
    rig.assert_exactly_once()
    assert rig.count() == 150


def test_until_caught_up_reads_names_and_patterns_that_overlap_once(rig):
    rig.table()
    for name in ("a", "b"):
        rig.topic(partitions=2, name=name).produce_events(100)
    rig.load(rig.config(topics=[f"^{rig.name}", rig.topics[0], rf"^{rig.name}\.b$"]))
    rig.assert_exactly_once()


def test_a_pattern_that_matches_nothing_is_reported_and_waited_for(rig):
    rig.table()
    host = rig.host(rig.config(topics=[rf"^{rig.name}\."], kafka=kafka_keys("classic")))
    host.wait_for("no topic matches")
    rig.topic().produce_events(10)
    rig.wait_until_settled()
    rig.assert_exactly_once()


def test_a_deleted_topic_of_a_pattern_does_not_hold_up_the_others(rig):
    rig.table()
    kept, deleted = rig.topic(), rig.topic()
    deleted.produce_events(10)
    host = rig.host(rig.config(topics=[rf"^{rig.name}\."], kafka=kafka_keys("classic")))
    rig.wait_for_rows(10)
    wait_until(lambda: deleted.group_offsets(rig.group), "the block to be settled")

    deleted.delete()
    rig.topics.remove(deleted)
    wait_until(lambda: rig.kafka.group_members(rig.group) == [1], "the topic to leave the group")
    kept.produce_events(20)
    rig.wait_until_settled()

    assert (rig.count(), host.lines("pipeline halted")) == (30, [])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_partitions_that_are_added_while_running_are_read_from_their_start(rig, protocol):
    topic = rig.topic(partitions=2)
    rig.table()
    topic.produce_events(100)
    rig.host(rig.config(kafka=kafka_keys(protocol)))
    rig.wait_for_rows(100)

    topic.grow(5)
    topic.produce_events(500)
    rig.wait_until_settled()

    rig.assert_exactly_once()
    assert rig.db.column("SELECT DISTINCT _partition FROM events ORDER BY 1") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_hosts_scale_from_one_to_three_and_back_under_load(rig, protocol):
    topic = rig.topic(partitions=6)
    rig.table()
    config = rig.config(kafka=kafka_keys(protocol))
    with topic.streaming():
        first = rig.host(config)
        rig.wait_for_rows(1)
        second, _ = rig.host(config), rig.host(config)
        rig.wait_for_members([2, 2, 2])
        rig.wait_for_rows(rig.count() + 200)
        assert [first.stop(), second.stop()] == [0, 0]
        rig.wait_for_members([6])
    rig.wait_until_settled()

    rig.assert_exactly_once()
    group = rig.kafka.admin.describe_consumer_groups([rig.group])[rig.group].result()
    assert group.type.name.lower() == protocol


def test_compaction_behind_and_ahead_of_a_stopped_pipeline_is_no_gap(rig):
    topic = rig.topic(config={"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0})
    rig.table()
    topic.produce(Record({"id": n, "amount": 1}, key=str(n % 10)) for n in range(100))
    rig.load()
    loaded = set(rig.db.column("SELECT _offset FROM events"))

    topic.produce(Record({"id": n, "amount": 1}, key=str(n % 10)) for n in range(100, 300))

    def is_compacted():
        # Only a segment that a later record has closed is compacted.
        time.sleep(0.1)
        topic.produce([Record({"id": 0, "amount": 1}, key=f"roll-{next(topic.event_ids)}")])
        return next(topic.read()).offset() == 290

    wait_until(is_compacted, "compaction")
    rig.load()

    expected = sorted(loaded | {message.offset() for message in topic.read()})
    assert rig.db.column("SELECT _offset FROM events ORDER BY 1") == expected


def test_a_misspelt_topic_is_named_and_not_created(rig):
    rig.table()
    name = f"{rig.name}.misspelt"
    assert name in rig.penstock("check", rig.config(topics=[name]), code=None).stdout
    assert name not in rig.kafka.admin.list_topics().topics


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"isolation.level": "read_uncommitted"}, "must be `read_committed`"),
        ({"auto.offset.reset": "latest"}, "the pipeline's `start`"),
        ({"topic.auto.offset.reset": "earliest"}, "must be `error`"),
        ({"enable.auto.commit": True}, "must be `false`"),
        ({"check.crcs": False}, "corrupt records"),
        ({"allow.auto.create.topics": True}, "must be `false`"),
        ({"partition.assignment.strategy": "range"}, "cooperative-sticky"),
        ({"group.id": "mine"}, "the pipeline's `group`"),
        ({"bootstrap.servers": "127.0.0.1:1"}, "`kafka.brokers`"),
        ({"fetch.max.byte": 1}, "No such configuration property"),
        ({"group.protocol": "consumer", "session.timeout.ms": 9000}, "session.timeout.ms"),
        ({"security.protocol": "ssl", "ssl.ca.location": "missing.pem"}, "ssl.ca.location"),
        ({"security.protocol": "sasl_ssl"}, "`sasl.mechanism`"),
        ({"sasl.mechanism": "PLAIN", "sasl.username": "a", "sasl.password": "b"}, "`security.protocol`"),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_an_option_that_breaks_the_protocol_or_cannot_work_is_refused(rig, options, message):
    config = rig.config(topics=["events"], tables=["events"], kafka={"options": options})
    assert message in rig.penstock("check", config, "--offline", code=78).stderr
