"""The faults that tests cause in ClickHouse do what they say. Penstock plays no part."""

import pytest

from harness import ClickHouseError, Database, wait_until


def insert(database, first, table="events"):
    database.sql(f"INSERT INTO {table} (id, amount) SELECT number, 1 FROM numbers({first}, 10)")


@pytest.mark.parametrize("vanish", [False, True])
def test_a_power_cut_takes_the_newest_part_of_tables_that_do_not_sync(make_rig, clickhouse, vanish):
    rig = make_rig(clickhouse=clickhouse)
    rig.table("id UInt64, amount UInt32")
    rig.db.sql("CREATE TABLE synced AS events ENGINE = MergeTree ORDER BY id SETTINGS fsync_after_insert = 1")
    for table in "events", "synced":
        insert(rig.db, 0, table)
        insert(rig.db, 10, table)
    assert clickhouse.power_cut(rig.name, vanish=vanish) == ["events/all_2_2_0"]
    clickhouse.start()
    assert (rig.count(), rig.count("synced")) == (10, 20)
    assert rig.db.column("SELECT reason FROM system.detached_parts") == ([] if vanish else ["broken-on-start"])


@pytest.mark.parametrize("replicated_database", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_replica_lags_is_cut_off_loses_power_and_is_replaced(stack, make_rig, replicated_database):
    cluster = stack.add_cluster(shards=1)
    balancer = stack.add_balancer(cluster.servers)
    stack.start()
    rig = make_rig(cluster=cluster, replicated_database=replicated_database)
    rig.table(sharding_key="id")
    rig.create("state", f"(key String) ENGINE = KeeperMap('/{rig.name}') PRIMARY KEY key")
    first, second = cluster.servers

    def counts():
        return [rig.on(server).value("SELECT count() FROM events_local") for server in cluster.servers]

    def reached():
        return {Database(balancer.url, rig.name).value("SELECT getMacro('replica')") for _ in range(4)}

    second.stop_fetches()
    insert(rig.on(first), 0)
    assert counts() == [10, 0]
    second.start_fetches()
    rig.sync()
    assert counts() == [10, 10]

    second.cut_off_from_keeper()
    wait_until(lambda: rig.on(second).value("SELECT min(is_readonly) FROM system.replicas"), "read-only tables")
    with pytest.raises(ClickHouseError):
        rig.on(second).sql("SELECT * FROM state SETTINGS keeper_max_retries = 0")
    second.reconnect_to_keeper()
    second.wait_until_writable()

    assert reached() == {"r1", "r2"}
    assert len(second.power_cut(rig.name)) == 2
    assert reached() == {"r1"}
    second.start()
    wait_until(lambda: counts() == [10, 10], "the broken part to be fetched again")

    definitions = f"SELECT name, uuid FROM system.tables WHERE database = '{rig.name}' ORDER BY name"
    identity = second.sql("SELECT serverUUID()")
    cluster.lose(second)
    insert(rig.on(first), 10)
    cluster.replace(second)
    rig.sync()
    assert counts() == [20, 20]
    assert second.sql(definitions) == first.sql(definitions)
    assert second.sql("SELECT serverUUID()") != identity
    rig.table(name="later")
