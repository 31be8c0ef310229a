//! Penstock moves Kafka records into ClickHouse exactly once.

// block

// budget

// cli

// clickhouse

mod commit;

// config

// kafka

// lookup

// pipeline

// sandbox

mod schema;

// telemetry

fn main() {}
