"""Installs and runs real Kafka, ZooKeeper and ClickHouse servers on loopback, without containers."""

from services.balancer import Balancer
from services.clickhouse import ClickHouseError, ClickHouseServer, User
from services.cluster import Cluster, Replica
from services.command import run_main
from services.install import CACHE, SetupError
from services.kafka import KafkaServer
from services.process import Process, free_port
from services.stack import Stack, servers
from services.zookeeper import ZooKeeperServer

__all__ = [
    "CACHE",
    "Balancer",
    "ClickHouseError",
    "ClickHouseServer",
    "Cluster",
    "KafkaServer",
    "Process",
    "Replica",
    "SetupError",
    "Stack",
    "User",
    "ZooKeeperServer",
    "free_port",
    "run_main",
    "servers",
]
