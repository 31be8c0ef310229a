"""A host dies at each step of the commit protocol, and its successor neither loses nor doubles a row."""

import pytest

from harness import wait_until

# The step, the moment at which the host is killed, and whether it leaves a block pending.
CRASHES = [
    ("create", "reply", False),
    ("place", "request", False),
    ("place", "reply", False),
    ("claim", "request", False),
    ("claim", "reply", False),
    ("prepare", "request", False),
    ("prepare", "reply", True),
    ("insert", "request", True),
    ("insert", "body", True),
    ("insert", "reply", True),
    ("settle", "request", True),
    ("settle", "reply", False),
]


@pytest.fixture
def topic(rig):
    """One record in it is rejected, so that a block has two inserts."""
    topic = rig.topic(partitions=3)
    rig.table()
    topic.produce_events(1500)
    topic.produce(["not JSON"])
    topic.produce_events(1500)
    return topic


def crash_at(rig, step, moment):
    """The host was to load all in one block."""
    return rig.crash_at(step, moment, "--until-caught-up", block={"max_wait": "1m"})


@pytest.mark.parametrize(("step", "moment", "leaves_a_block"), CRASHES)
def test_a_crash_at_each_step(rig, topic, step, moment, leaves_a_block):
    if step == "claim":
        rig.load()
        topic.produce_events(300)
    crash_at(rig, step, moment).discard()
    topic.produce_events(300)

    log = rig.load().stderr

    rig.assert_exactly_once(dead_letters=1)
    assert ("finishing a pending block" in log) == leaves_a_block


@pytest.mark.parametrize(
    ("step", "moment"), [("ticket", "request"), ("ticket", "reply"), ("record", "reply"), ("insert", "reply")]
)
def test_a_second_crash_during_the_recovery(rig, topic, step, moment):
    crash_at(rig, "insert", "reply").discard()
    crash_at(rig, step, moment).discard()

    rig.load()

    rig.assert_exactly_once(dead_letters=1)


@pytest.mark.parametrize("step", ["prepare", "insert", "settle"])
def test_a_dead_hosts_request_arrives_after_its_successor_has_finished(rig, topic, step):
    fault = crash_at(rig, step, "request")
    topic.produce_events(300)
    rig.load()

    fault.release()

    wait_until(lambda: all(request.status for request in fault.struck), "ClickHouse to answer the late requests")
    assert all(request.status != 200 for request in fault.struck)
    rig.load()
    rig.assert_exactly_once(dead_letters=1)


def test_a_crash_between_the_inserts_of_one_block(rig, topic):
    proxy = rig.proxy()
    letters = proxy.hold("insert", where=lambda request: "penstock_dead_letters" in request.sql)
    host = rig.host(rig.config(via=proxy, block={"max_wait": "1m"}), "--until-caught-up")
    letters.wait()
    rig.wait_for_rows(3000)
    host.kill()
    letters.discard()
    assert rig.dead_letters() == []

    rig.load()

    rig.assert_exactly_once(dead_letters=1)


@pytest.mark.parametrize("moment", ["request", "reply"])
def test_a_crash_while_one_write_settles_a_block_and_prepares_the_next(rig, moment):
    rig.topic().produce_events(40_000)
    rig.table()
    proxy = rig.proxy()
    proxy.delay("insert", 0.5, times=None)
    fault = proxy.hold("settle+prepare", moment)
    host = rig.host(rig.config(via=proxy, block={"max_rows": 8192}))
    fault.wait()
    host.kill()
    fault.discard()

    rig.load()

    rig.assert_exactly_once()


@pytest.mark.parametrize("wire_format", ["native", "arrow"])
def test_a_block_is_rebuilt_byte_for_byte_with_other_fetch_sizes_and_threads(rig, wire_format):
    topic = rig.topic(partitions=3)
    rig.table("id UInt64, tag LowCardinality(String), note Nullable(String), _partition Int32, _offset Int64")
    events = [{"id": n, "tag": f"tag-{n * n % 301}", "note": "x" * (n % 200) or None} for n in range(60_000)]
    topic.producer({"batch.num.messages": 200}).produce(events)

    def first_insert(threads, fetch_bytes, block):
        options = {"max.partition.fetch.bytes": str(fetch_bytes)}
        fault = rig.crash_at("insert", "request", threads=threads, kafka={"options": options}, block=block)
        fault.discard()
        return fault.struck[0]

    original = first_insert(4, 1 << 20, {"format": wire_format, "max_rows": 40_000, "max_wait": "10m"})
    rebuilt = first_insert(1, 4096, {"max_rows": 1000})

    assert len(original.data) > 3_000_000
    assert rebuilt.data == original.data
    assert rebuilt.params["insert_deduplication_token"] == original.params["insert_deduplication_token"]
    assert "identical=true" in rig.hosts[-1].wait_for("block rebuilt")
    rig.load()
    rig.assert_exactly_once()
