//! Holds the estimates against the client's own totals.
//!
//! Between two totals, whatever no request record explains was spent on the unmeasured checks, or on side
//! requests such as titles. The totals do not label it, so it is taken for the classifier's only where it fits.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{Check, Judge, Step, estimate::Estimator, facts::Facts, lineage::Inheritance, requests::Merged};
use crate::{
    Charged, Label, Millis, Range, Release, Tokens,
    event::{Attribute, Totals, Witness},
    prices::Model,
};

pub(super) struct Context<'a> {
    pub facts: &'a Facts<'a>,
    pub requests: &'a [Merged],
    pub estimator: &'a Estimator<'a>,
    /// A subagent's requests are missing, so the totals hold a conversation that is not in sight.
    pub incomplete: bool,
    pub charged: Charged,
}

/// Model tokens that only the client's totals show.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Unseen {
    pub at: Millis,
    pub model: Model,
    pub tokens: Tokens,
    /// The totals are the best record of these requests, and not an addition to one.
    pub measured: bool,
}

/// What the client counted from `from` up to `until`.
struct Period<'a> {
    from: Millis,
    until: Millis,
    /// When its last row was written.
    at: Millis,
    used: BTreeMap<Label, (Model, Tokens)>,
    totals: &'a Totals,
}

pub(super) fn with_totals(context: &Context, inheritance: &Inheritance, checks: &mut Vec<Check>) -> Vec<Unseen> {
    let mut unseen = Vec::new();
    let mut uncalled = Vec::new();
    for period in periods(context, inheritance) {
        let first = checks.partition_point(|check| check.at < period.from);
        let last = checks.partition_point(|check| check.at < period.until).max(first);
        settle(context, period, &mut checks[first..last], &mut uncalled, &mut unseen);
    }
    checks.append(&mut uncalled);
    checks.sort_by_key(|check| check.at);
    checks.retain(|check| !(check.presumed && check.judge == Judge::Billed && check.inferred.is_empty()));
    // A verdict of unknown origin may have been free, so it can only raise the upper bound.
    for check in checks.iter_mut().filter(|check| check.judge == Judge::Unknown) {
        check.inferred.iter_mut().for_each(|(_, range)| *range = Range { high: range.high, ..Range::default() });
    }
    unseen
}

