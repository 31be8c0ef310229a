"""One scenario's database, topics, config files, proxies and hosts."""

import contextlib
import itertools
import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import confluent_kafka
import yaml

from harness.clickhouse import Database
from harness.host import Host, Result, run_command
from harness.judge import DEAD_LETTERS, judge
from harness.kafka import Kafka, Topic
from harness.proxy import Fault, Moment, Proxy
from harness.waiting import PATIENCE, wait_until
from services import CACHE, Balancer

REPOSITORY = Path(__file__).parents[2]

EVENT_COLUMNS = "id UInt64, amount UInt32, _topic LowCardinality(String), _partition Int32, _offset Int64"
TOTALS_COLUMNS = "bucket UInt8, events UInt64, total UInt64"
TOTALS_QUERY = "SELECT id % 10 AS bucket, count() AS events, sum(amount) AS total FROM {} GROUP BY bucket"
WINDOW = "SETTINGS non_replicated_deduplication_window = 1000"
# For a config's `clickhouse`: keeps inserts out of the query log, so that it proves nothing.
UNLOGGED = {"settings": {"log_queries": 0}}

_TOP_LEVEL_KEYS = {
    "kafka",
    "clickhouse",
    "schema_registry",
    "http",
    "memory_limit",
    "threads",
    "cache_dir",
    "pipelines",
}
_SESSION_MS = 2000


