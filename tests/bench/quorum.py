"""What waiting for a second copy costs: the default against `insert_quorum: 0`, on one shard of two replicas."""

import contextlib
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import latency
from bench.bed import Backlog, Bed, say
from bench.workloads import EVENTS
from harness import ClusterRig, Topic
from harness.host import binary
from services import Stack

_SETTINGS: dict[str, dict[str, Any]] = {"default": {}, "insert_quorum: 0": {"settings": {"insert_quorum": 0}}}


@dataclass
class Runs:
    rows_per_second: list[float] = field(default_factory=list)
    # In milliseconds, for each row of all rounds.
    latencies: list[float] = field(default_factory=list)

    def percentile(self, number: int) -> float:
        return statistics.quantiles(self.latencies, n=100)[number - 1]


def compare(bed: Bed, backlog_rows: int, streamed_rows: int, rounds: int) -> dict[str, Runs]:
    """The host inserts on the first replica, and queries read from it."""
    results = {label: Runs() for label in _SETTINGS}
    with Stack() as stack, bed.backlog(EVENTS, backlog_rows) as backlog:
        cluster = stack.add_cluster(shards=1, session_seconds=30, keeper_relays=False)
        stack.start()
        rig = ClusterRig(bed.rig.kafka, cluster, stack.home, prefix="bench")
        with contextlib.closing(rig):
            # So that no run pays for making Penstock's own tables.
            with _table(rig) as table:
                rig.penstock("check", _config(rig, backlog.topic, table, {}))
            for number in range(rounds):
                for label in reversed(_SETTINGS) if number % 2 else _SETTINGS:
                    runs, clickhouse = results[label], _SETTINGS[label]
                    runs.rows_per_second.append(_drain(bed, rig, backlog, clickhouse))
                    runs.latencies += _stream(bed, rig, streamed_rows, clickhouse)
                    say(f"  quorum, {label}: {runs.rows_per_second[-1]:,.0f} rows/s")
    return results


@contextlib.contextmanager
def _table(rig: ClusterRig) -> Iterator[str]:
    """It never merges, as `Bed.table`."""
    name = rig.table(EVENTS.structure, f"rows_{len(rig.tables)}", f"ORDER BY {EVENTS.order}")
    rig.db.sql(f"ALTER TABLE {name} {rig.on_cluster} MODIFY SETTING max_replicated_merges_in_queue = 0")
    yield name
    rig.db.sql(f"DROP TABLE {name} {rig.on_cluster} SYNC")


def _config(rig: ClusterRig, topic: Topic, table: str, clickhouse: dict[str, Any], **keys: Any) -> Path:
    pipelines = {table: {"topics": [topic], "tables": [table], **EVENTS.plugin, **keys}}
    return rig.config(pipelines=pipelines, kafka={"options": None}, clickhouse={"compression": None, **clickhouse})


def _drain(bed: Bed, rig: ClusterRig, backlog: Backlog, clickhouse: dict[str, Any]) -> float:
    with _table(rig) as table:
        began = time.monotonic()
        bed.run([binary(), "run", _config(rig, backlog.topic, table, clickhouse), "--until-caught-up"])
        seconds = time.monotonic() - began
        rig.sync()
        for server in rig.cluster.servers:
            (found,) = rig.on(server).sql(f"SELECT count(), sum(id) FROM {table}")
            if found != (backlog.rows, sum(range(backlog.rows))):
                raise AssertionError(f"of {backlog.rows:,} events, {server.replica} has a count and sum of {found}")
    return backlog.rows / seconds


def _stream(bed: Bed, rig: ClusterRig, rows: int, clickhouse: dict[str, Any]) -> list[float]:
    topic = rig.topic(EVENTS.partitions)
    with _table(rig) as table:
        return latency.measure(bed, rig, _config(rig, topic, table, clickhouse, **latency.KEYS), topic, table, rows)
