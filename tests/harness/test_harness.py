"""The judge and the proxy must be able to fail a host, so they are tried here without one."""

import http.client
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ClickHouseError, Database, judge, wait_until


def insert_offsets(rig, offsets):
    rig.db.sql(f"INSERT INTO events (amount, _offset) SELECT 1, arrayJoin({offsets})")


def test_the_judge_names_lost_doubled_and_aborted_records(rig):
    topic = rig.topic()
    rig.table()
    producer = topic.transactional_producer()
    with producer.transaction(abort=True):
        producer.produce_events(2)
    with producer.transaction():
        producer.produce_events(3)
    wait_until(lambda: len(list(topic.read())) == 3, "the commit marker")
    insert_offsets(rig, [1, 3, 5, 5])

    verdict = judge(rig.db, [topic], "events")

    assert verdict.lost == [(topic.name, 0, 4)]
    assert verdict.doubled == [(topic.name, 0, 5)]
    assert verdict.stray == [(topic.name, 0, 1)]


def test_a_wrong_sum_in_the_view_fails_the_check(rig):
    rig.topic().produce_events(3)
    rig.table()
    insert_offsets(rig, [0, 1, 2])
    rig.assert_exactly_once()

    rig.db.sql("INSERT INTO events_totals VALUES (0, 1, 1)")

    with pytest.raises(AssertionError, match="the view has"):
        rig.assert_exactly_once()


@pytest.fixture
def proxied(rig):
    rig.table("n UInt8")
    proxy = rig.proxy()
    database = Database(proxy.url, rig.name)
    return proxy, lambda step: database.raw("INSERT INTO events VALUES (1)", log_comment=f"penstock:{step}")


@pytest.mark.parametrize(("moment", "rows"), [("request", 0), ("body", 0), ("reply", 1)])
def test_the_proxy_drops_at_each_moment(rig, proxied, moment, rows):
    proxy, send = proxied
    proxy.drop("insert", moment)

    with pytest.raises(http.client.RemoteDisconnected):
        send("insert")

    assert rig.count() == rows


def test_the_proxy_holds_only_the_chosen_request(rig, proxied):
    proxy, send = proxied
    fault = proxy.hold("prepare", skip=1)
    send("claim")
    send("prepare")
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(send, "settle+prepare")
        assert fault.wait().status is None
        fault.release()
        sent.result()

    assert [(request.step, request.status) for request in fault.struck] == [("settle+prepare", 200)]


def test_the_proxy_refuses_as_clickhouse_does(rig, proxied):
    proxy, send = proxied
    proxy.refuse("insert", 252, "Too many parts")

    with pytest.raises(ClickHouseError, match="Code: 252"):
        send("insert")
    send("insert")

    assert rig.count() == 1
