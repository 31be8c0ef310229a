"""The host's resident memory stays under `memory_limit`, whatever waits in Kafka."""

import time

import pytest

from harness import wait_until
from harness.host import peak_memory

LIMIT_MIB = 128


def wait_until_memory_is_steady(host):
    def is_steady():
        before = peak_memory(host.pid)
        time.sleep(2)
        return peak_memory(host.pid) == before

    wait_until(is_steady, "the host to stop reading")


@pytest.mark.parametrize(
    ("topics", "partitions", "records", "record_bytes"),
    [pytest.param(1, 16, 400_000, 700, id="backlog"), pytest.param(50, 1, 6, 1_000_000, id="large-messages")],
)
def test_memory_stays_under_the_limit_while_clickhouse_stalls_and_after(rig, topics, partitions, records, record_bytes):
    """Kafka holds over twice the limit, packed so well that a small fetch unpacks to a great deal."""
    value = b'{"amount":1,"body":"%s"}' % (b"x" * record_bytes)
    for _ in range(topics):
        rig.topic(partitions).producer({"compression.type": "lz4"}).produce([value] * records)
    rig.table("amount UInt8, body String")
    proxy = rig.proxy()
    stall = proxy.hold("insert", times=None)

    # With no cache, the plugin's compilation counts too.
    host = rig.host(rig.config(via=proxy, memory_limit=f"{LIMIT_MIB}MiB", cache_dir="off"))
    stall.wait()
    wait_until_memory_is_steady(host)
    stall.release()
    rig.wait_for_rows(topics * records)

    assert 0 < peak_memory(host.pid) / 2**20 < LIMIT_MIB
    assert rig.db.sql("SELECT count(), sum(length(body)) FROM events") == [
        (topics * records, topics * records * record_bytes)
    ]
