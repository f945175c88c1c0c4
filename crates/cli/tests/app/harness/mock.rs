//! Stand-ins for a collector, a gateway, a proxy or an OTLP endpoint.

use std::sync::{Arc, Mutex};

use autometer_model::batch::Batch;
use autometer_transport::client::ACKNOWLEDGED_HEADER;
use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::{Builder, Runtime},
};

use super::eventually;

type Script = Box<dyn FnMut(&Seen) -> Response + Send>;

/// An HTTP/1 and HTTP/2 server that answers by a script and remembers every request.
pub struct Mock {
    pub url: String,
    state: Arc<Mutex<(Script, Vec<Seen>)>>,
    _runtime: Runtime,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub was_acknowledged: bool,
}

impl Mock {
    pub fn start(script: impl FnMut(&Seen) -> Response + Send + 'static) -> Self {
        let state = Arc::new(Mutex::new((Box::new(script) as Script, Vec::new())));
        let shared = state.clone();
        let answer = async move |uri, headers, body| {
            let (script, seen) = &mut *shared.lock().unwrap();
            let request = Seen { uri, headers, body, was_acknowledged: false };
            let response = script(&request);
            seen.push(Seen { was_acknowledged: response.headers().contains_key(ACKNOWLEDGED_HEADER), ..request });
            response
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, Router::new().fallback(answer)).await });
        Self { url, state, _runtime: runtime }
    }

    /// Answers by another script from now on.
    pub fn then(&self, script: impl FnMut(&Seen) -> Response + Send + 'static) {
        self.state.lock().unwrap().0 = Box::new(script);
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().1.clone()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Seen> {
        eventually(&format!("the mock has had {count} requests"), || self.seen().len() >= count);
        self.seen()
    }

    /// The batches that a collector in its place would hold.
    pub fn batches(&self) -> Vec<Batch> {
        self.seen().iter().filter(|request| request.was_acknowledged).map(Seen::batch).collect()
    }
}

/// The script of a healthy collector.
pub fn acknowledge(_: &Seen) -> Response {
    [(ACKNOWLEDGED_HEADER, "1")].into_response()
}

/// The script of a server with one answer.
pub fn status(code: u16) -> impl Fn(&Seen) -> Response {
    move |_| StatusCode::from_u16(code).unwrap().into_response()
}

impl Seen {
    /// Empty when it is absent.
    pub fn header(&self, name: &str) -> &str {
        autometer_transport::body::text(&self.headers, name)
    }

    pub fn decompressed(&self) -> Vec<u8> {
        match self.header("content-encoding") {
            "zstd" => zstd::decode_all(&self.body[..]).unwrap(),
            _ => self.body.to_vec(),
        }
    }

    pub fn batch(&self) -> Batch {
        minicbor::decode(&self.decompressed()).unwrap()
    }
}

/// Bound and not listening: it refuses connections, and nothing else can take it meanwhile.
pub struct ClosedPort {
    pub url: String,
    _socket: TcpSocket,
}

impl ClosedPort {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { url: format!("http://{}", socket.local_addr().unwrap()), _socket: socket }
    }
}
