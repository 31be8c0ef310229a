"""Two pipelines load one topic. A count can prove what landed for one, and the other may have to halt."""

from pathlib import Path
from typing import Any

from harness import Rig

PIPELINES = ("counted", "summed")
_COLUMNS = "id UInt64, amount UInt32, _partition Int32, _offset Int64"
_ORDER = "ORDER BY (_partition, _offset)"


def create(rig: Rig) -> None:
    # The first window is small, so that it does pass. The second never does.
    for name, window in zip(PIPELINES, (1000, 100_000), strict=True):
        rig.table(f"{_COLUMNS}, said String", name, f"PARTITION BY id % 3 {_ORDER}", window)
    rig.table(_COLUMNS, "copies", _ORDER)
    rig.db.sql("CREATE MATERIALIZED VIEW copy TO copies AS SELECT id, amount, _partition, _offset FROM counted")
    rig.table("part Int32, first Int64, events UInt64, total UInt64", "sums", window=100_000)
    rig.db.sql(
        "CREATE MATERIALIZED VIEW sum TO sums AS SELECT _partition AS part, min(_offset) AS first, "
        "count() AS events, sum(amount) AS total FROM summed GROUP BY part"
    )


def pipelines(rig: Rig, plugin: Path, max_rows: int, wire: str) -> dict[str, Any]:
    shared = {"topics": rig.topics, "block": {"max_wait": "300ms", "max_rows": max_rows, "format": wire}}
    return {
        "counted": {**shared, "tables": ["counted"], "plugin": "json"},
        "summed": {**shared, "tables": ["summed"], "plugin": plugin},
    }


def holders(pipeline: str, table: str) -> list[tuple[str, str, str, str]]:
    """Where the rows of one insert go: each table, with its partition and offset columns and a condition."""
    if table == "penstock_dead_letters":
        return [(table, "partition", "offset", f"pipeline = '{pipeline}'")]
    view = ("copies", "_partition", "_offset", "1") if pipeline == "counted" else ("sums", "part", "first", "1")
    return [(table, "_partition", "_offset", "1"), view]
