//! One request has up to four witnesses, and counts once.
//!
//! A gateway may strip the request id that they share. They are then matched by their token counts, one for
//! one, so that equal-looking requests stay as many as the best-informed witness saw.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::facts::{Facts, Seen, Timeline};
use crate::{
    Key, Label, Millis, Tokens,
    event::{Request, RequestMarks, Witness},
    prices::{Model, Prices, Surcharges},
};

/// A request, with all that its witnesses saw.
#[derive(Clone, Debug, PartialEq)]
pub struct Merged {
    pub at: Millis,
    pub model: Model,
    pub request: Request,
    /// No witness gave the tier of its cache writes, and the session's other requests use the one-hour tier.
    pub assumed_long: bool,
}

impl Merged {
    pub fn surcharges(&self) -> Surcharges {
        Surcharges {
            fast: self.request.marks.contains(RequestMarks::FAST),
            regional: self.model.regional || self.request.marks.contains(RequestMarks::REGIONAL),
            long_prompt: self.model.charges_more_for(self.request.tokens.prompt()),
        }
    }

    /// A turn of a conversation, as against a check or a title.
    pub(super) fn is_turn(&self) -> bool {
        !self.request.marks.intersects(RequestMarks::CLASSIFIER | RequestMarks::SIDE) && self.request.was_served()
    }

    fn absorb(&mut self, other: Self) {
        let (witness, agent) = (self.request.witness, self.request.agent);
        self.at = self.at.min(other.at);
        self.model.regional |= other.model.regional;
        self.request.merge(other.request);
        if witness == Witness::Transcript {
            self.request.agent = agent;
        }
    }
}

/// In time order.
pub(super) fn merge(facts: &Facts, prices: &Prices) -> Vec<Merged> {
    let mut models: HashMap<&Label, Model> = HashMap::default();
    let mut merged = Vec::new();
    for witness in [Witness::Transcript, Witness::Log, Witness::Span, Witness::Output] {
        let mut seen: Vec<_> = facts.requests.iter().filter(|request| request.witness == witness).collect();
        if witness == Witness::Transcript {
            drop_replays(&mut seen);
        }
        let sightings = seen.into_iter().map(|seen| Merged {
            at: seen.at,
            model: models.entry(&seen.fact.model).or_insert_with(|| prices.model(&seen.model)).clone(),
            request: seen.fact.clone(),
            assumed_long: false,
        });
        match_up(&mut merged, sightings.collect());
    }
    merged.sort_by_key(|merged| merged.at);
    assume_tiers(&mut merged);
    merged
}

/// A side question or a forked subagent repeats earlier replies, perhaps under new request ids.
fn drop_replays(replies: &mut Vec<&Seen<Request>>) {
    struct Original<'a> {
        reply: &'a Seen<'a, Request>,
        id_is_reused: bool,
    }
    let mut originals: HashMap<Key, Original> = HashMap::default();
    for &reply in replies.iter() {
        let Some(id) = reply.message_id else { continue };
        let original = originals.entry(id).or_insert(Original { reply, id_is_reused: false });
        if original.reply.agent == reply.agent {
            let differs = reply.request_id.is_none() || original.reply.tokens.prompt() != reply.tokens.prompt();
            original.id_is_reused |= original.reply.key != reply.key && differs;
        } else if reply.agent.is_none() {
            original.reply = reply;
        }
    }
    replies.retain(|reply| {
        let original = reply.message_id.and_then(|id| originals.get(&id));
        original.is_none_or(|original| original.id_is_reused || original.reply.key == reply.key)
    });
}

#[derive(PartialEq, Eq, Hash)]
struct Clue {
    id: Option<Key>,
    span: Option<Key>,
    tokens: Tokens,
}

/// Ways to know a request again, the surest first.
const CLUES: [fn(&Request) -> Option<Clue>; 6] = [
    |request| request.request_id.map(|id| Clue { id: Some(id), span: None, tokens: Tokens::default() }),
    |request| request.message_id.map(|id| Clue { id: Some(id), span: None, tokens: sent(request) }),
    |request| Some(Clue { id: request.agent, span: request.parent_span, tokens: used(request) }),
    |request| Some(Clue { id: request.agent, span: None, tokens: used(request) }),
    |request| Some(Clue { id: None, span: None, tokens: used(request) }),
    // A transcript or a run's output may show a reply before its last output token.
    |request| (!request.is_classifier()).then(|| Clue { id: None, span: None, tokens: sent(request) }),
];

