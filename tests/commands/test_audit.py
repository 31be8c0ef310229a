"""audit, which compares Kafka with the tables."""


def test_audit_names_missing_and_doubled_offsets(rig):
    topic = rig.topic()
    producer = topic.transactional_producer()
    topic.produce_events(20)
    with producer.transaction(abort=True):
        producer.produce_events(5)
    topic.produce(["not json", "nor this"])
    rig.table()
    config = rig.config()
    rig.host(config)
    rig.wait_until_settled()
    clean = rig.report("audit", config)
    assert (clean["records"], clean["findings"]) == (22, [])

    rig.db.sql("DELETE FROM events WHERE _offset BETWEEN 7 AND 9")
    rig.db.sql("INSERT INTO events SELECT * FROM events WHERE _offset = 12")
    rig.db.sql("DELETE FROM penstock_dead_letters WHERE value = 'not json'")

    text = rig.penstock("audit", config, code=1).stdout
    assert f"{topic.name}/0 offsets 7-9: missing from {rig.name}.events" in text
    assert f"{topic.name}/0 offset 12: doubled in {rig.name}.events" in text
    assert f"missing from {rig.name}.penstock_dead_letters" in text
    assert rig.report("audit", config, "--from", 13, "--to", 20)["records"] == 7
    # Seconds since 1970 would otherwise pass for an offset, and give a clean audit of nothing.
    assert "no partition has the offset" in rig.penstock("audit", config, "--from", 1_700_000_000, code=2).stderr


def test_audit_says_what_it_cannot_judge(rig):
    rig.topic().produce_events(5)
    rig.table("id UInt64", name="plain")
    rig.db.sql(
        "CREATE TABLE latest (id UInt64, _partition Int32, _offset Int64) ENGINE = ReplacingMergeTree ORDER BY id "
        "SETTINGS non_replicated_deduplication_window = 1000"
    )
    text = rig.penstock("audit", rig.config(tables=["plain", "latest"]), code=1).stdout
    assert "no table can be judged" in text
    assert "plain: it has no _partition and _offset columns" in text
    assert "latest: its engine, ReplacingMergeTree, does not keep every row" in text
