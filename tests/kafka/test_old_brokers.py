"""Kafka 2.7, which gives no topic ids, and its upgrade to 2.8, which does."""

import contextlib
import json

import confluent_kafka
import pytest

from harness import wait_until
from harness.ledger import forget_later_fields
from services import Stack
from services.old_kafka import FIRST_WITH_TOPIC_IDS, OldKafkaServer

pytestmark = pytest.mark.slow

NO_TOPIC_ID = "A" * 22


def start_broker(stack):
    zookeeper = stack.add_zookeeper().start()
    return stack.add(OldKafkaServer(stack.new_home("kafka"), zookeeper)).start()


@pytest.fixture(scope="module")
def broker():
    with Stack() as stack:
        yield start_broker(stack)


def recreate(topic, events):
    def create():
        # Such a broker answers before it has finished deleting.
        with contextlib.suppress(confluent_kafka.KafkaException):
            topic.create()
            return True

    topic.delete()
    wait_until(create, "the topic to be created again")
    topic.produce_events(events)


def partition_row(rig):
    return json.loads(rig.db.value("SELECT state FROM penstock_ledger WHERE endsWith(key, '/0')"))


@pytest.mark.parametrize("host_is", ["stopped", "frozen"])
def test_a_recreated_topic_halts_though_it_has_grown_past_next(make_rig, broker, host_is):
    rig = make_rig(kafka=broker)
    topic = rig.topic()
    rig.table()
    topic.produce_events(100)
    # The session outlasts the freeze, so the host reads on without claiming the partition again.
    config = rig.config(kafka={"options": {"session.timeout.ms": "60000"}})
    host = rig.host(config)
    rig.wait_until_settled()
    assert partition_row(rig)["topic_id"] == NO_TOPIC_ID

    host.stop() if host_is == "stopped" else host.freeze()
    recreate(topic, 250)
    host.start() if host_is == "stopped" else host.thaw()

    assert "the topic was re-created" in host.wait_for("pipeline halted")
    assert rig.count() == 100
    plan = rig.report("rewind", config, "--topic", topic.name, "--to", "earliest", "--yes")
    assert (plan["moves"][0]["from"], plan["doubled"]) == (None, [])
    rig.wait_until_settled()
    assert rig.db.column("SELECT id FROM events ORDER BY id") == list(range(350))


def test_a_topic_that_is_recreated_before_its_first_block_halts(make_rig, broker):
    rig = make_rig(kafka=broker)
    topic = rig.topic()
    rig.table()
    topic.produce_events(100)
    config = rig.config(start="latest")
    rig.load(config)
    recreate(topic, 250)
    assert "the topic was re-created" in rig.load(config, code=1).stderr


def test_transactions_and_retention_are_no_reason_to_halt(make_rig, broker):
    rig = make_rig(kafka=broker)
    topic = rig.topic(partitions=2)
    rig.table()
    producer = topic.transactional_producer()
    host = rig.host()
    for abort in (False, True, False):
        with producer.transaction(abort=abort):
            producer.produce_events(100)
        rig.wait_until_settled()
    rig.assert_exactly_once()

    topic.delete_records(0, before=topic.end_offsets()[0])
    topic.produce_events(10)
    rig.wait_until_settled()
    assert (rig.count(), host.lines("pipeline halted")) == (210, [])


def test_loading_goes_on_when_the_broker_begins_to_give_ids(stack, make_rig):
    """Five scenarios share one upgrade."""
    broker = start_broker(stack)
    rigs = stopped, running, pending, released, recreated = [make_rig(kafka=broker) for _ in range(5)]
    for rig in rigs:
        rig.table()
        rig.topic().produce_events(100)
        rig.load()
    host = running.host()
    host.wait_for("pipeline running")
    pending.topics[0].produce_events(50)
    pending.crash_at("insert", "reply").discard()
    recreate(recreated.topics[0], 100)
    forget_later_fields(released)

    broker.version = FIRST_WITH_TOPIC_IDS
    broker.restart()

    for rig in rigs:
        # A new producer, once the broker knows its topics again.
        rig.topics[0].end_offsets()
        rig.topics[0].producer().produce_events(100)
    running.wait_until_settled()
    assert (host.lines("pipeline halted"), host.stop()) == ([], 0)
    for rig in (stopped, running, pending, released):
        rig.load()
        rig.assert_exactly_once()
        assert partition_row(rig)["topic_id"] != NO_TOPIC_ID
    assert "the topic was re-created" in recreated.load(code=1).stderr
