//! Works out one round: stores what is new in each batch, and folds the sessions that it changes.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use autometer_model::{
    Key, Label, Labels, Millis,
    batch::{Batch, Chunk, Heartbeat},
    chunk,
    fold::links,
};
use autometer_store::{Agent, Delivery, Link, Progress, Record, Result, Round, StoredChunk};
use autometer_transport::now;
use foldhash::HashMap;

use super::{
    desk::Desk,
    labels::SeriesLabels,
    open::Open,
    relatives::Directory,
    tally::{Refused, Tally, settles_at},
};
use crate::App;

/// A session's events past this many are set aside.
const MAX_SESSION_EVENTS: usize = 2_000_000;
const MOST_DEPENDANTS: usize = 256;

pub(super) struct Work {
    app: Arc<App>,
    round: Round<'static>,
    tally: Tally,
    open: HashMap<i64, Open>,
    /// Sessions with news, whose rise is counted.
    changed: BTreeSet<i64>,
    /// Sessions to fold again for another reason, which is no new spend.
    stale: BTreeSet<i64>,
    agents: HashMap<(Option<Label>, Label), Agent>,
}

impl Work {
    pub fn new(app: Arc<App>, progress: Progress, labels: SeriesLabels) -> Self {
        Self {
            app,
            round: Round { progress, ..Round::default() },
            tally: Tally::new(labels),
            open: HashMap::default(),
            changed: BTreeSet::new(),
            stale: BTreeSet::new(),
            agents: HashMap::default(),
        }
    }

    pub async fn take_in(&mut self, deliveries: Vec<(i64, Delivery)>, desk: &mut Desk) -> Result<()> {
        let mut batches = Vec::new();
        for (id, mut delivery) in deliveries {
            self.round.drained.push(id);
            // It decoded before it was acknowledged.
            batches.extend(
                minicbor::decode::<Batch>(&std::mem::take(&mut delivery.batch)).ok().map(|batch| (delivery, batch)),
            );
        }
        let ids: BTreeSet<&Label> =
            batches.iter().flat_map(|(_, batch)| &batch.chunks).map(|chunk| &chunk.session).collect();
        let (known, unknown): (Vec<&Label>, Vec<&Label>) = ids.into_iter().partition(|id| desk.number_of(id).is_some());
        self.open_all(&known.iter().filter_map(|id| desk.number_of(id)).collect::<Vec<_>>(), desk).await?;
        let loaded = Open::load(&self.app.store, self.app.store.records_by_id(&unknown).await?).await?;
        self.open.extend(loaded.into_iter().map(|open| (open.record.number, open)));

        let mut numbers: HashMap<Label, i64> =
            self.open.values().map(|open| (open.record.id.clone(), open.record.number)).collect();
        for (delivery, batch) in batches {
            for chunk in batch.chunks {
                let number = *numbers.entry(chunk.session.clone()).or_insert_with(|| {
                    self.round.progress.last_number += 1;
                    self.round.progress.last_number
                });
                self.take_chunk(number, chunk, &delivery, batch.history_before);
            }
            if let Some(heartbeat) = batch.heartbeat {
                self.take_heartbeat(heartbeat, delivery);
            }
        }
        Ok(())
    }

    fn take_chunk(&mut self, number: i64, chunk: Chunk, delivery: &Delivery, history_before: Option<Millis>) {
        let new = || Open::new(Record { number, id: chunk.session.clone(), ..Record::default() });
        let Open { record, evidence, .. } = self.open.entry(number).or_insert_with(new);
        let decoded = chunk::decode(&chunk.events, delivery.received_at);
        let count = decoded.events.len() as u64 + decoded.passed_over;
        if record.expired {
            return self.tally.refuse(Refused::Expired, count);
        }
        let is_foreign = record.owner.as_ref().zip(delivery.team.as_ref()).is_some_and(|(owner, team)| owner != team);
        if is_foreign || evidence.events().len() >= MAX_SESSION_EVENTS {
            self.tally.refuse(if is_foreign { Refused::OtherTeam } else { Refused::TooMany }, count);
            let team = delivery.team.clone().unwrap_or_default();
            return self.round.set_aside.push((chunk.session, team, delivery.received_at, chunk.events));
        }

        if record.owner.is_none() && delivery.team.is_some() && count > 0 {
            record.owner.clone_from(&delivery.team);
            self.changed.insert(number);
        }
        let learnt = decoded.events.into_iter().map(|event| u64::from(evidence.learn(event))).sum();
        self.tally.take_events(learnt, decoded.passed_over);
        // A repeat is not stored again. What could not be read is, for a release that can.
        if learnt + decoded.passed_over > 0 {
            record.received_at = delivery.received_at;
            // What the counters have taken in cannot become history.
            if record.counted.is_empty() {
                let claimed = history_before.unwrap_or_default().min(delivery.received_at);
                record.history_before = record.history_before.max(claimed);
            }
            let position = record.chunk_count;
            record.chunk_count += 1;
            self.round.chunks.push(StoredChunk {
                session: number,
                position,
                received_at: delivery.received_at,
                events: chunk.events,
            });
            self.changed.insert(number);
        }
    }

