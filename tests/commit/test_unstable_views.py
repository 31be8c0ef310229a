"""Views whose output can differ in a replay: which keep their tokens, and which need proof."""

import json

import pytest

from harness import EVENT_COLUMNS, UNLOGGED, WINDOW
from harness.grants import manuals_grants
from services.clickhouse import User

RECORDS = 10
NEVER_REPLAYED = "not replayed"


def table(name, columns="id UInt64, label String", clauses=""):
    return f"CREATE TABLE {name} ({columns}) ENGINE = MergeTree {clauses} ORDER BY id {WINDOW}"


def view(target, select):
    return f"CREATE MATERIALIZED VIEW to_{target} TO {target} AS SELECT {select}"


def dictionary(source):
    return (
        f"CREATE DICTIONARY known (id UInt64, label String) PRIMARY KEY id SOURCE(CLICKHOUSE({source})) LAYOUT(DIRECT)"
    )


COMMON = [
    table("events", f"{EVENT_COLUMNS}, seen DateTime DEFAULT now(), user String, version UInt8"),
    table("labels"),
    "INSERT INTO labels SELECT number, 'old' FROM numbers(100)",
    table("kept"),
    table("split", clauses="PARTITION BY id % 2"),
    f"CREATE TABLE sums (label String, total UInt64) ENGINE = SummingMergeTree ORDER BY label {WINDOW}",
]
COUNTED = view("sums", "count() AS total FROM kept")
BY_LABEL = view("sums", "label, count() AS total FROM kept GROUP BY label")
NEW_IDS = "id FROM events WHERE id NOT IN (SELECT id FROM {})"
LOOKED_UP = "id, dictGet('{db}.known', 'label', id) AS label FROM events"
OF_LABELS = dictionary("DB '{db}' TABLE 'labels'")

HARMLESS = {
    "a leaf that joins": [view("split", "id, label FROM events JOIN labels USING id")],
    "a leaf that filters": [view("split", "id FROM events WHERE id IN (SELECT id FROM labels) AND rand() % 2 = 0")],
    "a leaf with a dictionary": [OF_LABELS, view("split", LOOKED_UP)],
    "a leaf through a plain view": [
        "CREATE VIEW plain AS SELECT * FROM labels",
        view("split", NEW_IDS.format("plain")),
    ],
    "a leaf of one part that reads itself": [view("kept", NEW_IDS.format("kept"))],
    "a lookup that goes no further": [OF_LABELS, view("kept", LOOKED_UP), COUNTED],
    "a join that keeps each row": [view("kept", "id, label FROM events ANY LEFT JOIN labels USING id"), COUNTED],
    "the time of loading": [view("kept", "id, toString(toDate(seen)) AS label FROM events"), BY_LABEL],
    "a subquery on the block": [
        view("kept", "id, toString((SELECT count() FROM events)) AS label FROM events"),
        COUNTED,
    ],
    "columns named like functions": [view("split", "id + version AS id, user AS label FROM events WHERE user = ''")],
    "a chain of aggregates": [
        table("daily", "id UInt64, day Date, spread AggregateFunction(quantile, UInt32)", "PARTITION BY day"),
        view("daily", "id, min(toDate(amount)) AS day, quantileState(amount) AS spread FROM events GROUP BY id"),
        view("sums", "toUInt64(quantileMerge(spread)) AS total FROM daily"),
    ],
}
OWN_ROWS = "which the same insert fills"
HARMFUL = {
    "its target, above a sum": ([view("kept", NEW_IDS.format("kept")), COUNTED], OWN_ROWS),
    "its target of many parts": ([view("split", "id FROM events WHERE id >= (SELECT max(id) FROM split)")], OWN_ROWS),
    "a join with another target": (
        [view("kept", "id FROM events"), view("split", "id FROM events ANTI LEFT JOIN kept USING id")],
        OWN_ROWS,
    ),
    "a plain view of its source": (
        ["CREATE VIEW plain AS SELECT id FROM events", view("kept", NEW_IDS.format("plain"))],
        OWN_ROWS,
    ),
    "a Merge table": (
        ["CREATE TABLE merged (id UInt64) ENGINE = Merge('{db}', '^spl')", view("split", NEW_IDS.format("merged"))],
        OWN_ROWS,
    ),
    "a table function": ([view("split", NEW_IDS.format("merge('{db}', '^spl')"))], "merge(), whose tables"),
    "a dictionary of its target": ([dictionary("DB '{db}' TABLE 'split'"), view("split", LOOKED_UP)], OWN_ROWS),
    "a dictionary's query": (
        [dictionary("QUERY 'select id, label from {db}.split'"), view("split", LOOKED_UP)],
        OWN_ROWS,
    ),
    "a filter above a sum": ([view("kept", NEW_IDS.format("labels")), COUNTED], "both depend on another table"),
    "a sample above a sum": ([view("kept", "id FROM events WHERE rand() % 2 = 0"), COUNTED], "both depend on rand()"),
    "the clock above a sum": ([view("kept", "id FROM events WHERE id < now()"), COUNTED], "both depend on now()"),
    "a filter on a default": ([view("kept", "id FROM events WHERE seen > id")], "now() in the default of `seen`"),
    "a join above a sum": ([view("kept", "id FROM events JOIN labels USING id"), COUNTED], "both depend on a join"),
    "a lookup that is summed": ([OF_LABELS, view("kept", LOOKED_UP), BY_LABEL], "both depend on dictGet()"),
    "a sample for two tables": (
        [
            "CREATE TABLE fork (id UInt64) ENGINE = Null",
            view("fork", "id FROM events WHERE rand() % 2 = 0"),
            view("kept", "id FROM fork"),
            view("split", "id FROM fork"),
        ],
        "both depend on rand()",
    ),
    "a key from an aggregate of a sample": (
        [view("split", "min(amount) AS id FROM events WHERE rand() % 2 = 0")],
        "depends on min()",
    ),
}


