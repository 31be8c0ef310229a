"""Two pipelines that would load the same offsets into one table."""

import pytest

from harness import wait_until
from harness.ledger import forget_later_fields


@pytest.fixture
def topic(rig):
    topic = rig.topic()
    topic.produce_events(100)
    return topic


def pipeline(rig, until=None, **keys):
    end = {"end": {"offsets": {f"{rig.topics[0].name}/0": until}}} if until else {}
    return {"topics": rig.topics, "tables": ["events"], "plugin": "json", "block": {"max_wait": "200ms"}} | end | keys


def alone(rig, name, **keys):
    return rig.config(pipelines={name: pipeline(rig, **keys)})


@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
def test_an_overlap_in_one_file_is_refused_and_ranges_that_meet_are_loaded(rig, topic, delivery):
    rig.table()
    config = rig.config(pipelines={"live": pipeline(rig), "history": pipeline(rig, until=60, delivery=delivery)})
    assert f"`live` also loads {topic.name}/0 offsets 0-59" in rig.penstock("check", config, code=78).stdout
    rig.load(config, code=78)
    assert rig.count() == 0

    config = rig.config(
        pipelines={"live": pipeline(rig, start="latest"), "history": pipeline(rig, until=100, delivery=delivery)}
    )
    rig.load(config)
    topic.produce_events(10)
    rig.load(config)
    rig.assert_exactly_once()


@pytest.mark.parametrize("columns", [None, "id UInt64"], ids=["offset columns", "no offset columns"])
@pytest.mark.parametrize("first", ["live", "history"])
def test_what_a_pipeline_of_another_file_has_loaded_is_refused(rig, topic, first, columns):
    rig.table(columns)
    configs = {"live": alone(rig, "live"), "history": alone(rig, "history", until=60)}
    rig.load(configs.pop(first))
    loaded = rig.count()

    said = rig.load(*configs.values(), code=78).stderr

    assert f"`{first}` has loaded {topic.name}/0 offsets 0-59" in said
    assert rig.count() == loaded


def test_what_lies_ahead_of_a_running_pipeline_is_refused(rig, topic):
    rig.table()
    rig.host(alone(rig, "events", start="latest")).wait_for("pipeline running")
    said = rig.load(alone(rig, "history", until=120), code=78).stderr
    assert f"`events` also loads {topic.name}/0 offsets 100-119" in said
    rig.load(alone(rig, "history", until=100))
    topic.produce_events(20)
    rig.wait_until_settled()
    rig.assert_exactly_once()


def test_of_two_that_start_at_once_one_at_most_runs(rig, topic):
    rig.table()
    proxy = rig.proxy()
    held = proxy.hold("create", times=2)
    hosts = [rig.host(rig.config(via=proxy, pipelines={name: pipeline(rig)}), "--until-caught-up") for name in "ab"]
    held.wait(2)
    held.release()
    wait_until(lambda: not any(host.running for host in hosts), "both to end")
    codes = sorted(host.wait() for host in hosts)
    assert (codes, rig.count()) in [([0, 78], 100), ([78, 78], 0)]


def test_a_successor_goes_on_from_a_stopped_pipeline_which_then_cannot_start(rig, topic):
    rig.table()
    old = alone(rig, "events")
    rig.load(old)
    topic.produce_events(50)
    rig.load(alone(rig, "successor", start={"group": rig.group}))
    assert "offsets 100-149" in rig.load(old, code=78).stderr

    rig.penstock("rewind", old, "--to", 150, "--yes")
    topic.produce_events(50)
    rig.load(old)
    rig.assert_exactly_once()


def test_a_table_that_was_emptied_can_be_filled_under_another_name(rig, topic):
    rig.table("id UInt64")
    rig.load(alone(rig, "first"))
    rig.db.sql("TRUNCATE TABLE events")
    rig.load(alone(rig, "second", until=50))
    rig.load(alone(rig, "second"))
    assert rig.db.column("SELECT id FROM events ORDER BY id") == list(range(100))


def test_a_rewind_to_a_chosen_place_loads_anothers_offsets_on_purpose(rig, topic):
    rig.table()
    rig.load(alone(rig, "live"))
    again = alone(rig, "again", until=10)
    assert "`live` has loaded" in rig.penstock("rewind", again, "--to", "start", "--yes").stdout
    rig.load(again, code=78)
    assert "`live` has loaded" in rig.penstock("rewind", again, "--to", 0, "--yes").stdout
    rig.load(again)
    assert rig.count() == 110


def test_other_filters_plugins_and_tables_are_no_overlap(rig):
    rig.topic().produce({"id": n, "kind": "ab"[n % 2]} for n in range(10))
    rig.table("id UInt64, value String")
    rig.table("id UInt64", name="copies")
    pipelines = {
        "a": pipeline(rig, config={"filter": {"kind": "a"}}),
        "b": pipeline(rig, config={"filter": {"kind": "b"}}),
        "copies": pipeline(rig, tables=["copies"], config={"filter": {"kind": "a"}}),
        "raw": pipeline(rig, plugin="raw"),
    }
    rig.load(rig.config(pipelines=pipelines))
    assert rig.db.column("SELECT id FROM events WHERE value = '' ORDER BY id") == list(range(10))
    assert (rig.count(), rig.count("copies")) == (20, 5)


def test_a_backfill_without_a_ledger_is_refused_what_a_ledger_has_loaded(rig, topic):
    rig.table()
    rig.load(alone(rig, "live"))
    assert "`live` has loaded" in rig.load(alone(rig, "history", until=60, delivery="at-least-once"), code=78).stderr


def test_a_backfill_goes_on_beside_a_pipeline_that_an_earlier_release_began_at_latest(rig, topic):
    rig.table("id UInt64")
    live = pipeline(rig, start="latest")
    rig.load(rig.config(pipelines={"live": live, "history": pipeline(rig, until=50)}))
    forget_later_fields(rig)
    topic.produce_events(10)

    said = rig.load(rig.config(pipelines={"live": live, "history": pipeline(rig, until=100)})).stderr

    assert "it is not known where the pipeline `live` began" in said
    assert rig.db.column("SELECT id FROM events ORDER BY id") == list(range(110))
