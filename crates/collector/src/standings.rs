//! A mirror of the last five weeks of sessions, as far as readiness needs them.
//!
//! Readiness asks for each machine's latest evidence, which no sum can give. The mirror follows the
//! database by revision, so a read first fetches only what has changed.

use std::time::Duration;

use autometer_model::{Millis, Window, readiness::Fleet};
use autometer_store::{Result, Store};
use autometer_transport::now;
use tokio::sync::Mutex;

const REACH: i64 = 35 * Millis::DAY;
const PAGE: usize = 2000;

#[derive(Default)]
pub(crate) struct Standings {
    recent: Mutex<Mirror>,
    /// A window that reaches further back is read afresh, one at a time, to bound memory.
    reading_older: Mutex<()>,
}

#[derive(Default)]
struct Mirror {
    fleet: Fleet,
    /// It holds the sessions that ended from this time on.
    from: Millis,
    /// The revision and number of the last session read.
    cursor: (i64, i64),
}

impl Standings {
    pub async fn read<T>(&self, store: &Store, window: Window, ask: impl FnOnce(&Fleet) -> T) -> Result<T> {
        let from = (now() - REACH).floor(Millis::DAY);
        if window.from < from && store.extent().await?.is_some_and(|extent| extent.from < from) {
            let _turn = self.reading_older.lock().await;
            let mut older = Mirror { from: window.from, ..Mirror::default() };
            older.catch_up(store).await?;
            return Ok(ask(&older.fleet));
        }
        let mut mirror = self.recent.lock().await;
        // Starting over once a week lets go of what has aged out.
        if from - mirror.from > 7 * Millis::DAY {
            *mirror = Mirror { from, ..Mirror::default() };
        }
        mirror.catch_up(store).await?;
        Ok(ask(&mirror.fleet))
    }

    /// Keeps what a read has to fetch small.
    pub async fn keep_fresh(&self, store: &Store) {
        loop {
            // A read will report the trouble.
            let _ = self.read(store, Window::last(0, now()), |_| ()).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

impl Mirror {
    async fn catch_up(&mut self, store: &Store) -> Result<()> {
        let target = (store.progress().await?.revision, i64::MAX);
        while self.cursor < target {
            let changes = store.changes(self.cursor, self.from, PAGE).await?;
            for ((_, number), session) in &changes {
                match session {
                    Some(session) => self.fleet.put(*number, session),
                    None => self.fleet.remove(*number),
                }
            }
            self.cursor = changes.last().filter(|_| changes.len() == PAGE).map_or(target, |(cursor, _)| *cursor);
        }
        Ok(())
    }
}
