"""The sandbox holds in a running pipeline."""

import pytest

from plugins import hostile, install

LIMITS = {"time": "1s", "memory": "32MiB"}
POISONS = {
    "panic the goose is loose": "the goose is loose",
    "abort last words": "last words",
    "loop": "CPU time",
    "recurse": "stack",
    "eat": "32 MiB of memory",
    "return wild-pointer": "malformed output",
    "return many-aliases": "more bytes than its memory",
}


@pytest.fixture
def plugin(rig):
    rig.table("said String, _partition Int32, _offset Int64")
    return install(rig.folder / "plugin.wasm", hostile())


def test_each_poisonous_record_is_one_dead_letter_and_the_host_goes_on(rig, plugin):
    topic = rig.topic()
    topic.produce([record for poison in POISONS for record in [*["good"] * 200, poison]])
    host = rig.host(rig.config(plugin=plugin, limits=LIMITS))
    rig.wait_until_settled()
    topic.produce(["good"] * 10)
    rig.wait_until_settled()
    rig.assert_exactly_once(dead_letters=len(POISONS))
    for letter, (poison, reason) in zip(rig.dead_letters(), POISONS.items(), strict=True):
        assert letter["value"] == poison
        assert reason in letter["reason"]
    assert host.stop() == 0


def test_a_flood_of_log_lines_does_not_reach_the_hosts_log(rig, plugin):
    rig.topic().produce(["flood"])
    log = rig.load(rig.config(plugin=plugin, limits={"time": "60s"})).stderr
    assert 1 <= log.count("plugin says: flood") <= 100
    assert "\x1b" not in log
    rig.assert_exactly_once()


def test_a_plugin_that_traps_on_everything_halts_before_it_drains_the_topic(rig, plugin):
    rig.topic().produce_events(3000)
    log = rig.load(rig.config(plugin=plugin, config={"all": "panic bad deploy"}), code=1).stderr
    assert "pipeline halted" in log
    assert "bad deploy" in log
    # The share is judged over 1,000 records, and a first block may be smaller.
    assert len(rig.dead_letters()) < 1000


@pytest.mark.parametrize("wire", ["native", pytest.param("arrow", marks=pytest.mark.slow)])
def test_a_replay_is_byte_identical_despite_state_clocks_randomness_and_limits(rig, plugin, wire):
    topic, proxy = rig.topic(partitions=2), rig.proxy()
    records = ["fickle"] * 18_000
    records[100], records[5001], records[17_000] = "panic", "loop", "eat"
    # Too much for one instance, though none of them is to blame.
    records[9000:9080] = ["nibble"] * 80
    topic.produce(records)
    keys = {"via": proxy, "plugin": plugin, "limits": LIMITS, "block": {"format": wire, "max_wait": "30s"}}

    def is_rows(request):
        return "dead_letters" not in request.sql

    lost_reply = proxy.hold("insert", at="reply", where=is_rows)
    host = rig.host(rig.config(threads=2, **keys), "--until-caught-up")
    first = lost_reply.wait()
    host.kill()
    lost_reply.discard()

    rig.load(rig.config(threads=1, kafka={"options": {"max.partition.fetch.bytes": "4096"}}, **keys))
    second = [request for request in proxy.requests("insert") if is_rows(request)][1]
    assert len(first.data) > 50_000
    assert second.data == first.data
    assert second.params["insert_deduplication_token"] == first.params["insert_deduplication_token"]
    rig.assert_exactly_once(dead_letters=3)
