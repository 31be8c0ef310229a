"""A server that is down is waited for, with one warning, and nothing is lost."""

import pytest

from harness import EVENT_COLUMNS, UNLOGGED


def survive_an_outage(rig, topic, server, party):
    """Kills the server in mid-stream, and starts it again once the host has noticed."""
    host = rig.host()
    with topic.streaming():
        host.wait_for("block settled", count=2)
        server.kill()
        host.wait_for(f"{party} is unavailable")
        server.start()
        host.wait_for(f"{party} is available again")
    rig.wait_until_settled()
    assert host.stop() == 0
    assert host.lines("pipeline halted") == []
    rig.assert_exactly_once()


@pytest.mark.parametrize("victim", ["clickhouse", "zookeeper"])
def test_clickhouse_or_its_keeper_is_killed_under_load(clickhouse, make_rig, victim):
    rig = make_rig(clickhouse=clickhouse)
    # ClickHouse may die in mid-insert. Only a count can then prove what landed, and a summing view allows none.
    rig.table(EVENT_COLUMNS if victim == "clickhouse" else None)
    server = clickhouse if victim == "clickhouse" else clickhouse.zookeeper

    survive_an_outage(rig, rig.topic(partitions=3), server, "ClickHouse")


def test_a_restart_in_mid_insert_halts_where_a_summing_view_allows_no_count(clickhouse, make_rig):
    rig = make_rig(clickhouse=clickhouse)
    rig.topic().produce_events(100)
    rig.table()
    proxy = rig.proxy()
    held = proxy.hold("insert", at="reply")
    config = rig.config(via=proxy, clickhouse=UNLOGGED)
    host = rig.host(config)
    held.wait()

    clickhouse.restart()
    held.discard()

    said = host.wait_for("pipeline halted")
    assert "/0 offsets 0-99: the server of" in said
    assert "events_totals does not keep the columns" in said
    rig.penstock("resolve", config, "--landed", "--yes")
    rig.wait_until_settled()
    rig.assert_exactly_once()


def test_hosts_that_start_while_a_new_kafka_has_no_group_coordinator(stack, make_rig):
    """The first question about a group makes Kafka create its offsets topic, and it turns some away until it has."""
    kafka = stack.add_kafka(properties={"offsets.topic.num.partitions": 50})
    stack.start()
    rigs = [make_rig(kafka=kafka) for _ in range(4)]
    for rig in rigs:
        rig.table()
        rig.topic().produce_events(10)

    hosts = [rig.host(rig.config(), "--until-caught-up") for rig in rigs]

    assert [host.wait() for host in hosts] == [0] * len(hosts)
    for rig in rigs:
        rig.assert_exactly_once()


@pytest.mark.slow
def test_kafka_is_killed_under_load(stack, make_rig):
    kafka = stack.add_kafka()
    stack.start()
    rig = make_rig(kafka=kafka)
    rig.table()

    survive_an_outage(rig, rig.topic(partitions=3), kafka, "Kafka")


@pytest.mark.slow
def test_a_host_that_starts_before_kafka_waits_for_it(stack, make_rig):
    kafka = stack.add_kafka()
    stack.start()
    rig = make_rig(kafka=kafka)
    rig.table()
    rig.topic(partitions=3).produce_events(3000)
    config = rig.config()
    kafka.kill()

    host = rig.host(config, "--until-caught-up")
    host.wait_for("Kafka is unavailable")
    kafka.start()

    assert host.wait() == 0
    rig.assert_exactly_once()


@pytest.mark.parametrize("begins", ["before the host", "under load"])
def test_many_retries_make_one_warning(rig, begins):
    topic = rig.topic(partitions=3)
    rig.table()
    proxy = rig.proxy()
    outage = proxy.drop("*", times=None) if begins == "before the host" else None
    host = rig.host(rig.config(via=proxy))
    with topic.streaming():
        if not outage:
            host.wait_for("block settled")
            outage = proxy.drop("*", times=None)
        outage.wait(count=6)
        outage.release()
        host.wait_for("ClickHouse is available again")
    rig.wait_until_settled()

    assert len(host.lines("ClickHouse is unavailable")) == 1
    rig.assert_exactly_once()


@pytest.mark.parametrize("step", ["*", pytest.param("insert", marks=pytest.mark.slow)])
def test_a_run_that_is_stopped_before_it_has_caught_up_does_not_claim_success(rig, step):
    rig.topic().produce_events(10)
    rig.table()
    proxy = rig.proxy()
    outage = proxy.drop(step, times=None)
    host = rig.host(rig.config(via=proxy), "--until-caught-up")
    outage.wait(count=2)

    assert host.stop() == 1
    assert rig.count() == 0


@pytest.mark.parametrize("moment", ["request", "reply"])
@pytest.mark.parametrize(
    "step",
    [*(pytest.param(step, marks=pytest.mark.slow) for step in ("create", "place")), "prepare", "insert", "settle"],
)
def test_a_connection_is_lost_at_each_step(rig, step, moment):
    rig.topic(partitions=3).produce_events(3000)
    rig.table()
    proxy = rig.proxy()
    fault = proxy.drop(step, moment)

    rig.load(rig.config(via=proxy))

    assert fault.struck
    rig.assert_exactly_once()


def test_a_connection_is_cut_halfway_through_an_insert(rig):
    rig.topic().produce_events(3000)
    rig.table()
    proxy = rig.proxy()
    fault = proxy.drop("insert", "body")

    rig.load(rig.config(via=proxy))

    cut, again, *_ = proxy.requests("insert")
    assert (fault.struck, cut.status, again.data) == ([cut], None, cut.data)
    rig.assert_exactly_once()