    fn take_heartbeat(&mut self, heartbeat: Heartbeat, delivery: Delivery) {
        let mapped = || self.app.options.settings.team_of(&[&heartbeat.user], Some(&heartbeat.host)).cloned();
        let team = delivery.team.clone().or_else(mapped).unwrap_or(Label::constant(Labels::UNASSIGNED));
        self.tally.admit_team(&team);
        let key = (delivery.team.clone(), heartbeat.id.clone());
        self.agents.insert(key, Agent { token_team: delivery.team, team, seen_at: delivery.received_at, heartbeat });
    }

    pub async fn refold(&mut self, numbers: &[i64], desk: &mut Desk) -> Result<()> {
        self.stale.extend(numbers);
        self.open_all(numbers, desk).await
    }

    /// Counts what was held back of these sessions' estimates.
    pub async fn settle(&mut self, numbers: &[i64], desk: &mut Desk) -> Result<()> {
        self.changed.extend(numbers);
        self.open_all(numbers, desk).await
    }

    pub async fn expire(&mut self, numbers: &[i64], forget_before: (Millis, Millis), desk: &mut Desk) -> Result<()> {
        self.round.forget_before = Some(forget_before);
        let idle: Vec<i64> = numbers.iter().copied().filter(|number| !self.open.contains_key(number)).collect();
        for record in self.app.store.records_by_number(&idle).await? {
            desk.take(record.number);
            self.stale.insert(record.number);
            self.open.insert(record.number, Open::new(Record { expired: true, counted: Vec::new(), ..record }));
        }
        self.round.expired = idle;
        Ok(())
    }

    async fn open_all(&mut self, numbers: &[i64], desk: &mut Desk) -> Result<()> {
        let mut missing = Vec::new();
        for &number in numbers {
            match desk.take(number) {
                Some(open) => drop(self.open.insert(number, open)),
                None => missing.extend((!self.open.contains_key(&number)).then_some(number)),
            }
        }
        let loaded = Open::load(&self.app.store, self.app.store.records_by_number(&missing).await?).await?;
        self.open.extend(loaded.into_iter().map(|open| (open.record.number, open)));
        Ok(())
    }

