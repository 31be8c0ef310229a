-- A column takes the JSON field of its name. Penstock fills _partition and _offset.
CREATE TABLE flights
(
    time_hour DateTime('UTC'),
    carrier LowCardinality(String),
    flight UInt16,
    tailnum Nullable(String),
    origin LowCardinality(String),
    dest LowCardinality(String),
    dep_delay Nullable(Int16),
    arr_delay Nullable(Int16),
    air_time Nullable(UInt16),
    distance UInt16,
    _partition Int32,
    _offset Int64
)
ENGINE = MergeTree
ORDER BY (carrier, time_hour)
SETTINGS non_replicated_deduplication_window = 1000;

-- A row that arrived twice would spoil these sums for good.
CREATE TABLE miles_by_carrier
(
    carrier LowCardinality(String),
    flights UInt64,
    miles UInt64
)
ENGINE = SummingMergeTree
ORDER BY carrier
SETTINGS non_replicated_deduplication_window = 1000;

CREATE MATERIALIZED VIEW miles_by_carrier_view TO miles_by_carrier AS
SELECT carrier, count() AS flights, sum(distance) AS miles
FROM flights
GROUP BY carrier;
