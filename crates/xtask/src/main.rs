//! Maintainers' tasks, run as `cargo xtask`. None of this is shipped, and all of it needs Linux.

mod bench;
mod client;
mod faults;
mod fuzz;
mod postgres;
mod product;

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Measure the product beside its rivals and baselines
    Bench(bench::Args),
    /// Drive real agents and collectors through faults, and check their totals against an oracle
    Faults(faults::Args),
    /// Fuzz the transcript, OTLP and batch decoders
    Fuzz(fuzz::Args),
    /// Test a Claude Code release from npm against a mock API, and perhaps record it
    Client(client::Args),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    autometer_transport::install_crypto();
    match Task::parse() {
        Task::Bench(args) => bench::run(args).await,
        Task::Faults(args) => faults::run(args).await,
        Task::Fuzz(args) => fuzz::run(&args),
        Task::Client(args) => client::run(args).await,
    }
}
