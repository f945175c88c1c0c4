//! The collector: takes agents' batches and OTLP, folds them into sessions, and serves the spend API,
//! metrics and pages.
//!
//! It keeps no state of its own. Everything in memory is a cache of the database, so any number of
//! collectors can share one Postgres.

mod api;
pub mod auth;
mod folding;
mod ingest;
mod metrics;
mod pages;
mod router;
mod standings;

use std::{sync::Arc, time::Duration};

pub use api::{
    sessions::SessionPage,
    spend::{Spend, Sums},
    window,
};
use autometer_model::{
    Settings,
    readiness::{self, Calendar},
};
use autometer_store::Store;
use autometer_transport::{Refusal, now, server::Server};
pub use metrics::Push;
use tokio_util::sync::CancellationToken;

/// Enough for every agent of a large fleet to hold one open.
pub const MAX_CONNECTIONS: u32 = 16_384;

#[derive(Clone, Debug)]
pub struct Options {
    pub settings: Settings,
    /// How long an idle session's events are kept.
    pub retention: Duration,
    pub deadline: jiff::civil::Date,
    /// Requests a second for one token.
    pub rate_limit: u32,
    /// How many teams, and how many values of each other label, get metric series of their own.
    pub max_teams: usize,
    pub max_label_values: usize,
    pub push: Option<Push>,
    /// The data is simulated, and every page says so.
    pub demo: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            retention: Duration::from_hours(400 * 24),
            deadline: readiness::DEADLINE,
            rate_limit: 20_000,
            max_teams: 50,
            max_label_values: 20,
            push: None,
            demo: false,
        }
    }
}

/// What every request and background task shares.
struct App {
    store: Store,
    options: Options,
    over_tls: bool,
    tokens: auth::Cache,
    intake: ingest::Intake,
    standings: standings::Standings,
    served: metrics::Served,
}

impl App {
    fn new(store: Store, options: Options, over_tls: bool) -> Arc<Self> {
        Arc::new(Self {
            intake: ingest::Intake::start(store.clone()),
            tokens: auth::Cache::default(),
            standings: standings::Standings::default(),
            served: metrics::Served::default(),
            store,
            options,
            over_tls,
        })
    }

    fn calendar(&self) -> Calendar {
        Calendar { deadline: self.options.deadline, now: now() }
    }
}

/// Serves until `stop` is cancelled, then answers the requests in hand and closes the database.
pub async fn run(server: Server, store: Store, options: Options, stop: CancellationToken) -> anyhow::Result<()> {
    let app = App::new(store, options, server.tls.is_some());
    let pusher = app.options.push.as_ref().map(metrics::Pusher::new).transpose()?;
    let drained = CancellationToken::new();
    let serving = async {
        server.serve(router::build(&app), stop.clone()).await;
        drained.cancel();
    };
    let pushing = async {
        if let Some(pusher) = pusher {
            pusher.run(&app, &stop).await;
        }
    };
    let folding = tokio::spawn(folding::run(app.clone(), drained.clone()));
    tokio::join!(serving, pushing, stop.run_until_cancelled(app.standings.keep_fresh(&app.store)));
    folding.await?;
    app.store.close().await;
    Ok(())
}

/// The cause is for the log: it can name hosts and tables.
fn storage_trouble(error: autometer_store::Error) -> Refusal {
    tracing::warn!("the database failed: {error}");
    Refusal::unavailable("the database is not available; try again")
}
