//! The sessions that were folded lately, kept so that a live one is not read back for every batch.

use autometer_model::{Label, Millis};
use foldhash::HashMap;
use lru::LruCache;

use super::open::Open;

/// About 100 MB.
const MOST_EVENTS: usize = 500_000;
/// What a session takes beside its events, counted in events.
const OVERHEAD: usize = 20;

pub(super) struct Desk {
    sessions: LruCache<i64, Open>,
    numbers: HashMap<Label, i64>,
    events: usize,
    /// The sessions whose estimates are not all counted yet, each with when they can be.
    pub unsettled: HashMap<i64, Millis>,
}

impl Default for Desk {
    fn default() -> Self {
        Self { sessions: LruCache::unbounded(), numbers: HashMap::default(), events: 0, unsettled: HashMap::default() }
    }
}

impl Desk {
    /// For when another collector may have changed the sessions.
    pub fn forget_sessions(&mut self) {
        *self = Self { unsettled: std::mem::take(&mut self.unsettled), ..Self::default() };
    }

    pub fn number_of(&self, id: &Label) -> Option<i64> {
        self.numbers.get(id).copied()
    }

    pub fn take(&mut self, number: i64) -> Option<Open> {
        let open = self.sessions.pop(&number)?;
        self.numbers.remove(&open.record.id);
        self.events -= size(&open);
        Some(open)
    }

    pub fn put(&mut self, open: Open) {
        while self.events + size(&open) > MOST_EVENTS
            && let Some((&oldest, _)) = self.sessions.peek_lru()
        {
            self.take(oldest);
        }
        self.events += size(&open);
        self.numbers.insert(open.record.id.clone(), open.record.number);
        self.sessions.put(open.record.number, open);
    }
}

fn size(open: &Open) -> usize {
    open.evidence.events().len() + OVERHEAD
}
