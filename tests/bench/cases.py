"""Each case adds its races, and how they stand against the targets, to the results."""

import contextlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from bench import languages, latency, loaders, many, otlp, quorum, shift, unique, workloads
from bench.bed import Backlog, Bed
from bench.race import Race, measure, race
from bench.workloads import EVENTS, LARGE, Workload
from harness import wait_until
from harness.host import peak_memory

DEFAULT_EVENTS = 5_000_000
START_ROWS = 1000
PENSTOCK = "Penstock"
_MEMORY_LIMIT_MIB = 256
_STALL_SECONDS = 10


@dataclass(frozen=True)
class Target:
    measure: str
    value: float
    bound: float
    unit: str = ""
    is_minimum: bool = False

    @property
    def is_met(self) -> bool:
        return self.value >= self.bound if self.is_minimum else self.value <= self.bound


@dataclass
class Bench:
    bed: Bed
    events: int
    rounds: int
    races: list[Race] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    quorums: dict[str, quorum.Runs] = field(default_factory=dict)

    def scaled(self, amount: int) -> int:
        """What stands for this amount of a run at the default size."""
        return max(amount * self.events // DEFAULT_EVENTS, 1)

    def race(self, name: str, source: Backlog, entries: dict[str, tuple[loaders.Loader, Backlog]]) -> Race:
        self.races.append(race(self.bed, name, source, entries, self.rounds))
        return self.races[-1]

    def aim_for_cpu(self, result: Race, ours: str, theirs: str, bound: float) -> None:
        ratio = result.median(ours).cpu / result.median(theirs).cpu
        self.targets.append(Target(f"CPU on {result.name}: {ours} / {theirs}", ratio, bound))


def _start(bench: Bench) -> None:
    """What a run costs with next to no rows: with these, microseconds per row are milliseconds per run."""
    with bench.bed.backlog(EVENTS, START_ROWS) as backlog:
        entries = {PENSTOCK: loaders.penstock(), "at least once": loaders.penstock(delivery="at-least-once")}
        bench.race("start and stop", backlog, {label: (loader, backlog) for label, loader in entries.items()})


def _events(bench: Bench) -> None:
    entries = {
        PENSTOCK: loaders.penstock(),
        "at least once": loaders.penstock(delivery="at-least-once"),
        "with lz4 inserts": loaders.penstock({"clickhouse": {"compression": "lz4"}}),
        "floor": loaders.floor,
        "forwarding": loaders.forwarding,
        "Kafka engine": loaders.kafka_engine,
    }
    with bench.bed.backlog(EVENTS, bench.events) as backlog:
        result = bench.race("events", backlog, {label: (loader, backlog) for label, loader in entries.items()})
    for other, bound in (("Kafka engine", 0.2), ("forwarding", 0.6), ("floor", 1.5), ("at least once", 1.05)):
        bench.aim_for_cpu(result, PENSTOCK, other, bound)


def _shape(name: str, workload: Workload, rows: int, bound: float) -> Callable[[Bench], None]:
    def case(bench: Bench) -> None:
        entries = {PENSTOCK: loaders.penstock(), "floor": loaders.floor, "forwarding": loaders.forwarding}
        with bench.bed.backlog(workload, bench.scaled(rows)) as backlog:
            result = bench.race(name, backlog, {label: (loader, backlog) for label, loader in entries.items()})
        bench.aim_for_cpu(result, PENSTOCK, "forwarding", bound)

    return case


def _variants(bench: Bench, name: str, variants: dict[str, Workload]) -> Race:
    """Penstock on the same events, kept in different ways. The first way is JSON."""
    with contextlib.ExitStack() as topics:
        backlogs = [topics.enter_context(bench.bed.backlog(workload, bench.events)) for workload in variants.values()]
        entries = {label: (loaders.penstock(), backlog) for label, backlog in zip(variants, backlogs, strict=True)}
        return bench.race(name, backlogs[0], entries)


def _formats(bench: Bench) -> None:
    result = _variants(bench, "formats", {"json": EVENTS, "avro": workloads.AVRO, "protobuf": workloads.PROTOBUF})
    bench.aim_for_cpu(result, "avro", "json", 1)
    bench.aim_for_cpu(result, "protobuf", "json", 1)


def _script(bench: Bench) -> None:
    result = _variants(bench, "script", {"without": EVENTS, "three steps": workloads.SCRIPTED})
    rate = 1e6 / result.median("three steps").loader_cpu
    bench.targets.append(Target("Records per second of the host's CPU, with a script", rate, 200_000, is_minimum=True))


def _partitions(bench: Bench) -> None:
    result = _variants(bench, "partitions", {f"{n:,}": replace(EVENTS, partitions=n) for n in (16, 1, 1000)})
    for count, bound in (("1", 0.8), ("1,000", 0.85)):
        ratio = result.median(count).rows_per_second / result.median("16").rows_per_second
        bench.targets.append(Target(f"Rows per second by partitions: {count} / 16", ratio, bound, is_minimum=True))


def _columns(bench: Bench) -> None:
    for name, one_in, rows in (("dense", 1, 50_000), ("mostly absent", 20, 100_000)):
        costs = []
        for columns in (200, 2000):
            with bench.bed.backlog(workloads.wide(columns, one_in), bench.scaled(rows)) as backlog:
                result = bench.race(f"{columns:,} columns, {name}", backlog, {PENSTOCK: (loaders.penstock(), backlog)})
            costs.append(result.median(PENSTOCK))
        few, many = costs
        for side, ratio in (("host", many.loader_cpu / few.loader_cpu), ("server", many.server_cpu / few.server_cpu)):
            bench.targets.append(Target(f"The {side}'s CPU on columns, {name}: 2,000 / 200", ratio, 10))


def _latency(bench: Bench) -> None:
    bed, topic = bench.bed, bench.bed.rig.topic(EVENTS.partitions)
    with bed.table(EVENTS) as table:
        config = loaders.config(bed, EVENTS, topic, table, {}, **latency.KEYS)
        waits = latency.measure(bed, bed.rig, config, topic, table, bench.scaled(20 * latency.RATE))
    cuts = statistics.quantiles(waits, n=100)
    bench.targets.append(Target(f"Produce to queryable, p99 (the median is {cuts[49]:.0f} ms)", cuts[98], 350, " ms"))


def _memory(bench: Bench) -> None:
    bed, limit = bench.bed, {"memory_limit": f"{_MEMORY_LIMIT_MIB}MiB"}
    backlog_bytes = bench.scaled(10 * _MEMORY_LIMIT_MIB << 20)

    def note(case: str, peak_bytes: float) -> None:
        bench.targets.append(Target(f"Peak memory: {case}", peak_bytes / 2**20, _MEMORY_LIMIT_MIB, " MiB"))

    def drain(what: str, backlog: Backlog) -> None:
        with bed.table(backlog.workload) as table:
            cost = measure(bed, loaders.penstock(limit), backlog, table)
            (found,) = bed.rig.db.sql(f"SELECT count(), sum(id) FROM {table}")
        if found != (backlog.rows, sum(range(backlog.rows))):
            raise AssertionError(f"of {backlog.rows:,} {what}, the count and the sum of ids are {found}")
        note(f"{backlog.bytes / 2**20:,.0f} MiB of {what}", cost.peak_bytes)

    with bed.backlog(EVENTS, backlog_bytes // 348 + 1) as backlog:
        drain("events", backlog)
        with bed.table(EVENTS) as table:
            host = bed.rig.host(loaders.config(bed, EVENTS, backlog.topic, table, limit))
            wait_until(lambda: bed.rig.count(table), "the first block")
            bed.clickhouse.freeze()
            time.sleep(_STALL_SECONDS)
            bed.clickhouse.thaw()
            bed.rig.wait_for_rows(backlog.rows // 2, table)
            note(f"ClickHouse frozen for {_STALL_SECONDS} s, and then thawed", peak_memory(host.pid))
            host.stop()
    with bed.backlog(LARGE, bench.scaled(1000)) as backlog:
        drain("1 MB messages", backlog)
    for name, (size, count) in shift.SHAPES.items():
        peak = max(shift.peak_bytes(bed, codec, bench.scaled(count), size) for codec in shift.CODECS)
        case = f"Peak memory: small records, then messages of {name}, with the worst codec"
        bench.targets.append(Target(case, peak / 2**20, shift.LIMIT_MIB, " MiB"))


def _unique(bench: Bench) -> None:
    bench.races.append(result := unique.compare_scopes(bench.bed, bench.events, bench.rounds))
    bench.aim_for_cpu(result, "scope: partition", "without", 1.25)
    bench.aim_for_cpu(result, "scope: table", "without", 1.6)


def _many_ids(bench: Bench) -> None:
    bench.races.append(result := unique.compare_windows(bench.bed, bench.events, bench.rounds))
    fewer, more = result.runs
    bench.aim_for_cpu(result, more, fewer, 1.2)


def _otlp(bench: Bench) -> None:
    bench.races.append(result := otlp.compare(bench.bed, bench.scaled(500_000), bench.rounds))
    ratio = result.median(otlp.OURS).loader_cpu / result.median(otlp.THEIRS).loader_cpu
    bench.targets.append(Target(f"The loader's own CPU on {result.name}: {otlp.OURS} / {otlp.THEIRS}", ratio, 0.5))


def _languages(bench: Bench) -> None:
    for name, speed in languages.measure(bench.rounds).items():
        what = f"Records per second of CPU, for the example `{name}`"
        bench.targets.append(Target(what, speed, languages.TARGETS[name], "/s", is_minimum=True))


def _quorum(bench: Bench) -> None:
    bench.quorums = quorum.compare(bench.bed, bench.scaled(3_000_000), bench.scaled(8 * latency.RATE), bench.rounds)


def _many(figures: Callable[[Bench], list[many.Figure]]) -> Callable[[Bench], None]:
    return lambda bench: bench.targets.extend(Target(*figure) for figure in figures(bench))


DEFAULT_CASES: dict[str, Callable[[Bench], None]] = {
    "start": _start,
    "events": _events,
    "latency": _latency,
    "untidy": _shape("untidy JSON", workloads.UNTIDY, DEFAULT_EVENTS, 0.75),
    "flights": _shape("flights", workloads.FLIGHTS, 15 * 336_776, 0.6),
    "wide": _shape("100 columns", workloads.wide(100), 1_000_000, 0.6),
    "formats": _formats,
    "script": _script,
    "columns": _columns,
    "idle": _many(lambda bench: many.idle(bench.bed)),
    "pipelines": _many(lambda bench: many.pipelines(bench.bed, bench.rounds)),
    "tables": _many(lambda bench: many.tables(bench.bed, bench.rounds)),
    "memory": _memory,
    "unique": _unique,
    # Last, as its thousands of ledger rows slow each later start.
    "partitions": _partitions,
}
CASES = DEFAULT_CASES | {"quorum": _quorum, "many-ids": _many_ids, "otlp": _otlp, "languages": _languages}
