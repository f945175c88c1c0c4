//! Says when to look at which files: at once where the system reports changes, and now and then regardless.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

/// Lets a burst of writes become one commit.
const SETTLE: Duration = Duration::from_millis(50);
/// How often to check for a folder that did not exist yet.
const TICK: Duration = Duration::from_secs(1);
/// Network file systems report no changes.
const LOOK_ANYWAY: Duration = Duration::from_secs(120);
const LOOK_WHEN_BLIND: Duration = Duration::from_secs(5);
const MOST_PATHS: usize = 10_000;

pub(super) enum Change {
    Anything,
    Paths(Vec<PathBuf>),
}

#[derive(Default)]
struct Reports {
    paths: BTreeSet<PathBuf>,
    lost_some: bool,
    /// The system has run out of watches.
    is_blind: bool,
}

pub(super) struct Watch {
    /// Each with whether it is being watched.
    roots: Vec<(PathBuf, bool)>,
    watcher: Option<RecommendedWatcher>,
    reports: Arc<(Mutex<Reports>, Notify)>,
    looked_at_all: Instant,
}

impl Watch {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        let reports = Arc::new((Mutex::new(Reports { lost_some: true, ..Reports::default() }), Notify::new()));
        let shared = reports.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let mut reports = shared.0.lock();
            match event {
                Ok(event) if event.kind.is_access() => return,
                Ok(event) if !event.need_rescan() && reports.paths.len() < MOST_PATHS => {
                    reports.paths.extend(event.paths)
                }
                Ok(_) => reports.lost_some = true,
                Err(error) => reports.is_blind |= matches!(error.kind, notify::ErrorKind::MaxFilesWatch),
            }
            shared.1.notify_one();
        });
        let roots = roots.into_iter().map(|root| (root, false)).collect();
        Self { roots, watcher: watcher.ok(), reports, looked_at_all: Instant::now() }
    }

    pub fn distrust(&mut self) {
        self.reports.0.lock().lost_some = true;
    }

    pub async fn next(&mut self) -> Change {
        loop {
            self.watch_roots();
            if let Some(change) = self.take_reports() {
                return change;
            }
            if timeout(TICK, self.reports.1.notified()).await.is_ok() {
                sleep(SETTLE).await;
            }
        }
    }

    fn watch_roots(&mut self) {
        for (root, is_watched) in self.roots.iter_mut().filter(|(root, is_watched)| !is_watched && root.is_dir()) {
            let failed =
                self.watcher.as_mut().is_none_or(|watcher| watcher.watch(root, RecursiveMode::Recursive).is_err());
            if failed {
                tracing::warn!(
                    "the system will not report changes to transcripts; looking every {LOOK_WHEN_BLIND:?} instead"
                );
            }
            let mut reports = self.reports.0.lock();
            (*is_watched, reports.lost_some, reports.is_blind) = (true, true, reports.is_blind || failed);
        }
    }

    fn take_reports(&mut self) -> Option<Change> {
        let mut reports = self.reports.0.lock();
        let paths = std::mem::take(&mut reports.paths);
        // A root that is itself reported may have been removed or replaced, and its watch with it.
        self.roots.iter_mut().for_each(|(root, is_watched)| *is_watched &= !paths.contains(root));
        let is_due = self.looked_at_all.elapsed() > if reports.is_blind { LOOK_WHEN_BLIND } else { LOOK_ANYWAY };
        if std::mem::take(&mut reports.lost_some) || is_due {
            self.looked_at_all = Instant::now();
            return Some(Change::Anything);
        }
        (!paths.is_empty()).then(|| Change::Paths(Vec::from_iter(paths)))
    }
}