    /// Publishes new links, marks the forks that the news bears on, and opens every relative that a fold needs.
    async fn gather_relatives(&mut self, desk: &mut Desk) -> Result<HashMap<i64, Vec<i64>>> {
        let mut directory = Directory::default();
        let mut news: Vec<(i64, Vec<Key>)> = Vec::new();
        for (&number, open) in self.open.iter_mut().filter(|(number, _)| self.changed.contains(number)) {
            let published = std::mem::replace(&mut open.links, links(&open.evidence));
            for (keys, before, offered) in
                [(&open.links.offers, &published.offers, true), (&open.links.wants, &published.wants, false)]
            {
                let new = keys.iter().filter(|key| before.binary_search(key).is_err());
                self.round.links.extend(new.map(|key| Link { key: key.as_i64(), offered, session: number }));
            }
            open.may_have_relatives |= open.links != published;
            if open.may_have_relatives {
                // Totals that were offered before have not changed. A first reply stands for all the replies.
                let matters = |key: &&Key| {
                    published.offers.binary_search(key).is_err() || open.links.wants.binary_search(key).is_ok()
                };
                news.push((number, open.links.offers.iter().filter(matters).copied().collect()));
            }
        }
        self.round.links.iter().for_each(|link| directory.add(*link));
        directory.look_up(&self.app.store, news.iter().flat_map(|(_, keys)| keys).copied().collect()).await?;
        let dependants =
            news.iter().flat_map(|(number, keys)| directory.wanting(keys, *number).into_iter().take(MOST_DEPENDANTS));
        let dependants: BTreeSet<i64> = dependants.collect();
        self.refold(&Vec::from_iter(dependants), desk).await?;

        let needs_relatives = |open: &Open| {
            self.stale.contains(&open.record.number)
                || (open.may_have_relatives && self.changed.contains(&open.record.number))
        };
        let wanted =
            self.open.values().filter(|open| needs_relatives(open)).flat_map(|open| open.links.wants.clone()).collect();
        directory.look_up(&self.app.store, wanted).await?;
        let mut relatives = HashMap::default();
        for open in self.open.values_mut().filter(|open| needs_relatives(open)) {
            let found = directory.relatives_of(open);
            open.may_have_relatives = !found.is_empty();
            relatives.insert(open.record.number, found);
        }
        let needed: BTreeSet<i64> = relatives.values().flatten().copied().collect();
        self.open_all(&Vec::from_iter(needed), desk).await?;
        Ok(relatives)
    }

    fn fold_all(&mut self, relatives: &HashMap<i64, Vec<i64>>) {
        let settings = &self.app.options.settings;
        for number in self.changed.union(&self.stale) {
            let Some(open) = self.open.get(number) else { continue };
            let relatives = || relatives.get(number).into_iter().flatten().filter_map(|number| self.open.get(number));
            let is_news = self.changed.contains(number);
            let mut counted = open.record.counted.clone();
            let session = if open.record.expired || (!is_news && relatives().any(|relative| relative.record.expired)) {
                // The events that it rests on are gone, and its tokens are not.
                let mut session = open.record.session.clone();
                session.iter_mut().flat_map(|session| &mut session.lines).for_each(|line| line.price(&settings.prices));
                session
            } else if let Ok(folded) = catch_unwind(AssertUnwindSafe(|| open.fold(relatives(), settings))) {
                folded.map(|folded| {
                    self.tally.take_session(&folded, open.record.history_before, &mut counted, is_news);
                    folded.session
                })
            } else {
                tracing::error!("session {:?} cannot be folded; its events are kept", open.record.id);
                open.record.session.clone()
            };
            self.round.rollups.replace(open.record.session.as_ref(), session.as_ref());
            if let Some(Open { record, .. }) = self.open.get_mut(number) {
                (record.session, record.counted) = (session, counted);
            }
        }
    }

    /// `None` if another collector made a round first.
    pub async fn finish(mut self, desk: &mut Desk) -> anyhow::Result<Option<SeriesLabels>> {
        let relatives = self.gather_relatives(desk).await?;
        let fold = move || {
            self.fold_all(&relatives);
            self
        };
        let Self { app, mut round, tally, open, changed, stale, agents } = tokio::task::spawn_blocking(fold).await?;
        let counted_at = tally.now;
        let labels = tally.finish(&mut round);
        let round = Round {
            progress: Progress { folded_at: now(), ..round.progress },
            records: changed.union(&stale).filter_map(|number| Some(&open.get(number)?.record)).collect(),
            agents: agents.into_values().collect(),
            ..round
        };
        if !app.store.commit(&round).await? {
            return Ok(None);
        }
        for number in &changed {
            let session = open.get(number).and_then(|open| open.record.session.as_ref());
            match session.and_then(|session| settles_at(session, counted_at)) {
                Some(at) => desk.unsettled.insert(*number, at),
                None => desk.unsettled.remove(number),
            };
        }
        // An id that brought nothing has no row, and must be numbered afresh if it comes again.
        let is_stored = |open: &Open| open.record.chunk_count > 0 || open.record.owner.is_some();
        let is_live = |open: &Open| changed.contains(&open.record.number) || !stale.contains(&open.record.number);
        open.into_values().filter(|open| is_stored(open) && is_live(open)).for_each(|open| desk.put(open));
        Ok(Some(labels))
    }
}
