"""Each of the server's functions behind a partition key."""

import json
import re

import pytest

from harness import REPOSITORY

BUNDLED = REPOSITORY / "host/src/clickhouse/catalog/deterministic_functions.txt"
CANONICAL = "if(alias_to = '', name, alias_to)"
REPEATABLE = (
    f"(ifNull(deterministic, 0) AND name != 'tid') OR {CANONICAL} IN ('arrayJoin', 'timezone', 'serverTimezone')"
)
# What these do depends on an argument: the name of an aggregate function.
BY_ARGUMENT = "name IN ('arrayReduce', 'arrayReduceInRanges', 'initializeAggregation')"


def functions(rig, condition):
    return rig.db.column(
        f"SELECT name FROM system.functions WHERE origin = 'System' AND NOT is_aggregate AND {condition} ORDER BY name"
    )


def refused_functions(rig, groups):
    """Each group stands behind the key of one table, in a branch that is never run, so that any arguments will do."""
    for number, names in enumerate(groups):
        calls = ", ".join(f"`{name}`(id, 1)" for name in names)
        rig.table(f"id UInt64, lot UInt8 DEFAULT if(0, ignore({calls}), 0)", f"t{number}", "PARTITION BY lot")
    rig.topic()
    report = rig.penstock("check", rig.config(), "--json", code=None)
    (pipeline,) = json.loads(report.stdout)["pipelines"]
    problems = [finding["problem"] for finding in pipeline["findings"] if finding["refusal"]]
    keys = [re.match(r"the partition key of \w+\.t(\d+) depends on (\w+)", problem) for problem in problems]
    assert all(keys), problems
    return {int(key[1]): key[2] for key in keys}


def test_each_deterministic_function_is_accepted(rig):
    names = functions(rig, f"({REPEATABLE}) AND NOT {BY_ARGUMENT}")
    assert len(names) > 1000
    assert refused_functions(rig, [names[start : start + 200] for start in range(0, len(names), 200)]) == {}


@pytest.mark.parametrize("step", [10, pytest.param(1, marks=pytest.mark.slow)], ids=["a tenth", "all"])
def test_each_other_function_is_refused(rig, step):
    names = [*functions(rig, f"NOT ({REPEATABLE})")[::step], "one_that_the_server_does_not_list"]
    assert len(names) > 200 // step
    refused = refused_functions(rig, [[name] for name in names])
    assert [name for number, name in enumerate(names) if number not in refused] == []


def test_the_list_for_older_servers_has_only_what_this_one_calls_deterministic(rig):
    assert set(BUNDLED.read_text().split()) - set(functions(rig, "deterministic")) == set()
