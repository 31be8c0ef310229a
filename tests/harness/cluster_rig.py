"""A rig on a cluster of replicas."""

from pathlib import Path

from harness.clickhouse import Database
from harness.kafka import Kafka
from harness.rig import EVENT_COLUMNS, TOTALS_COLUMNS, TOTALS_QUERY, Rig
from services import Cluster, Replica
from services.process import LOOPBACK


class _ClusterDatabase(Database):
    """Is on all servers of a cluster, and is reached through the first that runs."""

    def __init__(self, cluster: Cluster, name: str, replicated: bool) -> None:
        super().__init__(cluster.servers[0].url, name)
        self._cluster = cluster
        self._engine = f"Replicated('/databases/{name}', '{{shard}}', '{{replica}}')" if replicated else "Atomic"

    def create(self) -> None:
        self._post(f"CREATE DATABASE `{self.name}` ON CLUSTER {self._cluster.name} ENGINE = {self._engine}", {})

    def drop(self) -> None:
        for server in self._cluster.servers:
            if server.running:
                Database(server.url, self.name).drop()

    def _post(self, statement: str, params: dict[str, object]) -> bytes:
        url = next((server.url for server in self._cluster.servers if server.running), self.url)
        return Database(url, self.name)._post(statement, params)


class ClusterRig(Rig):
    """Its configs name the first server, unless given `via`. `db` is on the first server that runs."""

    def __init__(
        self, kafka: Kafka, cluster: Cluster, folder: Path, prefix: str = "test", replicated_database: bool = False
    ) -> None:
        self.cluster = cluster
        self._replicated_database = replicated_database
        # For a test's own DDL.
        self.on_cluster = "" if replicated_database else f"ON CLUSTER {cluster.name}"
        # The replicated table behind each Distributed one.
        self._local: dict[str, str] = {}
        super().__init__(kafka, cluster.servers[0].url, folder, prefix)

    def on(self, server: Replica) -> Database:
        return Database(server.url, self.name)

    def table(
        self,
        columns: str | None = None,
        name: str = "events",
        clauses: str = "",
        window: int | None = None,
        sharding_key: str = "",
    ) -> str:
        """A ReplicatedMergeTree on each shard, with ClickHouse's default settings. Its view is as `Rig.table`'s.

        With a `sharding_key`, NAME and NAME_totals are Distributed tables over NAME_local and NAME_local_totals.
        """
        local = f"{name}_local" if sharding_key else name
        settings = "" if window is None else f"SETTINGS replicated_deduplication_window = {window}"
        order = "" if "ORDER BY" in clauses else "ORDER BY tuple()"
        self.create(local, f"({columns or EVENT_COLUMNS}) ENGINE = ReplicatedMergeTree {order} {clauses} {settings}")
        if sharding_key:
            self.distribute(name, local, sharding_key)
        if not columns:
            engine = f"ReplicatedSummingMergeTree ORDER BY bucket {settings}"
            self.create(f"{local}_totals", f"({TOTALS_COLUMNS}) ENGINE = {engine}")
            self.create(f"{name}_view", f"TO {local}_totals AS {TOTALS_QUERY.format(local)}", "MATERIALIZED VIEW")
            if sharding_key:
                self.distribute(f"{name}_totals", f"{local}_totals", "bucket")
            self._summed.add(name)
        self.tables.append(name)
        return name

    def create(self, name: str, definition: str, kind: str = "TABLE") -> None:
        """On all servers."""
        self.db.sql(f"CREATE {kind} {name} {self.on_cluster} {definition}")

    def distribute(self, name: str, local: str, sharding_key: str) -> None:
        self.create(name, f"AS {local} ENGINE = Distributed({self.cluster.name}, {self.name}, {local}, {sharding_key})")
        self._local[name] = local

    def sync(self) -> None:
        """Waits until each server that runs has fetched what the others have."""
        for server in self.cluster.servers:
            if server.running:
                server.sync(self.name)

    def copies(self, table: str) -> list[str]:
        """Each reads the table from one running replica of every shard. Between them they read all that run."""
        shards = [[server for server in shard if server.running] for shard in self.cluster.shards]
        addresses = (
            ",".join(f"{LOOPBACK}:{shard[number % len(shard)].tcp_port}" for shard in shards if shard)
            for number in range(max(map(len, shards)))
        )
        return [f"remote('{each}', '{self.name}', '{self._local.get(table, table)}')" for each in addresses]

    def assert_exactly_once(self, table: str = "events", dead_letters: int = 0) -> None:
        """Holds of every running replica, once it has caught up."""
        self.sync()
        for rows, totals in zip(self.copies(table), self.copies(f"{table}_totals"), strict=True):
            self._assert_exactly_once(rows, totals if table in self._summed else None, dead_letters)

    def _database(self) -> Database:
        return _ClusterDatabase(self.cluster, self.name, self._replicated_database)
