//! Picks the classifier's tokens out of what a period's totals leave unexplained. What is picked is taken off.

use foldhash::HashSet;

use super::{Context, period::Period};
use crate::{
    Label, Range, Release, Tokens,
    event::Attribute,
    fold::{Check, Judge},
    prices::Model,
};

pub(super) type Found = Vec<(Model, Range)>;

pub(super) fn prompt(found: &Found) -> u64 {
    found.iter().map(|(_, range)| range.likely.prompt()).sum()
}

pub(super) fn expected(checks: &[&mut Check]) -> Range {
    let mut expected = Range::default();
    checks.iter().flat_map(|check| &check.inferred).for_each(|(_, range)| expected += *range);
    expected
}

/// What is left on a model, if that is enough for one request.
fn left_on(context: &Context, period: &Period, name: &Label) -> Option<(Model, Tokens)> {
    let (model, left) = period.used.get(name).cloned()?;
    let is_all_long = !period.totals.tiered && context.estimator.caches_long;
    let left = if is_all_long { left.with_cache_write(0, left.cache_write()) } else { left };
    (left.prompt() as f64 >= context.estimator.policy_tokens(period.at) / 2.0).then_some((model, left))
}

fn take(period: &mut Period, found: impl IntoIterator<Item = (Model, Range)>) -> Found {
    let found = Found::from_iter(found);
    for (model, range) in &found {
        period.used.entry(model.name.clone()).and_modify(|(_, left)| *left = left.without(range.likely));
    }
    found
}

/// For checks with no measured request. The classifier's usual model is tried first, then the best fit.
pub(super) fn of_open_checks(
    context: &Context,
    period: &mut Period,
    conversing: &HashSet<Label>,
    open: &[&mut Check],
) -> Found {
    let Context { facts, estimator, .. } = context;
    let expected = expected(open);
    let sure = open.iter().filter(|check| check.judge == Judge::Billed).flat_map(|check| &check.inferred);
    let needed: u64 = sure.map(|(_, range)| range.low.prompt()).sum();
    let in_totals = !facts.is_before(Release::TOTALS_CLASSIFIER, period.at);
    let compacted =
        facts.prompts.iter().any(|prompt| prompt.compacted && (period.from..period.until).contains(&prompt.at));
    let headless = facts.latest_flag(Attribute::Headless) == Some(true);

    let mut candidates: Vec<_> = period.used.keys().filter_map(|name| left_on(context, period, name)).collect();
    candidates.sort_by_key(|(model, left)| {
        (model.name != estimator.model.name, left.prompt().abs_diff(expected.likely.prompt()))
    });
    let mut found = Found::new();
    for (model, left) in candidates {
        let (is_usual, converses) = (model.name == estimator.model.name, conversing.contains(&model.name));
        let range = if is_usual && !converses && !context.incomplete {
            Range::exactly(left)
        } else if !in_totals || (!is_usual && prompt(&found) >= needed) {
            continue;
        } else if left.prompt() <= expected.high.prompt() && !(compacted && converses) {
            without_titles(left, expected, headless)
        } else if is_usual {
            let within = |tokens: Tokens| tokens.zip(left, u64::min);
            Range { likely: within(expected.likely), low: within(expected.low), high: within(expected.high) }
        } else {
            continue;
        };
        found.push((model, range));
    }
    take(period, found)
}

/// A title is all uncached input, of which a check has little. A headless run makes none.
fn without_titles(left: Tokens, expected: Range, headless: bool) -> Range {
    let trim =
        |kind: fn(Tokens) -> u64| if kind(left) > kind(expected.high) { kind(expected.likely) } else { kind(left) };
    let likely = Tokens { input: trim(|tokens| tokens.input), output: trim(|tokens| tokens.output), ..left };
    let low = Tokens {
        input: expected.low.input.min(likely.input),
        output: expected.low.output.min(likely.output),
        ..likely
    };
    Range { likely, low: if headless && likely == left { left } else { low }, high: left }
}

/// For a period whose every check was measured, at least in part.
pub(super) fn of_lost_requests(context: &Context, period: &mut Period, conversing: &HashSet<Label>) -> Found {
    let usual = &context.estimator.model.name;
    let left = left_on(context, period, usual).filter(|_| !conversing.contains(usual));
    take(period, left.map(|(model, left)| (model, Range::exactly(left))))
}

/// A run's final JSON names no action. Its classifier shows as a rest that read much and wrote little.
pub(super) fn of_bare_result(context: &Context, period: &mut Period) -> Found {
    let is_bare_result = period.totals.main_thread.is_some();
    let left = left_on(context, period, &context.estimator.model.name)
        .filter(|(_, left)| is_bare_result && left.output * 200 < left.prompt());
    // A subagent on that model would look much the same.
    let low = |left| if period.totals.subagents == Some(0) { left } else { Tokens::default() };
    let found = left.map(|(model, left)| (model, Range { low: low(left), ..Range::exactly(left) }));
    take(period, found)
}
