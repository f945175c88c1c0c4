//! Allow rules that would have removed the most billed checks.
//!
//! A rule switches a safety check off, so only exact commands are offered: a wildcard would also allow
//! `--exec` and whatever else a tool takes, and auto mode ignores broad rules anyway.

mod cache;
mod parse;
mod safety;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use self::cache::BilledCheck;
use self::parse::Part;
use crate::{Label, Money};

/// A command that was checked only once is no habit.
const FEWEST_CHECKS: u32 = 2;
const MOST_RULES: usize = 50;

/// What came of one session's checks and shell commands.
#[derive(Clone, Debug, Default)]
pub struct Past {
    pub project: Option<Label>,
    /// In time order.
    pub billed: Vec<BilledCheck>,
    pub blocked: Vec<String>,
    /// They ran with no check, so a rule allows them already.
    pub already_allowed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rule {
    pub rule: String,
    /// The checks that it removes once the rules above it are in place.
    pub checks: u32,
    pub saving_usd: Money,
    /// Where the command was approved.
    pub projects: BTreeSet<Label>,
}

/// The commands that must all be allowed for one line of shell to go unchecked.
type Needs = BTreeSet<String>;

/// Best first.
pub fn advise(sessions: &[Past]) -> Vec<Rule> {
    let mut needs = safe_needs(sessions);
    // What a check saves depends on which others go, so choose until every check that was counted on does go.
    loop {
        let chosen = choose(tally(sessions, &needs));
        let gainful: BTreeSet<&String> =
            chosen.iter().filter(|(_, saving)| saving.usd >= 0).map(|(command, _)| command).collect();
        let before = needs.len();
        needs.retain(|_, needs| needs.iter().all(|command| gainful.contains(command)));
        if needs.len() == before {
            let rule = |(command, Saving { usd, checks, projects })| Rule {
                rule: format!("Bash({command})"),
                checks,
                saving_usd: Money(usd),
                projects,
            };
            return chosen.into_iter().map(rule).collect();
        }
    }
}

/// For each approved line that safe rules could spare its check, those rules.
fn safe_needs(sessions: &[Past]) -> BTreeMap<&str, Needs> {
    let distinct = |lines: fn(&Past) -> &Vec<String>| sessions.iter().flat_map(lines).collect::<BTreeSet<_>>();
    let allowed: Vec<Part> =
        distinct(|past| &past.already_allowed).into_iter().filter_map(|line| parse::parts(line)).flatten().collect();
    let allowed_texts: BTreeSet<String> = allowed.iter().map(Part::text).collect();
    let needs_of = |line: &str| {
        let mut parts = parse::parts(line)?;
        parts.retain(|part| !part.only_reads_here());
        // The client compares text, so a command with other spacing is another command.
        let is_covered = |part: &Part| {
            line.contains(&part.text()) && (safety::may_be_allowed(part) || allowed_texts.contains(&part.text()))
        };
        let needs: Needs = parts.iter().filter(|part| safety::may_be_allowed(part)).map(Part::text).collect();
        (!needs.is_empty() && parts.iter().all(is_covered)).then_some(needs)
    };
    let approved: BTreeSet<&str> =
        sessions.iter().flat_map(|past| &past.billed).filter_map(|check| check.approved.as_deref()).collect();
    let mut needs: BTreeMap<&str, Needs> = (approved.into_iter().filter(|line| safety::names_known_tool(line)))
        .filter_map(|line| Some((line, needs_of(line)?)))
        .collect();

    let candidates: Needs = needs.values().flatten().cloned().collect();
    // The rule that allowed one command may have a wildcard, and allow its like too.
    let allowed_kinds: BTreeSet<&[String]> = allowed.iter().map(safety::kind).collect();
    let barred: BTreeSet<&String> = (distinct(|past| &past.blocked).into_iter())
        .flat_map(|line| would_pass(line, &candidates, &allowed_kinds))
        .collect();
    needs.retain(|_, needs| !needs.iter().any(|command| barred.contains(command)));
    needs
}

/// The candidates that might help a blocked line through. The client sees through quotes, wrappers and
/// redirections, so any mention counts, unless another part of the line would surely still be checked.
fn would_pass<'a>(line: &str, candidates: &'a Needs, allowed_kinds: &BTreeSet<&[String]>) -> Vec<&'a String> {
    let mentioned = |text: &str| -> Vec<&String> {
        let words: Vec<_> =
            text.replace("\\\n", "").replace(['"', '\'', '\\'], "").split_whitespace().map(str::to_owned).collect();
        let text = words.join(" ");
        candidates.iter().filter(|rule| text.contains(rule.as_str())).collect()
    };
    let still_checked = |part: &Part| {
        safety::is_surely_checked(part)
            && !allowed_kinds.contains(safety::kind(part))
            && mentioned(&part.text()).is_empty()
    };
    if parse::parts(line).is_some_and(|parts| parts.iter().any(still_checked)) { Vec::new() } else { mentioned(line) }
}

#[derive(Default)]
struct Saving {
    usd: i64,
    checks: u32,
    projects: BTreeSet<Label>,
}

impl Saving {
    fn add(&mut self, other: Self) {
        self.usd += other.usd;
        self.checks += other.checks;
        self.projects.extend(other.projects);
    }
}

/// What each set of rules saves when all of them are in place.
fn tally(sessions: &[Past], needs: &BTreeMap<&str, Needs>) -> BTreeMap<Needs, Saving> {
    let mut wanted: BTreeMap<&Needs, Saving> = BTreeMap::new();
    for past in sessions {
        let of_each: Vec<_> = past.billed.iter().map(|check| needs.get(check.approved.as_deref()?)).collect();
        let removed: Vec<bool> = of_each.iter().map(Option::is_some).collect();
        for (needs, usd) in of_each.into_iter().zip(cache::savings(&past.billed, &removed)) {
            if let Some(needs) = needs {
                wanted.entry(needs).or_default().add(Saving {
                    usd,
                    checks: 1,
                    projects: past.project.iter().cloned().collect(),
                });
            }
        }
    }
    wanted.into_iter().map(|(needs, saving)| (needs.clone(), saving)).collect()
}

/// Takes the set of rules that saves the most for each rule, again and again. A check is credited once, to the
/// last rule that it needed.
fn choose(mut wanted: BTreeMap<Needs, Saving>) -> Vec<(String, Saving)> {
    let mut chosen = Vec::new();
    while chosen.len() < MOST_RULES {
        let worthwhile = wanted.iter().filter(|(_, saving)| saving.checks >= FEWEST_CHECKS);
        let best = worthwhile.rev().max_by_key(|(rules, saving)| (saving.usd / rules.len() as i64, saving.checks));
        let Some((rules, projects)) = best.map(|(rules, saving)| (rules.clone(), saving.projects.clone())) else {
            break;
        };
        for rule in rules {
            let mut saved = Saving { projects: projects.clone(), ..Saving::default() };
            for (mut needs, saving) in std::mem::take(&mut wanted) {
                needs.remove(&rule);
                if needs.is_empty() { &mut saved } else { wanted.entry(needs).or_default() }.add(saving);
            }
            chosen.push((rule, saved));
        }
    }
    chosen
}

#[cfg(test)]
mod tests;
