"""Distributed tables on two ClickHouse processes, and several URLs."""

import pytest

from harness import EVENT_COLUMNS, WINDOW, Database, wait_until
from services import Stack, free_port

LOCAL = f"CREATE TABLE local ({EVENT_COLUMNS}) ENGINE = MergeTree PARTITION BY id % 3 ORDER BY id {WINDOW}"
KEYS = ["id", "rand()"]


@pytest.fixture(scope="module")
def shards_stack():
    with Stack() as stack:
        yield stack, stack.add_shards("two", 2, stack.add_zookeeper())


class Sharded:
    def __init__(self, rig, servers):
        self.rig, self.servers = rig, servers
        self.shards = [rig.db, Database(servers[1].url, rig.name)]
        self.shards[1].create()
        self.everywhere(LOCAL)

    def everywhere(self, statement):
        for shard in self.shards:
            shard.sql(statement)

    def distribute(self, key, name="events", local="local"):
        self.rig.db.sql(f"CREATE TABLE {name} AS {local} ENGINE = Distributed(two, {self.rig.name}, {local}, {key})")

    def counts(self):
        return [shard.value("SELECT count() FROM local") for shard in self.shards]

    def config(self, **keys):
        return self.rig.config(tables=["events"], **keys)

    def refusals(self, **keys):
        if not self.rig.topics:
            self.rig.topic()
        (pipeline,) = self.rig.report("check", self.config(**keys), code=78)["pipelines"]
        return [f"{found['problem']}: {found['remedy']}" for found in pipeline["findings"] if found["refusal"]]


@pytest.fixture
def sharded(shards_stack, make_rig):
    stack, servers = shards_stack
    stack.start()
    return Sharded(make_rig(clickhouse=servers[0]), servers)


@pytest.mark.parametrize("key", KEYS)
def test_every_block_is_replayed_and_each_shard_and_its_view_has_it_once(sharded, key):
    rig = sharded.rig
    sharded.everywhere(f"CREATE TABLE sums (one UInt8, n UInt64) ENGINE = SummingMergeTree ORDER BY one {WINDOW}")
    sharded.everywhere("CREATE MATERIALIZED VIEW to_sums TO sums AS SELECT 1 AS one, count() AS n FROM local")
    sharded.distribute(key)
    topic, proxy, sent = rig.topic(), rig.proxy(), set()

    def is_first_sending(request):
        is_new = request.params["query_id"] not in sent
        sent.add(request.params["query_id"])
        return is_new

    proxy.drop("insert", at="reply", times=None, where=is_first_sending)
    rig.host(sharded.config(via=proxy)).wait_for("pipeline running", timeout=30)
    with topic.streaming():
        wait_until(lambda: len(sent) >= 3 and all(sharded.counts()), "rows on both shards")
    rig.wait_until_settled()
    rig.assert_exactly_once()
    assert [shard.value("SELECT sum(n) FROM sums") for shard in sharded.shards] == sharded.counts()
    if key == "id":
        assert [shard.column("SELECT DISTINCT id % 2 FROM local") for shard in sharded.shards] == [[0], [1]]


@pytest.mark.parametrize(("key", "victim"), [("id", 1), ("rand()", 1), pytest.param("id", 0, marks=pytest.mark.slow)])
def test_a_shard_is_killed_in_the_middle_of_a_block(sharded, key, victim):
    rig, slow = sharded.rig, sharded.shards[victim]
    slow.sql("ALTER TABLE local ADD CONSTRAINT slow CHECK sleep(1) = 0")
    sharded.distribute(key)
    topic = rig.topic(partitions=2)
    host = rig.host(sharded.config())
    inserting = (
        "SELECT count() FROM system.processes "
        f"WHERE Settings['log_comment'] = 'penstock:insert' AND query LIKE '%{rig.name}%' AND elapsed > 0.3"
    )
    with topic.streaming():
        wait_until(lambda: slow.value(inserting), "an insert to run on the shard")
        sharded.servers[victim].kill()
    sharded.servers[victim].start()
    rig.wait_until_settled()
    rig.assert_exactly_once()
    assert host.lines("restarted")
    assert not host.lines("pipeline halted")


