"""pause and resume, beside running hosts."""

import time


def test_pause_stills_all_hosts_until_resume(rig):
    topic = rig.topic(partitions=4)
    rig.table()
    config = rig.config()
    hosts = [rig.host(config), rig.host(config)]
    with topic.streaming():
        rig.wait_for_rows(500)
        rig.penstock("pause", config)
        rows, shown = rig.count(), rig.status(config)
        assert shown["state"] == "paused"
        assert sum(partition["next"] for partition in shown["partitions"]) == rows
        for host in hosts:
            host.wait_for("pipeline paused")
        hosts[0].kill()
        hosts[0].start().wait_for("pipeline paused")
        assert rig.count() == rows
        rig.penstock("resume", config)
        rig.wait_for_rows(rows + 1)
    rig.wait_until_settled()
    rig.assert_exactly_once()


def test_pause_finishes_the_block_of_a_dead_host_and_shuts_out_a_late_prepare(rig):
    topic = rig.topic(partitions=2)
    rig.table()
    proxy = rig.proxy()
    insert, prepare = proxy.hold("insert"), proxy.hold("prepare", skip=1)
    host = rig.host(rig.config(via=proxy))
    topic.produce([{"id": 1, "amount": 1}], partition=0)
    insert.wait()
    topic.produce([{"id": 2, "amount": 1}], partition=1)
    prepare.wait()
    host.kill()

    config = rig.config()
    rig.penstock("pause", config)
    insert.release()
    prepare.release()
    time.sleep(0.5)

    assert [(row["next"], row["pending"]) for row in rig.status(config)["partitions"]] == [(1, None), (0, None)]
    assert rig.count() == 1
