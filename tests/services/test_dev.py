"""`./dev up` and `./dev down`, in a cache of their own that borrows the installed tools."""

import os
import shlex
import subprocess

import pytest

from harness import REPOSITORY, Database
from services import CACHE, free_port


@pytest.fixture
def dev(tmp_path, addresses):
    for tool in (CACHE / "venv", CACHE / "pycache", *CACHE.glob("zookeeper-*"), *CACHE.glob("openjdk-*")):
        (tmp_path / tool.name).symlink_to(tool)
    base = os.environ | addresses | {"PENSTOCK_CACHE": str(tmp_path), "CLICKHOUSE_URL": ""}

    def run(*words, **env):
        return subprocess.run([REPOSITORY / "dev", *words], env=base | env, capture_output=True, text=True)

    yield run
    run("down")


def exports(done):
    assert done.returncode == 0, done.stderr
    return dict(shlex.split(line)[1].split("=", 1) for line in done.stdout.splitlines())


def test_up_starts_only_what_is_not_given_and_down_stops_it(dev, addresses):
    first = exports(dev("up"))
    assert first["KAFKA_BROKERS"] == addresses["KAFKA_BROKERS"]
    assert first["PENSTOCK"] == os.environ["PENSTOCK"]
    assert Database(first["CLICKHOUSE_URL"], "default").value("SELECT 1") == 1
    assert exports(dev("up")) == first

    assert dev("down").returncode == 0
    with pytest.raises(ConnectionRefusedError):
        Database(first["CLICKHOUSE_URL"], "default").value("SELECT 1")

    in_the_same_shell = exports(dev("up", **first))
    assert Database(in_the_same_shell["CLICKHOUSE_URL"], "default").value("SELECT 1") == 1


def test_up_with_a_cluster_gives_four_replicas_unless_servers_are_up_without_one(dev):
    assert "CLUSTER_URLS" not in exports(dev("up"))
    refused = dev("up", "--cluster")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "no cluster; run `./dev down` first" in refused.stderr
    dev("down")

    servers = [Database(url, "default") for url in exports(dev("up", "--cluster"))["CLUSTER_URLS"].split(",")]
    servers[0].sql("CREATE TABLE t ON CLUSTER main (n UInt8) ENGINE = ReplicatedMergeTree ORDER BY n")
    servers[0].sql("INSERT INTO t SETTINGS insert_quorum = 2 VALUES (1)")
    assert [server.value("SELECT count() FROM t") for server in servers] == [1, 1, 0, 0]


def test_an_address_where_nothing_listens_is_refused_by_name(dev):
    done = dev("up", CLICKHOUSE_URL=f"http://user:secret@127.0.0.1:{free_port()}")

    assert (done.returncode, done.stdout) == (1, "")
    assert "CLICKHOUSE_URL; unset it" in done.stderr
    assert "secret" not in done.stderr
