-- Penstock loads each Kafka record once. If a producer sent one event as two records, both are loaded,
-- and this engine keeps one row for each value of the sorting key.
CREATE TABLE payments
(
    event_id UUID,
    paid_at DateTime('UTC'),
    account String,
    amount Decimal(18, 2)
)
ENGINE = ReplacingMergeTree
-- Rows are replaced only within a partition, so paid_at must be the event's own time, the same in each copy.
PARTITION BY toYYYYMM(paid_at)
ORDER BY (account, event_id)
SETTINGS non_replicated_deduplication_window = 1000;

-- Copies go only when parts merge, so read with FINAL. A materialized view would see every copy as it arrives.
CREATE VIEW paid_by_account AS
SELECT account, count() AS payments, sum(amount) AS total
FROM payments FINAL
GROUP BY account;
