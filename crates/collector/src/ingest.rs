//! Receive, store, then acknowledge. Folding comes afterwards, from the inbox.

use std::{sync::Arc, time::Duration};

use autometer_model::{
    batch::{Batch, Chunk},
    to_cbor,
};
use autometer_store::{Delivery, Store};
use autometer_transport::{
    Refusal,
    body::{Budget, text},
    client::{ACKNOWLEDGED_HEADER, EVENTS_PATH},
    now,
    otlp::{self, Export},
};
use axum::{Router, extract::Request, http::StatusCode, response::IntoResponse, routing::post};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

use crate::{App, auth::Caller, storage_trouble};

/// The work of one round, in bytes of events. Ingest runs no further ahead of folding than this, which is what
/// makes an acknowledged event show within two seconds.
pub(crate) const ROUND_WEIGHT: i64 = 3 << 20;
/// What touching one more session costs, in the same unit.
const SESSION_WEIGHT: usize = 1000;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const BODY_BUDGET_BYTES: usize = 256 << 20;
/// Stops a batch of empty chunks from growing twentyfold as it is decoded and from flooding a round.
const MAX_CHUNKS: u64 = 20_000;

type Queued = (Delivery, oneshot::Sender<Result<(), Refusal>>);

pub(crate) struct Intake {
    queue: mpsc::UnboundedSender<Queued>,
    /// The weight that may still come in before the next round.
    room: Semaphore,
    pub arrived: Notify,
    pub filled: Notify,
}

impl Intake {
    pub fn start(store: Store) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        tokio::spawn(commit_in_groups(store, queued));
        Self { queue, room: Semaphore::new(ROUND_WEIGHT as usize), arrived: Notify::new(), filled: Notify::new() }
    }

    /// Called when `waiting` is all that is left in the inbox.
    pub fn make_room(&self, waiting: i64) {
        let room = usize::try_from(ROUND_WEIGHT - waiting).unwrap_or(0);
        self.room.add_permits(room.saturating_sub(self.room.available_permits()));
    }

    async fn store(&self, caller: &Caller, batch: Vec<u8>, sessions: usize) -> Result<(), Refusal> {
        let weight = batch.len() + SESSION_WEIGHT * sessions + SESSION_WEIGHT / 10;
        let needed = weight.min(ROUND_WEIGHT as usize);
        if self.room.available_permits() < needed {
            self.filled.notify_one();
        }
        let room = tokio::time::timeout(LONGEST_WAIT, self.room.acquire_many(needed as u32)).await;
        room.ok()
            .and_then(Result::ok)
            .ok_or_else(|| Refusal::unavailable("the collector is behind; try again"))?
            .forget();

        let (done, stored) = oneshot::channel();
        let delivery = Delivery { received_at: now(), team: caller.team.clone(), weight: weight as i64, batch };
        let _ = self.queue.send((delivery, done));
        stored.await.map_err(|_| Refusal::unavailable("the collector is stopping; try again"))??;
        self.arrived.notify_one();
        Ok(())
    }
}

/// Whatever arrives during one commit shares the next.
async fn commit_in_groups(store: Store, mut queued: mpsc::UnboundedReceiver<Queued>) {
    let mut group = Vec::new();
    while queued.recv_many(&mut group, 1024).await > 0 {
        let (deliveries, senders): (Vec<_>, Vec<_>) = group.drain(..).unzip();
        let outcome = store.accept(&deliveries).await.map_err(storage_trouble);
        senders.into_iter().for_each(|sender| drop(sender.send(outcome.clone())));
    }
}

pub(crate) fn routes(app: &Arc<App>) -> Router {
    let budget = Budget::new(BODY_BUDGET_BYTES);
    let (for_batches, for_exports) = (app.clone(), app.clone());
    otlp::routes(budget.clone(), move |export| take_export(for_exports.clone(), export))
        .route(EVENTS_PATH, post(move |request| take_batch(for_batches.clone(), budget.clone(), request)))
}

fn caller(extensions: &axum::http::Extensions) -> Result<&Caller, Refusal> {
    extensions.get().ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "send a token"))
}

async fn take_batch(app: Arc<App>, budget: Budget, request: Request) -> Result<impl IntoResponse, Refusal> {
    let (parts, body) = request.into_parts();
    let mut account = budget.account();
    let body = account.read(&parts.headers, body).await?;
    let body = account.decompress(text(&parts.headers, "content-encoding"), body)?;
    let mut outline = minicbor::Decoder::new(&body);
    let chunks = outline.array().and_then(|_| outline.array()).ok().flatten().unwrap_or(u64::MAX);
    if (MAX_CHUNKS + 1..u64::MAX).contains(&chunks) {
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a batch may hold {MAX_CHUNKS} chunks")));
    }
    let batch = (chunks <= MAX_CHUNKS).then(|| minicbor::decode::<Batch>(&body).ok()).flatten();
    let batch = batch.ok_or_else(|| Refusal::bad_request("the body is not an agent's batch of events in CBOR"))?;
    if !batch.chunks.is_empty() || batch.heartbeat.is_some() {
        app.intake.store(caller(&parts.extensions)?, body.into(), batch.chunks.len()).await?;
    }
    Ok([(ACKNOWLEDGED_HEADER, chunks.to_string())])
}

async fn take_export(app: Arc<App>, export: Export) -> Result<(), Refusal> {
    app.served.count_unreadable(export.sightings.unreadable);
    let chunks = Chunk::all_of(&export.sightings);
    if chunks.is_empty() {
        return Ok(());
    }
    let sessions = chunks.len();
    app.intake.store(caller(&export.extensions)?, to_cbor(&Batch { chunks, ..Batch::default() }), sessions).await
}
