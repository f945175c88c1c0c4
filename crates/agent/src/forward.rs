//! Passes OTLP on, unchanged, to the endpoint that the user had before the agent took its place.
//!
//! Raw OTLP can hold prompts, so it is never written to disk. That makes this best effort: a few tries, from
//! bounded memory, with every drop counted.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use autometer_model::Key;
use autometer_signals::telemetry::Destination;
use autometer_transport::{
    body::{MAX_BODY_BYTES, text},
    client::{Network, below, describe, is_loopback, parse_url},
    otlp::{Export, Protocol, grpc_path, http_path},
};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use tokio::sync::Semaphore;
use url::Url;

use crate::setup::Record;

const WAITING_BYTES: usize = MAX_BODY_BYTES;
/// What a request takes beside its body, so that tiny ones are bounded too.
const OVERHEAD_BYTES: usize = 8 << 10;
const AT_ONCE: usize = 4;
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(4)];
/// These describe one connection, and not the request.
const HOP_HEADERS: [&str; 9] = [
    "host",
    "connection",
    "keep-alive",
    "content-length",
    "transfer-encoding",
    "upgrade",
    "expect",
    "accept-encoding",
    "http2-settings",
];

pub(crate) enum Routes {
    Given(Vec<Destination>),
    /// What `setup` recorded in these Claude folders, which it may do while the agent runs.
    RecordedIn(Vec<PathBuf>),
}

/// `name=value` pairs with commas between, as `OTEL_EXPORTER_OTLP_HEADERS` holds them.
pub fn parse_headers(list: &str) -> anyhow::Result<HeaderMap> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value: Vec<u8> = percent_encoding::percent_decode_str(value.trim()).collect();
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::from_bytes(&value).ok()?))
    };
    let pairs = list.split(',').filter(|pair| !pair.trim().is_empty());
    let headers: Option<Vec<_>> = pairs.map(header).collect();
    let mut map = HeaderMap::new();
    for (name, value) in
        headers.ok_or_else(|| anyhow::anyhow!("headers must be given as name=value, with commas between"))?
    {
        map.insert(name, value);
    }
    Ok(map)
}

#[derive(Clone)]
pub(crate) struct Forwarder(Arc<Shared>);

struct Shared {
    routes: Routes,
    network: Network,
    own_address: Option<SocketAddr>,
    state: Mutex<State>,
    room: Arc<Semaphore>,
    lanes: Semaphore,
    drops: AtomicU64,
}

#[derive(Default)]
struct State {
    destinations: Vec<Destination>,
    read_at: Option<Instant>,
    /// By endpoint, and whether it speaks gRPC.
    clients: Vec<((String, bool), reqwest::Client)>,
    /// Requests that were forwarded although the client was told to send them again.
    to_be_repeated: VecDeque<Key>,
}

impl Forwarder {
    pub fn new(routes: Routes, network: Network, own_address: Option<SocketAddr>) -> Self {
        let (room, lanes) = (Arc::new(Semaphore::new(WAITING_BYTES)), Semaphore::new(AT_ONCE));
        Self(Arc::new(Shared {
            routes,
            network,
            own_address,
            state: Mutex::default(),
            room,
            lanes,
            drops: AtomicU64::new(0),
        }))
    }

    pub fn drops(&self) -> u64 {
        self.0.drops.load(Relaxed)
    }

    /// Never waits. Trouble with the spool must not cost the user's own telemetry, so even a request that
    /// `will_be_repeated` goes out, once.
    pub fn offer(&self, export: &Export, will_be_repeated: bool) {
        let request = match self.0.request(export, will_be_repeated) {
            Ok(Some(request)) => request,
            Ok(None) => return,
            Err(error) => return self.0.count_drop(&error.to_string()),
        };
        let bytes = (export.body.len() + OVERHEAD_BYTES).min(WAITING_BYTES);
        let Ok(room) = self.0.room.clone().try_acquire_many_owned(bytes as u32) else {
            return self.0.count_drop("too much is waiting already");
        };
        let shared = self.0.clone();
        tokio::spawn(async move {
            let _held = (room, shared.lanes.acquire().await);
            if let Err(reason) = send(request).await {
                shared.count_drop(&reason);
            }
        });
    }

