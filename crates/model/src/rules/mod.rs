//! Allow rules that would have removed the most billed checks.
//!
//! A rule switches a safety check off, so only exact commands are offered: a wildcard would also allow
//! `--exec` and whatever else a tool takes, and auto mode ignores broad rules anyway.

mod parse;
mod safety;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use self::parse::Part;
use crate::Money;

/// A command that was checked only once is no habit.
const FEWEST_CHECKS: u32 = 2;
const MOST_RULES: usize = 50;

/// What came of one shell command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// A billed check allowed it; doing without would have saved this much.
    Approved(Money),
    Blocked,
    /// It ran with no check, so a rule allows it already.
    AlreadyAllowed,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rule {
    pub rule: String,
    /// The checks that it removes once the rules above it are in place.
    pub checks: u32,
    pub saving_usd: Money,
}

/// Best first.
pub fn advise<'a>(commands: impl IntoIterator<Item = (&'a str, Fate)>) -> Vec<Rule> {
    let mut approved: BTreeMap<&str, Saving> = BTreeMap::new();
    let (mut blocked, mut unchecked) = (BTreeSet::new(), BTreeSet::new());
    for (command, fate) in commands {
        match fate {
            Fate::Approved(saving) => approved.entry(command).or_default().add(Saving { usd: saving.0, checks: 1 }),
            Fate::Blocked => drop(blocked.insert(command)),
            Fate::AlreadyAllowed => drop(unchecked.insert(command)),
        }
    }
    let allowed: BTreeSet<String> =
        unchecked.into_iter().filter_map(parse::parts).flatten().map(|part| part.text()).collect();

    let mut wanted: BTreeMap<BTreeSet<String>, Saving> = BTreeMap::new();
    for (command, saving) in approved.into_iter().filter(|(command, _)| safety::names_known_tool(command)) {
        let Some(mut parts) = parse::parts(command) else { continue };
        parts.retain(|part| !part.only_reads_here());
        // The client compares text, so a command with other spacing is another command.
        let is_covered = |part: &Part| {
            command.contains(&part.text()) && (safety::may_be_allowed(part) || allowed.contains(&part.text()))
        };
        if parts.iter().all(is_covered) {
            let rules = parts.iter().filter(|part| safety::may_be_allowed(part)).map(Part::text);
            wanted.entry(rules.collect()).or_default().add(saving);
        }
    }
    let candidates: BTreeSet<String> = wanted.keys().flatten().cloned().collect();
    let barred: BTreeSet<&String> =
        blocked.into_iter().flat_map(|command| would_pass(command, &candidates, &allowed)).collect();
    wanted.retain(|rules, _| !rules.is_empty() && !rules.iter().any(|rule| barred.contains(rule)));
    choose(wanted)
}

/// The candidates that might help a blocked command through. The client sees through quotes, wrappers and
/// redirections, so any mention counts, unless another part of the command would surely still be checked.
fn would_pass<'a>(command: &str, candidates: &'a BTreeSet<String>, allowed: &BTreeSet<String>) -> Vec<&'a String> {
    let mentioned = |text: &str| -> Vec<&String> {
        let words: Vec<_> =
            text.replace("\\\n", "").replace(['"', '\'', '\\'], "").split_whitespace().map(str::to_owned).collect();
        let text = words.join(" ");
        candidates.iter().filter(|rule| text.contains(rule.as_str())).collect()
    };
    let still_checked = |part: &Part| {
        safety::is_surely_checked(part) && !allowed.contains(&part.text()) && mentioned(&part.text()).is_empty()
    };
    if parse::parts(command).is_some_and(|parts| parts.iter().any(still_checked)) {
        Vec::new()
    } else {
        mentioned(command)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Saving {
    usd: i64,
    checks: u32,
}

impl Saving {
    fn add(&mut self, other: Self) {
        self.usd += other.usd;
        self.checks += other.checks;
    }
}

/// Takes the set of rules that saves the most for each rule, again and again. A check is credited once, to the
/// last rule that it needed.
fn choose(mut wanted: BTreeMap<BTreeSet<String>, Saving>) -> Vec<Rule> {
    let mut chosen = Vec::new();
    while chosen.len() < MOST_RULES {
        let worthwhile = wanted.iter().filter(|(_, saving)| saving.checks >= FEWEST_CHECKS);
        let best = worthwhile.rev().max_by_key(|(rules, saving)| (saving.usd / rules.len() as i64, saving.checks));
        let Some(rules) = best.map(|(rules, _)| rules.clone()) else { break };
        for rule in rules {
            let mut saved = Saving::default();
            for (mut needs, saving) in std::mem::take(&mut wanted) {
                needs.remove(&rule);
                if needs.is_empty() { &mut saved } else { wanted.entry(needs).or_default() }.add(saving);
            }
            chosen.push(Rule { rule: format!("Bash({rule})"), checks: saved.checks, saving_usd: Money(saved.usd) });
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    const APPROVED: Fate = Fate::Approved(Money(10));

    /// Each command happens twice.
    fn offered(commands: &[(&str, Fate)]) -> Vec<(String, u32)> {
        advise(commands.repeat(2)).into_iter().map(|rule| (rule.rule, rule.checks)).collect()
    }

    fn rules(expected: &[(&str, u32)]) -> Vec<(String, u32)> {
        expected.iter().map(|(command, checks)| (format!("Bash({command})"), *checks)).collect()
    }

    #[test]
    fn a_compound_command_is_saved_once_when_all_its_parts_are_allowed() {
        let commands = [
            ("make test", APPROVED),
            ("make lint && make test", APPROVED),
            ("cd web; make test 2>&1 | tail -5", APPROVED),
        ];
        assert_eq!(offered(&commands), rules(&[("make test", 4), ("make lint", 2)]));
    }

    #[test]
    fn nothing_is_offered_that_could_let_a_blocked_command_through() {
        for blocked in [
            "make test # why",
            "ls && make  'test'",
            "timeout 9 make test",
            "make test > ~/.bashrc",
            "A=1 make test",
            "make test | jq .",
            "(make test",
        ] {
            assert_eq!(offered(&[("make test", APPROVED), (blocked, Fate::Blocked)]), [], "{blocked}");
        }
        let beside_worse =
            [("make test", APPROVED), ("make test && rm -rf /", Fate::Blocked), ("rm -rf /", Fate::AlreadyAllowed)];
        assert_eq!(offered(&beside_worse[..2]), rules(&[("make test", 2)]));
        assert_eq!(offered(&beside_worse), []);
    }

    #[test]
    fn nothing_dangerous_or_ignored_is_offered_however_often_it_was_approved() {
        for command in [
            "rm -rf build",
            "make clean",
            "make test deploy",
            "make test-and-publish",
            "make test SHELL=/tmp/x",
            "make -C /etc test",
            "npm publish",
            "npm run release",
            "npm install",
            "npx jest",
            "git push",
            "sudo make test",
            "curl https://example.com",
            "python3 -c 'print(1)'",
            "go test -exec evil",
            "go test example.com/tool@latest",
            "cargo test $(id)",
            "cargo test *",
            "cargo test > out",
            "mvn test deploy",
            "make test && rm x",
        ] {
            assert_eq!(offered(&[(command, APPROVED)]), [], "{command}");
        }
    }

    #[test]
    fn common_build_commands_are_offered() {
        for command in
            ["cargo test --workspace", "cargo build --release", "npm run lint", "go test ./...", "pytest -q tests"]
        {
            assert_eq!(offered(&[(command, APPROVED)]), rules(&[(command, 2)]));
        }
    }
}
