"""From when a row is due at the producer to when a count that includes it is answered."""

import itertools
import subprocess
import time
from pathlib import Path
from typing import Any

from bench.bed import TIME_LIMIT, Bed
from bench.workloads import EVENTS
from harness import Rig, Topic

RATE = 10_000
# For the pipeline's config.
KEYS: dict[str, Any] = {"block": {"max_wait": "200ms"}}


def measure(bed: Bed, rig: Rig, config: Path, topic: Topic, table: str, rows: int) -> list[float]:
    """Milliseconds for each row. The topic and the table must be empty."""
    host = rig.host(config)
    host.wait_for("pipeline running")
    topic.produce([{}] * topic.partitions)
    rig.wait_for_rows(topic.partitions, table)
    deadline, loaded, counted_at = time.monotonic() + TIME_LIMIT, 0, dict[int, float]()
    with subprocess.Popen(bed.produce(EVENTS, topic, rows, f"--rate={RATE}"), stdout=subprocess.DEVNULL):
        while loaded < rows + topic.partitions:
            if time.monotonic() > deadline or not host.running:
                raise TimeoutError(f"only {loaded:,} rows arrived:\n{host.log_tail()}")
            time.sleep(0.02)
            loaded = rig.count(table)
            counted_at.setdefault(loaded, time.time() * 1000)
    host.stop()
    parts = rig.db.column(
        f"SELECT groupArray(toUnixTimestamp64Milli(ts)) FROM {table} GROUP BY _block_number ORDER BY _block_number"
    )
    waits: list[float] = []
    for dues, count in zip(parts, itertools.accumulate(map(len, parts)), strict=True):
        seen_at = min(moment for counted, moment in counted_at.items() if counted >= count)
        waits += [seen_at - due for due in dues if due]
    if len(waits) != rows:
        raise AssertionError(f"{len(waits):,} rows arrived, not {rows:,}")
    return waits
