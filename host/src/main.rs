//! Penstock moves Kafka records into ClickHouse exactly once.

// block

// budget

// cli

// clickhouse

mod commit;

mod config;

mod https;

// kafka

// lookup

// pipeline

mod sandbox;

mod schema;

mod telemetry;

fn main() {}
