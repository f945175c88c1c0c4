//! OTLP through the agent: what a record costs beside rotel, and what survives an outage.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::ensure;
use autometer_demo::{Fleet, Shape};
use autometer_signals::otlp::Signal;
use autometer_transport::{now, otlp::grpc_path};
use bytes::Bytes;
use rayon::prelude::*;
use tokio::{net::TcpListener, task::JoinSet, time::sleep};

use super::{Bench, rivals, show};
use crate::product::{Process, Sandbox, Site, as_protobuf, free_address, until};

const RECORDS_IN_AN_EXPORT: usize = 100;
const CONNECTIONS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protocol {
    Protobuf,
    Json,
    Grpc,
}

struct Exports {
    bodies: Arc<[Bytes]>,
    protocol: Protocol,
    records: f64,
    model_requests: u64,
}

impl Exports {
    fn new(seed: u64, records: u64, protocol: Protocol) -> anyhow::Result<Self> {
        // A turn is a request and a decision, and sometimes a classifier request.
        let shape = Shape { turns: 499, subagents: Some(0), output_bytes: 0 };
        let fleet = Fleet::new(seed, 100, now());
        let sessions: Vec<_> = (0..records.div_ceil(999)).map(|number| fleet.session(number, shape)).collect();
        let encode = |json: String| {
            let records = json.matches("timeUnixNano").count();
            let body = match protocol {
                Protocol::Json => json.into_bytes(),
                Protocol::Protobuf => as_protobuf(&json)?,
                Protocol::Grpc => as_protobuf(&json)
                    .map(|message| [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat())?,
            };
            anyhow::Ok((Bytes::from(body), records))
        };
        let exports = sessions.par_iter().flat_map_iter(|session| session.logs(RECORDS_IN_AN_EXPORT)).map(encode);
        let (bodies, counts): (Vec<_>, Vec<_>) = exports.collect::<anyhow::Result<_>>()?;
        let model_requests = sessions.iter().map(|session| session.truth().model_requests).sum();
        Ok(Self { bodies: bodies.into(), protocol, records: counts.iter().sum::<usize>() as f64, model_requests })
    }

    /// Fails unless every export is acknowledged.
    async fn send(&self, address: &str, token: &str) -> anyhow::Result<()> {
        let (path, content_type) = match self.protocol {
            Protocol::Protobuf => ("/v1/logs", "application/x-protobuf"),
            Protocol::Json => ("/v1/logs", "application/json"),
            Protocol::Grpc => (grpc_path(Signal::Logs), "application/grpc"),
        };
        let client = reqwest::Client::builder().no_proxy();
        let client = if self.protocol == Protocol::Grpc { client.http2_prior_knowledge() } else { client }.build()?;
        let (next, mut connections) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        for _ in 0..CONNECTIONS {
            let (client, next, bodies, url, token) = (
                client.clone(),
                next.clone(),
                self.bodies.clone(),
                format!("http://{address}{path}"),
                token.to_owned(),
            );
            connections.spawn(async move {
                while let Some(body) = bodies.get(next.fetch_add(1, Relaxed)) {
                    let request =
                        client.post(&url).bearer_auth(&token).header("content-type", content_type).body(body.clone());
                    request.send().await?.error_for_status()?.bytes().await?;
                }
                anyhow::Ok(())
            });
        }
        connections.join_all().await.into_iter().collect()
    }

    /// Gives the CPU microseconds a record, once `delivered` says that all of them have gone on.
    async fn measure(
        &self,
        name: &str,
        process: &Process,
        (address, token): (&str, &str),
        delivered: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<f64> {
        let (before, began) = (process.cpu_seconds()?, Instant::now());
        self.send(address, token).await?;
        let rate = self.records / began.elapsed().as_secs_f64();
        delivered.await?;
        let cost = (process.cpu_seconds()? - before) * 1e6 / self.records;
        show(
            format_args!("{name}, {:?}", self.protocol),
            format_args!("{cost:.2} CPU µs a record, {rate:.0}/s, {:.0} MiB", process.mebibytes("VmHWM")?),
        );
        Ok(cost)
    }
}

pub async fn start_rotel(sandbox: &Sandbox, upstream: &str) -> anyhow::Result<(Process, String)> {
    let address = free_address()?;
    let mut command = sandbox.program(rivals::rotel()?);
    command.args([
        "start",
        "--otlp-http-endpoint",
        &address,
        "--otlp-grpc-endpoint",
        &free_address()?,
        "--exporter",
        "otlp",
    ]);
    let process =
        sandbox.start(command.args(["--otlp-exporter-protocol", "http", "--otlp-exporter-endpoint", upstream]))?;
    until("rotel listens", Duration::from_secs(20), async || tokio::net::TcpStream::connect(&address).await.is_ok())
        .await?;
    Ok((process, address))
}

pub async fn throughput(bench: &Bench) -> anyhow::Result<()> {
    let sandbox = &bench.sandbox;
    for protocol in [Protocol::Protobuf, Protocol::Json, Protocol::Grpc] {
        let exports = Exports::new(bench.seed, bench.scaled(1_000_000), protocol)?;
        let site = Site::new(sandbox, sandbox.sqlite(&format!("{protocol:?}.db")))?;
        let _collector = site.start_collector(&[]).await?;
        let (agent, address) =
            site.start_agent(&sandbox.path("no-transcripts"), &sandbox.path(&format!("{protocol:?}"))).await?;
        let ours =
            exports.measure("agent", &agent, (&address, ""), site.wait_for_requests(exports.model_requests)).await?;

        let direct = Site::new(sandbox, sandbox.sqlite(&format!("{protocol:?}-direct.db")))?;
        let collector = direct.start_collector(&[]).await?;
        exports
            .measure(
                "collector",
                &collector,
                (&direct.address, &direct.ingest_token),
                direct.wait_for_requests(exports.model_requests),
            )
            .await?;
        if protocol == Protocol::Protobuf {
            let theirs = through_rotel(sandbox, &exports).await?;
            show("the agent's CPU against rotel's", format_args!("{:.1}x less", theirs / ours));
        }
    }
    Ok(())
}

async fn through_rotel(sandbox: &Sandbox, exports: &Exports) -> anyhow::Result<f64> {
    let (listener, received) = (TcpListener::bind("127.0.0.1:0").await?, Arc::new(AtomicUsize::new(0)));
    let (upstream, counter) = (format!("http://{}", listener.local_addr()?), received.clone());
    let discard = async move |body: Bytes| {
        counter.fetch_add(body.len(), Relaxed);
        [("content-type", "application/x-protobuf")]
    };
    let sink = tokio::spawn(
        axum::serve(listener, axum::Router::new().fallback(discard).layer(axum::extract::DefaultBodyLimit::disable()))
            .into_future(),
    );
    let (rotel, address) = start_rotel(sandbox, &upstream).await?;
    let drained = async {
        let mut seen = usize::MAX;
        while seen != received.load(Relaxed) {
            seen = received.load(Relaxed);
            sleep(Duration::from_secs(1)).await;
        }
        ensure!(seen > 0, "rotel forwarded nothing");
        Ok(())
    };
    let cost = exports.measure("rotel", &rotel, (&address, ""), drained).await;
    sink.abort();
    cost
}

pub async fn outage(bench: &Bench) -> anyhow::Result<()> {
    let (sandbox, exports) = (&bench.sandbox, Exports::new(bench.seed, bench.scaled(1_000_000), Protocol::Protobuf)?);
    let (site, claude_dir, state) =
        (Site::new(sandbox, sandbox.sqlite("fleet.db"))?, sandbox.path("no-transcripts"), sandbox.path("state"));
    let (agent, address) = site.start_agent(&claude_dir, &state).await?;
    exports.send(&address, "").await?;
    let peak = agent.mebibytes("VmHWM")?;
    drop(agent);

    let (_collector, began) = (site.start_collector(&[]).await?, Instant::now());
    let (agent, _) = site.start_agent(&claude_dir, &state).await?;
    site.wait_for_requests(exports.model_requests).await?;
    show(
        format_args!("{} records with the collector down", exports.records),
        format_args!("{peak:.0} MiB at the peak"),
    );
    show(
        "after kill -9, all of them delivered in",
        format_args!("{:.1?}, {:.0} MiB", began.elapsed(), agent.mebibytes("VmHWM")?),
    );
    Ok(())
}
