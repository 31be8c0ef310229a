"""What happens between two blocks is in the second one's baseline, so its token is still trusted."""

from harness import WINDOW, wait_until


def host_that_has_settled_blocks(rig):
    topic, proxy = rig.topic(), rig.proxy()
    rig.table()
    host = rig.host(rig.config(via=proxy))
    for _ in range(2):
        topic.produce_events(10)
        rig.wait_until_settled()
    return host, proxy


def assert_the_next_block_is_replayed_under_its_token(rig, host, proxy):
    lost_reply = proxy.drop("insert", at="reply")
    rig.topics[0].produce_events(1)
    first = lost_reply.wait()
    wait_until(lambda: rig.topics[0].group_offsets(rig.group) == {0: 21} or host.lines("pipeline halted"), "the block")

    assert host.lines("pipeline halted") + host.lines("proof") == []
    replay = proxy.requests("insert")[-1]
    assert replay is not first
    assert (first.status, replay.status) == (200, 200)
    assert replay.params["insert_deduplication_token"] == first.params["insert_deduplication_token"]
    rig.assert_exactly_once()


def test_a_view_is_added(rig):
    host, proxy = host_that_has_settled_blocks(rig)

    rig.db.sql(f"CREATE TABLE ids (id UInt64) ENGINE = MergeTree ORDER BY id {WINDOW}")
    rig.db.sql("CREATE MATERIALIZED VIEW to_ids TO ids AS SELECT id FROM events")

    assert_the_next_block_is_replayed_under_its_token(rig, host, proxy)
    assert rig.db.column("SELECT id FROM ids") == [20]


def test_clickhouse_restarts(clickhouse, make_rig):
    rig = make_rig(clickhouse=clickhouse)
    host, proxy = host_that_has_settled_blocks(rig)

    clickhouse.restart()

    assert_the_next_block_is_replayed_under_its_token(rig, host, proxy)
