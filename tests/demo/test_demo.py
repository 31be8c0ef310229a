"""`./dev demo`, as a newcomer runs it."""

import os
import re
import subprocess

import pytest

from harness import REPOSITORY
from harness.host import binary


@pytest.fixture
def environment(addresses, tmp_path):
    """Under another name, `./dev` takes the binary as it is. It would build its own again after `cargo install`."""
    (tmp_path / "penstock").symlink_to(binary())
    return os.environ | addresses | {"PENSTOCK": str(tmp_path / "penstock")}


def test_the_demo_loads_every_flight_once_through_three_kills(environment):
    done = subprocess.run([REPOSITORY / "dev", "demo"], env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("kill -9") == 3
    assert re.search(r"Status page +http://127\.0\.0\.1:\d+/", done.stdout)
    assert re.search(r"rows +336,776 +336,776 +ok", done.stdout)
    assert re.search(r"distinct offsets +336,776 +336,776 +ok", done.stdout)
    assert re.search(r"miles in the view +350,217,607 +350,217,607 +ok", done.stdout)


def test_the_demo_loads_a_newcomers_own_file(environment, tmp_path):
    file = tmp_path / "orders.jsonl"
    file.write_text('{"order": 1, "at": "2026-03-01 12:00:00"}\r\n\n{"order": 2, "note": "gift"}\n{"order": \n')
    command = [REPOSITORY / "dev", "demo", file]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    for said in ("CREATE TABLE", "Loaded 2 rows", "1 dead letters", "0 missing, 0 doubled"):
        assert said in done.stdout