fn periods<'a>(context: &Context<'a>, inheritance: &Inheritance<'a>) -> Vec<Period<'a>> {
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
        let is_superseded = |next: &&&super::facts::Seen<Totals>| {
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

fn settle(
    context: &Context,
    mut period: Period,
    checks: &mut [Check],
    uncalled: &mut Vec<Check>,
    unseen: &mut Vec<Unseen>,
) {
    let first = context.requests.partition_point(|merged| merged.at < period.from);
    let requests =
        &context.requests[first..context.requests.partition_point(|merged| merged.at < period.until).max(first)];
    let only_output = period.totals.counting_since.is_none()
        && requests.iter().all(|merged| merged.request.witness == Witness::Output);
    let Some(conversing) = take_off_requests(&mut period, requests, context.incomplete || only_output) else { return };

    let mut open: Vec<&mut Check> = checks.iter_mut().filter(|check| !check.inferred.is_empty()).collect();
    if open.is_empty() && requests.is_empty() {
        uncalled.extend(checks_in_totals(context, &mut period));
    } else if !open.is_empty() {
        settle_checks(context, &mut period, &conversing, &mut open);
    }
    let left = period.used.into_values().filter(|(_, tokens)| !tokens.is_zero());
    unseen.extend(left.map(|(model, tokens)| Unseen { at: period.at, model, tokens, measured: only_output }));
}

/// Leaves in `period` what no request explains, and gives the models that the conversation used.
///
/// `None` when the totals are not this period's: they lack requests, as after a crash, or they hold a whole
/// conversation more, as when they were inherited.
fn take_off_requests(period: &mut Period, requests: &[Merged], expect_more: bool) -> Option<HashSet<Label>> {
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

fn settle_checks(context: &Context, period: &mut Period, conversing: &HashSet<Label>, open: &mut [&mut Check]) {
    let Context { facts, estimator, .. } = context;
    let mut expected = Range::default();
    open.iter().flat_map(|check| &check.inferred).for_each(|(_, range)| expected += *range);
    let in_totals = !facts.is_before(Release::TOTALS_CLASSIFIER, period.at);
    let one_request = (estimator.policy_tokens(period.at) / 2.0) as u64;

    let mut candidates: Vec<_> = (period.used.iter())
        .filter(|(name, (_, tokens))| {
            let is_expected = **name == estimator.model.name;
            tokens.prompt() >= one_request
                && (in_totals || (is_expected && !conversing.contains(*name) && !context.incomplete))
        })
        .map(|(name, (_, tokens))| {
            (*name != estimator.model.name, tokens.prompt().abs_diff(expected.likely.prompt()), name.clone())
        })
        .collect();
    candidates.sort();
    if candidates.is_empty() {
        if in_totals && context.charged != Charged::No {
            rule_out(open);
        }
        return;
    }

    let compacted =
        facts.prompts.iter().any(|prompt| prompt.compacted && (period.from..period.until).contains(&prompt.at));
    let headless = facts.latest_flag(Attribute::Headless) == Some(true);
    let mut found: Vec<(Model, Range)> = Vec::new();
    let found_prompt = |found: &[(Model, Range)]| found.iter().map(|(_, range)| range.likely.prompt()).sum::<u64>();
    for (is_other, _, name) in candidates {
        let (model, left) = period.used[&name].clone();
        let left = if period.totals.tiered || !estimator.caches_long {
            left
        } else {
            left.with_cache_write(0, left.cache_write())
        };
        let is_shared = conversing.contains(&name) || context.incomplete || is_other;
        let range = if !is_shared {
            Range::exactly(left)
        } else if left.prompt() <= expected.high.prompt() && !(compacted && conversing.contains(&name)) {
            // A title is all uncached input, of which a check has little.
            let trim = |left: u64, likely: u64, high: u64| if left > high { likely } else { left };
            let input = trim(left.input, expected.likely.input, expected.high.input);
            let likely =
                Tokens { input, output: trim(left.output, expected.likely.output, expected.high.output), ..left };
            let low = Tokens {
                input: expected.low.input.min(input),
                output: expected.low.output.min(likely.output),
                ..likely
            };
            Range { likely, low: if headless && likely == left { left } else { low }, high: left }
        } else if !is_other {
            let within = |tokens: Tokens| tokens.zip(left, u64::min);
            Range { likely: within(expected.likely), low: within(expected.low), high: within(expected.high) }
        } else {
            continue;
        };
        found.push((model, range));
        if found_prompt(&found) >= expected.low.prompt() {
            break;
        }
    }

    // Too little for these checks: keep the estimate, and do not count its tokens again as side requests.
    let fits = !found.is_empty() && found_prompt(&found) >= expected.low.prompt() * 3 / 4;
    for (model, range) in &found {
        period.used.entry(model.name.clone()).and_modify(|(_, left)| *left = left.without(range.likely));
    }
    if fits {
        share_out(&found, open);
    }
}

/// The totals would show these checks if they had been billed.
fn rule_out(open: &mut [&mut Check]) {
    // A check that surely was billed is missing too, so these totals leave the classifier out.
    if open.iter().any(|check| check.judge == Judge::Billed && !check.presumed) {
        return;
    }
    for check in open {
        check.inferred.clear();
        if check.judge == Judge::Unknown {
            check.judge = Judge::Server;
        }
    }
}

/// Divides what was found among the checks as their estimates suggest, losing no token to rounding.
fn share_out(found: &[(Model, Range)], open: &mut [&mut Check]) {
    let weights: Vec<Tokens> =
        open.iter().map(|check| check.inferred.iter().map(|(_, range)| range.likely).sum()).collect();
    let whole: Tokens = weights.iter().copied().sum();
    let share = |tokens: Tokens, index: usize, so_far: Tokens| {
        let (tokens, so_far, whole) = (tokens.to_array(), so_far.to_array(), whole.to_array());
        Tokens::from_array(std::array::from_fn(|kind| {
            let (part, of) =
                if whole[kind] > 0 { (so_far[kind], whole[kind]) } else { (index as u64, weights.len() as u64) };
            (u128::from(tokens[kind]) * u128::from(part) / u128::from(of)) as u64
        }))
    };
    let mut before = Tokens::default();
    for (index, check) in open.iter_mut().enumerate() {
        let after = before + weights[index];
        let part = |tokens| share(tokens, index + 1, after).zip(share(tokens, index, before), u64::saturating_sub);
        let parts = |range: &Range| Range { likely: part(range.likely), low: part(range.low), high: part(range.high) };
        check.inferred = found.iter().map(|(model, range)| (model.clone(), parts(range))).collect();
        check.judge = Judge::Billed;
        before = after;
    }
}

/// A run's final JSON names no action. Its classifier shows as a second model that read much and wrote little.
fn checks_in_totals(context: &Context, period: &mut Period) -> Vec<Check> {
    const MOST_CHECKS: f64 = 10_000.0;
    let policy = context.estimator.policy_tokens(period.at);
    let name = &context.estimator.model.name;
    let looks_like_classifier =
        |tokens: &Tokens| tokens.prompt() as f64 >= policy / 2.0 && tokens.output * 200 < tokens.prompt();
    let Some((model, tokens)) = period.used.get(name).filter(|(_, tokens)| looks_like_classifier(tokens)).cloned()
    else {
        return Vec::new();
    };
    if period.used.len() < 2 || period.totals.counting_since.is_some() {
        return Vec::new();
    }
    period.used.remove(name);
    let low = if period.totals.subagents == Some(0) { tokens } else { Tokens::default() };
    let count = (tokens.prompt() as f64 / policy).round().clamp(1.0, MOST_CHECKS) as usize;
    let mut checks = vec![Check::without_action(period.at, Step::Action, None, Vec::new()); count];
    share_out(&[(model, Range { low, ..Range::exactly(tokens) })], &mut checks.iter_mut().collect::<Vec<_>>());
    checks
}
