//! Measures the product beside its rivals and baselines, on seeded inputs at two sizes ten times apart.
//!
//! Each file holds one kind of work. The figures and their method are in `docs/performance.md`.

mod baseline;
mod commands;
mod fleet;
mod load;
mod measure;
mod rivals;
mod telemetry;
mod transcripts;

use std::path::Path;

use clap::ValueEnum;

use crate::product::{Binary, Sandbox};

#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    parts: Vec<Part>,
    /// In tenths of the full size
    #[arg(long, value_delimiter = ',', default_values = ["1", "10"])]
    sizes: Vec<u64>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// `report`, `rules` and a first scan, against ccusage
    Transcripts,
    /// OTLP through the agent, against rotel
    Otlp,
    /// An agent with nothing to do, and a line's way to the API
    Idle,
    /// A million records with the collector down, then a kill
    Outage,
    /// Ingest and reads on a full SQLite database
    Sqlite,
    /// The same on Postgres
    Postgres,
    /// One huge session in small batches
    Session,
    /// The hook, and `run` beyond its child
    Commands,
}

pub struct Bench {
    pub sandbox: Sandbox,
    pub seed: u64,
    tenths: u64,
}

impl Bench {
    fn new(binary: &Path, seed: u64, tenths: u64) -> anyhow::Result<Self> {
        Ok(Self { sandbox: Sandbox::new(binary)?, seed, tenths })
    }

    pub fn scaled(&self, full: u64) -> u64 {
        full * self.tenths / 10
    }
}

pub fn show(what: impl std::fmt::Display, figures: impl std::fmt::Display) {
    println!("  {:<58} {figures}", what.to_string());
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let binary = args.binary.path()?;
    for part in Part::value_variants().iter().filter(|part| args.parts.is_empty() || args.parts.contains(part)) {
        for &tenths in &args.sizes {
            println!("{part:?}, at {tenths}/10 of the full size");
            let bench = Bench::new(&binary, args.seed, tenths)?;
            match part {
                Part::Transcripts => transcripts::run(&bench).await,
                Part::Otlp => telemetry::throughput(&bench).await,
                Part::Idle => transcripts::idle(&bench).await,
                Part::Outage => telemetry::outage(&bench).await,
                Part::Sqlite => fleet::run(&bench, false).await,
                Part::Postgres => fleet::run(&bench, true).await,
                Part::Session => fleet::one_session(&bench).await,
                Part::Commands => commands::run(&bench).await,
            }?;
        }
    }
    Ok(())
}
