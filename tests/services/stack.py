"""Servers that are started and stopped together."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from services.balancer import Balancer
from services.clickhouse import ClickHouseServer
from services.cluster import Cluster, Replica
from services.given import given_addresses
from services.install import CACHE
from services.kafka import KafkaServer
from services.server import Server
from services.zookeeper import ZooKeeperServer

_S = TypeVar("_S", bound=Server)
_RUN = CACHE / "run"


def _delete_abandoned_data() -> None:
    """That of stacks whose owner was killed."""
    for home in _RUN.glob("pid-*"):
        try:
            os.kill(int(home.name.split("-")[1]), 0)
        except ProcessLookupError:
            shutil.rmtree(home, ignore_errors=True)
        except PermissionError:
            pass


class Stack:
    """Add servers, then `start` them. Leaving the `with` block ends them and deletes their data."""

    def __init__(self) -> None:
        _RUN.mkdir(parents=True, exist_ok=True)
        _delete_abandoned_data()
        self.home = Path(tempfile.mkdtemp(prefix=f"pid-{os.getpid()}-", dir=_RUN))
        self.servers: list[Server] = []

    def add_kafka(self, **options: Any) -> KafkaServer:
        return self.add(KafkaServer(self.new_home("kafka"), **options))

    def add_zookeeper(self) -> ZooKeeperServer:
        return self.add(ZooKeeperServer(self.new_home("zookeeper")))

    def add_clickhouse(self, zookeeper: ZooKeeperServer | None, **options: Any) -> ClickHouseServer:
        return self.add(ClickHouseServer(self.new_home("clickhouse"), zookeeper, **options))

    def add_shards(self, cluster: str, count: int, zookeeper: ZooKeeperServer | None) -> list[ClickHouseServer]:
        """ClickHouse servers that know each other as the shards of `cluster`."""
        shards = [self.add_clickhouse(zookeeper) for _ in range(count)]
        for shard in shards:
            shard.clusters[cluster] = shards
        return shards

    def add_cluster(self, shards: int = 2, replicas: int = 2, **options: Any) -> Cluster:
        """Real replicas and their Keeper. The options are those of `Cluster` and of `ClickHouseServer`."""
        zookeeper = self.add_zookeeper()
        cluster = Cluster(self.new_home("cluster"), zookeeper, shards, replicas, **options)
        self.servers += [server.keeper_relay for server in cluster.servers if server.keeper_relay]
        self.servers += cluster.servers
        return cluster

    def add_balancer(self, servers: Sequence[ClickHouseServer]) -> Balancer:
        """Over their HTTP ports."""
        return self.add(Balancer(self.new_home("balancer"), [server.http_port for server in servers]))

    def add(self, server: _S) -> _S:
        self.servers.append(server)
        return server

    def new_home(self, name: str) -> Path:
        return self.home / f"{name}-{len(self.servers)}"

    def start(self) -> None:
        """Starts all that are not running, side by side."""
        stopped = [server for server in self.servers if not server.running]
        # A replica that finds no Keeper at its start waits seconds before it looks again.
        replicas: list[Server] = [server for server in stopped if isinstance(server, Replica)]
        for group in [server for server in stopped if server not in replicas], replicas:
            for server in group:
                server.launch()
            for server in group:
                server.wait_until_ready()

    def close(self) -> None:
        for server in reversed(self.servers):
            server.kill()
        shutil.rmtree(self.home, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextlib.contextmanager
def servers() -> Iterator[dict[str, str]]:
    """Gives KAFKA_BROKERS and CLICKHOUSE_URL, and runs a server for each that the environment does not set."""
    given = given_addresses()
    with Stack() as stack:
        url = given.get("CLICKHOUSE_URL") or stack.add_clickhouse(stack.add_zookeeper()).url
        brokers = given.get("KAFKA_BROKERS") or stack.add_kafka().brokers
        stack.start()
        yield {"KAFKA_BROKERS": brokers, "CLICKHOUSE_URL": url}
