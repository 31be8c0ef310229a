"""An error is waited out only if it is known to pass. Any other ends in a halt that has a way on."""

import re
import time

import pytest

from harness import WINDOW

# Longer than an unknown error is retried.
A_WHILE = 30
# For each code: a view's expression, a value that it takes, and one that makes it throw.
TRAPS = {
    32: ("toUInt32(text)", "1", ""),
    130: ("CAST(text AS Array(UInt8))", "[1]", "[1 2]"),
    241: ("length(range(toUInt64(text)))", "1", "400000000"),
    427: ("match('a', text)", "a", "("),
    454: ("decrypt('aes-128-ecb', unhex(text), '0123456789abcdef')", "", "00"),
}


def trap(rig, code):
    """Ten records, of which the view throws on the fourth. Returns the config's keys."""
    expression, good, bad = TRAPS[code]
    rig.topic().produce([{"id": n, "text": bad if n == 3 else good} for n in range(10)])
    rig.table("id UInt64, text String, _partition Int32, _offset Int64")
    rig.db.sql(f"CREATE TABLE seen (id UInt64, result String) ENGINE = MergeTree ORDER BY id {WINDOW}")
    rig.db.sql(f"CREATE MATERIALIZED VIEW trap TO seen AS SELECT id, toString({expression}) AS result FROM events")
    return {"block": {"max_wait": "2s"}, "clickhouse": {"settings": {"max_memory_usage": 500_000_000}}}


def split_off_the_fourth(rig, config, code):
    assert f"(code {code})" in str(rig.status(config, code=1)["halt"])
    case = rig.report("resolve", config, "--split", "--yes")
    assert [guilty["offset"] for guilty in case["guilty"]] == [3]
    return case["delete"]


def assert_all_others_landed(rig, deletes):
    for statement in deletes:
        rig.db.sql(statement)
    assert [letter["offset"] for letter in rig.dead_letters()] == [3]
    for table in ("events", "seen"):
        assert rig.db.column(f"SELECT id FROM {table} ORDER BY id") == [0, 1, 2, 4, 5, 6, 7, 8, 9]


@pytest.mark.slow
def test_a_record_that_makes_a_view_throw_halts_whatever_the_code(make_rig):
    rigs = {code: make_rig() for code in TRAPS if code != 454}
    hosts = {code: rig.host(rig.config(**trap(rig, code))) for code, rig in rigs.items()}

    for code, rig in rigs.items():
        assert "--split" in hosts[code].wait_for("pipeline halted")
        deletes = split_off_the_fourth(rig, hosts[code].config, code)
        rig.wait_until_settled()
        assert_all_others_landed(rig, deletes)


@pytest.mark.slow
def test_a_view_with_a_secret_is_split_if_the_server_shows_it_and_else_mended(stack, make_rig):
    shows_secrets = "<display_secrets_in_show_and_select>1</display_secrets_in_show_and_select>"
    server = stack.add_clickhouse(stack.add_zookeeper(), extra_config=shows_secrets)
    stack.start()
    shown, hidden = rigs = make_rig(clickhouse=server), make_rig()
    hosts = [rig.host(rig.config(**trap(rig, 454))) for rig in rigs]
    for host in hosts:
        host.wait_for("pipeline halted")

    deletes = split_off_the_fourth(shown, hosts[0].config, 454)
    shown.wait_until_settled()
    assert_all_others_landed(shown, deletes)

    assert "with a secret" in hidden.penstock("resolve", hosts[1].config, "--split", "--yes", code=1).stderr
    hidden.db.sql("ALTER TABLE trap MODIFY QUERY SELECT id, text AS result FROM events")
    hidden.penstock("resolve", hosts[1].config, "--replay", "--yes")
    hidden.wait_until_settled()
    for table in ("events", "seen"):
        assert hidden.db.column(f"SELECT id FROM {table} ORDER BY id") == list(range(10))


@pytest.mark.slow
def test_a_record_whose_view_runs_out_of_time_can_be_split_off(rig):
    rig.topic().produce([{"id": n} for n in range(4)])
    rig.table("id UInt64, _partition Int32, _offset Int64")
    rig.db.sql("CREATE MATERIALIZED VIEW slow ENGINE = Null AS SELECT sleepEachRow(2) FROM events WHERE id = 3")
    config = rig.config(block={"max_wait": "2s"}, clickhouse={"settings": {"max_execution_time": 1}})
    token = re.search(r'token="(\w+)"', rig.host(config).wait_for("trying the block again"))[1]

    case = rig.report("resolve", config, "--block", token, "--split", "--yes")

    rig.wait_until_settled()
    assert [guilty["offset"] for guilty in case["guilty"]] == [3]
    assert rig.db.column("SELECT id FROM events WHERE id != 3 ORDER BY id") == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("host_runs", [True, False])
def test_pause_names_the_halt_of_a_block_that_cannot_land(rig, host_runs):
    config = rig.config(**trap(rig, 32))
    host = rig.host(config)
    host.wait_for("trying the block again")
    if not host_runs:
        host.kill()

    said = rig.penstock("pause", config, code=1).stderr

    assert "because of a halt" in said
    assert "--split" in said
    deletes = split_off_the_fourth(rig, config, 32)
    rig.penstock("pause", config)
    assert [(row["next"], row["pending"]) for row in rig.status(config)["partitions"]] == [(10, None)]
    assert_all_others_landed(rig, deletes)


def test_an_unknown_error_that_passes_costs_nothing(rig):
    rig.topic().produce_events(10)
    rig.table()
    proxy = rig.proxy()
    errors = [proxy.refuse(step, 4242, "Something new", times=3) for step in ("preflight", "prepare", "insert")]

    rig.load(rig.config(via=proxy))

    assert [len(error.struck) for error in errors] == [3, 3, 3]
    rig.assert_exactly_once()


@pytest.mark.slow
def test_errors_of_an_outage_never_halt_and_an_unknown_one_ends_a_start(make_rig):
    errors = [
        ("insert", 32, "Attempt to read after eof: while receiving packet from shard:9000: while pushing to view v"),
        ("insert", 241, "(total) memory limit exceeded (attempt to allocate chunk of 4.00 MiB), maximum: 7.00 GiB"),
        ("insert", 285, "Number of alive replicas (1) is less than requested quorum (2/2)"),
        ("preflight", 4242, "Something new"),
    ]
    runs = []
    for step, code, text in errors:
        rig = make_rig()
        rig.topic().produce_events(10)
        rig.table()
        proxy = rig.proxy()
        runs.append((rig, proxy.refuse(step, code, text, times=None), rig.host(rig.config(via=proxy))))
    for _, error, _ in runs:
        error.wait()
    time.sleep(A_WHILE)

    assert runs.pop()[2].wait() == 78
    for rig, error, host in runs:
        error.release()
        rig.wait_until_settled()
        assert host.lines("pipeline halted") == []
        rig.assert_exactly_once()


@pytest.mark.parametrize(
    ("delivery", "step"), [("exactly-once", "prepare"), ("exactly-once", "insert"), ("at-least-once", "insert")]
)
def test_a_refusal_is_not_called_an_outage(rig, delivery, step):
    rig.topic().produce_events(10)
    rig.table()
    proxy = rig.proxy()
    proxy.refuse(step, 497, "Not enough privileges", times=3)

    said = rig.load(rig.config(via=proxy, delivery=delivery)).stderr

    assert said.count("ClickHouse needs attention") == 1
    assert "unavailable" not in said
    rig.assert_exactly_once()
