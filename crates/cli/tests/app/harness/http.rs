//! Requests that wait for their whole reply.

use std::{io::Write, sync::LazyLock};

use flate2::{Compression, write::GzEncoder};
use reqwest::{
    blocking::{Body, Client, ClientBuilder, RequestBuilder},
    header::HeaderMap,
    redirect,
};
use serde_json::Value;

pub(super) static CLIENT: LazyLock<Client> = LazyLock::new(|| client().build().unwrap());

/// It keeps no connection, since a port may belong to another test's server next.
pub fn client() -> ClientBuilder {
    autometer_transport::install_crypto();
    Client::builder().no_proxy().redirect(redirect::Policy::none()).pool_max_idle_per_host(0).tls_certs_only([])
}

pub fn post(url: &str, content_type: &str, body: impl Into<Body>) -> RequestBuilder {
    CLIENT.post(url).header("content-type", content_type).body(body)
}

/// An OTLP/JSON export of logs or traces, to an agent or a collector.
pub fn export(base: &str, json: impl ToString) -> RequestBuilder {
    let json = json.to_string();
    let signal = if json.starts_with(r#"{"resourceSpans""#) { "traces" } else { "logs" };
    post(&format!("{base}/v1/{signal}"), "application/json", json)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub trait Ask {
    fn ask(self) -> Reply;
}

impl Ask for RequestBuilder {
    fn ask(self) -> Reply {
        let response = self.send().unwrap();
        Reply {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().unwrap(),
        }
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    /// Empty when it is absent.
    pub fn header(&self, name: &str) -> &str {
        autometer_transport::body::text(&self.headers, name)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}
