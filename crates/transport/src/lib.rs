//! The HTTP that the agent and the collector share: serving within limits, OTLP's three protocols, and the
//! client for the collector.

pub mod body;
pub mod client;
pub mod otlp;
mod refusal;
pub mod server;

use std::time::SystemTime;

use autometer_model::Millis;
pub use refusal::Refusal;

pub fn now() -> Millis {
    SystemTime::now().into()
}

/// Must come before any TLS is set up. Calling it again does nothing.
pub fn install_crypto() {
    let _ = crypto().install_default();
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
