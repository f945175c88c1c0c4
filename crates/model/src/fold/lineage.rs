//! A fork begins with copies of its parent's rows and with its parent's totals. Both belong to the parent.
//!
//! Most copies are marked as such by the reader. Those that are not can only be told by finding the same reply
//! in another session, so each session publishes [`Links`] by which its relatives are found.

use foldhash::HashSet;

use super::{
    Source,
    facts::{Facts, Seen},
};
use crate::{
    Evidence, Key, Label, Millis,
    event::{Fact, Request, RequestMarks, Totals, Witness},
};

/// One session is another's relative when it offers a key that the other wants.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links {
    pub offers: Vec<Key>,
    pub wants: Vec<Key>,
}

pub fn links(evidence: &Evidence) -> Links {
    let thread = Thread::of(evidence);
    let mut links = Links::default();
    // A fork copies from the start, or from the latest compaction.
    for start in std::iter::once(Millis::EARLIEST).chain(thread.compactions.iter().copied()) {
        let root = thread.replies.get(thread.replies.partition_point(|reply| reply.at < start));
        links.offers.extend(root.filter(|root| !is_marked_copy(root)).into_iter().flat_map(|root| thread.ids(root)));
    }
    links.wants.clone_from(&links.offers);

    let last_copy = thread.replies.iter().rfind(|reply| is_marked_copy(reply)).and_then(|reply| reply.message_id);
    for totals in &thread.totals {
        let anchor = |reply: Option<Key>| Some(reply?.and_number(totals.counting_since?.0));
        links.offers.extend(anchor(totals.after_reply));
        links.wants.extend(anchor(last_copy));
    }
    for keys in [&mut links.offers, &mut links.wants] {
        keys.sort();
        keys.dedup();
    }
    links
}

/// What a fork took over, beside its rows.
#[derive(Default)]
pub(super) struct Inheritance<'a> {
    /// The time of the last reply that it copied.
    pub forked_at: Option<Millis>,
    /// The parent's totals at that reply, if they are in sight.
    pub baseline: Option<&'a Totals>,
}

/// Takes the copied requests out of `facts`, and notes which of its actions are copies.
pub(super) fn disown_copies<'a>(facts: &mut Facts<'a>, id: &Label, relatives: &[Source<'a>]) -> Inheritance<'a> {
    if relatives.is_empty() && !facts.requests.iter().any(is_marked_copy) {
        return Inheritance::default();
    }
    let mine = Thread::from_facts(facts);
    let theirs: Vec<_> = relatives.iter().map(|relative| (relative.id, Thread::of(relative.evidence))).collect();
    let elders = theirs.iter().filter(|(their_id, thread)| (thread.claim(&mine), *their_id) < (mine.claim(thread), id));
    let claimed: HashSet<Key> = elders.flat_map(|(_, thread)| thread.own_ids()).collect();
    let is_copy = |reply: &Seen<Request>| {
        is_marked_copy(reply) || (is_main_reply(reply) && mine.ids(reply).any(|id| claimed.contains(&id)))
    };

    let mut copies = facts.requests.iter().filter(|reply| is_copy(reply)).copied();
    let Some(first) = copies.next() else { return Inheritance::default() };
    let last = copies.next_back().unwrap_or(first);
    facts.requests.retain(|reply| !is_copy(reply));
    let first_own = facts.requests.iter().map(|request| request.at).find(|at| *at > last.at);
    facts.inherited = first.at..first_own.unwrap_or(Millis::LATEST);

    let inherited = facts.inherited.clone();
    facts.totals.retain(|totals| totals.counting_since.is_none() || !inherited.contains(&totals.at));
    facts.notices.retain(|notice| !inherited.contains(&notice.at));
    let counting_since = facts.totals.iter().find_map(|totals| totals.counting_since);
    let baseline = (theirs.iter().flat_map(|(_, thread)| &thread.totals).chain(&mine.totals))
        .filter(|totals| totals.counting_since == counting_since && totals.after_reply == last.message_id)
        .max_by_key(|totals| (totals.total(), totals.key));
    Inheritance { forked_at: Some(last.at), baseline: baseline.map(|totals| totals.fact) }
}

fn is_marked_copy(reply: &Seen<Request>) -> bool {
    reply.marks.contains(RequestMarks::COPIED)
}

fn is_main_reply(request: &Request) -> bool {
    request.witness == Witness::Transcript && request.agent.is_none()
}

/// The main thread of a session's transcript.
#[derive(Default)]
struct Thread<'a> {
    replies: Vec<Seen<'a, Request>>,
    compactions: Vec<Millis>,
    totals: Vec<Seen<'a, Totals>>,
    /// The first request that telemetry saw under this session's id, which is never a copy.
    first_live_request: Option<Millis>,
}

impl<'a> Thread<'a> {
    fn of(evidence: &'a Evidence) -> Self {
        let mut thread = Self::default();
        for event in evidence.events() {
            let (key, at) = (event.key, event.at);
            match &event.fact {
                Fact::Request(fact) => thread.add(Seen { key, at, fact }),
                Fact::Totals(fact) => thread.totals.push(Seen { key, at, fact }),
                Fact::Prompt(prompt) if prompt.compacted && prompt.agent.is_none() => thread.compactions.push(at),
                _ => {}
            }
        }
        thread.replies.sort_by_key(|reply| (reply.at, reply.key));
        thread
    }

    fn from_facts(facts: &Facts<'a>) -> Self {
        let mut thread = Self { totals: facts.totals.clone(), ..Self::default() };
        facts.requests.iter().for_each(|request| thread.add(*request));
        thread
    }

    fn add(&mut self, request: Seen<'a, Request>) {
        if is_main_reply(&request) {
            self.replies.push(request);
        } else if request.witness != Witness::Transcript {
            self.first_live_request = Some(self.first_live_request.map_or(request.at, |at| at.min(request.at)));
        }
    }

    /// The keys by which a reply is known again in another session. A message id alone will not do, because
    /// some relays give every reply the same one.
    fn ids(&self, reply: &Request) -> impl Iterator<Item = Key> + use<> {
        let relayed = matches!(&self.replies[..], [first, second, ..] if first.message_id == second.message_id);
        let by_row = reply.row.map(|row| row.and_key(reply.message_id));
        let by_size = reply.message_id.filter(|_| reply.request_id.is_some() && !relayed);
        by_row.into_iter().chain(by_size.map(|id| id.and_number(reply.tokens.prompt().cast_signed())))
    }

    fn own_ids(&self) -> impl Iterator<Item = Key> {
        self.replies.iter().filter(|reply| !is_marked_copy(reply)).flat_map(|reply| self.ids(reply))
    }

    /// How good this thread's claim is to the replies that it shares with `other`. The lesser claim wins.
    fn claim(&self, other: &Thread) -> (bool, Option<Millis>, Option<Millis>) {
        let theirs: HashSet<Key> = other.own_ids().collect();
        let (shared, apart): (Vec<&Seen<Request>>, Vec<_>) =
            self.replies.iter().partition(|reply| self.ids(reply).any(|id| theirs.contains(&id)));
        let shared_until = shared.last().map(|reply| reply.at);
        let was_there =
            self.totals.iter().any(|totals| shared.iter().any(|reply| reply.message_id == totals.after_reply))
                || self.first_live_request.is_some_and(|at| Some(at) <= shared_until);
        (!was_there, self.replies.first().map(|reply| reply.at), apart.first().map(|reply| reply.at))
    }
}
