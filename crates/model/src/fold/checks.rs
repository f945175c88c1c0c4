//! Which actions were checked, by whom, and with what verdict.
//!
//! The evidence in hand comes first. The release number only says what the absence of evidence means.

use foldhash::HashSet;
use serde::Serialize;
use strum::{Display, IntoStaticStr, VariantArray};
use utoipa::ToSchema;

use super::{
    agents::{Agent, Agents},
    attach::{Attached, Group},
    facts::{Facts, Seen},
    requests::{Merged, turns_by_agent},
    streak::{Streak, Threshold},
};
use crate::{
    Key, Label, Millis, Range, Release,
    event::{Action, ActionMarks as Marks, NoticeKind, SubagentMarks, Tool, Witness},
    prices::Model,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, ToSchema, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Judge {
    Server,
    Billed,
    /// A check was needed and nobody made it.
    Unchecked,
    /// There was a verdict, and the evidence cannot say whose.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, ToSchema, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Allow,
    Block,
    /// The check gave none.
    None,
    /// It was not seen or not understood.
    Unknown,
}

/// A subagent is checked when it is spawned, on each action, and on its report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Step {
    Spawn,
    Action,
    Report,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub at: Millis,
    /// `None` for a check that no tool call stands for.
    pub action: Option<Key>,
    pub tool: Option<Tool>,
    pub step: Step,
    /// The subagent whose conversation the classifier read.
    pub actor: Option<Key>,
    /// The subagent that the check is charged to: for a spawn, the one that it started.
    pub owner: Option<Key>,
    pub judge: Judge,
    pub verdict: Verdict,
    pub category: Option<Label>,
    pub tripped: Option<Threshold>,
    /// The action did not run.
    pub skipped: bool,
    /// No record says that this check happened; it follows from how the client works.
    pub presumed: bool,
    /// Its measured requests, as positions in [`super::Folded::requests`].
    pub requests: Vec<usize>,
    /// Its tokens, if it has no measured request.
    pub inferred: Vec<(Model, Range)>,
    pub(super) inherited: bool,
}

impl Check {
    pub(super) fn without_action(at: Millis, step: Step, agent: Option<Key>, requests: Group) -> Self {
        Self {
            at,
            action: None,
            tool: None,
            step,
            actor: agent,
            owner: agent,
            judge: Judge::Billed,
            verdict: Verdict::Unknown,
            category: None,
            tripped: None,
            skipped: false,
            presumed: requests.is_empty(),
            requests,
            inferred: Vec::new(),
            inherited: false,
        }
    }

    /// Work was lost because nobody could check it.
    pub fn was_refused(&self) -> bool {
        self.verdict == Verdict::None && self.skipped
    }
}

/// In time order.
pub(super) fn judge(facts: &Facts, requests: &[Merged], agents: &Agents, mut attached: Attached) -> Vec<Check> {
    let court = Court::new(facts, requests);
    let mut checks = Vec::new();
    let mut streak = Streak::default();
    for action in &facts.actions {
        let group = attached.by_action.remove(&action.key).unwrap_or_default();
        let finding = court.hear(action, &group, &streak);
        streak.advance(action, finding.as_ref().map(|finding| finding.verdict));
        let Some(Finding { judge, verdict, presumed }) = finding else { continue };
        let step = match action.tool {
            Some(Tool::Spawn) => Step::Spawn,
            Some(Tool::Report) => Step::Report,
            _ => Step::Action,
        };
        checks.push(Check {
            action: Some(action.key),
            tool: action.tool,
            owner: agents.started_by(action.key).or(action.actor()),
            judge,
            verdict,
            category: action.category.clone(),
            skipped: action.has(Marks::REFUSED),
            presumed,
            inherited: facts.inherited.contains(&action.at),
            ..Check::without_action(action.at, step, action.actor(), group)
        });
    }
    court.infer_judges(&mut checks);

    let mut reports = court.presumed_reports(agents, &attached, &checks);
    let measured = |step, agent, group: Group| Check::without_action(requests[group[0]].at, step, agent, group);
    reports.extend(
        attached.reports.into_iter().map(|(spawn, group)| measured(Step::Report, agents.started_by(spawn), group)),
    );
    reports.extend(attached.alone.into_iter().map(|group| measured(Step::Action, None, group)));
    reports.retain(|check| check.presumed || court.any_served(&check.requests));
    reports.sort_by_key(|check| (check.at, check.owner, check.requests.first().copied()));
    checks.append(&mut reports);
    checks.sort_by_key(|check| check.at);
    checks
}

