"""The host reads the records of a compressed batch itself, and must find what librdkafka finds in a plain one."""

import random

import pytest

from harness import Record, wait_until

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
COLUMNS = (
    "n Nullable(UInt32), _partition UInt16, _offset UInt64, _timestamp DateTime64(3, 'UTC'), _key Nullable(String), "
    "_headers Array(Tuple(String, Nullable(String)))"
)


def in_one_batch(topic, codec, **options):
    return topic.producer({"compression.type": codec, "linger.ms": 1000, **options})


def varied_records(count):
    draw = random.Random(1)

    def text():
        return draw.choice([None, b"", b"x" * draw.choice([1, 63, 64, 9000]), "a\0é".encode()])

    return [
        Record(
            {"n": n},
            key=text(),
            headers=[(draw.choice(["", "h", "é" * 40]), text()) for _ in range(draw.choice([0, 0, 1, 3]))],
            timestamp=draw.choice([1, 1_700_000_000_000 + n, 1_000_000_000_000]),
        )
        for n in range(count)
    ]


def decoded(value):
    return None if value is None else value.decode()


# A broker that packs batches again writes Java's framing of snappy, which librdkafka's producer never does.
@pytest.mark.parametrize("stored_as", ["producer", "snappy"])
def test_each_codec_gives_the_same_keys_headers_and_times(rig, stored_as):
    topic = rig.topic(partitions=len(CODECS), config={"compression.type": stored_as})
    records = varied_records(1000)
    rig.table(COLUMNS)
    for partition, codec in enumerate(CODECS):
        in_one_batch(topic, codec).produce(records, partition)

    rig.load()

    expected = [
        (n, n, it.timestamp, decoded(it.key), [[name, decoded(value)] for name, value in it.headers])
        for n, it in enumerate(records)
    ]
    for partition, codec in enumerate(CODECS):
        found = rig.db.sql(
            "SELECT n, _offset, toUnixTimestamp64Milli(_timestamp), _key, arrayMap(it -> [it.1, it.2], _headers) "
            f"FROM events WHERE _partition = {partition} ORDER BY _offset"
        )
        assert found == expected, codec


def test_a_batch_has_the_brokers_time_where_the_topic_says_so(rig):
    topic = rig.topic(config={"message.timestamp.type": "LogAppendTime"})
    rig.table(COLUMNS)
    in_one_batch(topic, "lz4").produce(Record({"n": n}, timestamp=1000 * n + 1) for n in range(100))

    rig.load()

    times = rig.db.column("SELECT toUnixTimestamp64Milli(_timestamp) FROM events ORDER BY _offset")
    assert times == [message.timestamp()[1] for message in topic.read()]


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_blocks_begin_and_end_inside_batches_and_pass_over_aborted_ones(rig, codec):
    topic = rig.topic()
    rig.table()
    producer = in_one_batch(topic, codec, **{"transactional.id": rig.name})
    for abort in (False, True, False, True):
        with producer.transaction(abort):
            producer.produce_events(100)
    wait_until(lambda: topic.end_offsets() == {0: 404}, "the transaction markers")
    topic.delete_records(0, before=7)
    config = rig.config(block={"max_rows": 60})
    rig.crash_at("insert", "reply", "--until-caught-up", block={"max_rows": 60}).discard()

    assert "identical=true" in rig.load(config).stderr

    assert rig.db.column("SELECT _offset FROM events ORDER BY 1") == [*range(7, 100), *range(202, 302)]
    rig.assert_exactly_once()
    assert topic.group_offsets(rig.group) == {0: 404}
