//! Finds the sessions that a fork copied from, and the forks that a session's news bears on.

use std::collections::BTreeSet;

use autometer_model::{
    Key, Settings,
    fold::{Folded, fold},
};
use autometer_store::{Link, Record, Result, Store};
use foldhash::{HashMap, HashSet};

use super::open::Open;

/// The earliest relatives are the ones that a fork can have copied.
const MOST_RELATIVES: usize = 16;

/// Who offers and who wants some links.
#[derive(Default)]
pub(super) struct Directory {
    sessions: HashMap<(i64, bool), BTreeSet<i64>>,
    looked_up: HashSet<i64>,
}

impl Directory {
    pub fn add(&mut self, link: Link) {
        self.sessions.entry((link.key, link.offered)).or_default().insert(link.session);
    }

    pub async fn look_up(&mut self, store: &Store, keys: Vec<Key>) -> Result<()> {
        let keys: Vec<i64> = keys.into_iter().map(Key::as_i64).filter(|key| self.looked_up.insert(*key)).collect();
        store.links(&keys).await?.into_iter().for_each(|link| self.add(link));
        Ok(())
    }

    pub fn relatives_of(&self, open: &Open) -> Vec<i64> {
        self.others(&open.links.wants, true, open.record.number).into_iter().take(MOST_RELATIVES).collect()
    }

    pub fn wanting(&self, keys: &[Key], except: i64) -> BTreeSet<i64> {
        self.others(keys, false, except)
    }

    fn others(&self, keys: &[Key], offered: bool, except: i64) -> BTreeSet<i64> {
        let sessions = keys.iter().filter_map(|key| self.sessions.get(&(key.as_i64(), offered))).flatten();
        sessions.copied().filter(|number| *number != except).collect()
    }
}

/// Folds a stored session again, for the detail that is not stored.
pub(crate) async fn fold_afresh(store: &Store, record: Record, settings: &Settings) -> Result<Option<Folded>> {
    let Some(open) = Open::load(store, vec![record]).await?.pop() else { return Ok(None) };
    let mut directory = Directory::default();
    directory.look_up(store, open.links.wants.clone()).await?;
    let relatives = Open::load(store, store.records_by_number(&directory.relatives_of(&open)).await?).await?;
    Ok(open.fold(relatives.iter(), settings))
}

impl Open {
    /// Another team's session is no relative: it could otherwise claim this one's replies.
    pub(super) fn fold<'a>(&self, relatives: impl Iterator<Item = &'a Open>, settings: &Settings) -> Option<Folded> {
        let same_side = |other: &&Open| {
            self.record.owner.as_ref().zip(other.record.owner.as_ref()).is_none_or(|(mine, theirs)| mine == theirs)
        };
        fold(self.source(), &relatives.filter(same_side).map(Open::source).collect::<Vec<_>>(), settings)
    }
}