def _merged(base: Any, changes: Any) -> Any:
    """Merges mappings key by key. None removes a key."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    merged = base | {key: _merged(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in merged.items() if value is not None}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(Topic, lambda dumper, topic: dumper.represent_str(topic.name))
_Dumper.add_representer(Proxy, lambda dumper, proxy: dumper.represent_str(proxy.url))
_Dumper.add_representer(Balancer, lambda dumper, balancer: dumper.represent_str(balancer.url))
_Dumper.add_multi_representer(Path, lambda dumper, path: dumper.represent_str(str(path)))


class Rig:
    """Has a random name, so that many can share the servers. `close` removes all that it made there."""

    def __init__(self, kafka: Kafka, url: str, folder: Path, prefix: str = "test") -> None:
        self.kafka = kafka
        self.url = url
        self.folder = folder
        self.name = f"{prefix}_{secrets.token_hex(4)}"
        self.db = self._database()
        # That of the default pipeline, which is named `events`.
        self.group = f"penstock.{self.name}.events"
        self.topics: list[Topic] = []
        self.tables: list[str] = []
        self.hosts: list[Host] = []
        self._summed: set[str] = set()
        self._proxies: list[Proxy] = []
        self._config_numbers = itertools.count(1)
        self.db.create()

    def topic(self, partitions: int = 1, config: Mapping[str, object] | None = None, name: str = "") -> Topic:
        """A new topic. Its name starts with the rig's."""
        topic = Topic(self.kafka, f"{self.name}.{name or len(self.topics)}", partitions, config)
        topic.create()
        self.topics.append(topic)
        return topic

    def table(self, columns: str | None = None, name: str = "events", clauses: str = "", window: int = 1000) -> str:
        """A MergeTree table that deduplicates. `clauses` are such as PARTITION BY.

        Without columns it fits `Topic.produce_events`, and has a summing view into NAME_totals.
        """
        settings = f"SETTINGS non_replicated_deduplication_window = {window}"
        order = "" if "ORDER BY" in clauses else "ORDER BY tuple()"
        self.db.sql(f"CREATE TABLE {name} ({columns or EVENT_COLUMNS}) ENGINE = MergeTree {order} {clauses} {settings}")
        if not columns:
            self.db.sql(
                f"CREATE TABLE {name}_totals ({TOTALS_COLUMNS}) ENGINE = SummingMergeTree ORDER BY bucket {settings}"
            )
            self.db.sql(f"CREATE MATERIALIZED VIEW {name}_view TO {name}_totals AS {TOTALS_QUERY.format(name)}")
            self._summed.add(name)
        self.tables.append(name)
        return name

    def proxy(self, url: str = "") -> Proxy:
        """A fault proxy in front of the rig's ClickHouse, or of `url`. Give it to `config` as `via`."""
        self._proxies.append(Proxy(url or self.url))
        return self._proxies[-1]

    def config(self, via: Proxy | Balancer | None = None, file: Path | None = None, **keys: Any) -> Path:
        """Writes a config: the rig's topics go through `json` into its tables, in a pipeline named `events`.

        `keys` are top-level keys or that pipeline's, and are merged in; None removes one. `pipelines` replaces it.
        """
        top = {key: keys.pop(key) for key in _TOP_LEVEL_KEYS & keys.keys()}
        pipeline = {"topics": self.topics, "tables": self.tables, "plugin": "json", "block": {"max_wait": "200ms"}}
        config = {
            "kafka": {"brokers": self.kafka.brokers, "options": self._short_session(top.get("kafka") or {})},
            # As for a server on another machine.
            "clickhouse": {"url": via or self.url, "database": self.name, "compression": "lz4"},
            "cache_dir": CACHE / "compiled",
            "pipelines": {} if "pipelines" in top else {"events": _merged(pipeline, keys)},
        }
        file = file or self.folder / f"penstock-{next(self._config_numbers)}.yaml"
        # A running host may be watching the file.
        draft = file.with_suffix(".new")
        draft.write_text(yaml.dump(_merged(config, top), Dumper=_Dumper, sort_keys=False))
        return draft.replace(file)

    def penstock(
        self,
        *arguments: object,
        code: int | None = 0,
        env: Mapping[str, str] | None = None,
        stdin: str | bytes = "",
        timeout: float = PATIENCE,
    ) -> Result:
        """Runs a command in the rig's folder, and requires this exit code unless it is None."""
        return run_command(*arguments, folder=self.folder, code=code, env=env, stdin=stdin, timeout=timeout)

    def report(self, *arguments: object, code: int = 0) -> Any:
        """What a command prints with `--json`."""
        return json.loads(self.penstock(*arguments, "--json", code=code).stdout)

    def load(self, config: Path | None = None, code: int | None = 0) -> Result:
        """`penstock run --until-caught-up`."""
        return self.penstock("run", config or self.config(), "--until-caught-up", code=code)

    def host(self, config: Path | None = None, *flags: str, env: Mapping[str, str] | None = None) -> Host:
        """Starts `penstock run` without waiting for it."""
        return self.start("run", config or self.config(), *flags, env=env)

    def start(self, command: str, config: Path, *flags: object, env: Mapping[str, str] | None = None) -> Host:
        """Starts a command, such as `dead-letters replay`, without waiting for it."""
        self.hosts.append(Host(f"host-{len(self.hosts) + 1}", self.folder, command, config, flags, env or {}))
        return self.hosts[-1].start()

    def crash_at(self, step: str, at: Moment, *flags: str, **keys: Any) -> Fault:
        """Starts a host with these config keys, and kills it at that step. The fault still holds what it had sent."""
        proxy = self.proxy()
        fault = proxy.hold(step, at, times=None)
        host = self.host(self.config(via=proxy, **keys), *flags)
        fault.wait()
        host.kill()
        return fault

    def status(self, config: Path, code: int = 0) -> Any:
        """What `penstock status` says of the config's only pipeline."""
        (pipeline,) = self.report("status", config, code=code)["pipelines"]
        return pipeline

    def count(self, table: str = "events") -> int:
        return int(self.db.value(f"SELECT count() FROM {table}"))

    def dead_letters(self) -> list[dict[str, Any]]:
        return self.db.dicts(f"SELECT * FROM {DEAD_LETTERS} ORDER BY topic, partition, offset")

    def wait_for_rows(self, at_least: int, table: str = "events", timeout: float = PATIENCE) -> None:
        wait_until(lambda: self.count(table) >= at_least, f"{at_least} rows in {table}", timeout)

    def wait_for_members(self, shares: list[int]) -> None:
        """Waits until the group's members have so many partitions each, from the fewest to the most."""
        wait_until(lambda: self.kafka.group_members(self.group) == shares, f"the partitions to be shared as {shares}")

    def wait_until_settled(self, group: str | None = None, timeout: float = PATIENCE) -> None:
        """Waits until the group's offsets, which follow the ledger, reach the topics' present ends."""
        for topic in self.topics:
            ends = topic.end_offsets()

            def settled(topic: Topic = topic, ends: dict[int, int] = ends) -> bool:
                offsets = topic.group_offsets(group or self.group)
                return all(offsets.get(partition, 0) >= end for partition, end in ends.items())

            wait_until(settled, f"{topic.name} to be settled up to {ends}", timeout)

    def assert_exactly_once(self, table: str = "events", dead_letters: int = 0) -> None:
        """Each committed record of the rig's topics is one row or one dead letter, and the summing view agrees."""
        self._assert_exactly_once(table, f"{table}_totals" if table in self._summed else None, dead_letters)

    def close(self, delete_topics: bool = True, drop_database: bool = True) -> None:
        for host in self.hosts:
            host.kill()
        while self._proxies:
            self._proxies.pop().close()
        if drop_database:
            self.db.drop()
        for topic in self.topics if delete_topics else ():
            # The scenario may have deleted it.
            with contextlib.suppress(confluent_kafka.KafkaException):
                topic.delete()

    def _database(self) -> Database:
        return Database(self.url, self.name)

    def _assert_exactly_once(self, table: str, totals: str | None, dead_letters: int) -> None:
        verdict = judge(self.db, self.topics, table)
        assert verdict.committed > 0, "the topics are empty"
        assert verdict.exactly_once, f"{table}: {verdict}"
        assert verdict.dead_letters == dead_letters, f"{verdict}; the first: {self.dead_letters()[:1]}"
        if totals:
            in_view = self.db.sql(f"SELECT sum(events), sum(total) FROM {totals}")
            in_table = self.db.sql(f"SELECT count(), sum(amount) FROM {table}")
            assert in_view == in_table, f"the view has {in_view}, the table {in_table}"

    def _short_session(self, kafka: Mapping[str, Any]) -> dict[str, str]:
        """So that a killed host's partitions move soon. Under the newer group protocol the broker decides."""
        if (kafka.get("options") or {}).get("group.protocol") == "consumer":
            return {}
        session = max(_SESSION_MS, self.kafka.shortest_session_ms)
        return {"session.timeout.ms": str(session), "heartbeat.interval.ms": "300"}
