CREATE TABLE tickets
(
    id UInt64,
    email String,
    name Nullable(String),
    ip Nullable(IPv6),
    message String,
    refund Decimal(18, 2),
    _partition Int32,
    _offset Int64
)
ENGINE = MergeTree
ORDER BY id
SETTINGS non_replicated_deduplication_window = 1000;