struct Finding {
    judge: Judge,
    verdict: Verdict,
    presumed: bool,
}

struct Court<'a> {
    facts: &'a Facts<'a>,
    requests: &'a [Merged],
    logs_show_classifier: bool,
    /// When the client first said that it pays for checks.
    billed_from: Option<Millis>,
}

impl<'a> Court<'a> {
    fn new(facts: &'a Facts, requests: &'a [Merged]) -> Self {
        let logs_show_classifier =
            facts.requests.iter().any(|seen| seen.is_classifier() && seen.witness == Witness::Log);
        let billed_from =
            facts.notices.iter().find(|notice| notice.kind != NoticeKind::NoCheck).map(|notice| notice.at);
        Self { facts, requests, logs_show_classifier, billed_from }
    }

    fn any_served(&self, group: &[usize]) -> bool {
        group.iter().any(|&index| self.requests[index].request.was_served())
    }

    /// Telemetry that shows classifier requests saw this action, so a billed check of it would have shown.
    fn was_watched(&self, action: &Seen<Action>) -> bool {
        let from = |release| self.facts.is_from(release, action.at);
        (action.has(Marks::IN_LOG) && (self.logs_show_classifier || from(Release::LOGS_CLASSIFIER)))
            || (action.tool_span.is_some() && from(Release::TRACES_CLASSIFIER))
    }

    fn told_of_billing(&self, action: &Seen<Action>) -> bool {
        self.billed_from.is_some_and(|at| at <= action.decided_at.unwrap_or(action.at))
    }

    /// `None` when the action is not known to have needed a check.
    fn hear(&self, action: &Seen<Action>, group: &[usize], streak: &Streak) -> Option<Finding> {
        let before = |release| self.facts.is_before(release, action.at);
        let found = |judge, verdict| Some(Finding { judge, verdict, presumed: false });
        let in_auto_mode = self.facts.in_auto_mode(action) == Some(true);
        let paid = self.any_served(group) || (group.is_empty() && action.has(Marks::BILLED));
        let answered = action.has(Marks::SERVER_ANSWERED);
        // The block that trips a threshold is written like a user's refusal, or like the approval that followed it.
        let unexplained_stop = action.has(Marks::PUT_TO_USER | Marks::REFUSED)
            && !action.has(Marks::OTHER_REASON | Marks::SETTLED_WITHOUT_CHECK | Marks::UNKNOWN_DENIAL);
        let would_be_marked =
            action.has(Marks::RESULT_IN_TRANSCRIPT) && !answered && !before(Release::MARKS_BILLED_CHECKS);

        let verdict = if action.has(Marks::NO_VERDICT) || (!paid && !group.is_empty()) {
            return found(if paid { Judge::Billed } else { Judge::Unchecked }, Verdict::None);
        } else if action.has(Marks::CLASSIFIER_BLOCKED) {
            Verdict::Block
        } else if action.has(Marks::CLASSIFIER_ALLOWED) {
            Verdict::Allow
        } else if action.has(Marks::UNKNOWN_VERDICT) || (paid && action.has(Marks::UNKNOWN_DENIAL)) {
            Verdict::Unknown
        } else if unexplained_stop && (paid || (in_auto_mode && !would_be_marked && streak.next_block_trips())) {
            Verdict::Block
        } else if paid {
            if action.decided_at.is_some() { Verdict::Allow } else { Verdict::Unknown }
        } else {
            return self.presume(action, in_auto_mode);
        };

        let went_unanswered = action.has(Marks::RESULT_IN_TRANSCRIPT) && !answered;
        let never_asked = action.has(Marks::CALL_IN_TRANSCRIPT) && !action.has(Marks::ASKED_SERVER);
        if paid {
            found(Judge::Billed, verdict)
        } else if answered {
            found(Judge::Server, verdict)
        } else if before(Release::ASKS_SERVER)
            || never_asked
            || (went_unanswered && before(Release::MARKS_BILLED_CHECKS))
        {
            found(Judge::Billed, verdict)
        } else {
            found(Judge::Unknown, verdict)
        }
    }

