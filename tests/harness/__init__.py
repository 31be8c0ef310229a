"""Drives the penstock binary against real servers. `Rig` is the way in; tests get one from the `rig` fixture."""

from harness.clickhouse import Database
from harness.cluster_rig import ClusterRig
from harness.host import Host, Result
from harness.judge import Verdict, judge
from harness.kafka import Kafka, Producer, Record, Topic
from harness.proxy import Fault, Proxy, Request
from harness.rig import EVENT_COLUMNS, REPOSITORY, UNLOGGED, WINDOW, Rig
from harness.waiting import wait_until
from services import ClickHouseError

__all__ = [
    "EVENT_COLUMNS",
    "REPOSITORY",
    "UNLOGGED",
    "WINDOW",
    "ClickHouseError",
    "ClusterRig",
    "Database",
    "Fault",
    "Host",
    "Kafka",
    "Producer",
    "Proxy",
    "Record",
    "Request",
    "Result",
    "Rig",
    "Topic",
    "Verdict",
    "judge",
    "wait_until",
]
