"""pause, rewind and resolve are killed at each of their writes, and then run again.

A write that was held on its way to ClickHouse arrives after the second run, and must change nothing.
"""

import pytest

from harness import wait_until

PAUSE = ["command", "command", "ticket", "record", "insert", "settle"]
REWIND = ["command", "command", "letters", "command", "command"]

pytestmark = pytest.mark.parametrize("at", ["request", "reply"])


def is_write(request):
    return request.sql.startswith(("ALTER", "INSERT")) and request.step != "rehearse"


def kill_at(rig, writes, at, command, *flags):
    """Kills the command at the last of these writes, which must be those that it begins with."""
    proxy = rig.proxy()
    fault = proxy.hold("*", at, skip=len(writes) - 1, where=is_write)
    killed = rig.start(command, rig.config(via=proxy), *flags)
    wait_until(lambda: fault.struck or not killed.running, "the write")
    killed.kill()
    assert [request.step for request in proxy.requests() if is_write(request)] == writes
    return fault


def let_it_arrive(fault):
    fault.release()
    wait_until(lambda: fault.struck[0].status, "ClickHouse to answer the late write")


def positions(status):
    return [(partition["next"], partition["pending"]) for partition in status["partitions"]]


@pytest.mark.parametrize("write", range(len(PAUSE)))
def test_pause_with_the_block_of_a_dead_host_to_finish(rig, write, at):
    topic = rig.topic()
    topic.produce_events(100)
    rig.table()
    rig.crash_at("insert", "request", block={"max_rows": 100, "max_wait": "1m"}).discard()
    topic.produce_events(10)
    config = rig.config()
    fault = kill_at(rig, PAUSE[: write + 1], at, "pause")

    rig.penstock("pause", config)

    status = rig.status(config)
    assert (status["state"], positions(status), rig.count()) == ("paused", [(100, None)], 100)
    rig.penstock("resume", config)
    let_it_arrive(fault)
    rig.load(config)
    rig.assert_exactly_once()


@pytest.mark.parametrize("write", range(len(REWIND)))
def test_rewind(rig, write, at):
    topic = rig.topic(partitions=2)
    topic.produce_events(20)
    topic.produce(["not json"], partition=0)
    rig.table()
    config = rig.config()
    rig.load(config)
    fault = kill_at(rig, REWIND[: write + 1], at, "rewind", "--to", 8, "--yes")

    rig.penstock("rewind", config, "--to", 8, "--yes")

    status = rig.status(config)
    assert positions(status) == [(8, None)] * 2
    never_began_or_had_ended = (write, at) in [(0, "request"), (len(REWIND) - 1, "reply")]
    assert status["state"] == ("stopped" if never_began_or_had_ended else "paused")
    rig.penstock("resume", config)
    rig.load(config)
    let_it_arrive(fault)

    assert positions(rig.status(config)) == [(11, None), (10, None)]
    copies = rig.db.column("SELECT count() FROM events GROUP BY _offset ORDER BY _offset")
    assert copies == [2] * 8 + [4] * 2
    assert rig.report("dead-letters", "list", config)["total"] == 1


@pytest.mark.parametrize(
    ("choice", "writes", "loaded", "dead_letters"),
    [
        ("--landed", ["command"], [], 0),
        ("--replay", ["command"], list(range(10)), 0),
        ("--split", ["blob", "command"], list(range(1, 10)), 1),
    ],
)
def test_resolve(rig, at, choice, writes, loaded, dead_letters):
    topic = rig.topic()
    topic.produce_events(10)
    rig.table()
    rig.db.sql("ALTER TABLE events ADD CONSTRAINT positive CHECK id > 0")
    config = rig.config(block={"max_rows": 10, "max_wait": "1m"})
    assert "positive" in rig.load(config, code=1).stderr
    if choice == "--replay":
        rig.db.sql("ALTER TABLE events DROP CONSTRAINT positive")
    fault = kill_at(rig, writes, at, "resolve", choice, "--yes")

    again = rig.penstock("resolve", config, choice, "--yes", code=0 if at == "request" else 2)

    assert ("The halt is ended" if at == "request" else "is not halted") in again.output
    topic.produce_events(1)
    rig.load(config)
    let_it_arrive(fault)
    assert positions(rig.status(config)) == [(11, None)]
    assert rig.db.column("SELECT id FROM events ORDER BY id") == [*loaded, 10]
    assert len(rig.dead_letters()) == dead_letters
