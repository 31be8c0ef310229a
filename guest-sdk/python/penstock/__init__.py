"""The Penstock SDK for Python.

A plugin is a file `plugin.py` that defines `transform(record: Record, out: Output) -> None`. It may also define
`setup(config) -> None`, which runs before each chunk's first record; an exception there refuses the config.
"""

import dataclasses
import datetime
import decimal
import enum
import ipaddress
import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Literal

__all__ = ["Column", "Output", "Record", "Reject", "Table", "config", "count", "log", "lookup", "tables"]


class Reject(Exception):
    """Makes the record a dead letter with exactly this reason. Any other exception rejects it too."""


@dataclasses.dataclass(slots=True)
class Record:
    topic: str
    partition: int
    offset: int
    timestamp: int | None
    """Milliseconds since 1970."""
    key: bytes | None
    value: bytes | None
    """None is a tombstone."""
    headers: Sequence[tuple[str, bytes | None]]

    def text(self) -> str:
        """The value as UTF-8."""
        if self.value is None:
            raise Reject("the record is a tombstone")
        return self.value.decode("utf-8-sig")

    def json(self, **options: Any) -> Any:
        """The value as JSON. The options are those of `json.loads`, such as `parse_float=decimal.Decimal`."""
        try:
            return json.loads(self.text(), **options)
        except ValueError as error:
            raise Reject(f"the value is not JSON: {error}") from None

    def header(self, name: str) -> bytes | None:
        """The value of the last header of that name."""
        return next((value for found, value in reversed(self.headers) if found == name), None)


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    type_name: str
    has_default: bool


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[Column]


class Output:
    """Takes one record's rows."""

    def __init__(self) -> None:
        self._indexes: dict[str | None, int] = {}
        self._rows: list[tuple[int, bytes]] = []

    def emit(self, row: Mapping[str, Any], table: str | None = None) -> None:
        """Adds a row, by column name. `table` may be left out when the pipeline has only one."""
        if table not in self._indexes:
            self._indexes[table] = _find_table(table)
        line = _encode(row)
        if line[0] != "{":
            raise TypeError(f"a row is a dict of columns, not a {type(row).__name__}")
        self._rows.append((self._indexes[table], line.encode()))


def config() -> Any:
    """The pipeline's `config`."""
    return _running().config


def tables() -> Sequence[Table]:
    """The pipeline's tables, each with the columns that a plugin may fill."""
    return _running().tables


def lookup(name: str) -> bytes:
    """Bytes by name: `file:NAME`, `registry:PATH`, `zone:NAME` or `key:TABLE`. Raises LookupError if it has none."""
    from componentize_py_types import Err
    from wit_world.imports import host

    answers = _running().answers
    if name not in answers:
        try:
            answers[name] = host.lookup(name)
        except Err as error:
            raise LookupError(error.value) from None
    return answers[name]


def log(message: object, level: Literal["debug", "info", "warn", "error"] = "info") -> None:
    """Writes to the host's log, which is rate-limited."""
    from wit_world.imports import host

    _running()
    host.log(host.Level[level.upper()], _printable(message))


def count(name: str, amount: int = 1) -> None:
    """Adds to a counter in the pipeline's metrics."""
    name = _printable(name)
    total = _running().counters.get(name, 0) + amount
    if not isinstance(amount, int) or amount < 0 or total >= 2**64:
        raise ValueError("a counter grows by whole numbers")
    _instance.counters[name] = total


@dataclasses.dataclass
class _Instance:
    started: bool = False
    config: Any = None
    tables: Sequence[Table] = ()
    answers: dict[str, bytes] = dataclasses.field(default_factory=dict)
    counters: dict[str, int] = dataclasses.field(default_factory=dict)


_instance = _Instance()


def _running() -> _Instance:
    if not _instance.started:
        raise RuntimeError("the top level of a module runs at build time: call this from `setup` or `transform`")
    return _instance


def _find_table(name: str | None) -> int:
    """A name without its database serves too, if only one table has it."""
    names = [table.name for table in _instance.tables]
    if name in names:
        return names.index(name)
    alike = [index for index, known in enumerate(names) if name in (None, known.partition(".")[2])]
    if len(alike) == 1:
        return alike[0]
    problem = "the pipeline needs each row's table" if name is None else f"the pipeline has no table `{name}`"
    raise Reject(f"{problem}; it has {', '.join(names)}")


def _printable(message: object) -> str:
    """A lone surrogate cannot cross to the host."""
    return str(message).encode(errors="backslashreplace").decode()


def _to_json(value: object) -> object:
    match value:
        case datetime.date() | datetime.time():
            return value.isoformat()
        case decimal.Decimal():
            return format(value, "f")
        case uuid.UUID() | ipaddress.IPv4Address() | ipaddress.IPv6Address():
            return str(value)
        case bytes() | bytearray():
            return value.decode()
        case enum.Enum():
            return value.value
        case Mapping():
            return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"a row cannot hold a value of type {type(value).__name__}")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_to_json).encode
