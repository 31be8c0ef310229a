"""A broker's log that is corrupt, or has lost its tail. The tests edit the files of a broker of their own."""

import os

import pytest

from services import Stack


@pytest.fixture(scope="module")
def broker():
    with Stack() as stack:
        broker = stack.add_kafka()
        stack.start()
        yield broker


def segment(broker, topic):
    return broker.home / "data" / f"{topic.name}-0" / f"{0:020}.log"


def flip_bit(file, position):
    with file.open("r+b") as log:
        log.seek(position)
        byte = log.read(1)[0]
        log.seek(position)
        log.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_a_corrupt_batch_stops_its_partition_and_nothing_is_skipped(make_rig, broker, codec):
    rig = make_rig(kafka=broker)
    topic = rig.topic(partitions=2)
    rig.table()
    producer = topic.producer({"compression.type": codec, "linger.ms": 1000})
    producer.produce_events(100, partition=0)
    producer.produce_events(100, partition=0)
    in_second_batch = segment(broker, topic).stat().st_size - 20
    producer.produce_events(100, partition=0)
    producer.produce_events(7, partition=1)
    flip_bit(segment(broker, topic), in_second_batch)

    host = rig.host()
    assert f"{topic.name}/0 from offset 100" in host.wait_for("failed CRC32C check")
    rig.wait_for_rows(107)
    assert rig.db.sql("SELECT _partition, max(_offset) FROM events GROUP BY 1 ORDER BY 1") == [(0, 99), (1, 6)]

    flip_bit(segment(broker, topic), in_second_batch)
    rig.wait_until_settled()
    rig.assert_exactly_once()


def test_a_lost_tail_halts_though_the_log_has_grown_again_and_a_new_leader_alone_does_not(make_rig, broker):
    """Four scenarios share one restart of the broker."""
    rigs = stopped, running, intact, marked = [make_rig(kafka=broker) for _ in range(4)]
    sizes = {}
    for rig in rigs:
        topic = rig.topic()
        rig.table()
        topic.produce_events(100)
        sizes[rig] = segment(broker, topic).stat().st_size
        topic.produce_events(50)
    for rig in (stopped, marked):
        rig.load()
    hosts = {rig: rig.host() for rig in (running, intact)}
    for rig in hosts:
        rig.wait_until_settled()
    hosts[running].freeze()

    broker.kill()
    for rig in (stopped, running):
        os.truncate(segment(broker, rig.topics[0]), sizes[rig])
    broker.start()
    for rig in (stopped, running, intact):
        rig.topics[0].produce_events(200)
    hosts[running].thaw()

    for rig, host in [(stopped, stopped.host()), (running, hosts[running])]:
        assert "100-149" in host.wait_for("pipeline halted")
        assert rig.count() == 150
    intact.wait_until_settled()
    intact.assert_exactly_once()

    # The last record is of the old leader's epoch, and the marker that ends the range is of the new one's.
    (topic,) = marked.topics
    producer = topic.transactional_producer()
    with producer.transaction(abort=True):
        producer.produce_events(5)
    marked.load()
    topic.produce_events(10)
    marked.load()
    marked.assert_exactly_once()


def test_an_epoch_that_the_leader_never_had_halts_though_the_offset_is_in_range(rig):
    topic = rig.topic()
    rig.table()
    topic.produce_events(100)
    rig.load()
    later_epoch = """replaceOne(state, '"leader_epoch":0', '"leader_epoch":7')"""
    rig.db.sql(f"ALTER TABLE penstock_ledger UPDATE state = {later_epoch} WHERE endsWith(key, '/0')")
    topic.produce_events(10)

    assert "0-99" in rig.host().wait_for("pipeline halted")
    assert rig.count() == 100


@pytest.mark.slow
def test_a_batch_that_stays_corrupt_is_a_halt_that_a_rewind_ends(make_rig, broker):
    rig = make_rig(kafka=broker)
    topic = rig.topic()
    rig.table()
    producer = topic.producer({"linger.ms": 1000})
    producer.produce_events(100)
    producer.produce_events(100)
    in_second_batch = segment(broker, topic).stat().st_size - 20
    producer.produce_events(100)
    flip_bit(segment(broker, topic), in_second_batch)

    host = rig.host()
    halt = host.wait_for("pipeline halted", timeout=150)
    assert "failed CRC32C check" in halt
    assert f"--partition {topic.name}/0 --to 200" in halt

    rig.penstock("rewind", host.config, "--partition", f"{topic.name}/0", "--to", 200, "--yes")
    rig.wait_until_settled()
    assert rig.db.column("SELECT _offset FROM events ORDER BY 1") == [*range(100), *range(200, 300)]
