"""The sandbox holds for languages that bring a runtime of their own."""

import json

import pytest

from harness import REPOSITORY
from sdk.projects import Project

pytestmark = pytest.mark.slow

LIMITS = {"eat": "needed more than 128 MiB", "loop": "CPU time"}
REJECTIONS = {
    "python": LIMITS | {"file": "FileNotFoundError", "socket": "PermissionError", "abort": "last words"},
    "js": LIMITS,
    "go": LIMITS | {"file": "open .", "abort": "panic: last words"},
}


@pytest.fixture(scope="module", params=list(REJECTIONS))
def project(request, tmp_path_factory):
    language = request.param
    return Project.built(
        tmp_path_factory.mktemp(language) / "plugin", language, REPOSITORY / "tests/sdk/hostile" / language
    )


def run(project, commands, *flags):
    (project.folder / "table.sql").write_text("CREATE TABLE events (said String)")
    (project.folder / "commands.jsonl").write_text("\n".join(map(json.dumps, commands)))
    return project.test("--sample", "commands.jsonl", "--time", "2s", *flags)


def test_clocks_randomness_and_hash_order_repeat_and_follow_the_position(project):
    first, again, elsewhere = (run(project, ["fickle"] * 3, "--topic", topic) for topic in "aab")
    assert (first["rows"], first["digest"]) == (again["rows"], again["digest"])
    assert len({row["row"]["said"].split()[0] for row in first["rows"] + elsewhere["rows"]}) == 6
    assert len(first["warnings"]) == 2


def test_each_misdeed_rejects_only_its_record(project):
    expected = REJECTIONS[project.language]
    report = run(project, [command for misdeed in expected for command in (misdeed, "sleep")])
    assert len(report["rows"]) == len(expected)
    for rejection, reason in zip(report["rejections"], expected.values(), strict=True):
        assert reason in rejection["reason"]
