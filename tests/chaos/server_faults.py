"""Faults of the servers. Each strikes, lasts a while, and is mended."""

import abc
import collections
import random
import time
from collections.abc import Callable

from chaos import tables
from chaos.journal import Journal
from services import ClickHouseServer
from services.server import Server

# ClickHouse refuses to load a table that has over 100 broken parts.
_MOST_DAMAGED_PARTS = 60
# Linux writes a page out after about 30 s.
_LONGEST_UNSYNCED_SECONDS = 15


class ServerFaults(abc.ABC):
    def __init__(self, seed: int, database: str, journal: Journal) -> None:
        self._draw = random.Random(seed)
        self._database = database
        self._journal = journal
        # When a ClickHouse was killed, in seconds since 1970.
        self.clickhouse_kills: list[float] = []

    @abc.abstractmethod
    def strike_if_due(self) -> None: ...

    @abc.abstractmethod
    def finish(self) -> None:
        """Returns once all servers are back."""

    def _kill(self, server: Server, name: str, draw: random.Random) -> None:
        server.kill()
        if isinstance(server, ClickHouseServer):
            self.clickhouse_kills.append(time.time())
        self._journal.fault(name, server.home.name)
        time.sleep(draw.uniform(0, 3))
        server.start()

    def _cut_power(
        self, servers: list[ClickHouseServer], victims: list[str] | None, name: str, draw: random.Random
    ) -> None:
        """`victims` are the tables that lose their newest parts. None means all that do not sync."""
        seconds, vanish = draw.uniform(1, _LONGEST_UNSYNCED_SECONDS), draw.random() < 0.5
        # A merged part that all replicas lose stays in their queues, where it blocks SYSTEM SYNC REPLICA.
        # So a whole shard's cut is that of tables with `min_rows_to_fsync_after_merge = 1`.
        merged = len(servers) == 1
        for server in servers:
            server.kill()
        self.clickhouse_kills.append(time.time())
        damage = {
            server.home.name: server.power_cut(self._database, victims, _MOST_DAMAGED_PARTS, seconds, vanish, merged)
            for server in servers
        }
        self._journal.fault(name, f"{'vanished' if vanish else 'emptied'}: {damage}")
        self._journal.damaged_parts += sum(map(len, damage.values()))
        time.sleep(draw.uniform(0, 2))
        for server in servers:
            server.launch()
        for server in servers:
            server.wait_until_ready()


class SingleServerFaults(ServerFaults):
    """One at a time, in turns. No other fault strikes while a server is down."""

    # Spread over the run, but with time to load in between.
    _FAULTS_PER_RUN = 10
    _LEAST_SECONDS_BETWEEN = 25

    def __init__(
        self,
        seed: int,
        database: str,
        journal: Journal,
        clickhouse: ClickHouseServer,
        others: list[Server],
        seconds: float,
    ) -> None:
        super().__init__(seed, database, journal)
        self._clickhouse = clickhouse
        self._servers = [clickhouse, *others]
        self._turns = collections.deque[Callable[[], None]]()
        self._interval = max(seconds / self._FAULTS_PER_RUN, self._LEAST_SECONDS_BETWEEN)
        self._due = time.monotonic() + self._interval / 2

    def strike_if_due(self) -> None:
        if time.monotonic() < self._due:
            return
        if not self._turns:
            turns = [self._power_cut, *map(self._killer, self._servers)]
            self._turns.extend(self._draw.sample(turns, len(turns)))
        self._turns.pop()()
        self._due = time.monotonic() + self._interval

    def finish(self) -> None:
        """They are back after each fault."""

    def _killer(self, server: Server) -> Callable[[], None]:
        return lambda: self._kill(server, f"kill of {server.name}", self._draw)

    def _power_cut(self) -> None:
        self._cut_power([self._clickhouse], list(tables.RELOADABLE), "power cut", self._draw)
