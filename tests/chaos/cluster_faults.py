"""Faults of a cluster's servers. Each runs in a thread, so several overlap and none holds up the other faults."""

import itertools
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias

from chaos import tables
from chaos.journal import Journal
from chaos.server_faults import ServerFaults
from harness import ClusterRig
from services import ClickHouseError, KafkaServer, Replica
from services.server import Server

# A fault also waits for both pipelines to load something, so that it meets inserts, but not for longer than this.
_LEAST_SECONDS_BETWEEN, _MOST_SECONDS_BETWEEN = 4, 20
# A frozen host or the proxy can hold an insert this long, which may have been sent when there was no quorum to have.
_CALM_SECONDS = 10
_SYNC_SECONDS = 20

# Strikes the replica that it is given, or the servers around it, and returns once it is mended.
_Fault: TypeAlias = Callable[[Replica, random.Random], None]


class ClusterFaults(ServerFaults):
    """A server has one fault at a time. No fault destroys the last copy of a part that offsets cannot restore."""

    def __init__(self, seed: int, rig: ClusterRig, journal: Journal, kafka: KafkaServer) -> None:
        super().__init__(seed, rig.name, journal)
        self._rig, self._cluster, self._kafka = rig, rig.cluster, kafka
        servers: list[Server] = [*rig.cluster.servers, rig.cluster.zookeeper, kafka]
        self._well_since = dict.fromkeys(servers, time.monotonic())
        self._threads = ThreadPoolExecutor(len(servers))
        self._running: dict[Future[None], Sequence[Server]] = {}
        self._turns: list[_Fault] = []
        self._rare_turns = itertools.cycle([self._kill_keeper, self._kill_kafka, self._kill_keeper])
        self._began_at = time.monotonic()
        self._rows_before: dict[str, int] = {}

    def strike_if_due(self) -> None:
        self._collect()
        if not self._is_due():
            return
        if not self._turns:
            common = [self._kill_replica, self._lag, self._cut_off]
            destructive = [self._replace, self._cut_power_of_replica, self._cut_power_of_shard]
            self._turns = [*common, *destructive, next(self._rare_turns)]
            self._draw.shuffle(self._turns)
        replicas = self._draw.sample(self._cluster.servers, len(self._cluster.servers))
        for fault in self._turns:
            for replica in replicas:
                if all(server in self._well_since for server in self._needs(fault, replica)):
                    self._begin(fault, replica)
                    return

    def finish(self) -> None:
        self._threads.shutdown()
        self._collect()

    def _is_due(self) -> bool:
        rows, waited = tables.rows(self._rig), time.monotonic() - self._began_at
        # What was under way as the last fault began does not count.
        if waited < 1 or not self._rows_before:
            self._rows_before = rows
        has_loaded = bool(rows) and all(rows[table] > before for table, before in self._rows_before.items())
        return waited > (_LEAST_SECONDS_BETWEEN if has_loaded else _MOST_SECONDS_BETWEEN)

    def _needs(self, fault: _Fault, replica: Replica) -> Sequence[Server]:
        """The servers that no other fault may strike meanwhile."""
        shard = self._cluster.shards[replica.shard - 1]
        needs: dict[_Fault, Sequence[Server]] = {
            self._kill_keeper: [self._cluster.zookeeper],
            self._kill_kafka: [self._kafka],
            self._cut_power_of_shard: shard,
            self._cut_power_of_replica: [*shard, self._cluster.zookeeper],
            self._replace: [*shard, self._cluster.zookeeper],
        }
        return needs.get(fault, [replica])

    def _begin(self, fault: _Fault, replica: Replica) -> None:
        self._turns.remove(fault)
        self._began_at, self._rows_before = time.monotonic(), {}
        servers, draw = self._needs(fault, replica), random.Random(self._draw.random())
        calm_at = max(self._well_since.pop(server) for server in servers) + _CALM_SECONDS

        def run() -> None:
            if fault not in (self._replace, self._cut_power_of_replica) or self._has_second_copy(replica, calm_at):
                fault(replica, draw)
                self._journal.note("mended", " ".join(server.home.name for server in servers))

        self._running[self._threads.submit(run)] = servers

    def _collect(self) -> None:
        for future in [future for future in self._running if future.done()]:
            self._well_since.update(dict.fromkeys(self._running.pop(future), time.monotonic()))
            future.result()
        for server in self._well_since:
            if not server.running:
                raise ChildProcessError(f"{server.home.name} exited with {server.wait()}:\n{server.log_tail()}")

    def _has_second_copy(self, replica: Replica, calm_at: float) -> bool:
        """Waits until its partner has been up for a while, and has caught up. What comes later is up to the hosts."""
        time.sleep(max(calm_at - time.monotonic(), 0))
        (partner,) = self._cluster.partners(replica)
        try:
            partner.sync(self._database, _SYNC_SECONDS, but=tables.on_shards(tables.RELOADABLE))
        except ClickHouseError as error:
            self._journal.note("spared", f"{replica.replica}, as its partner has not caught up: {error}")
            return False
        return True

    def _kill_keeper(self, _: Replica, draw: random.Random) -> None:
        self._kill(self._cluster.zookeeper, "kill of zookeeper", draw)

    def _kill_kafka(self, _: Replica, draw: random.Random) -> None:
        self._kill(self._kafka, "kill of kafka", draw)

    def _kill_replica(self, replica: Replica, draw: random.Random) -> None:
        self._kill(replica, "kill of a replica", draw)

    def _lag(self, replica: Replica, draw: random.Random) -> None:
        replica.stop_fetches()
        self._journal.fault("lagging replica", replica.replica)
        time.sleep(draw.uniform(1, 8))
        replica.start_fetches()

    def _cut_off(self, replica: Replica, draw: random.Random) -> None:
        replica.cut_off_from_keeper(silently=draw.random() < 0.5)
        self._journal.fault("replica cut off from Keeper", replica.replica)
        # Half of these outlast its session.
        time.sleep(draw.uniform(0, 2 * self._cluster.session_seconds))
        replica.reconnect_to_keeper()

    def _replace(self, replica: Replica, draw: random.Random) -> None:
        self._cluster.lose(replica)
        self._journal.fault("replica lost for good and replaced", replica.replica)
        time.sleep(draw.uniform(0, 2 * self._cluster.session_seconds))
        self._cluster.replace(replica)

    def _cut_power_of_replica(self, replica: Replica, draw: random.Random) -> None:
        self._cut_power([replica], None, "power cut of a replica", draw)

    def _cut_power_of_shard(self, replica: Replica, draw: random.Random) -> None:
        shard = self._cluster.shards[replica.shard - 1]
        self._cut_power([*shard], tables.on_shards(tables.RELOADABLE), "power cut of a whole shard", draw)
