"""Plugins and configs change while hosts run."""

import hashlib
import signal

import pytest

from harness import wait_until
from plugins import hostile, install


def sha256(edition):
    return hashlib.sha256(hostile(edition)).hexdigest()


@pytest.fixture
def topic(rig):
    rig.table()
    rig.db.sql("ALTER TABLE events ADD COLUMN said String")
    return rig.topic(partitions=3)


@pytest.fixture
def plugin(rig):
    return install(rig.folder / "plugin.wasm", hostile(1))


def said_of_new_events(rig, topic):
    """Sends some events, and returns what their rows say."""
    known = rig.count()
    topic.produce_events(30)
    rig.wait_for_rows(known + 30)
    return rig.db.column(f"SELECT DISTINCT said FROM events WHERE id >= {known}")


def test_a_new_file_or_config_takes_over_with_no_restart_and_no_rebalance(rig, topic, plugin):
    config = rig.config(plugin=plugin)
    host = rig.host(config)
    assert said_of_new_events(rig, topic) == ["edition-1"]

    install(plugin, hostile(2))
    assert sha256(2) in host.wait_for("plugin loaded", count=2)
    assert said_of_new_events(rig, topic) == ["edition-2"]

    rig.config(file=config, plugin=plugin, config={"all": "nan"})
    host.wait_for("plugin loaded", count=3)
    assert said_of_new_events(rig, topic) == ["7ff8000000000000"]

    assert (len(host.lines("partitions assigned")), host.lines("partitions revoked")) == (1, [])
    rig.assert_exactly_once()


def test_a_changed_lookup_file_takes_over(rig, topic, plugin):
    rates = install(rig.folder / "rates.txt", b"old")
    host = rig.host(rig.config(plugin=plugin, files={"rates": rates}, config={"all": "lookup file:rates"}))
    assert said_of_new_events(rig, topic) == ["old"]
    install(rates, b"new")
    host.wait_for("plugin loaded", count=2)
    assert said_of_new_events(rig, topic) == ["new"]


