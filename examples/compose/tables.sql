CREATE TABLE IF NOT EXISTS events ON CLUSTER main
(
    id UInt64,
    amount UInt32,
    _topic LowCardinality(String),
    _partition Int32,
    _offset Int64
)
ENGINE = ReplicatedMergeTree('/clickhouse/tables/events', '{replica}')
ORDER BY id
SETTINGS replicated_deduplication_window = 10000, replicated_deduplication_window_seconds = 604800;
