//! Pushes the same metrics over OTLP, for a fleet that does not scrape.

use std::{collections::HashMap, sync::Arc, time::Duration};

use autometer_transport::client::below;
use opentelemetry::{KeyValue, metrics::AsyncInstrument, metrics::MeterProvider};
use opentelemetry_otlp::{MetricExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    metrics::{Instrument, PeriodicReader, SdkMeterProvider, Stream},
};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::family::{Family, Shape};
use crate::App;

#[derive(Clone)]
pub struct Push {
    /// An OTLP/HTTP endpoint, with or without `/v1/metrics`.
    pub endpoint: Url,
    pub headers: HashMap<String, String>,
    pub interval: Duration,
}

/// Leaves out the address and the headers, which may hold keys.
impl std::fmt::Debug for Push {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Push").field("interval", &self.interval).finish_non_exhaustive()
    }
}

/// The points of each instrument, by its name.
type Points = HashMap<String, Vec<(Vec<KeyValue>, f64)>>;

pub(crate) struct Pusher {
    provider: SdkMeterProvider,
    interval: Duration,
    points: Arc<Mutex<Points>>,
}

impl Pusher {
    pub fn new(push: &Push) -> anyhow::Result<Self> {
        const PATH: &str = "/v1/metrics";
        autometer_transport::install_crypto();
        let url =
            if push.endpoint.path().ends_with(PATH) { push.endpoint.clone() } else { below(&push.endpoint, PATH) };
        let exporter =
            MetricExporter::builder().with_http().with_endpoint(url).with_headers(push.headers.clone()).build()?;
        let provider = SdkMeterProvider::builder()
            // Each push is a flush, made as soon as the figures are read.
            .with_reader(PeriodicReader::builder(exporter).with_interval(Duration::from_hours(24 * 365)).build())
            .with_resource(Resource::builder().with_service_name("autometer").build())
            // Labels are capped already, and the default limit would fold series together.
            .with_view(|_: &Instrument| Stream::builder().with_cardinality_limit(100_000).build().ok())
            .build();
        Ok(Self { provider, interval: push.interval, points: Arc::default() })
    }

    pub async fn run(self, app: &App, stop: &CancellationToken) {
        while stop.run_until_cancelled(self.push(app)).await.is_some() {}
        let _ = spawn_blocking(move || self.provider.shutdown()).await;
    }

    async fn push(&self, app: &App) {
        let pushed = async {
            super::gather(app).await?.iter().for_each(|family| self.publish(family));
            let provider = self.provider.clone();
            spawn_blocking(move || provider.force_flush())
                .await?
                .map_err(|_| anyhow::anyhow!("the endpoint did not take them"))
        };
        if let Err(error) = pushed.await {
            tracing::warn!("cannot push the metrics: {error}");
        }
        tokio::time::sleep(self.interval).await;
    }

    /// OpenTelemetry has no histogram that can be handed its totals, so that one goes as Prometheus's three counters.
    fn publish(&self, family: &Family) {
        let mut points = Points::new();
        let name = family.full_name();
        for (values, slots) in &family.series {
            let labels =
                family.label_names.iter().zip(values).map(|(name, value)| KeyValue::new(*name, value.to_string()));
            let mut add = |suffix: &str, bound: Option<KeyValue>, value| {
                points
                    .entry(format!("{name}{suffix}"))
                    .or_default()
                    .push((labels.clone().chain(bound).collect(), value));
            };
            let value = slots[slots.len() - 1] as f64 / family.divisor;
            let Shape::Histogram(bounds) = family.shape else {
                add("", None, value);
                continue;
            };
            let mut count = 0.0;
            for (bound, in_bucket) in family.buckets(bounds, slots) {
                count += in_bucket as f64;
                add(
                    "_bucket",
                    Some(KeyValue::new("le", if bound.is_infinite() { "+Inf".to_owned() } else { bound.to_string() })),
                    count,
                );
            }
            add("_count", None, count);
            add("_sum", None, value);
        }
        if points.is_empty() {
            points.insert(name, Vec::new());
        }
        for (name, points) in points {
            if self.points.lock().insert(name.clone(), points).is_none() {
                self.register(name, family);
            }
        }
    }

    fn register(&self, name: String, family: &Family) {
        let (meter, all, key) = (self.provider.meter("autometer"), self.points.clone(), name.clone());
        let observe = move |instrument: &dyn AsyncInstrument<f64>| {
            all.lock().get(&key).into_iter().flatten().for_each(|(labels, value)| instrument.observe(*value, labels));
        };
        if family.shape == Shape::Gauge {
            meter.f64_observable_gauge(name).with_description(family.help).with_callback(observe).build();
        } else {
            meter.f64_observable_counter(name).with_description(family.help).with_callback(observe).build();
        }
    }
}
