"""Plays the operator: checks that each halt was due, and ends it without adding or hiding a fault."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chaos import tables
from harness import ClickHouseError, Host, Rig


class AnyHalt:
    """For a cluster, whose tokens outlast a crash: no halt is due. Reads the logs, as the ledger may not answer."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self.due: set[tuple[str, int]] = set()
        self.undue: list[str] = []
        self._read = dict.fromkeys(hosts, 0)

    def attend(self, _: Sequence[float]) -> None:
        for host, start in self._read.items():
            with host.log_file.open("rb") as log:
                log.seek(start)
                whole_lines = b"".join(log.read().rpartition(b"\n")[:2])
            self._read[host] += len(whole_lines)
            lines = whole_lines.decode(errors="replace").splitlines()
            self.undue += [f"{host.name}: {line}" for line in lines if "pipeline halted" in line]


@dataclass
class Halts:
    rig: Rig
    config: Path
    due: set[tuple[str, int]] = field(default_factory=set)
    undue: list[str] = field(default_factory=list)

    def attend(self, clickhouse_kills: Sequence[float]) -> None:
        """Does nothing while a server is down."""
        try:
            rows = {key: json.loads(state) for key, state in self.rig.db.sql("SELECT key, state FROM penstock_ledger")}
            for pipeline in tables.PIPELINES:
                if halt := rows.get(f"{self.rig.name}/{pipeline}", {}).get("halt"):
                    self._end(pipeline, halt, rows, clickhouse_kills)
        except (ClickHouseError, OSError):
            return

    def _end(self, pipeline: str, halt: dict[str, Any], rows: dict[str, Any], kills: Sequence[float]) -> None:
        shares = {key: row for key, row in rows.items() if row.get("pending", {}).get("token") == halt.get("token", "")}
        plans = [row["pending"]["plan"] for row in shares.values() if "plan" in row["pending"]]
        if halt["kind"] == "unsure" and not plans:
            return
        unlanded = [target for plan in plans for target in plan["targets"] if target["course"] != "landed"]
        # The only excuse: ClickHouse was killed after the block's baseline, so it may have a token without its rows.
        since = min((target["baseline"]["server_time"] for target in unlanded), default=float("inf"))
        if halt["kind"] != "unsure" or not any(kill >= since for kill in kills):
            self.undue.append(f"{pipeline}: {halt}")
            return
        self.due.add((halt["token"], len(kills)))
        ranges = [(int(key.rpartition("/")[2]), row["next"], row["pending"]["end"]) for key, row in shares.items()]
        for target in unlanded:
            for holder in tables.holders(pipeline, target["body"].partition(".")[2]):
                self._remove(*holder, ranges)
        self.rig.penstock("resolve", self.config, "--pipeline", pipeline, "--replay", "--yes", code=None)

    def _remove(self, table: str, partition: str, offset: str, scope: str, ranges: list[tuple[int, int, int]]) -> None:
        within = " OR ".join(f"({partition} = {n} AND {offset} >= {a} AND {offset} < {b})" for n, a, b in ranges)
        rows = f"{table} WHERE {scope} AND ({within})"
        if self.rig.db.value(f"SELECT count() - uniqExact({partition}, {offset}) FROM {rows}"):
            self.undue.append(f"{table} already had rows of a halted block twice: {ranges}")
        self.rig.db.sql(f"DELETE FROM {rows}")
