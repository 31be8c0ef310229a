"""ClickHouse, from the engine in its makers' Python package chdb-core."""

import contextlib
import http.client
import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from xml.sax.saxutils import escape

from services.power_cut import damage_parts
from services.process import LOOPBACK, free_port
from services.server import Server
from services.zookeeper import ZooKeeperServer

_QUERY_SECONDS = 180


class ClickHouseError(Exception):
    """The server refused a statement."""


@dataclass(frozen=True)
class User:
    password: str = ""
    # Whole GRANT statements without the TO part. None allows everything.
    grants: Sequence[str] | None = None
    # This engine's `default` also serves files, so `input()` there needs READ ON FILE.
    database: str = ""
    # XML for the user's own settings profile, and for the user's element.
    profile: str = ""
    extra_config: str = ""


class ClickHouseServer(Server):
    """Has KeeperMap if it is given a ZooKeeper. `extra_config` is XML for the top level of its config."""

    def __init__(
        self,
        home: Path,
        zookeeper: ZooKeeperServer | None,
        users: Mapping[str, User] | None = None,
        extra_config: str = "",
    ) -> None:
        super().__init__("clickhouse", home)
        self.zookeeper = zookeeper
        self.users = {"default": User(), **(users or {})}
        self.extra_config = extra_config
        # Each cluster's shards, with one server for each.
        self.clusters: dict[str, Sequence[ClickHouseServer]] = {}
        self.data = home / "data"
        self.http_port = free_port()
        self.tcp_port = free_port()
        self.url = f"http://{LOOPBACK}:{self.http_port}"

    def launch(self) -> None:
        (self.home / "config.xml").write_text(self._config())
        (self.home / "users.xml").write_text(self._users())
        self.spawn(self._command(), {"TZ": "UTC", "CLICKHOUSE_WATCHDOG_ENABLE": "0"})

    def sql(self, statement: str, **settings: object) -> list[list[Any]]:
        """The rows of a statement about the server as a whole. For a test's tables there is `harness.Database`."""
        query = {"default_format": "JSONCompactEachRow", "output_format_json_quote_64bit_integers": 0, **settings}
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.http_port, _QUERY_SECONDS)) as connection:
            connection.request("POST", f"/?wait_end_of_query=1&{urlencode(query)}", statement.encode())
            response = connection.getresponse()
            answer = response.read().decode(errors="replace")
        if response.status != http.HTTPStatus.OK:
            raise ClickHouseError(f"{answer.strip()}\nin: {statement[:1000]}")
        return [json.loads(line) for line in answer.splitlines()]

    def power_cut(
        self,
        database: str,
        tables: Sequence[str] | None = None,
        parts: int = 1,
        seconds: float | None = None,
        vanish: bool = False,
        merged: bool = True,
    ) -> list[str]:
        """Kills it, and empties the files of each table's newest `parts`, or with `vanish` removes their folders.

        Spares parts older than `seconds`, tables that sync their inserts, and the results of merges unless `merged`.
        Takes all tables of the database if none are named. Returns TABLE/PART for each, and does not start it again.
        """
        self.kill()
        return damage_parts(self.data, database, tables, parts, seconds, vanish, merged)

    def _command(self) -> Sequence[str | Path]:
        return [sys.executable, "-I", Path(__file__).with_name("chdb_main.py"), self.data]

    def _answers(self) -> bool:
        connection = http.client.HTTPConnection(LOOPBACK, self.http_port, timeout=5)
        try:
            connection.request("GET", "/ping")
            return connection.getresponse().status == 200
        finally:
            connection.close()

    def _config(self) -> str:
        logs = "".join(
            f"<{log}><database>system</database><table>{log}</table></{log}>" for log in ("query_log", "part_log")
        )
        return f"""<clickhouse>
  <logger><level>warning</level><log>{escape(str(self.log_file))}</log><console>0</console></logger>
  <!-- clickhouse-local overrides the logger's level with this, or else with trace. -->
  <log-level>warning</log-level>
  <listen_host>{LOOPBACK}</listen_host>
  <http_port>{self.http_port}</http_port>
  <tcp_port>{self.tcp_port}</tcp_port>
  <users_config>{escape(str(self.home / "users.xml"))}</users_config>
  <background_schedule_pool_size>16</background_schedule_pool_size>
  <background_message_broker_schedule_pool_size>4</background_message_broker_schedule_pool_size>
  <background_distributed_schedule_pool_size>2</background_distributed_schedule_pool_size>
  <database_atomic_delay_before_drop_table_sec>1</database_atomic_delay_before_drop_table_sec>
  {logs}
  {self._keeper()}
  {self._replication()}
  <remote_servers>{self._remote_servers()}</remote_servers>
  {self.extra_config}
</clickhouse>
"""

    def _keeper(self) -> str:
        if not self.zookeeper:
            return ""
        return (
            f"<zookeeper>{self._keeper_connection()}</zookeeper>"
            "<keeper_map_path_prefix>/keeper_map</keeper_map_path_prefix>"
        )

    def _keeper_connection(self) -> str:
        assert self.zookeeper
        return f"<node><host>{LOOPBACK}</host><port>{self.zookeeper.port}</port></node>"

    def _replication(self) -> str:
        return ""

    def _remote_servers(self) -> str:
        shard = f"<shard><replica><host>{LOOPBACK}</host><port>{{}}</port></replica></shard>"
        return "".join(
            f"<{name}>{''.join(shard.format(server.tcp_port) for server in shards)}</{name}>"
            for name, shards in self.clusters.items()
        )

    def _users(self) -> str:
        users, profiles = "", ""
        for name, user in self.users.items():
            grants = "".join(f"<query>{escape(grant)}</query>" for grant in user.grants or ())
            users += (
                f"<{name}><password>{escape(user.password)}</password><networks><ip>{LOOPBACK}</ip></networks>"
                f"{user.database and f'<default_database>{user.database}</default_database>'}"
                f"<profile>{name}</profile><quota>default</quota>{user.extra_config}"
                f"{'' if user.grants is None else f'<grants>{grants}</grants>'}</{name}>"
            )
            profiles += f"<{name}>{user.profile}</{name}>"
        defaults = f"<profiles>{profiles}</profiles><quotas><default/></quotas>"
        return f"<clickhouse>{defaults}<users>{users}</users></clickhouse>\n"
