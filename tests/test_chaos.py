"""Two minutes of `./dev chaos`."""

import pytest

from chaos.trial import run_trial


@pytest.mark.timeout(1200)
def test_nothing_is_lost_or_doubled_under_random_faults(tmp_path):
    outcome = run_trial(tmp_path, seed=1, seconds=120, rate=2000)

    assert outcome.is_right, str(outcome)
    assert {"kill of clickhouse", "kill of zookeeper", "kill of kafka"} <= outcome.faults.keys(), str(outcome)
    assert outcome.events["takeovers"] > 0, str(outcome)
