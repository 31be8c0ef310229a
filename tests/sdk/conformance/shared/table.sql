CREATE TABLE orders
(
    id UInt64,
    customer String,
    note Nullable(String) DEFAULT 'none',
    tags Array(String),
    key Nullable(String),
    trace Nullable(String),
    headers UInt8,
    position String,
    sent Nullable(Int64),
    region String,
    _offset Int64
)
ENGINE = MergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = 1000;

CREATE TABLE items (order_id UInt64, sku String, quantity UInt8, price Decimal(9, 2))
ENGINE = MergeTree ORDER BY order_id SETTINGS non_replicated_deduplication_window = 1000;
