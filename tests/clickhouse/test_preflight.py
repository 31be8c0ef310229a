"""What `penstock check` refuses and warns of, and Penstock's own tables."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import EVENT_COLUMNS, WINDOW, wait_until
from services.clickhouse import User

BY_DAY = f"CREATE TABLE daily (id UInt64, day Date) ENGINE = MergeTree PARTITION BY day ORDER BY id {WINDOW}"
TO_DAILY = "CREATE MATERIALIZED VIEW to_daily TO daily AS"


def findings(rig, config=None, code=0):
    if not rig.topics:
        rig.topic()
    report = rig.penstock("check", config or rig.config(tables=["events"]), "--json", code=code)
    return [finding for pipeline in json.loads(report.stdout)["pipelines"] for finding in pipeline["findings"]]


def refusal(rig, config=None):
    (found,) = [finding for finding in findings(rig, config, code=78) if finding["refusal"]]
    return found


def config(rig, **keys):
    rig.topic()
    return rig.config(**keys)


def test_each_printed_alter_mends_what_it_is_printed_for(rig):
    rig.table("id UInt64", window=0)
    rig.db.sql("CREATE MATERIALIZED VIEW `a view` ENGINE = MergeTree ORDER BY id AS SELECT id FROM events")
    rig.db.sql("CREATE TABLE `it's far` (id UInt64) ENGINE = MergeTree ORDER BY id " + WINDOW.replace("1000", "999"))
    rig.db.sql("CREATE MATERIALIZED VIEW onward TO `it's far` AS SELECT id FROM `a view`")
    found = findings(rig, code=78)
    refused = sorted(finding["problem"] for finding in found if finding["refusal"])
    assert len(refused) == 3
    assert "a view fills, does not deduplicate" in refused[0]
    assert "events does not deduplicate" in refused[1]
    assert "onward fills, remembers only 999 parts" in refused[2]
    assert sum("`_partition` or `_offset`" in finding["problem"] for finding in found) == 1
    assert len(found) == 4

    for finding in found:
        rig.db.sql(finding["remedy"])
    assert findings(rig) == []


def test_run_refuses_the_same_and_loads_nothing(rig):
    rig.topic().produce_events(3)
    rig.table(EVENT_COLUMNS, window=0)
    assert "MODIFY SETTING non_replicated_deduplication_window = 1000" in rig.load(code=78).output
    assert rig.count() == 0


@pytest.mark.parametrize(
    ("columns", "key", "cause"),
    [
        ("at DateTime DEFAULT now()", "toDate(at)", "now() in the default of `at`"),
        ("at DateTime DEFAULT now(), day Date MATERIALIZED at", "day", "now() in the default of `at`"),
        ("lot UInt8 MATERIALIZED rand() % 4", "(id % 2, lot)", "rand() in the default of `lot`"),
        ("uid UUID DEFAULT dateTimeToUUIDv7(toDateTime(id))", "cityHash64(uid) % 4", "dateTimeToUUIDv7() in the"),
        ("at DateTime DEFAULT Current_Timestamp", "toDate(at)", "Current_Timestamp in the default of `at`"),
        ("lots Array(UInt32) DEFAULT arrayMap(rand, [id])", "lots[1] % 4", "rand in the default of `lots`"),
        ("lot UInt8 DEFAULT arrayMap(x -> rand32(x), [id])[1]", "lot", "rand32() in the default of `lot`"),
        ("`lot.a` UInt8 DEFAULT rand(), b UInt8 DEFAULT lot.a", "b", "rand() in the default of `lot.a`"),
    ],
)
def test_a_partition_key_that_rests_on_an_unstable_default_is_refused(rig, columns, key, cause):
    rig.table(f"id UInt64, {columns}", clauses=f"PARTITION BY {key}")
    assert f"events depends on {cause}" in refusal(rig)["problem"]


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        ([f"{TO_DAILY} SELECT id, today() AS day FROM events"], "today() in the view"),
        ([f"{TO_DAILY} SELECT id, toDate(seen) AS day FROM events"], "now() in the default of `seen`"),
        (
            ["ALTER TABLE daily MODIFY COLUMN day DEFAULT today()", f"{TO_DAILY} SELECT id FROM events"],
            "today() in the default of `day`",
        ),
        ([f"{TO_DAILY} SELECT id, born AS day FROM events JOIN people USING id"], "a join in the view"),
        ([f"{TO_DAILY} SELECT id, (SELECT max(born) FROM people) AS day FROM events"], "another table in the view"),
        (
            [
                "CREATE DICTIONARY births (id UInt64, born Date) PRIMARY KEY id SOURCE(NULL()) LAYOUT(DIRECT)",
                f"{TO_DAILY} SELECT id, dictGet('births', 'born', id) AS day FROM events",
            ],
            "dictGet() in the view",
        ),
        (
            [
                "CREATE TABLE middle (id UInt64, stamp DateTime) ENGINE = Null",
                "CREATE MATERIALIZED VIEW to_middle TO middle AS SELECT id, now() AS stamp FROM events",
                f"{TO_DAILY} SELECT id, toDate(stamp) AS day FROM middle",
            ],
            "now() in the view",
        ),
        (
            [f"{TO_DAILY} SELECT id, groupArraySampleIf(1)(toDate(id), id > 0)[1] AS day FROM events GROUP BY id"],
            "groupArraySampleIf() in the view",
        ),
        (
            [f"{TO_DAILY} SELECT any(toDate(id)) AS day FROM (SELECT id FROM events GROUP BY id)"],
            "any() in the view",
        ),
    ],
    ids=["clock", "source's default", "target's default", "join", "subquery", "dictionary", "chain", "sample", "order"],
)
def test_a_partition_key_that_a_view_makes_unstable_is_refused(rig, statements, cause):
    rig.table("id UInt64, seen DateTime DEFAULT now()")
    for statement in ["CREATE TABLE people (id UInt64, born Date) ENGINE = Memory", BY_DAY, *statements]:
        rig.db.sql(statement)
    assert f"daily depends on {cause}" in refusal(rig)["problem"]


def test_a_sql_function_is_judged_by_its_body(rig):
    functions = {f"{rig.name}_steady": "x % 4", f"{rig.name}_drawn": f"{rig.name}_steady(rand(x))"}
    try:
        for name, body in functions.items():
            rig.db.sql(f"CREATE FUNCTION {name} AS x -> {body}")
        rig.table(f"id UInt64, lot UInt8 DEFAULT {rig.name}_steady(id)", clauses="PARTITION BY lot")
        findings(rig)
        rig.db.sql(f"ALTER TABLE events MODIFY COLUMN lot DEFAULT {rig.name}_drawn(id)")
        assert "depends on rand()" in refusal(rig)["problem"]
    finally:
        for name in functions:
            rig.db.sql(f"DROP FUNCTION IF EXISTS {name}")


def test_clocks_and_joins_that_no_key_rests_on_pass(rig):
    rig.table(
        "id UInt64, seen DateTime DEFAULT now(), _timestamp DateTime DEFAULT now()",
        clauses="PARTITION BY toDate(_timestamp)",
    )
    rig.db.sql("CREATE TABLE people (id UInt64, born Date) ENGINE = Memory")
    rig.db.sql(BY_DAY.replace("day Date", "day Date, born Date, seen DateTime"))
    rig.db.sql(f"{TO_DAILY} SELECT id, toDate(_timestamp) AS day, born, seen FROM events LEFT JOIN people USING id")
    assert not any(finding["refusal"] for finding in findings(rig))


@pytest.mark.parametrize("engine", ["Memory", "Log", "Buffer(currentDatabase(), kept, 1, 1, 1, 1, 1, 1, 1)"])
def test_an_engine_without_tokens_is_refused_unless_delivery_is_at_least_once(rig, engine):
    rig.table("id UInt64", name="kept")
    rig.db.sql(f"CREATE TABLE events (id UInt64) ENGINE = {engine}")
    assert f"has the engine {engine.split('(')[0]}, which cannot deduplicate" in refusal(rig)["problem"]
    assert findings(rig, rig.config(tables=["events"], delivery="at-least-once")) == []


def test_a_views_target_without_tokens_is_refused(rig):
    rig.table()
    rig.db.sql("CREATE MATERIALIZED VIEW recent ENGINE = Memory AS SELECT id FROM events")
    assert "recent fills, has the engine Memory" in refusal(rig)["problem"]


def test_a_missing_table_is_named(rig):
    assert f"{rig.name}.events does not exist" in refusal(rig)["problem"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("async_insert", "must choose itself"), ("compatibility", "must choose itself"), ("nonesuch", "does not list")],
)
def test_a_setting_that_is_pinned_or_unknown_is_refused(rig, name, cause):
    rig.table()
    problem = refusal(rig, config(rig, clickhouse={"settings": {name: "1"}}))["problem"]
    assert f"`{name}`" in problem
    assert cause in problem


def test_an_unknown_cluster_is_refused(rig):
    rig.table()
    assert "no cluster `nowhere`" in refusal(rig, config(rig, clickhouse={"cluster": "nowhere"}))["problem"]


def test_the_trial_insert_notices_a_server_that_keeps_both_copies(rig):
    rig.table()
    findings(rig)
    rig.db.sql("ALTER TABLE penstock_probe MODIFY SETTING non_replicated_deduplication_window = 0")
    assert "sent twice under one token left 2 rows" in refusal(rig)["problem"]


def test_a_server_without_keeper_and_a_user_without_grants_are_told_what_to_add(stack, make_rig):
    server = stack.add_clickhouse(None, users={"reader": User(grants=["GRANT SELECT, SHOW ON *.*"])})
    stack.start()
    rig = make_rig(clickhouse=server)
    rig.table()
    assert "<keeper_map_path_prefix>" in refusal(rig)["remedy"]

    found = findings(rig, rig.config(clickhouse={"user": "reader"}, delivery="at-least-once"), code=78)
    assert [finding["remedy"] for finding in found] == [
        f"GRANT INSERT ON {rig.name}.events TO reader",
        f"GRANT CREATE TABLE ON {rig.name}.penstock_dead_letters TO reader",
    ]


def test_many_hosts_make_the_own_tables_at_once(rig):
    rig.table()
    file = config(rig)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: findings(rig, file), range(4)))
    own = rig.db.column("SHOW TABLES LIKE 'penstock%'")
    assert own == [f"penstock_{name}" for name in ("blobs", "dead_letters", "ledger", "probe", "replayed")]


def test_pipelines_of_one_name_share_a_state_database_without_meeting(make_rig):
    state, first, second = make_rig(), make_rig(), make_rig()
    topic = first.topic()
    topic.produce_events(20)
    topic.produce(["not json"])
    for rig in first, second:
        rig.table()
        rig.load(rig.config(topics=[topic], clickhouse={"state_database": state.name}))
        assert rig.count() == 20
        assert not rig.db.has("penstock_ledger")
    letters = state.db.sql("SELECT database, offset, token != '' FROM penstock_dead_letters")
    assert sorted(letters) == sorted([(first.name, 20, 1), (second.name, 20, 1)])


def test_a_new_ledger_under_an_old_name_shares_nothing_with_the_old_one(rig):
    rig.topic().produce_events(5)
    rig.table()
    rig.load()
    rig.db.sql("RENAME TABLE penstock_ledger TO old_ledger")
    assert "committed by another ledger" in refusal(rig)["problem"]
    assert (rig.count("old_ledger"), rig.count("penstock_ledger")) == (2, 0)


def test_a_newer_ledger_is_refused_and_left_as_it_is(rig):
    topic = rig.topic()
    topic.produce_events(5)
    rig.table()
    rig.load()
    topic.produce_events(5)
    rig.db.sql("ALTER TABLE penstock_ledger UPDATE format = 99, state = 'unheard of' WHERE endsWith(key, '/0')")
    before = rig.db.sql("SELECT *, _version FROM penstock_ledger ORDER BY key")
    assert "newer Penstock (format 99" in rig.load(code=78).output
    assert rig.db.sql("SELECT *, _version FROM penstock_ledger ORDER BY key") == before
    assert rig.count() == 5


def test_a_write_to_rows_that_are_gone_is_not_taken_for_applied(rig):
    rig.topic().produce_events(5)
    rig.table()
    proxy = rig.proxy()
    held = proxy.hold("prepare")
    rig.host(rig.config(via=proxy))
    prepare = held.wait()
    rig.db.sql("ALTER TABLE penstock_ledger DELETE WHERE endsWith(key, '/0')")
    held.release()
    assert wait_until(lambda: prepare.status, "the answer to the write") != 200
    assert b"a ledger row has changed" in prepare.reply
