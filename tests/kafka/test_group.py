"""Hosts come, go and overlap, and the group's offsets are tampered with."""

import signal

import pytest


def test_a_frozen_host_wakes_after_its_partition_has_moved(rig):
    topic = rig.topic()
    rig.table()
    proxy = rig.proxy()
    fault = proxy.hold("prepare", skip=1)
    with topic.streaming():
        sleeper = rig.host(rig.config(via=proxy))
        stale = fault.wait()
        sleeper.freeze()
        successor = rig.host()
        successor.wait_for("block settled", count=2)
        fault.release()
        sleeper.thaw()
        rig.wait_for_members([0, 1])
    rig.wait_until_settled()

    assert stale.status != 200
    assert [sleeper.stop(), successor.stop()] == [0, 0]
    rig.assert_exactly_once()


def test_two_hosts_that_both_believe_they_own_a_partition(rig):
    """Each is in a group of its own, so Kafka never tells either to let go. The ledger alone keeps them apart."""
    topic = rig.topic()
    rig.table()
    with topic.streaming():
        hosts = [rig.host(rig.config(group=f"{rig.group}.{name}")) for name in "ab"]
        for host in hosts:
            host.wait_for("fenced")
            host.wait_for("block settled")
    rig.wait_for_rows(topic.end_offsets()[0])

    assert [host.stop() for host in hosts] == [0, 0]
    rig.assert_exactly_once()


def test_a_second_host_takes_half_of_the_partitions_and_leaves_the_rest_alone(rig):
    topic = rig.topic(partitions=4)
    rig.table()
    with topic.streaming():
        first = rig.host()
        first.wait_for("block settled")
        second = rig.host()
        second.wait_for("block settled")
        rig.wait_for_members([2, 2])
    rig.wait_until_settled()

    assert "removed=2" in first.wait_for("partitions revoked")
    rig.assert_exactly_once()


@pytest.mark.parametrize("moved_to", [0, 400, 1500])
def test_moving_the_groups_offsets_changes_nothing(rig, moved_to):
    topic = rig.topic(partitions=2)
    rig.table()
    topic.produce_events(2000)
    rig.load()
    assert topic.group_offsets(rig.group) == {0: 1000, 1: 1000}
    topic.produce_events(2000)

    topic.set_group_offsets(rig.group, {0: moved_to, 1: moved_to})
    rig.load()

    rig.assert_exactly_once()
    assert topic.group_offsets(rig.group) == {0: 2000, 1: 2000}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_the_open_block_and_leaves_the_group(rig, number):
    topic = rig.topic()
    rig.table()
    # A whole chunk of these makes the first block. The rest can leave the host only by the drain.
    topic.producer({"linger.ms": 1000, "batch.num.messages": 10_000}).produce_events(9000)
    patient = {"options": {"session.timeout.ms": "60000"}}
    host = rig.host(rig.config(block={"max_wait": "10m", "max_rows": 8192}, kafka=patient))
    host.wait_for("block settled")
    assert rig.count() == 8192

    host.signal(number)

    assert host.wait() == 0
    rig.assert_exactly_once()
    assert topic.group_offsets(rig.group) == {0: 9000}
    assert rig.kafka.group_members(rig.group) == []


def test_sigterm_waits_for_the_insert_under_way(rig):
    topic = rig.topic()
    rig.table()
    topic.produce_events(1000)
    proxy = rig.proxy()
    fault = proxy.hold("insert")
    host = rig.host(rig.config(via=proxy))
    fault.wait()

    host.signal(signal.SIGTERM)
    host.wait_for("draining")
    fault.release()

    assert host.wait() == 0
    rig.assert_exactly_once()
    assert "finishing a pending block" not in rig.load().stderr


def test_by_default_a_killed_hosts_partitions_soon_move_again(rig):
    topic = rig.topic(partitions=4)
    rig.table()
    config = rig.config(kafka={"options": None}, block=None)
    victim, _ = rig.host(config), rig.host(config)
    with topic.streaming(per_second=100):
        rig.wait_for_members([2, 2])
        victim.wait_for("block settled")
        victim.kill()
        topic.produce_events(100)
        # Well short of the 45 s session that librdkafka would choose.
        rig.wait_until_settled(timeout=30)
    rig.wait_until_settled()

    rig.assert_exactly_once()
