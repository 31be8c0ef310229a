"""ClickHouse, from the engine in its makers' Python package chdb-core."""

import http.client
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

from services.process import LOOPBACK, free_port
from services.server import Server
from services.zookeeper import ZooKeeperServer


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
        self.http_port = free_port()
        self.tcp_port = free_port()
        self.url = f"http://{LOOPBACK}:{self.http_port}"

    def launch(self) -> None:
        (self.home / "config.xml").write_text(self._config())
        (self.home / "users.xml").write_text(self._users())
        self.spawn([sys.executable, "-I", Path(__file__).with_name("chdb_main.py"), self.home / "data"], {"TZ": "UTC"})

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
  <remote_servers>{self._remote_servers()}</remote_servers>
  {self.extra_config}
</clickhouse>
"""

    def _keeper(self) -> str:
        if not self.zookeeper:
            return ""
        return (
            f"<zookeeper><node><host>{LOOPBACK}</host><port>{self.zookeeper.port}</port></node></zookeeper>"
            "<keeper_map_path_prefix>/keeper_map</keeper_map_path_prefix>"
        )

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
