//! The parts of `./dev bench` that Python would slow down: the producer, and the loaders that Penstock is compared with.

mod baselines;
mod events;
mod produce;
mod reader;
mod wide;

use clap::Parser;

/// The host's, so that it gains nothing over the baselines by that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Fills a topic, and prints how many bytes its values have.
    Produce(produce::Args),
    /// Sends a topic's messages to ClickHouse as `JSONEachRow`.
    Forward(baselines::Route),
    /// Discards a topic's messages, and inserts ready-made Native blocks in step with them.
    Floor(baselines::Floor),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Produce(args) => produce::run(&args),
        Command::Forward(route) => baselines::forward(&route),
        Command::Floor(floor) => baselines::floor(&floor),
    }
}
