"""resolve, with its three choices."""

import pytest

from harness import EVENT_COLUMNS


def halt_unsure(rig):
    """A block that never arrived, for a table that was then replaced and has no offsets to count."""
    rig.topic().produce_events(10)
    rig.table("id UInt64")
    rig.crash_at("insert", "request").discard()
    rig.db.sql("CREATE TABLE spare AS events")
    rig.db.sql("EXCHANGE TABLES events AND spare")
    config = rig.config()
    assert "penstock resolve" in rig.host(config).wait_for("pipeline halted")
    return config


@pytest.mark.parametrize(("choice", "rows"), [("--landed", 0), ("--replay", 10)])
def test_the_operator_decides_a_block_that_has_no_proof(rig, choice, rows):
    config = halt_unsure(rig)
    known = rig.report("resolve", config)
    assert known["tables"] == [
        {"table": f"{rig.name}.events", "rows_in_block": 10, "rows_in_table": None, "landed": False}
    ]
    assert "Nothing was changed" in rig.penstock("resolve", config, choice).stdout
    assert "resolve" in rig.penstock("rewind", config, "--to", "latest", "--yes", code=1).stderr

    rig.penstock("resolve", config, choice, "--yes")
    rig.wait_until_settled()
    assert rig.count() == rows
    assert "is not halted" in rig.penstock("resolve", config, code=2).stderr


@pytest.mark.parametrize(
    "trap",
    [
        "ALTER TABLE events ADD CONSTRAINT lucky CHECK id % 100 != 13",
        "CREATE MATERIALIZED VIEW lucky ENGINE = Null AS SELECT intDiv(1, id % 100 != 13) AS n FROM events",
    ],
    ids=["check", "view"],
)
def test_split_makes_dead_letters_of_the_guilty_records_alone(rig, trap):
    topic = rig.topic()
    topic.produce([{"id": n, "amount": 1} for n in range(200)] + ["not json"])
    rig.table(clauses="PARTITION BY id % 3")
    rig.db.sql(trap)
    config = rig.config(block={"max_wait": "2s"})
    assert "lucky" in rig.host(config).wait_for("pipeline halted")

    case = rig.report("resolve", config, "--split", "--yes")
    assert [guilty["offset"] for guilty in case["guilty"]] == [13, 113]
    rig.wait_until_settled()
    for statement in case["delete"]:
        rig.db.sql(statement)

    assert [letter["offset"] for letter in rig.dead_letters()] == [13, 113, 200]
    assert "lucky" in rig.dead_letters()[0]["reason"]
    assert rig.db.column("SELECT id FROM events ORDER BY id") == [n for n in range(200) if n % 100 != 13]
    # The guilty ids are in bucket 3, where the summing view may have taken them before the other view threw.
    totals = dict(rig.db.sql("SELECT bucket, sum(events) FROM events_totals GROUP BY bucket"))
    assert 18 <= totals.pop(3) <= 20
    assert set(totals.values()) == {20}


def test_split_off_records_are_not_replayed_while_a_table_has_their_rows(rig):
    rig.topic().produce([{"id": n, "amount": 1} for n in range(200)])
    rig.table(EVENT_COLUMNS)
    rig.db.sql("CREATE MATERIALIZED VIEW picky ENGINE = Null AS SELECT throwIf(id % 100 = 13) AS n FROM events")
    config = rig.config()
    rig.load(config, code=1)
    rig.penstock("resolve", config, "--split", "--yes")
    rig.load(config)
    rig.db.sql("DROP VIEW picky")
    assert rig.count() == 200

    said = rig.penstock("dead-letters", "replay", config, code=1).stderr
    rig.db.sql(said[said.index("DELETE FROM") :])
    rig.penstock("dead-letters", "replay", config)

    assert rig.db.column("SELECT id FROM events ORDER BY id") == list(range(200))


def test_replay_sends_a_refused_block_once_the_table_is_mended(rig):
    rig.topic().produce_events(50)
    rig.table()
    rig.db.sql("ALTER TABLE events ADD CONSTRAINT lucky CHECK id != 13")
    config = rig.config()
    rig.host(config).wait_for("pipeline halted")
    rig.db.sql("ALTER TABLE events DROP CONSTRAINT lucky")
    rig.penstock("resolve", config, "--replay", "--yes")
    rig.wait_until_settled()
    rig.assert_exactly_once()