def set_up(rig, statements):
    rig.topic().produce([{"id": n, "amount": 1} for n in range(RECORDS)])
    for statement in [*COMMON, *statements]:
        rig.db.sql(statement.replace("{db}", rig.name))


def hazards(rig, **keys):
    config = rig.config(tables=["events"], **keys)
    (pipeline,) = json.loads(rig.penstock("check", config, "--json").stdout)["pipelines"]
    return [finding["problem"] for finding in pipeline["findings"] if NEVER_REPLAYED in finding["problem"]]


def hold_the_insert(rig, at):
    proxy = rig.proxy()
    held = proxy.hold("insert", at=at)
    host = rig.host(rig.config(via=proxy, tables=["events"], clickhouse=UNLOGGED, block={"max_wait": "1s"}))
    held.wait()
    return host, held, proxy


@pytest.mark.parametrize("statements", HARMLESS.values(), ids=HARMLESS)
def test_a_view_that_a_replay_cannot_harm_keeps_its_token(rig, statements):
    set_up(rig, statements)
    assert hazards(rig) == []


@pytest.mark.parametrize(("statements", "cause"), HARMFUL.values(), ids=HARMFUL)
def test_check_names_what_a_replay_could_get_wrong(rig, statements, cause):
    set_up(rig, statements)
    (problem,) = hazards(rig)
    assert cause in problem


def test_the_least_grants_show_what_a_view_reads(clickhouse, make_rig):
    rig = make_rig(clickhouse=clickhouse)
    clickhouse.users["penstock"] = User("", manuals_grants(rig.name), database=rig.name)
    clickhouse.restart()
    set_up(rig, HARMLESS["a leaf with a dictionary"])
    assert hazards(rig, clickhouse={"user": "penstock"}) == []
    rig.db.sql(dictionary(f"DB '{rig.name}' TABLE 'split'").replace("CREATE", "CREATE OR REPLACE"))
    (problem,) = hazards(rig, clickhouse={"user": "penstock"})
    assert OWN_ROWS in problem


@pytest.mark.parametrize("case", ["its target, above a sum", "a lookup that is summed"])
def test_an_insert_that_stopped_between_such_a_view_and_its_sum_halts(rig, case):
    statements, cause = HARMFUL[case]
    set_up(rig, statements)
    host, held, proxy = hold_the_insert(rig, "reply")
    rig.db.as_if_never_written("TRUNCATE TABLE sums")
    held.discard()
    assert cause in host.wait_for("pipeline halted")
    assert len(proxy.requests("insert")) == 1


def test_an_insert_that_never_reached_such_a_view_is_sent_again(rig):
    set_up(rig, HARMFUL["its target, above a sum"][0])
    _, held, _ = hold_the_insert(rig, "request")
    held.discard()
    rig.wait_until_settled()
    assert (rig.count(), rig.count("kept"), rig.db.value("SELECT sum(total) FROM sums")) == (RECORDS,) * 3


def test_a_replay_completes_a_leaf_whose_dimension_has_changed(rig):
    set_up(rig, HARMLESS["a leaf that joins"])
    _, held, _ = hold_the_insert(rig, "reply")
    rig.db.as_if_never_written("ALTER TABLE split DROP PARTITION 1")
    rig.db.sql("ALTER TABLE labels UPDATE label = 'new' WHERE 1 SETTINGS mutations_sync = 1")
    held.discard()
    rig.wait_until_settled()
    assert rig.db.sql("SELECT id, label FROM split ORDER BY id") == [(n, ("old", "new")[n % 2]) for n in range(RECORDS)]


def test_such_a_view_is_noticed_when_it_is_added_under_a_running_host(rig):
    set_up(rig, [])
    host, held, proxy = hold_the_insert(rig, "reply")
    held.release()
    rig.wait_until_settled()
    for statement in HARMFUL["its target, above a sum"][0]:
        rig.db.sql(statement)
    proxy.drop("insert", at="reply")
    rig.topics[0].produce([{"id": RECORDS, "amount": 1}])
    assert OWN_ROWS in host.wait_for("pipeline halted")
