//! A seeded, simulated fleet, for `up --demo`, benchmarks and fault runs.
//!
//! It writes transcripts and telemetry as the client does, so that they go through the real readers. Its
//! month has a story: one gateway breaks and is fixed, another has always dropped the check, one team has
//! opted out, and one CI job begins to fan out.

mod fleet;
mod session;
mod telemetry;
mod transcript;

pub use fleet::{Fleet, Machine};
pub use session::{Session, Shape, Truth};
