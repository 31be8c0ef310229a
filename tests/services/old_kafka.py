"""A broker from before topic ids, which keeps its metadata in ZooKeeper."""

from pathlib import Path

from services import install
from services.kafka import KafkaServer
from services.process import LOOPBACK
from services.zookeeper import ZooKeeperServer

LAST_WITHOUT_TOPIC_IDS = "2.7.2"
FIRST_WITH_TOPIC_IDS = "2.8.2"
_KRAFT_ONLY = ("process.roles", "node.id", "controller.listener.names", "controller.quorum.voters")


class OldKafkaServer(KafkaServer):
    """To upgrade it, set `version` and restart it."""

    def __init__(self, home: Path, zookeeper: ZooKeeperServer) -> None:
        super().__init__(home)
        self.zookeeper = zookeeper
        self.version = LAST_WITHOUT_TOPIC_IDS

    def launch(self) -> None:
        properties = {key: value for key, value in self._all_properties().items() if key not in _KRAFT_ONLY}
        properties |= {
            "broker.id": 1,
            "listeners": properties["advertised.listeners"],
            "zookeeper.connect": f"{LOOPBACK}:{self.zookeeper.port}/kafka",
        }
        config = self.home / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        artifacts = (f"org.apache.kafka:kafka_2.13:{self.version}", "org.slf4j:slf4j-simple:1.7.36")
        classes = install.jars("kafka", artifacts) / "*"
        logging = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.log.kafka.server=info"]
        self._earlier_starts = self._starts()
        self.spawn([install.java(), *self.jvm_options, *logging, "-cp", classes, "kafka.Kafka", config])

    def _starts(self) -> int:
        return self.log().count("[KafkaServer id=1] started")

    def _answers(self) -> bool:
        return self._starts() > self._earlier_starts
