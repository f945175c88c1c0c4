//! Reads the client's OTLP logs and traces, as protobuf or JSON.
//!
//! Both decoders borrow from the request, keep only the attributes in [`attributes`], and hold one record at
//! a time. They pass over lists and maps without recursion, so no nesting can hurt them.

mod attributes;
mod json;
mod protobuf;
mod records;

pub use json::{is_json_export, read_json};
pub use protobuf::read_protobuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Signal {
    Logs,
    Traces,
    /// Accepted and not read: the client's metrics say nothing of the classifier.
    Metrics,
}

impl Signal {
    pub const ALL: [Self; 3] = [Self::Logs, Self::Traces, Self::Metrics];

    pub fn name(self) -> &'static str {
        match self {
            Self::Logs => "logs",
            Self::Traces => "traces",
            Self::Metrics => "metrics",
        }
    }
}

/// The messages never quote the request, which may hold prompts.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not an OTLP protobuf export: {0}")]
    Protobuf(&'static str),
    #[error("not an OTLP JSON export: {0}")]
    Json(&'static str),
}
