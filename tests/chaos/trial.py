"""One chaos run, from starting its own servers to the verdict."""

import collections
import contextlib
import multiprocessing
import time
from dataclasses import dataclass
from pathlib import Path

from chaos import load, tables
from chaos.faults import Faults
from chaos.halts import Halts
from chaos.verdict import Verdict, judge
from harness import Kafka, Proxy, Rig, wait_until
from plugins import hostile, install
from services import Stack

_PARTITIONS = 6
_HOSTS = 3
_SECONDS_PER_FAULT = 1.5
# Spread over the run, but with time to load in between.
_SERVER_KILLS = 8
_LEAST_SECONDS_PER_SERVER_KILL = 40
_RECOVERY_SECONDS = 600
# Each plugin version, with how many seconds of records fit in its blocks, and its wire format.
_VERSIONS = ((1, 20, "native"), (2, 8, "arrow"))
_EVENTS = {"finishing a pending block": "takeovers", "found proof": "proofs", "fenced": "fencings"}


@dataclass
class Outcome:
    seed: int
    faults: collections.Counter[str]
    events: collections.Counter[str]
    due_halts: int
    undue_halts: list[str]
    loaded_under_faults: int
    verdict: Verdict

    @property
    def is_right(self) -> bool:
        faults = (self.undue_halts, self.verdict.lost, self.verdict.doubled, self.verdict.wrong_sums)
        return self.verdict.records > 0 and not any(faults)

    def __str__(self) -> str:
        verdict = self.verdict
        lines = [
            f"Seed {self.seed}: {self.faults.total()} faults",
            *(f"  {count:5} {name}" for name, count in self.faults.most_common()),
            "The hosts logged " + ", ".join(f"{self.events[name]} {name}" for name in _EVENTS.values()),
            f"{self.due_halts} halts were due, and {len(self.undue_halts)} were not",
            *(f"  {halt}" for halt in self.undue_halts),
            f"{verdict.records:,} committed records, {verdict.dead_letters} of them poisonous; "
            f"both pipelines had loaded {self.loaded_under_faults:,} when the faults stopped",
            f"{verdict.lost.total()} lost, {verdict.doubled.total()} doubled, {len(verdict.wrong_sums)} wrong sums",
            *(f"  {count} lost from {name}" for name, count in verdict.lost.items()),
            *(f"  {count} doubled in {name}" for name, count in verdict.doubled.items()),
            *(f"  {wrong}" for wrong in verdict.wrong_sums),
        ]
        return "\n".join(lines)


def run_trial(folder: Path, seed: int, seconds: float, rate: int) -> Outcome:
    plugins = {edition: install(folder / f"edition-{edition}.wasm", hostile(edition)) for edition, _, _ in _VERSIONS}
    with Stack() as stack, contextlib.ExitStack() as cleanup:
        zookeeper, kafka = stack.add_zookeeper(), stack.add_kafka()
        clickhouse = stack.add_clickhouse(zookeeper)
        stack.start()
        rig = Rig(Kafka(kafka.brokers, {"log_level": 0}), clickhouse.url, folder, prefix="chaos")
        cleanup.callback(rig.close, delete_topics=False, drop_database=False)
        proxy = cleanup.enter_context(contextlib.closing(Proxy(clickhouse.url, remember=1)))
        topic = rig.topic(_PARTITIONS)
        tables.create(rig)
        versions = [tables.pipelines(rig, plugins[edition], span * rate, wire) for edition, span, wire in _VERSIONS]
        configs = [rig.config(via=proxy, pipelines=pipelines) for pipelines in versions]
        hosts = [rig.host(configs[number % len(configs)]) for number in range(_HOSTS)]
        hosts[0].wait_for("pipeline running", count=len(tables.PIPELINES))

        processes = multiprocessing.get_context("spawn")
        stop = processes.Event()
        arguments = (kafka.brokers, topic.name, _PARTITIONS, rate, seed, stop)
        producer = processes.Process(target=load.produce, args=arguments)
        producer.start()
        cleanup.callback(producer.kill)

        faults = Faults(seed, hosts, configs, [clickhouse, zookeeper, kafka], proxy)
        halts = Halts(rig, rig.config(pipelines=versions[0]))
        _rage(faults, halts, seconds)
        loaded = min(rig.count(table) for table in tables.PIPELINES)
        stop.set()
        producer.join(_RECOVERY_SECONDS)
        if producer.exitcode != 0:
            raise ChildProcessError(f"the producer did not end well: {producer.exitcode}")

        def is_settled() -> bool:
            faults.mend()
            halts.attend(faults.clickhouse_kills)
            return bool(halts.undue) or _is_settled(rig)

        wait_until(is_settled, "both pipelines to catch up", _RECOVERY_SECONDS)
        events = collections.Counter(
            {name: sum(host.log().count(text) for host in hosts) for text, name in _EVENTS.items()}
        )
        return Outcome(seed, faults.counts(), events, len(halts.due), halts.undue, loaded, judge(rig))


def _rage(faults: Faults, halts: Halts, seconds: float) -> None:
    """The time that a server takes to start does not count."""
    rounds = int(seconds / _SECONDS_PER_FAULT)
    kill_every = max(rounds // _SERVER_KILLS, int(_LEAST_SECONDS_PER_SERVER_KILL / _SECONDS_PER_FAULT))
    for number in range(rounds):
        if halts.undue:
            break
        if number % kill_every == kill_every // 2:
            print(f"{number / rounds:4.0%}: {faults.counts().total()} faults, {len(halts.due)} halts", flush=True)
            faults.kill_server()
        faults.strike()
        time.sleep(_SECONDS_PER_FAULT)
        faults.mend()
        halts.attend(faults.clickhouse_kills)
    faults.mend(everything=True)


def _is_settled(rig: Rig) -> bool:
    topic = rig.topics[0]
    ends = topic.end_offsets()
    return all(topic.group_offsets(f"penstock.{rig.name}.{name}") == ends for name in tables.PIPELINES)