/// The counts without the split by tier, which not every witness has.
fn used(request: &Request) -> Tokens {
    request.tokens.with_cache_write(request.tokens.cache_write(), 0)
}

fn sent(request: &Request) -> Tokens {
    Tokens { output: 0, ..used(request) }
}

fn may_be_same(one: &Request, other: &Request) -> bool {
    let agree = |left: Option<Key>, right: Option<Key>| left.zip(right).is_none_or(|(left, right)| left == right);
    let same_id = one.request_id.is_some() && one.request_id == other.request_id;
    let same_reply = one.message_id.is_some() && one.message_id == other.message_id;
    same_id
        || (one.is_classifier() == other.is_classifier()
            && (same_reply || (agree(one.request_id, other.request_id) && agree(one.message_id, other.message_id)))
            && (!one.is_classifier() || agree(one.parent_span, other.parent_span)))
}

/// Merges one witness's sightings into what the earlier witnesses saw.
fn match_up(merged: &mut Vec<Merged>, mut sightings: Vec<Merged>) {
    /// Keeps the search linear when many requests look alike and none fits.
    const CANDIDATES_TRIED: usize = 16;
    let mut unmatched: Vec<usize> = (0..merged.len()).collect();
    let mut matched = vec![false; merged.len()];
    for clue in CLUES {
        if sightings.is_empty() || unmatched.is_empty() {
            break;
        }
        let mut waiting: HashMap<Clue, VecDeque<usize>> = HashMap::default();
        for &index in &unmatched {
            if let Some(clue) = clue(&merged[index].request) {
                waiting.entry(clue).or_default().push_back(index);
            }
        }
        for sighting in std::mem::take(&mut sightings) {
            let found = clue(&sighting.request).and_then(|clue| waiting.get_mut(&clue)).and_then(|queue| {
                let fits = |&index: &usize| may_be_same(&merged[index].request, &sighting.request);
                queue.remove(queue.iter().take(CANDIDATES_TRIED).position(fits)?)
            });
            match found {
                Some(index) => {
                    matched[index] = true;
                    merged[index].absorb(sighting);
                }
                None => sightings.push(sighting),
            }
        }
        unmatched.retain(|&index| !matched[index]);
    }
    merged.append(&mut sightings);
}

/// Whether the classifier's cache writes last an hour: by its own requests if any says, else by the others.
pub(super) fn classifier_caches_long(requests: &[Merged]) -> bool {
    caches_long(requests, true).or_else(|| caches_long(requests, false)).unwrap_or(false)
}

fn caches_long(requests: &[Merged], classifier: bool) -> Option<bool> {
    let tiered = requests.iter().map(|merged| &merged.request).filter(|request| {
        request.marks.contains(RequestMarks::TIERED) && request.is_classifier() == classifier && request.agent.is_none()
    });
    let written: Tokens = tiered.map(|request| request.tokens).sum();
    (written.cache_write() > 0).then_some(written.cache_write_1h > written.cache_write_5m)
}

/// A span does not say which tier it wrote to.
fn assume_tiers(requests: &mut [Merged]) {
    let (classifier, others) = (classifier_caches_long(requests), caches_long(requests, false) == Some(true));
    for Merged { request, assumed_long, .. } in requests {
        let long = if request.is_classifier() { classifier } else { others };
        if long && request.witness == Witness::Span && !request.marks.contains(RequestMarks::TIERED) {
            request.tokens = request.tokens.with_cache_write(0, request.tokens.cache_write());
            *assumed_long = true;
        }
    }
}

/// Each agent's turns over time; `None` is the main thread.
pub(super) fn turns_by_agent(requests: &[Merged]) -> HashMap<Option<Key>, Timeline<&Merged>> {
    let mut turns: HashMap<_, Timeline<_>> = HashMap::default();
    for merged in requests.iter().filter(|merged| merged.is_turn()) {
        turns.entry(merged.request.agent).or_default().push(merged.at, merged);
    }
    turns
}
