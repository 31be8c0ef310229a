//! Penstock moves Kafka records into ClickHouse exactly once.

mod block;

mod budget;

mod cli;

mod clickhouse;

mod commit;

mod config;

mod https;

mod kafka;

mod lookup;

mod operator;

mod pipeline;

mod sandbox;

mod schema;

mod telemetry;

fn main() -> std::process::ExitCode {
    cli::main()
}
