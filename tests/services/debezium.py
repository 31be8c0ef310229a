"""PostgreSQL, and Kafka Connect with Debezium's connector for it."""

import os
import shutil
import subprocess
from pathlib import Path

from services import install
from services.kafka import KAFKA_VERSION
from services.process import LOOPBACK, free_port
from services.server import Server

_ARTIFACTS = (
    "io.debezium:debezium-connector-postgres:3.3.1.Final",
    f"org.apache.kafka:connect-runtime:{KAFKA_VERSION}",
    f"org.apache.kafka:connect-json:{KAFKA_VERSION}",
    "io.apicurio:apicurio-registry-utils-converter:2.6.13.Final",
    "org.slf4j:slf4j-simple:1.7.36",
)


def _postgres_programs() -> Path:
    if debian := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return debian[-1].parent
    return install.conda_package("postgresql", "17", "PostgreSQL (on Debian, `apt-get install postgresql`)") / "bin"


class PostgresServer(Server):
    """It refuses to run as root, and then runs as `nobody`, who must be able to reach `home`."""

    def __init__(self, home: Path) -> None:
        super().__init__("postgres", home)
        self.port = free_port()
        self._programs = _postgres_programs()

    def launch(self) -> None:
        user: list[str | Path] = []
        if os.getuid() == 0:
            shutil.chown(self.home, "nobody")
            user = ["setpriv", "--reuid=nobody"]
        data = self.home / "data"
        if not data.exists():
            install.run([*user, self._programs / "initdb", "--no-sync", "-U", "postgres", "-E", "UTF8", data])
        settings = [f"listen_addresses={LOOPBACK}", "unix_socket_directories=", "wal_level=logical", "fsync=off"]
        options = [f"--{setting}" for setting in settings]
        self.spawn([*user, self._programs / "postgres", "-D", data, "-p", str(self.port), *options])

    def sql(self, script: str) -> list[tuple[str, ...]]:
        """Rows, as text."""
        psql = [str(self._programs / "psql"), "-XqAt", "-F\t", "-vON_ERROR_STOP=1", f"-h{LOOPBACK}", f"-p{self.port}"]
        done = subprocess.run([*psql, "-Upostgres"], input=script, capture_output=True, text=True, timeout=120)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        return [tuple(line.split("\t")) for line in done.stdout.splitlines()]

    def _answers(self) -> bool:
        return "ready to accept connections" in self.log()


class DebeziumServer(Server):
    """Writes JSON with schemas to the topics PREFIX.SCHEMA.TABLE, which must exist. Ready once it streams."""

    def __init__(self, home: Path, brokers: str, postgres: PostgresServer, prefix: str) -> None:
        super().__init__("debezium", home)
        converter = "org.apache.kafka.connect.json.JsonConverter"
        self.worker: dict[str, object] = {
            "bootstrap.servers": brokers,
            "listeners": f"http://{LOOPBACK}:{free_port()}",
            "offset.storage.file.filename": home / "offsets",
            "plugin.discovery": "service_load",
            "key.converter": converter,
            "value.converter": converter,
            "value.converter.replace.null.with.default": "false",
        }
        self.connector: dict[str, object] = {
            "name": "postgres",
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": LOOPBACK,
            "database.port": postgres.port,
            "database.user": "postgres",
            "database.dbname": "postgres",
            "topic.prefix": prefix,
        }

    def write_avro(self, registry_url: str) -> None:
        """Instead of JSON, through Apicurio's converter in its Confluent mode."""
        options = {"auto-register": "true", "as-confluent": "true", "use-id": "contentId", "headers.enabled": "false"}
        for part in ("key", "value"):
            self.connector[f"{part}.converter"] = "io.apicurio.registry.utils.converter.AvroConverter"
            for name, value in (options | {"url": f"{registry_url}/apis/registry/v2"}).items():
                self.connector[f"{part}.converter.apicurio.registry.{name}"] = value
        self.connector["schema.name.adjustment.mode"] = "avro"

    def launch(self) -> None:
        files = {self.home / "worker.properties": self.worker, self.home / "connector.properties": self.connector}
        for file, properties in files.items():
            file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        classes = install.jars("debezium", _ARTIFACTS) / "*"
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        self.spawn([install.java(), *install.QUICK_JVM, "-Xmx512m", "-cp", classes, main, *files])

    def _answers(self) -> bool:
        return "Processing messages" in self.log()
