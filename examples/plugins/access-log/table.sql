CREATE TABLE requests
(
    time DateTime('UTC'),
    client IPv6,
    user String,
    method LowCardinality(String),
    path String,
    query String,
    status UInt16,
    bytes UInt64,
    referrer String,
    user_agent String,
    _partition Int32,
    _offset Int64
)
ENGINE = MergeTree
PARTITION BY toYYYYMM(time)
ORDER BY (path, time)
SETTINGS non_replicated_deduplication_window = 1000;
