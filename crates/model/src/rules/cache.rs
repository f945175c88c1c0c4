//! What doing without some checks saves, given that each check keeps the prompt cache warm for the next.

use crate::{Millis, Money};

/// A check that the client paid for.
#[derive(Clone, Debug, Default)]
pub struct BilledCheck {
    pub at: Millis,
    /// Its cost if it had found all of its prompt in the cache.
    pub warm_cost: Money,
    /// What it paid on top of that, to fill the cache.
    pub paid_to_fill: Money,
    /// What it would pay on top of that with an empty cache.
    pub cost_to_fill: Money,
    /// How long it keeps the cache warm.
    pub cache_life: i64,
    /// The shell command that it allowed.
    pub approved: Option<String>,
}

/// The saving of each of a session's checks when all that are `removed` go. Fills of the cache that are spared,
/// or that become needed, are shared equally among those.
pub(super) fn savings(checks: &[BilledCheck], removed: &[bool]) -> Vec<i64> {
    let is_cold = |before: Option<&BilledCheck>, check: &BilledCheck| {
        before.is_none_or(|before| check.at - before.at > before.cache_life)
    };
    let (mut spared, mut last, mut last_kept, mut handed_on) = (0, None, None, None);
    for (check, &is_removed) in checks.iter().zip(removed) {
        if is_cold(last.replace(check), check) {
            spared += check.paid_to_fill.0;
            // Another session may have warmed the cache, and would have done so for the next check too.
            handed_on = Some(check.paid_to_fill);
        }
        if !is_removed {
            let fill = handed_on.take().unwrap_or(check.cost_to_fill);
            spared -= if is_cold(last_kept.replace(check), check) { fill.0 } else { 0 };
        }
    }
    let share = spared / removed.iter().filter(|is_removed| **is_removed).count().max(1) as i64;
    checks.iter().map(|check| check.warm_cost.0 + share).collect()
}
