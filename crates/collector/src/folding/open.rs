//! A session whose events are in memory.

use autometer_model::{
    Evidence, chunk,
    fold::{Links, Source, links},
};
use autometer_store::{Record, Result, Store};
use foldhash::HashMap;

pub(super) struct Open {
    pub record: Record,
    pub evidence: Evidence,
    /// Its links as the database has them.
    pub links: Links,
    /// False once it is known to have no relative. A relative that turns up later sets this again.
    pub may_have_relatives: bool,
}

impl Open {
    pub fn new(record: Record) -> Self {
        Self { record, evidence: Evidence::default(), links: Links::default(), may_have_relatives: true }
    }

    pub async fn load(store: &Store, records: Vec<Record>) -> Result<Vec<Self>> {
        let numbers: Vec<i64> = records.iter().map(|record| record.number).collect();
        let mut opened: HashMap<i64, Self> =
            records.into_iter().map(|record| (record.number, Self::new(record))).collect();
        for stored in store.chunks(&numbers).await? {
            if let Some(open) = opened.get_mut(&stored.session) {
                open.evidence.extend(chunk::decode(&stored.events, stored.received_at).events);
            }
        }
        Ok(opened.into_values().map(|open| Self { links: links(&open.evidence), ..open }).collect())
    }

    pub fn source(&self) -> Source<'_> {
        Source { id: &self.record.id, evidence: &self.evidence, token_team: self.record.owner.as_ref() }
    }
}
