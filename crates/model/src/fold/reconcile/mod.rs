//! Holds the estimates against the client's own totals.
//!
//! Between two totals, whatever no request record explains was spent on the unmeasured checks, or on side
//! requests such as titles. The totals do not label it, so it is taken for the classifier's only where it fits.

mod period;
mod residue;

use self::{
    period::{Period, periods, take_off_main_thread, take_off_requests},
    residue::Found,
};
use super::{Check, Judge, Step, Verdict, estimate::Estimator, facts::Facts, lineage::Inheritance, requests::Merged};
use crate::{Charged, Millis, Range, Release, Tokens, event::Witness, prices::Model};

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

    if only_output {
        let rest = take_off_main_thread(&mut period, requests);
        unseen.extend(rest.map(|(model, tokens)| Unseen { at: period.at, model, tokens, measured: true }));
    }

    let (mut open, measured): (Vec<&mut Check>, Vec<_>) =
        checks.iter_mut().partition(|check| !check.inferred.is_empty());
    if !open.is_empty() {
        let found = residue::of_open_checks(context, &mut period, &conversing, &open);
        uncalled.extend(settle_open(context, &period, &found, &mut open));
    } else if requests.is_empty() {
        let found = residue::of_bare_result(context, &mut period);
        uncalled.extend(checks_for(context, &period, &found));
    } else if let Some(check) = likeliest_to_lack_a_request(measured) {
        check.inferred = residue::of_lost_requests(context, &mut period, &conversing);
    }
    let left = period.used.into_values().filter(|(_, tokens)| !tokens.is_zero());
    unseen.extend(left.map(|(model, tokens)| Unseen { at: period.at, model, tokens, measured: only_output }));
}

/// A block always has two stages.
fn likeliest_to_lack_a_request(checks: Vec<&mut Check>) -> Option<&mut Check> {
    let billed = checks.into_iter().filter(|check| !check.requests.is_empty());
    billed.max_by_key(|check| check.verdict == Verdict::Block && check.requests.len() == 1)
}

/// Gives any checks that the tokens show and no action stands for.
fn settle_open(context: &Context, period: &Period, found: &Found, open: &mut Vec<&mut Check>) -> Vec<Check> {
    let fits = |checks: &[&mut Check]| {
        !found.is_empty() && residue::prompt(found) >= residue::expected(checks).low.prompt() * 3 / 4
    };
    if fits(open) {
        share_out(found, open);
        return Vec::new();
    }
    let has_sure_check = open.iter().any(|check| check.judge == Judge::Billed && !check.presumed);
    let would_show = !context.facts.is_before(Release::TOTALS_CLASSIFIER, period.at) && context.charged != Charged::No;
    // Where even a check that surely was billed is missing, these totals leave the classifier out.
    if found.is_empty() && (has_sure_check || !would_show) {
        return Vec::new();
    }
    // There is too little for all of them, so those that may have been free were.
    for check in open.extract_if(.., |check| check.judge == Judge::Unknown || found.is_empty()) {
        check.inferred.clear();
        check.judge = if check.judge == Judge::Unknown { Judge::Server } else { check.judge };
    }
    if open.is_empty() {
        return checks_for(context, period, found);
    } else if fits(open) {
        share_out(found, open);
    }
    Vec::new()
}

/// As many checks as the tokens would pay for.
fn checks_for(context: &Context, period: &Period, found: &Found) -> Vec<Check> {
    const MOST_CHECKS: f64 = 10_000.0;
    let count =
        (residue::prompt(found) as f64 / context.estimator.policy_tokens(period.at)).round().clamp(1.0, MOST_CHECKS);
    let mut checks = vec![
        Check::without_action(period.at, Step::Action, None, Vec::new());
        if found.is_empty() { 0 } else { count as usize }
    ];
    share_out(found, &mut checks.iter_mut().collect::<Vec<_>>());
    checks
}

/// Divides what was found among the checks as their estimates suggest, losing no token to rounding.
fn share_out(found: &Found, open: &mut [&mut Check]) {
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