    /// Returns once nothing is waiting.
    pub async fn drain(&self) {
        let _ = self.0.room.acquire_many(WAITING_BYTES as u32).await;
    }
}

impl Shared {
    fn count_drop(&self, reason: &str) {
        let drops = self.drops.fetch_add(1, Relaxed) + 1;
        if drops.is_power_of_two() {
            tracing::warn!("an OTLP request was not forwarded ({drops} so far): {reason}");
        }
    }

    fn request(&self, export: &Export, will_be_repeated: bool) -> anyhow::Result<Option<RequestBuilder>> {
        let mut state = self.state.lock();
        if state.read_at.is_none_or(|at| at.elapsed() > Duration::from_secs(1)) {
            state.read_at = Some(Instant::now());
            state.destinations = match &self.routes {
                Routes::Given(destinations) => destinations.clone(),
                Routes::RecordedIn(dirs) => {
                    dirs.iter().find_map(|dir| Record::read(dir)).map(|record| record.destinations).unwrap_or_default()
                }
            };
        }
        let Some(destination) =
            state.destinations.iter().find(|destination| destination.signal == export.signal).cloned()
        else {
            return Ok(None);
        };
        if (will_be_repeated || !state.to_be_repeated.is_empty())
            && state.is_repeat(Key::of(&export.body), will_be_repeated)
        {
            return Ok(None);
        }

        let is_grpc = export.protocol == Protocol::Grpc;
        let base = parse_url(&destination.endpoint)?;
        if is_loopback(&base) && base.port() == self.own_address.map(|address| address.port()) {
            return Ok(None);
        }
        let url: Url = match (is_grpc, destination.is_full_url) {
            (true, _) => base.join(grpc_path(export.signal))?,
            (false, true) => base,
            (false, false) => below(&base, http_path(export.signal)),
        };
        let key = (destination.endpoint, is_grpc);
        let client = match state.clients.iter().find(|(known, _)| *known == key) {
            Some((_, client)) => client.clone(),
            None => {
                let network =
                    Network { ca_file: destination.ca_file.or(self.network.ca_file.clone()), ..self.network.clone() };
                let builder = network.client_for(&url)?.timeout(Duration::from_secs(10));
                let client = if is_grpc { builder.http2_prior_knowledge() } else { builder }.build()?;
                state.clients.push((key, client.clone()));
                client
            }
        };
        // The client's own headers win: a helper may have given it a fresher token.
        let mut headers = parse_headers(&destination.headers)?;
        headers.extend(export.headers.clone());
        HOP_HEADERS.iter().for_each(|name| drop(headers.remove(*name)));
        Ok(Some(client.post(url).headers(headers).body(export.body.clone())))
    }
}

impl State {
    fn is_repeat(&mut self, body: Key, will_be_repeated: bool) -> bool {
        const REMEMBERED: usize = 64;
        let seen =
            self.to_be_repeated.iter().position(|known| *known == body).and_then(|at| self.to_be_repeated.remove(at));
        if will_be_repeated {
            self.to_be_repeated.push_front(body);
            self.to_be_repeated.truncate(REMEMBERED);
        }
        seen.is_some()
    }
}

async fn send(request: RequestBuilder) -> Result<(), String> {
    let mut pauses = PAUSES.iter();
    loop {
        let (reason, may_pass) = match request.try_clone().ok_or("the request is not valid")?.send().await {
            Err(error) => (describe(error), true),
            // A gRPC call that fails has its status among the headers.
            Ok(response) => match (response.status(), text(response.headers(), "grpc-status")) {
                (status, "" | "0") if status.is_success() => return response.bytes().await.map(drop).map_err(describe),
                (status, "") => (
                    format!("the endpoint answered {status}"),
                    status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error(),
                ),
                (_, code) => (format!("the endpoint answered gRPC status {code}"), code == "14"),
            },
        };
        tokio::time::sleep(*pauses.next().filter(|_| may_pass).ok_or(reason)?).await;
    }
}
