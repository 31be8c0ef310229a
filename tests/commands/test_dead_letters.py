"""dead-letters list and replay."""

import json

import pytest

from harness import Record, wait_until

NARROW = "id UInt64, amount UInt8, _key Nullable(String), _topic String, _partition Int32, _offset Int64"


def load_with_rejections(rig, **keys):
    """Twenty records, of which six are too large for the column and one is not JSON. Then widens the column."""
    topic = rig.topic(partitions=2)
    topic.produce(Record({"id": n, "amount": 300 + n if n < 6 else 1}, key=b"\xff%d" % n) for n in range(19))
    topic.produce(["not json"], partition=1)
    rig.table(NARROW)
    config = rig.config(**keys)
    rig.load(config)
    rig.db.sql("ALTER TABLE events MODIFY COLUMN amount UInt32")
    return config


def assert_each_once(rig):
    assert rig.db.column("SELECT id FROM events ORDER BY id") == list(range(19))
    assert rig.db.value("SELECT countIf(_key = concat('\\xff', toString(id))) FROM events") == 19


def test_list_groups_by_reason_and_filters(rig):
    config = load_with_rejections(rig)
    listing = rig.report("dead-letters", "list", config)
    assert (listing["total"], [group["count"] for group in listing["reasons"]]) == (7, [6, 1])
    assert "amount" in listing["reasons"][0]["example"]
    assert "not json" not in json.dumps([letter.get("value") for letter in listing["letters"]])

    chosen = rig.report("dead-letters", "list", config, "--reason", "amount", "--partition", 0, "--offset", "1-9")
    assert [(letter["partition"], letter["offset"]) for letter in chosen["letters"]] == [(0, 1), (0, 2)]
    assert rig.report("dead-letters", "list", config, "--until", "2020-01-01")["total"] == 0
    assert rig.report("dead-letters", "list", config, "--reason", "' OR 1 = 1 --")["total"] == 0
    assert '"amount": 301' in rig.penstock("dead-letters", "list", config, "--values").stdout


@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
def test_replay_loads_the_chosen_letters_and_a_second_run_loads_none_again(rig, delivery):
    config = load_with_rejections(rig, delivery=delivery)
    rig.host(config).wait_for("pipeline running")
    assert rig.report("dead-letters", "replay", config, "--partition", 0)["replayed"] == 3
    outcome = rig.report("dead-letters", "replay", config)
    assert (outcome["replayed"], outcome["still_rejected"]) == (3, 1)
    assert rig.report("dead-letters", "replay", config)["replayed"] == 0

    assert_each_once(rig)
    assert rig.report("dead-letters", "list", config)["total"] == 1
    assert sum(letter["replayed"] for letter in rig.report("dead-letters", "list", config, "--all")["letters"]) == 6
    rig.penstock("audit", config)


@pytest.mark.parametrize(
    ("step", "at"), [("prepare", "reply"), ("insert", "reply"), ("mark", "reply"), ("settle", "request")]
)
def test_a_replay_that_is_killed_and_run_again_loads_each_once(rig, step, at):
    config = load_with_rejections(rig)
    proxy = rig.proxy()
    fault = proxy.hold(step, at=at)
    replay = rig.start("dead-letters replay", rig.config(via=proxy))
    fault.wait()
    replay.kill()
    fault.discard()
    assert rig.status(config)["replay_pending"]

    assert rig.report("dead-letters", "replay", config)["replayed"] == 6
    assert_each_once(rig)


def test_two_replays_at_once_load_each_once(rig):
    config = load_with_rejections(rig)
    replays = [rig.start("dead-letters replay", config) for _ in range(2)]
    assert [replay.wait() for replay in replays] == [0, 0]
    assert_each_once(rig)