    /// For an action of which no witness gives a verdict.
    fn presume(&self, action: &Seen<Action>, in_auto_mode: bool) -> Option<Finding> {
        let presumed = |judge, verdict| Some(Finding { judge, verdict, presumed: true });
        if !in_auto_mode || action.decided_at.is_none() || action.has(Marks::SETTLED_WITHOUT_CHECK) {
            return None;
        }
        let before = |release| self.facts.is_before(release, action.at);
        let in_transcript = action.has(Marks::RESULT_IN_TRANSCRIPT);
        let answered = action.has(Marks::SERVER_ANSWERED);
        if action.has(Marks::PUT_TO_USER | Marks::REFUSED) {
            // In a terminal, an unchecked session shows only as one question to the user after another.
            let unanswered = in_transcript && action.has(Marks::ASKED_SERVER) && !answered;
            let needs_check = action.tool != Some(Tool::Read) && !before(Release::GOES_UNCHECKED);
            (unanswered && needs_check && action.has(Marks::PUT_TO_USER))
                .then(|| presumed(Judge::Unchecked, Verdict::None))?
        } else if answered {
            (action.tool != Some(Tool::Read)).then(|| presumed(Judge::Server, Verdict::Allow))?
        } else {
            let unmarked = if in_transcript {
                before(Release::MARKS_BILLED_CHECKS)
            } else {
                before(Release::ASKS_SERVER) || self.told_of_billing(action)
            };
            let unseen = unmarked && action.has(Marks::NEEDS_CHECK) && !self.was_watched(action);
            unseen.then(|| presumed(Judge::Billed, Verdict::Allow))?
        }
    }

    /// Settles the verdicts of unknown origin by the checks around them, the client's notices and its variables.
    fn infer_judges(&self, checks: &mut [Check]) {
        let is_known = |judge: &Judge| matches!(judge, Judge::Server | Judge::Billed);
        let mut following = vec![None; checks.len()];
        for index in (1..checks.len()).rev() {
            following[index - 1] = Some(checks[index].judge).filter(is_known).or(following[index]);
        }
        let (mut previous, mut billed_in_a_row) = (None, 0);
        for (index, check) in checks.iter_mut().enumerate() {
            let Some(action) = check.action.and_then(|key| self.facts.action(key)) else { continue };
            if check.judge == Judge::Unknown {
                let next = following[index];
                // A billed session stays billed, so a check that lacks its requests there lost an export.
                let in_billed_run = billed_in_a_row >= 2 || (previous == Some(Judge::Billed) && next == previous);
                check.judge = if in_billed_run {
                    Judge::Billed
                } else if self.was_watched(action) {
                    Judge::Server
                } else if self.told_of_billing(action)
                    || (self.facts.opted_out_at(action.at) && !action.has(Marks::ASKED_SERVER))
                {
                    Judge::Billed
                } else {
                    previous.or(next).filter(|judge| next.is_none_or(|next| next == *judge)).unwrap_or(Judge::Unknown)
                };
            }
            if is_known(&check.judge) {
                billed_in_a_row = if check.judge == Judge::Billed { billed_in_a_row + 1 } else { 0 };
                previous = Some(check.judge);
            }
        }
    }

    /// A subagent that ends without handing its report back has it checked by the client, whatever the state.
    fn presumed_reports(&self, agents: &Agents, attached: &Attached, checks: &[Check]) -> Vec<Check> {
        let reporters = self.facts.actions.iter().filter(|action| action.tool == Some(Tool::Report));
        let reported: HashSet<Key> = reporters.filter_map(|action| action.actor()).collect();
        let judged = checks.iter().filter(|check| matches!(check.judge, Judge::Server | Judge::Billed));
        let checked_spawns: HashSet<Key> =
            judged.filter(|check| check.step == Step::Spawn).filter_map(|check| check.action).collect();
        let turns = turns_by_agent(self.requests);
        let ended_silently = |agent: &Agent| {
            let spawn = self.facts.action(agent.spawn?)?;
            let finished = if spawn.has(Marks::BACKGROUND) {
                agent.marks.contains(SubagentMarks::FINISHED)
            } else {
                spawn.has(Marks::SUCCEEDED)
            };
            let unseen = !attached.reports.contains_key(&spawn.key) && !self.was_watched(spawn);
            let silent = agent.marks.contains(SubagentMarks::IN_TRANSCRIPT) && !reported.contains(&agent.key);
            let last_turn = turns.get(&Some(agent.key))?.at(Millis::LATEST)?;
            (finished && unseen && silent && checked_spawns.contains(&spawn.key))
                .then(|| Check::without_action(last_turn.at, Step::Report, Some(agent.key), Group::new()))
        };
        agents.all().iter().filter_map(ended_silently).collect()
    }
}
