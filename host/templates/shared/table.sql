CREATE TABLE readings
(
    time DateTime('UTC'),
    sensor LowCardinality(String),
    celsius Float64,
    -- Penstock fills these two.
    _partition Int32,
    _offset Int64
)
ENGINE = MergeTree
ORDER BY (sensor, time)
SETTINGS non_replicated_deduplication_window = 1000;