def test_a_view_may_feed_a_distributed_table(sharded):
    rig = sharded.rig
    rig.db.sql(f"CREATE TABLE events ({EVENT_COLUMNS}) ENGINE = Null")
    sharded.distribute("cityHash64(id)", name="spread")
    rig.db.sql("CREATE MATERIALIZED VIEW onward TO spread AS SELECT * FROM events")
    rig.topic().produce_events(100)
    proxy = rig.proxy()
    lost = proxy.drop("insert", at="reply")
    rig.load(sharded.config(via=proxy))
    assert lost.struck
    rig.assert_exactly_once("spread")


def test_one_shards_small_window_is_refused(sharded):
    sharded.distribute("id")
    sharded.shards[1].sql("ALTER TABLE local MODIFY SETTING non_replicated_deduplication_window = 5")
    (refusal,) = sharded.refusals()
    assert "remembers only 5 parts" in refusal
    assert "local ON CLUSTER two MODIFY SETTING" in refusal


def test_a_table_that_one_shard_lacks_is_refused(sharded):
    sharded.distribute("id")
    sharded.shards[1].sql("DROP TABLE local")
    (refusal,) = sharded.refusals()
    assert "local is missing on shard 2" in refusal


def test_inner_tables_that_were_made_shard_by_shard_are_refused(sharded):
    sharded.distribute("id")
    sharded.everywhere(f"CREATE MATERIALIZED VIEW ids ENGINE = MergeTree ORDER BY id {WINDOW} AS SELECT id FROM local")
    (refusal,) = sharded.refusals()
    assert "ids writes to tables of different names" in refusal


@pytest.mark.parametrize("key", ["id + rand()", "toUnixTimestamp(seen)"])
def test_an_unstable_sharding_key_is_refused(sharded, key):
    sharded.everywhere("ALTER TABLE local ADD COLUMN seen DateTime DEFAULT now()")
    sharded.distribute(key)
    (refusal,) = sharded.refusals()
    assert "the sharding key of" in refusal


def test_rows_that_would_meet_under_one_token_are_refused(sharded):
    rig = sharded.rig
    rig.db.sql(f"CREATE TABLE events ({EVENT_COLUMNS}) ENGINE = Null")
    sharded.distribute("id", name="spread")
    for view in "first", "second":
        rig.db.sql(f"CREATE MATERIALIZED VIEW {view} TO spread AS SELECT * FROM events")
    assert any("is fed through a Distributed table and in another way" in found for found in sharded.refusals())

    rig.db.sql("DROP VIEW second")
    sharded.everywhere(LOCAL.replace("local", "far", 1))
    sharded.everywhere(f"CREATE TABLE again AS far ENGINE = Distributed(two, {rig.name}, far, amount)")
    sharded.everywhere("CREATE MATERIALIZED VIEW reshard TO again AS SELECT * FROM local")
    (refusal,) = sharded.refusals()
    assert "a Distributed table behind another" in refusal


def test_urls_of_servers_that_are_not_replicas_are_refused(sharded):
    sharded.everywhere(LOCAL.replace("local", "events", 1))
    (refusal,) = sharded.refusals(clickhouse={"url": [server.url for server in sharded.servers]})
    assert "list only replicas of each other" in refusal


def test_the_next_url_takes_over(rig):
    topic = rig.topic()
    topic.produce_events(100)
    rig.table()
    first, second = rig.proxy(), rig.proxy()
    held = first.hold("insert", at="reply")
    rig.host(rig.config(clickhouse={"url": [f"http://127.0.0.1:{free_port()}", first, second]}))
    held.wait()
    first.drop("*", times=None)
    held.discard()
    rig.wait_until_settled()
    rig.assert_exactly_once()
    assert second.requests("settle")
