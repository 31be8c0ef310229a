CREATE TABLE orders
(
    id UInt64,
    placed DateTime64(3, 'UTC'),
    customer_id UInt32,
    country LowCardinality(String) DEFAULT 'unknown',
    total_cents Int64,
    _partition Int32,
    _offset Int64
)
ENGINE = MergeTree
ORDER BY (placed, id)
SETTINGS non_replicated_deduplication_window = 1000;

CREATE TABLE order_lines
(
    order_id UInt64,
    line UInt16,
    placed DateTime64(3, 'UTC'),
    sku String,
    quantity UInt16,
    cents Int64,
    _partition Int32,
    _offset Int64
)
ENGINE = MergeTree
ORDER BY (sku, placed)
SETTINGS non_replicated_deduplication_window = 1000;
