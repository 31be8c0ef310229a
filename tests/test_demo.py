"""`./dev demo`, as a newcomer runs it."""

import os
import re
import subprocess

from harness import REPOSITORY


def test_the_demo_loads_every_flight_once_through_three_kills(addresses):
    done = subprocess.run([REPOSITORY / "dev", "demo"], env=os.environ | addresses, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("kill -9") == 3
    assert re.search(r"Status page +http://127\.0\.0\.1:\d+/", done.stdout)
    assert re.search(r"rows +336,776 +336,776 +ok", done.stdout)
    assert re.search(r"distinct offsets +336,776 +336,776 +ok", done.stdout)
    assert re.search(r"miles in the view +350,217,607 +350,217,607 +ok", done.stdout)
