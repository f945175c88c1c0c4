//! Gets a batch to the collector, in pieces if it will not take it whole.

use autometer_model::batch::{Batch, Chunk};
use autometer_transport::client::{Collector, Failure};

/// More single events than this, rejected from one batch, means that the fault is not in the events.
const MOST_REJECTED: usize = 100;

/// Gives the single events that were rejected. After an error, all of the batch should be sent again.
pub(crate) async fn deliver(collector: &Collector, batch: Batch) -> Result<Vec<Chunk>, Failure> {
    let history_before = batch.history_before;
    let (mut waiting, mut rejected, mut has_checked) = (vec![batch], Vec::new(), false);
    while let Some(mut batch) = waiting.pop() {
        let reason = match collector.send(&batch).await {
            Ok(()) => continue,
            Err(Failure::Rejected(reason)) if rejected.len() < MOST_REJECTED => reason,
            Err(failure) => return Err(failure),
        };
        // Something that rejects even an empty batch is a broken proxy, and no reason to set events aside.
        if !std::mem::replace(&mut has_checked, true) {
            collector.send(&Batch { history_before, heartbeat: batch.heartbeat.take(), chunks: Vec::new() }).await?;
        }
        let halves = match &batch.chunks[..] {
            [] => continue,
            [only] => only.halves().map(|halves| halves.map(|half| vec![half])),
            _ => Some([batch.chunks.drain(..batch.chunks.len() / 2).collect(), std::mem::take(&mut batch.chunks)]),
        };
        match halves {
            Some(halves) => {
                waiting.extend(halves.into_iter().rev().map(|chunks| Batch { chunks, history_before, heartbeat: None }))
            }
            None => {
                tracing::warn!("an event was set aside: {reason}");
                rejected.append(&mut batch.chunks);
            }
        }
    }
    Ok(rejected)
}
