"""What a power cut does to the parts that ClickHouse had written and not synced."""

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

_PART = re.compile(r"(?!tmp|delete_tmp)[^_]+_\d+_\d+_(?P<level>\d+)(_\d+)?")
_SYNCS = re.compile(r"fsync_after_insert = (1|true)")


def damage_parts(
    data: Path,
    database: str,
    tables: Sequence[str] | None,
    parts: int,
    seconds: float | None,
    vanish: bool,
    merged: bool,
) -> list[str]:
    """See `ClickHouseServer.power_cut`. The server must not be running."""
    since = 0 if seconds is None else time.time() - seconds
    damaged = []
    for table, folder in _unsynced_tables(data, database, tables):
        written = {part: _written_at(part) for part in folder.iterdir() if _is_part(part, merged)}
        recent = [part for part in written if written[part] >= since]
        for part in sorted(recent, key=written.__getitem__, reverse=True)[:parts]:
            if vanish:
                shutil.rmtree(part)
            else:
                _empty(part)
            damaged.append(f"{table}/{part.name}")
    return damaged


def _unsynced_tables(data: Path, database: str, tables: Sequence[str] | None) -> Iterator[tuple[str, Path]]:
    files = {unquote(file.stem): file for file in (data / "metadata" / database).glob("*.sql")}
    for table in sorted(files) if tables is None else tables:
        if table not in files:
            raise ValueError(f"there is no table {database}.{table}")
        definition = files[table].read_text()
        found = re.match(r"ATTACH TABLE \S+ UUID '([^']+)'", definition)
        if found and "MergeTree" in definition and not _SYNCS.search(definition):
            yield table, data / "store" / found[1][:3] / found[1]


def _is_part(folder: Path, or_merged: bool) -> bool:
    name = _PART.fullmatch(folder.name)
    return name is not None and (or_merged or name["level"] == "0")


def _written_at(part: Path) -> float:
    """Not the folder's own time, which ClickHouse sets."""
    return max((file.stat().st_mtime for file in part.iterdir()), default=0)


def _empty(part: Path) -> None:
    for file in [file for file in part.rglob("*") if file.is_file()]:
        # It may be a hard link to a file of an older part.
        file.unlink()
        file.touch()
