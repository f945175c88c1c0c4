//! The session's state and its cause, over time and for each model.
//!
//! One odd check does not change a state: the server can fail on a single action, and the client then pays
//! for that one or refuses it. So each sign has a weight, and it takes [`ENOUGH`] to leave a working state.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{
    Check, Judge,
    facts::{Facts, Timeline},
    requests::{Merged, turns_by_agent},
};
use crate::{
    Cause, Key, Label, Millis, Release, Route, State,
    event::{ActionMarks as Marks, NoticeKind, RequestMarks, Tool},
};

const ENOUGH: u32 = 4;
/// Could be a change or one odd check; two in a row are a change.
const ORDINARY: u32 = 2;
/// The client went on asking the server afterwards, so it had not given up on it.
const FAINT: u32 = 1;
/// Says what the state is only while nothing else does.
const WEAK: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Change {
    pub at: Millis,
    pub state: State,
    pub cause: Option<Cause>,
}

pub(super) struct History {
    pub state: State,
    pub cause: Option<Cause>,
    pub changes: Vec<Change>,
    pub routes: Vec<Route>,
}

#[derive(Clone, Copy)]
struct Sign {
    at: Millis,
    agent: Option<Key>,
    /// `None` only bears out an odd check before it: the server was asked again and said nothing.
    state: Option<State>,
    cause: Option<Cause>,
    /// The cause is what is left when nothing shows a gateway, and yields to one that showed earlier.
    cause_by_default: bool,
    weight: u32,
}

pub(super) fn follow(facts: &Facts, requests: &[Merged], checks: &[Check]) -> History {
    let turns = turns_by_agent(requests);
    let signs = Reader::new(facts, requests, &turns).signs(checks);
    let mut whole = Machine::default();
    let mut by_model: BTreeMap<Option<&Label>, Machine> = BTreeMap::new();
    for sign in &signs {
        let turn = turns.get(&sign.agent).or_else(|| turns.get(&None)).and_then(|turns| turns.at_or_first(sign.at));
        // A model is first taken to fare like the rest, so that one odd check does not condemn it.
        by_model.entry(turn.map(|turn| &turn.model.name)).or_insert_with(|| whole.clone()).take(sign);
        whole.take(sign);
    }
    let routes = by_model.into_iter().filter_map(|(model, machine)| {
        let Change { state, cause, .. } = *machine.changes.last()?;
        Some(Route { model: model.cloned(), state, cause, at: machine.confirmed_at })
    });
    let latest = whole.changes.last();
    History {
        state: latest.map_or_else(|| without_signs(facts, checks), |change| change.state),
        cause: latest.and_then(|change| change.cause),
        routes: routes.collect(),
        changes: whole.changes,
    }
}

/// `none` if every action is known to have needed no check.
fn without_signs(facts: &Facts, checks: &[Check]) -> State {
    let may_hide_a_check = facts.own_actions().any(|action| {
        let would_show = (action.has(Marks::IN_LOG) && facts.is_from(Release::LOGS_VERDICTS, action.at))
            || (action.has(Marks::RESULT_IN_TRANSCRIPT) && facts.is_from(Release::MARKS_BILLED_CHECKS, action.at))
            || (action.has(Marks::CALL_IN_TRANSCRIPT)
                && !action.has(Marks::NEEDS_CHECK)
                && action.decided_at.is_some())
            || action.has(Marks::SETTLED_WITHOUT_CHECK)
            || action.tool == Some(Tool::Read);
        !would_show && facts.in_auto_mode(action) != Some(false)
    });
    let only_totals = facts.requests.is_empty();
    if may_hide_a_check || only_totals || !checks.is_empty() { State::Unknown } else { State::None }
}

#[derive(Clone, Default)]
struct Machine {
    changes: Vec<Change>,
    confirmed_at: Millis,
    doubt: Option<(Sign, u32)>,
}

impl Machine {
    fn take(&mut self, sign: &Sign) {
        let current = self.changes.last().copied();
        let (sign, weight) = match (sign.state, self.doubt) {
            (None, None) => return,
            (None, Some((odd, weight))) => (Sign { at: sign.at, ..odd }, weight + FAINT),
            (Some(_), doubt) => (*sign, sign.weight + doubt.map_or(0, |(_, weight)| weight)),
        };
        let Some(state) = sign.state else { return };
        if let Some(current) = current {
            let leaves_working_state =
                current.state != state && (current.state == State::Server || state == State::Unchecked);
            if sign.weight == WEAK {
                return;
            } else if leaves_working_state && weight < ENOUGH {
                self.doubt = Some((sign, weight));
                return;
            }
        }
        let cause = match current {
            Some(current) if state == State::Server || !sign.cause_by_default => {
                sign.cause.or(current.cause.filter(|_| current.state == state))
            }
            Some(Change { state: State::Server, .. }) => sign.cause.or(Some(Cause::Gateway)),
            Some(current) => current.cause.filter(|cause| *cause != Cause::OldClient).or(sign.cause),
            None => sign.cause,
        };
        (self.doubt, self.confirmed_at) = (None, sign.at);
        if current.is_none_or(|current| (current.state, current.cause) != (state, cause)) {
            self.changes.push(Change { at: sign.at, state, cause });
        }
    }
}