def test_what_is_broken_is_reported_and_the_old_version_goes_on(rig, topic, plugin):
    config = rig.config(plugin=plugin)
    host = rig.host(config)
    host.wait_for("pipeline running")
    half = hostile(2)[: len(hostile(2)) // 2]
    breakages = [
        (lambda: install(plugin, half), "only partly written"),
        (lambda: install(plugin, hostile(2).replace(b"@1.0.0", b"@2.0.0")), "interface version 2.0.0"),
        (plugin.unlink, "cannot read the plugin"),
        (lambda: install(config, b"pipelines: ["), config.name),
    ]
    for count, (spoil, cause) in enumerate(breakages, 1):
        spoil()
        assert cause in host.wait_for("reload failed", count)
        assert said_of_new_events(rig, topic) == ["edition-1"]

    install(plugin, hostile(2))
    rig.config(file=config, plugin=plugin, config={"load": "reject no such option"})
    host.wait_for("no such option")
    assert said_of_new_events(rig, topic) == ["edition-1"]

    rig.config(file=config, plugin=plugin)
    assert sha256(2) in host.wait_for("plugin loaded", count=2)
    assert said_of_new_events(rig, topic) == ["edition-2"]
    rig.assert_exactly_once()


def test_sighup_tries_again_when_no_file_has_changed(rig, topic, plugin):
    config = rig.config(plugin=plugin)
    host = rig.host(config)
    host.wait_for("pipeline running")
    rig.config(file=config, plugin=plugin, tables=["later"])
    assert "later" in host.wait_for("reload failed")
    rig.db.sql("CREATE TABLE later AS events")
    host.signal(signal.SIGHUP)
    host.wait_for("plugin loaded", count=2)
    topic.produce_events(30)
    rig.wait_for_rows(30, table="later")
    assert rig.count() == 0


def test_sighup_reads_a_file_variable_in_the_plugins_config_again(rig, topic, plugin):
    command = install(rig.folder / "command.txt", b"{}")
    host = rig.host(rig.config(plugin=plugin, config={"all": "${file:command.txt}"}))
    assert said_of_new_events(rig, topic) == ["edition-1"]
    install(command, b"nan")
    host.signal(signal.SIGHUP)
    host.wait_for("plugin loaded", count=2)
    assert said_of_new_events(rig, topic) == ["7ff8000000000000"]


def test_a_pinned_digest_refuses_any_other_file(rig, topic, plugin):
    assert sha256(1) in rig.load(rig.config(plugin=plugin, plugin_sha256=sha256(2)), code=78).stderr
    config = rig.config(plugin=plugin, plugin_sha256=sha256(1))
    host = rig.host(config)
    host.wait_for("pipeline running")
    install(plugin, hostile(2))
    assert f"the config pins {sha256(1)}" in host.wait_for("reload failed")
    assert said_of_new_events(rig, topic) == ["edition-1"]
    rig.config(file=config, plugin=plugin, plugin_sha256=sha256(2))
    host.wait_for("plugin loaded", count=2)
    assert said_of_new_events(rig, topic) == ["edition-2"]


def test_pipelines_are_added_and_removed(rig, topic):
    rig.table(name="copies")
    block = {"max_wait": "200ms"}
    events, copies = (
        {name: {"topics": [topic], "tables": [name], "plugin": "json", "block": block}} for name in ("events", "copies")
    )
    config = rig.config(pipelines=events)
    host = rig.host(config)
    topic.produce_events(100)
    rig.wait_for_rows(100)

    rig.config(file=config, pipelines=events | copies)
    rig.wait_for_rows(100, table="copies")

    rig.config(file=config, pipelines=copies)
    host.wait_for("pipeline removed")
    assert rig.kafka.group_members(rig.group) == []
    topic.produce_events(100)
    rig.wait_for_rows(200, table="copies")
    assert rig.count() == 100
    rig.assert_exactly_once(table="copies")


def test_a_pending_block_keeps_its_version_across_a_reload(rig, topic, plugin):
    proxy = rig.proxy()
    topic.produce_events(100, partition=0)
    outage = proxy.drop("insert", times=None)
    host = rig.host(rig.config(via=proxy, plugin=plugin))
    outage.wait()
    install(plugin, hostile(2))
    host.wait_for("plugin loaded", count=2)
    outage.release()
    rig.wait_for_rows(100)
    assert rig.db.column("SELECT DISTINCT said FROM events") == ["edition-1"]
    assert said_of_new_events(rig, topic) == ["edition-2"]
    rig.assert_exactly_once()


@pytest.mark.parametrize("at", [pytest.param("request", marks=pytest.mark.slow), "reply"])
def test_a_host_that_never_had_the_file_finishes_its_block(rig, topic, plugin, at):
    topic.produce_events(100, partition=0)
    rig.crash_at("insert", at, plugin=plugin).discard()

    plugin.unlink()
    topic.produce_events(50, partition=0)
    newer = install(rig.folder / "newer.wasm", hostile(2))
    rig.load(rig.config(plugin=newer, block={"max_rows": 20}, cache_dir=rig.folder / "empty-cache"))
    editions = rig.db.sql("SELECT said, min(id), max(id) FROM events GROUP BY said ORDER BY said")
    assert editions == [("edition-1", 0, 99), ("edition-2", 100, 149)]
    rig.assert_exactly_once()


def test_each_offset_lands_once_while_the_plugin_is_swapped_and_hosts_are_killed(rig, topic, plugin):
    proxy = rig.proxy()
    config = rig.config(via=proxy, plugin=plugin)
    hosts = [rig.host(config), rig.host(config)]

    def wait_for_edition(edition):
        query = f"SELECT count() FROM events WHERE said = 'edition-{edition}'"
        wait_until(lambda: rig.db.value(query), f"rows of edition {edition}")

    with topic.streaming(per_second=2000):
        for edition, at in enumerate(["reply", "request", "body"], 2):
            wait_for_edition(edition - 1)
            # The swap and the kill both come while a block of the old edition is pending.
            insert = proxy.hold("insert", at=at)
            insert.wait()
            install(plugin, hostile(edition))
            victims = hosts if edition % 3 == 0 else [hosts[edition % 2]]
            for host in victims:
                host.kill()
            insert.release()
            for host in victims:
                host.start()
        wait_for_edition(4)
    rig.wait_until_settled()
    rig.assert_exactly_once()
    log = hosts[0].log() + hosts[1].log()
    assert "identical=true" in log
    assert "identical=false" not in log
