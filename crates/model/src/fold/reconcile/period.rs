//! Cuts a session at each of the client's totals, and takes off what the request records explain.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::Context;
use crate::{
    Label, Millis, Tokens,
    event::Totals,
    fold::{facts::Seen, lineage::Inheritance, requests::Merged},
    prices::Model,
};

/// What the client counted from `from` up to `until`.
pub(super) struct Period<'a> {
    pub from: Millis,
    pub until: Millis,
    /// When its last row was written.
    pub at: Millis,
    pub used: BTreeMap<Label, (Model, Tokens)>,
    pub totals: &'a Totals,
}

pub(super) fn periods<'a>(context: &Context<'a>, inheritance: &Inheritance<'a>) -> Vec<Period<'a>> {
    let by_model = |totals: &Totals| {
        let mut used: BTreeMap<Label, (Model, Tokens)> = BTreeMap::new();
        for (spelling, tokens) in &totals.models {
            let model = context.estimator.prices.model(spelling);
            used.entry(model.name.clone()).or_insert((model, Tokens::default())).1 += *tokens;
        }
        used
    };
    let facts = context.facts;
    // A run's output repeats the transcript's totals, so only one of the two is used.
    let cumulative = facts.totals.iter().any(|totals| totals.counting_since.is_some());
    let all: Vec<_> = facts.totals.iter().filter(|totals| totals.counting_since.is_some() == cumulative).collect();
    let main_turns = context.requests.iter().filter(|merged| merged.is_turn() && merged.request.agent.is_none());
    let main_turns: Vec<Millis> = main_turns.map(|merged| merged.at).collect();
    // Totals carry no time of their own. Subagents and side requests can outlast the row before them.
    let end_of =
        |at: Millis| main_turns.get(main_turns.partition_point(|turn| *turn <= at)).copied().unwrap_or(Millis::LATEST);

    let mut periods = Vec::new();
    let mut previous: Option<(&Totals, Millis)> = None;
    for (index, totals) in all.iter().enumerate() {
        let until = end_of(totals.at);
        let is_superseded = |next: &&&Seen<Totals>| {
            cumulative && next.counting_since == totals.counting_since && end_of(next.at) == until
        };
        if all.get(index + 1).filter(is_superseded).is_some() {
            continue;
        }
        let earlier = previous.replace((totals.fact, until));
        let after_earlier = earlier.map_or(Millis::EARLIEST, |(_, until)| until);
        let (baseline, from) = match (totals.counting_since, earlier) {
            (None, _) => (None, after_earlier),
            (since, Some((earlier, _))) if earlier.counting_since == since => (Some(earlier), after_earlier),
            (Some(since), _) if inheritance.forked_at.is_some_and(|at| since <= at) => match inheritance.baseline {
                Some(baseline) => (Some(baseline), after_earlier),
                None => continue,
            },
            (Some(_), _) if totals.clock_was_wrong => (None, after_earlier),
            (Some(since), _) => (None, since.min(totals.at).max(after_earlier)),
        };
        let mut used = by_model(totals.fact);
        for (name, (_, before)) in baseline.map(by_model).unwrap_or_default() {
            used.entry(name).and_modify(|(_, tokens)| *tokens = tokens.without(before));
        }
        periods.push(Period { from, until, at: totals.at, used, totals: totals.fact });
    }
    periods
}

/// Leaves in `period` what no request explains, and gives the models that the conversation used.
///
/// `None` when the totals are not this period's: they lack requests, as after a crash, or they hold a whole
/// conversation more, as when they were inherited.
pub(super) fn take_off_requests(period: &mut Period, requests: &[Merged], expect_more: bool) -> Option<HashSet<Label>> {
    let mut explained: BTreeMap<(bool, &Label), Tokens> = BTreeMap::new();
    for merged in requests {
        *explained.entry((merged.request.is_classifier(), &merged.model.name)).or_default() += merged.request.tokens;
    }
    let mut conversing = HashSet::default();
    for (&(is_classifier, name), &tokens) in &explained {
        // Totals name the model that was asked for, and a transcript the one that answered.
        let stand_in = || {
            let unclaimed = period.used.iter().filter(|(name, _)| !explained.contains_key(&(false, *name)));
            let large_enough = unclaimed.filter(|(_, (_, used))| used.prompt() >= tokens.prompt());
            large_enough.min_by_key(|(_, (_, used))| used.prompt()).map(|(name, _)| name.clone())
        };
        let name = if is_classifier || period.used.contains_key(name) { name.clone() } else { stand_in()? };
        let Some((_, used)) = period.used.get_mut(&name) else { continue };
        if !is_classifier {
            let too_many = !expect_more && used.cache_read > 2 * tokens.prompt();
            if used.prompt() < tokens.prompt() || too_many {
                return None;
            }
            conversing.insert(name);
        }
        *used = used.without(tokens);
    }
    Some(conversing)
}

/// A run's output shows its replies cut short or not at all, and then their sum. Takes off and gives the rest.
pub(super) fn take_off_main_thread(period: &mut Period, requests: &[Merged]) -> Option<(Model, Tokens)> {
    let main = || requests.iter().filter(|merged| merged.request.agent.is_none());
    let rest = period.totals.main_thread?.without(main().map(|merged| merged.request.tokens).sum());
    let could_be = period.used.values_mut().filter(|(_, used)| rest.without(*used).is_zero());
    let is_other = |model: &Model| main().all(|merged| merged.model.name != model.name);
    let (model, used) = could_be.min_by_key(|(model, used)| (is_other(model), used.total()))?;
    *used = used.without(rest);
    Some((model.clone(), rest))
}