struct Reader<'a> {
    facts: &'a Facts<'a>,
    turns: &'a HashMap<Option<Key>, Timeline<&'a Merged>>,
    asks: Timeline<Millis>,
    /// When a run of the client ended. The next may have other variables.
    exits: Timeline<Millis>,
}

impl<'a> Reader<'a> {
    fn new(facts: &'a Facts, requests: &[Merged], turns: &'a HashMap<Option<Key>, Timeline<&'a Merged>>) -> Self {
        let asks = requests.iter().filter(|merged| asked(merged)).map(|merged| (merged.at, merged.at)).collect();
        Self { facts, turns, asks, exits: facts.totals.iter().map(|totals| (totals.at, totals.at)).collect() }
    }

    fn signs(&self, checks: &[Check]) -> Vec<Sign> {
        let mut signs: Vec<Sign> = checks.iter().filter_map(|check| self.of_check(check)).collect();
        let checked: HashSet<Key> = checks.iter().filter_map(|check| check.action).collect();
        for action in self.facts.own_actions().filter(|action| !checked.contains(&action.key)) {
            let sign = Sign::new(action.at, action.actor(), State::Server, None, ENOUGH);
            if action.has(Marks::SERVER_ANSWERED) {
                signs.push(sign);
            } else if action.marks.contains(Marks::ASKED_SERVER | Marks::RESULT_IN_TRANSCRIPT) {
                signs.push(Sign { state: None, ..sign });
            }
        }
        signs.extend(self.facts.notices.iter().map(|notice| {
            let opted_out = notice.kind == NoticeKind::OptOutEnds && !self.asked_in_this_run(notice.at);
            Sign::new(
                notice.at,
                None,
                notice.kind.state(),
                Some(if opted_out { Cause::OptedOut } else { Cause::Gateway }),
                ENOUGH,
            )
        }));
        signs.sort_by_key(|sign| sign.at);
        signs
    }

    fn of_check(&self, check: &Check) -> Option<Sign> {
        let sign = |state, cause, weight| Some(Sign::new(check.at, check.actor, state, cause, weight));
        let marks = check.action.and_then(|key| self.facts.action(key)).map_or(Marks::empty(), |action| action.marks);
        let in_transcript = marks.contains(Marks::CALL_IN_TRANSCRIPT);
        let never_asked = in_transcript && !marks.contains(Marks::ASKED_SERVER);
        match check.judge {
            Judge::Unknown => None,
            Judge::Server => sign(State::Server, None, ENOUGH),
            Judge::Unchecked if marks.intersects(Marks::SERVER_FAILED | Marks::SERVER_ANSWERED) => {
                sign(State::Server, None, WEAK)
            }
            Judge::Unchecked if marks.contains(Marks::NO_SERVER_CHECK) => {
                sign(State::Unchecked, Some(Cause::Gateway), ENOUGH)
            }
            // The client's own classifier is down, which is no fault of a gateway.
            Judge::Unchecked
                if never_asked
                    || !check.requests.is_empty()
                    || self.facts.is_before(Release::GOES_UNCHECKED, check.at) =>
            {
                sign(State::Unchecked, None, WEAK)
            }
            Judge::Unchecked => sign(State::Unchecked, Some(Cause::Gateway), ORDINARY),
            Judge::Billed => {
                let next_turn = self.turns.get(&check.actor).and_then(|turns| turns.after(check.at));
                let weight = match next_turn {
                    _ if check.action.is_none() => WEAK,
                    _ if never_asked => ENOUGH,
                    Some(next) if in_transcript && asked(next) => FAINT,
                    Some(_) if in_transcript => ENOUGH,
                    _ => ORDINARY,
                };
                let shown = self.shown_cause(check.at);
                let cause = shown.or(in_transcript.then_some(Cause::OptedOut));
                Some(Sign { cause_by_default: shown.is_none(), ..sign(State::Billed, cause, weight)? })
            }
        }
    }

    /// What was seen comes before what was set.
    fn shown_cause(&self, at: Millis) -> Option<Cause> {
        if self.asked_in_this_run(at) {
            Some(Cause::Gateway)
        } else if self.facts.is_before(Release::ASKS_SERVER, at) {
            Some(Cause::OldClient)
        } else {
            self.facts.opted_out_at(at).then_some(Cause::OptedOut)
        }
    }

    fn asked_in_this_run(&self, at: Millis) -> bool {
        self.asks.at(at) > self.exits.at(at - 1)
    }
}

impl Sign {
    fn new(at: Millis, agent: Option<Key>, state: State, cause: Option<Cause>, weight: u32) -> Self {
        Self { at, agent, state: Some(state), cause, cause_by_default: false, weight }
    }
}

fn asked(merged: &Merged) -> bool {
    merged.request.marks.contains(RequestMarks::ASKED_SERVER)
}
