"""Runs three hosts under a transactional producer and random faults, then judges what ClickHouse holds."""

import argparse
import contextlib
import random
import tempfile
from pathlib import Path

from chaos.trial import run_trial
from services import run_main


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev chaos", description=__doc__)
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="chooses the faults, not their timing"
    )
    parser.add_argument("--minutes", type=float, default=2, help="how long the faults go on")
    parser.add_argument("--rate", type=int, default=3000, help="committed records each second")
    parser.add_argument("--cluster", action="store_true", help="on two shards of two replicas, behind a balancer")
    parser.add_argument("--logs", type=Path, help="keep the logs of the hosts, servers and faults in this folder")
    arguments = parser.parse_args()

    with contextlib.ExitStack() as cleanup:
        folder = arguments.logs or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="penstock-chaos-")))
        folder.mkdir(parents=True, exist_ok=True)
        outcome = run_trial(folder.resolve(), arguments.seed, arguments.minutes * 60, arguments.rate, arguments.cluster)
    print(f"\n{outcome}")
    return 0 if outcome.is_right else 1


if __name__ == "__main__":
    run_main(main)