def test_pause_shuts_out_a_replay_that_has_not_prepared_its_block(rig):
    config = load_with_rejections(rig)
    proxy = rig.proxy()
    prepare = proxy.hold("prepare")
    replay = rig.start("dead-letters replay", rig.config(via=proxy))
    prepare.wait()

    rig.penstock("pause", config)
    prepare.release()

    assert (replay.wait(), rig.count()) == (1, 13)
    assert replay.lines("the pipeline is paused")
    rig.penstock("resume", config)
    assert rig.report("dead-letters", "replay", config)["replayed"] == 6
    assert_each_once(rig)


def test_pause_waits_for_the_insert_of_a_replay(rig):
    config = load_with_rejections(rig)
    replays, pauses = rig.proxy(), rig.proxy()
    insert = replays.hold("insert")
    replay = rig.start("dead-letters replay", rig.config(via=replays))
    insert.wait()

    pause = rig.start("pause", rig.config(via=pauses))
    # More than a pause makes when it has nothing to wait for.
    wait_until(lambda: len(pauses.requests("read")) > 20 or not pause.running, "the pause to be kept waiting")
    assert (pause.running, rig.count()) == (True, 13)
    insert.release()

    assert (pause.wait(), rig.count()) == (0, 19)
    replay.wait()
    rig.penstock("resume", config)
    assert rig.report("dead-letters", "replay", config)["replayed"] == 0
    assert_each_once(rig)


@pytest.mark.slow
def test_pause_does_not_claim_success_while_a_dead_replays_insert_may_land(rig):
    config = load_with_rejections(rig)
    proxy = rig.proxy()
    insert = proxy.hold("insert")
    replay = rig.start("dead-letters replay", rig.config(via=proxy))
    late = insert.wait()
    replay.kill()

    assert "finish it with `penstock dead-letters replay" in rig.penstock("pause", config, code=1).stderr
    rig.penstock("dead-letters", "replay", config, code=None)
    rig.penstock("pause", config)
    assert rig.count() == 19
    insert.release()

    assert wait_until(lambda: late.status, "the late insert to be answered") != 200
    rig.penstock("resume", config)
    assert rig.report("dead-letters", "replay", config)["replayed"] == 0
    assert_each_once(rig)


def test_an_incident_from_a_bad_deploy_to_a_clean_audit(rig):
    topic = rig.topic(partitions=2)
    rig.table()
    config = rig.config()
    host = rig.host(config)
    topic.produce_events(100)
    rig.wait_until_settled()

    rig.config(file=config, plugin="csv", config={"fields": ["id", "amount"], "header": False})
    host.wait_for("plugin loaded", count=2)
    topic.produce_events(600)
    rig.wait_until_settled()
    topic.produce_events(600)
    assert "penstock resume" in host.wait_for("pipeline halted")
    assert rig.status(config, code=1)["halt"]["kind"] == "too_many_rejections"
    rejected = rig.report("dead-letters", "list", config)["total"]
    assert 600 <= rejected < 1000

    rig.config(file=config)
    host.wait_for("plugin loaded", count=3)
    rig.penstock("resume", config)
    rig.wait_until_settled()
    assert rig.report("dead-letters", "replay", config)["replayed"] == rejected

    audit = rig.report("audit", config)
    assert (audit["records"], audit["missing"], audit["doubled"]) == (1300, 0, 0)
    assert rig.db.sql("SELECT count(), uniqExact(id) FROM events") == [(1300, 1300)]
    assert rig.db.value("SELECT sum(total) FROM events_totals") == rig.db.value("SELECT sum(amount) FROM events")


def test_a_rewind_takes_the_place_of_a_replay_and_its_new_letters_count_again(rig):
    config = load_with_rejections(rig)
    rig.db.sql("TRUNCATE TABLE events")
    rig.penstock("rewind", config, "--to", "earliest", "--yes")
    rig.load(config)

    assert rig.report("dead-letters", "replay", config)["replayed"] == 0
    assert_each_once(rig)
    assert rig.report("dead-letters", "list", config)["total"] == 1
    rig.penstock("audit", config)
