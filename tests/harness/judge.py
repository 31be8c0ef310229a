"""Compares what Kafka holds with what ClickHouse holds."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass

from harness.clickhouse import Database
from harness.kafka import Topic

DEAD_LETTERS = "penstock_dead_letters"

# Topic, partition and offset.
Position = tuple[str, int, int]


@dataclass(frozen=True)
class Verdict:
    committed: int
    dead_letters: int
    lost: list[Position]
    doubled: list[Position]
    # In ClickHouse, but not among Kafka's committed records.
    stray: list[Position]

    @property
    def exactly_once(self) -> bool:
        return not (self.lost or self.doubled or self.stray)

    def __str__(self) -> str:
        faults = {"lost": self.lost, "doubled": self.doubled, "stray": self.stray}
        told = (
            f"{len(found)} {name}" + (f" from {found[0]} to {found[-1]}" if found else "")
            for name, found in faults.items()
        )
        return f"{self.committed} committed records, {self.dead_letters} dead letters: {', '.join(told)}"


def judge(database: Database, topics: Sequence[Topic], table: str, dead_letters: str = DEAD_LETTERS) -> Verdict:
    """Expects one row or one dead letter for each record. The table needs `_topic` only if there are several topics."""
    committed: set[Position] = set()
    found: collections.Counter[Position] = collections.Counter()
    dead = 0
    for topic in topics:
        committed.update((topic.name, message.partition(), message.offset()) for message in topic.read())
        where = "WHERE _topic = {topic:String}" if len(topics) > 1 else ""
        rows = database.sql(f"SELECT _partition, _offset FROM {table} {where}", topic=topic.name)
        if database.has(dead_letters):
            query = f"SELECT partition, offset FROM {dead_letters} WHERE topic = {{topic:String}}"
            letters = database.sql(query, topic=topic.name)
            dead += len(letters)
            rows += letters
        found.update((topic.name, partition, offset) for partition, offset in rows)
    return Verdict(
        committed=len(committed),
        dead_letters=dead,
        lost=sorted(committed - found.keys()),
        doubled=sorted(position for position, copies in found.items() if copies > 1),
        stray=sorted(found.keys() - committed),
    )
