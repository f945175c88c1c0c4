//! Groups classifier requests into checks, and finds the action that each check was for.
//!
//! With traces, requests under one parent span are one check, and the span leads to the action. Without them
//! only time is left: a check's last request ends just before its action is decided.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::{
    facts::{Facts, Seen},
    requests::Merged,
};
use crate::{
    Key, Millis,
    event::{Action, ActionMarks as Marks, RequestMarks},
};

/// The first stage may write no more than this.
const FIRST_STAGE_OUTPUT: u64 = 64;
/// The longest pause between two requests of a check, or between its last and the decision.
const PAUSE: i64 = 5 * Millis::SECOND;
/// Witnesses stamp one moment a little differently.
const JITTER: i64 = 50;
/// More checks than this are never under way at once.
const NEIGHBOURS: usize = 32;

/// One check's requests, as positions among the merged requests, in time order. Never empty.
pub(super) type Group = Vec<usize>;

#[derive(Default)]
pub(super) struct Attached {
    pub by_action: HashMap<Key, Group>,
    /// Checks of a subagent's report made while its spawn was running, by that spawn.
    pub reports: HashMap<Key, Group>,
    /// Checks whose action is not in sight.
    pub alone: Vec<Group>,
}

pub(super) fn to_actions(facts: &Facts, requests: &[Merged]) -> Attached {
    let mut attached = Attached::default();
    if !requests.iter().any(|merged| merged.request.is_classifier()) {
        return attached;
    }
    // A span that several decisions share was handed to the client from outside, and says nothing.
    let mut decided_under: HashMap<Key, Option<Key>> = HashMap::default();
    for action in &facts.actions {
        if let Some(span) = action.decision_span {
            decided_under.entry(span).and_modify(|only| *only = None).or_insert(Some(action.key));
        }
    }

    let mut loose: Vec<Group> = Vec::new();
    let mut loose_by_span: HashMap<Key, usize> = HashMap::default();
    for (index, merged) in requests.iter().enumerate().filter(|(_, merged)| merged.request.is_classifier()) {
        let Some(span) = merged.request.parent_span.filter(|span| decided_under.get(span) != Some(&None)) else {
            chain(&mut loose, index, requests);
            continue;
        };
        match facts.action_above(span).or_else(|| Some(((*decided_under.get(&span)?)?, false))) {
            Some((action, true)) => attached.reports.entry(action).or_default().push(index),
            Some((action, false)) => attached.by_action.entry(action).or_default().push(index),
            None => match loose_by_span.entry(span) {
                Entry::Occupied(group) => loose[*group.get()].push(index),
                Entry::Vacant(group) => {
                    group.insert(loose.len());
                    loose.push(vec![index]);
                }
            },
        }
    }
    loose.sort_by_key(|group| group.last().copied());
    let has_own_span = |action: &Action| action.decision_span.is_some_and(|span| decided_under[&span].is_some());
    let waiting = facts.own_actions().filter(|action| {
        may_be_billed(action) && !has_own_span(action) && !attached.by_action.contains_key(&action.key)
    });
    let mut owners = match_by_time(waiting.collect(), &loose, requests);
    adopt_retries(&mut owners, &loose, requests);
    for (group, owner) in loose.into_iter().zip(owners) {
        match owner {
            Some(action) => attached.by_action.entry(action).or_default().extend(group),
            None => attached.alone.push(group),
        }
    }
    attached
}

fn may_be_billed(action: &Action) -> bool {
    let signs = Marks::CLASSIFIER_ALLOWED
        | Marks::CLASSIFIER_BLOCKED
        | Marks::NO_VERDICT
        | Marks::UNKNOWN_VERDICT
        | Marks::PUT_TO_USER
        | Marks::REFUSED
        | Marks::NEEDS_CHECK;
    let ruled_out = Marks::SERVER_ANSWERED | Marks::SETTLED_WITHOUT_CHECK | Marks::OTHER_REASON | Marks::OTHER_MODE;
    action.decided_at.is_some() && (action.has(Marks::BILLED) || (action.has(signs) && !action.has(ruled_out)))
}

/// Adds a request to the check that it continues, or begins a check with it.
fn chain(groups: &mut Vec<Group>, index: usize, requests: &[Merged]) {
    let next = &requests[index];
    let continues = |group: &&mut Group| {
        let previous = &requests[group[group.len() - 1]];
        let (before, after) = (previous.request.tokens, next.request.tokens);
        let asks_more = same_prefix(previous, next) && after.cache_write() == 0 && after.input > before.input;
        let is_second_stage = before.output <= FIRST_STAGE_OUTPUT && (after.output > FIRST_STAGE_OUTPUT || asks_more);
        follows(previous, next) && (is_second_stage || previous.request.marks.contains(RequestMarks::FAILED))
    };
    let candidates = groups.iter_mut().rev().take(NEIGHBOURS).filter(continues);
    match candidates.min_by_key(|group| !same_prefix(&requests[group[0]], next)) {
        Some(group) => group.push(index),
        None => groups.push(vec![index]),
    }
}

fn follows(previous: &Merged, next: &Merged) -> bool {
    let started = next.at - i64::from(next.request.latency_ms.unwrap_or(0));
    (-JITTER..=PAUSE).contains(&(started - previous.at))
}

/// The requests of one check send the same conversation, so the cached part is the same size.
fn same_prefix(one: &Merged, other: &Merged) -> bool {
    let cached = |merged: &Merged| merged.request.tokens.cache_read + merged.request.tokens.cache_write();
    cached(one) > 0 && cached(one) == cached(other)
}

/// Gives each action the latest check that had ended by its decision. `groups` are in the order that they ended.
fn match_by_time(mut actions: Vec<&Seen<Action>>, groups: &[Group], requests: &[Merged]) -> Vec<Option<Key>> {
    let ended_at = |group: usize| requests[groups[group][groups[group].len() - 1]].at;
    let mut owners = vec![None; groups.len()];
    let (mut ended, mut next) = (Vec::new(), 0);
    actions.sort_by_key(|action| action.decided_at);
    for action in actions {
        let decided_at = action.decided_at.unwrap_or(action.at);
        while next < groups.len() && ended_at(next) <= decided_at {
            ended.push(next);
            next += 1;
        }
        let earliest = if action.has(Marks::CALL_IN_TRANSCRIPT) {
            action.at - JITTER
        } else if action.has(Marks::PUT_TO_USER) {
            decided_at - Millis::HOUR
        } else {
            decided_at - PAUSE
        };
        let was_judged = action.has(Marks::BILLED | Marks::CLASSIFIER_ALLOWED | Marks::CLASSIFIER_BLOCKED);
        if let Some(group) = ended.pop_if(|group| ended_at(*group) >= earliest) {
            owners[group] = Some(action.key);
        } else if was_judged && next < groups.len() && ended_at(next) <= decided_at + JITTER {
            owners[next] = Some(action.key);
            next += 1;
        }
    }
    owners
}

/// A malformed reply is asked for again, so what is left over may be an earlier try of the check after it.
fn adopt_retries(owners: &mut [Option<Key>], groups: &[Group], requests: &[Merged]) {
    for index in (0..groups.len()).rev() {
        let last = &requests[groups[index][groups[index].len() - 1]];
        let retry = (index + 1..groups.len()).take(NEIGHBOURS).find(|&later| {
            let first = &requests[groups[later][0]];
            owners[later].is_some() && follows(last, first) && same_prefix(last, first)
        });
        owners[index] = owners[index].or_else(|| owners[retry?]);
    }
}
