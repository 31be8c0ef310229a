"""Compares each table, view and set of dead letters with what Kafka holds. It is frugal, as runs are large."""

import array
import collections
from dataclasses import dataclass, field

from chaos import tables
from chaos.load import POISON, amount_of
from harness import Rig

_GOOD, _POISONOUS = 1, 2


@dataclass
class Verdict:
    records: int = 0
    dead_letters: int = 0
    lost: collections.Counter[str] = field(default_factory=collections.Counter)
    # Also counts rows that should not be there at all.
    doubled: collections.Counter[str] = field(default_factory=collections.Counter)
    wrong_sums: list[str] = field(default_factory=list)


def judge(rig: Rig) -> Verdict:
    verdict, topic = Verdict(), rig.topics[0]
    kinds = {partition: bytearray(end) for partition, end in topic.end_offsets().items()}
    totals = collections.Counter[int]()
    for message in topic.read():
        value, partition = message.value(), message.partition()
        kinds[partition][message.offset()] = _POISONOUS if value == POISON else _GOOD
        totals[partition] += 0 if value == POISON else amount_of(value)

    for partition, expected in kinds.items():
        verdict.records += len(expected) - expected.count(0)
        verdict.dead_letters += expected.count(_POISONOUS)
        for table in (*tables.PIPELINES, "copies"):
            _compare(rig, verdict, table, f"_offset FROM {table} WHERE _partition = {partition}", expected, _GOOD)
        for name in tables.PIPELINES:
            letters = f"offset FROM penstock_dead_letters WHERE partition = {partition} AND pipeline = '{name}'"
            _compare(rig, verdict, f"dead letters of {name}", letters, expected, _POISONOUS)
        in_view = rig.db.sql(f"SELECT sum(events), sum(total) FROM sums WHERE part = {partition}")[0]
        if in_view != (in_kafka := (expected.count(_GOOD), totals[partition])):
            verdict.wrong_sums.append(f"partition {partition}: the view has {in_view}, Kafka {in_kafka}")
    return verdict


def _compare(rig: Rig, verdict: Verdict, name: str, offsets: str, expected: bytearray, kind: int) -> None:
    unseen = expected.copy()
    for offset in array.array("q", rig.db.raw(f"SELECT {offsets} FORMAT RowBinary")):
        if offset < len(unseen) and unseen[offset] == kind:
            unseen[offset] = 0
        else:
            verdict.doubled[name] += 1
    verdict.lost.update({name: lost} if (lost := unseen.count(kind)) else {})
