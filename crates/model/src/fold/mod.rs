//! A session is a pure fold over its events: order, batching and repeats change nothing.
//!
//! The steps run one way. Each file holds one:
//!
//! 1. `facts` sorts the events, and `lineage` sets aside what a fork copied from its parent.
//! 2. `requests` counts each request once, and `agents` builds the subagent tree.
//! 3. `attach` gives classifier requests to their actions, and `checks` says who judged each action.
//! 4. `estimate` sizes the checks that nobody measured, and `reconcile` holds that against the client's totals.
//! 5. `state` follows the session's state, and `ledger` sums and prices.

mod agents;
mod attach;
mod checks;
mod detail;
mod estimate;
mod facts;
mod labels;
mod ledger;
mod lineage;
mod reconcile;
mod requests;
mod state;
mod streak;

pub use checks::{Check, Judge, Step, Verdict};
pub use lineage::{Links, links};
pub use requests::Merged;
pub use streak::Threshold;

use self::{agents::Agents, facts::Facts, reconcile::Unseen, state::Change};
use crate::{
    Drift, Evidence, Label, Session, Settings,
    event::{ActionMarks, Witness},
};

/// One session's id and events, with the team of the token that brought them.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub id: &'a Label,
    pub evidence: &'a Evidence,
    pub token_team: Option<&'a Label>,
}

impl<'a> Source<'a> {
    pub fn new(id: &'a Label, evidence: &'a Evidence) -> Self {
        Self { id, evidence, token_team: None }
    }
}

/// A session, with the requests and checks behind its figures.
#[derive(Clone, Debug, PartialEq)]
pub struct Folded {
    pub session: Session,
    pub requests: Vec<Merged>,
    pub checks: Vec<Check>,
    agents: Agents,
    unseen: Vec<Unseen>,
    changes: Vec<Change>,
}

/// `relatives` are the sessions that offer a link that this one wants; see [`links`].
///
/// `None` when the id made no request and had no action checked, and so is no session.
pub fn fold(source: Source, relatives: &[Source], settings: &Settings) -> Option<Folded> {
    let mut facts = Facts::sort(source.evidence);
    let inheritance = lineage::disown_copies(&mut facts, source.id, relatives);
    let requests = requests::merge(&facts, &settings.prices);
    let agents = Agents::build(&facts, &requests);
    let mut checks = checks::judge(&facts, &requests, &agents, attach::to_actions(&facts, &requests));
    let (labels, charged) = labels::resolve(&facts, &requests, source.token_team, settings);

    let estimator = estimate::Estimator::new(&facts, &requests, settings);
    estimator.size(&mut checks);
    checks.retain(|check| !check.inherited);
    let only_transcripts = requests.iter().all(|merged| merged.request.witness == Witness::Transcript);
    let incomplete = only_transcripts && agents.all().iter().any(|agent| !agent.has_requests);
    let context = reconcile::Context { facts: &facts, requests: &requests, estimator: &estimator, incomplete, charged };
    let unseen = reconcile::with_totals(&context, &inheritance, &mut checks);

    let made_request =
        requests.iter().any(|merged| merged.request.was_served()) || unseen.iter().any(|unseen| unseen.measured);
    if !made_request && checks.is_empty() {
        return None;
    }
    let history = state::follow(&facts, &requests, &checks);
    let streaks = streak::count(&facts, &mut checks);
    let marked = |mark| facts.own_actions().filter(|action| action.has(mark)).count() as u32;
    let times = (requests.iter().map(|merged| merged.at))
        .chain(checks.iter().map(|check| check.at))
        .chain(unseen.iter().map(|unseen| unseen.at));

    let session = Session {
        id: source.id.clone(),
        labels,
        state: history.state,
        cause: history.cause,
        charged,
        started_at: times.clone().min()?,
        ended_at: times.max()?,
        depth: agents.all().iter().map(|agent| agent.depth).max().unwrap_or(0),
        streak: streaks.current,
        longest_streak: streaks.longest,
        thresholds_tripped: checks.iter().filter(|check| check.tripped.is_some()).count() as u32,
        near_threshold: streaks.is_near_threshold(),
        unattributed_checks: checks.iter().filter(|check| check.judge == Judge::Unknown).count() as u32,
        incomplete,
        drift: Drift {
            unknown_verdicts: marked(ActionMarks::UNKNOWN_VERDICT),
            unknown_denials: marked(ActionMarks::UNKNOWN_DENIAL),
        },
        routes: history.routes,
        lines: Vec::new(),
        deadline: facts.notices.iter().rev().find_map(|notice| notice.deadline),
    };
    let mut folded = Folded { session, requests, checks, agents, unseen, changes: history.changes };
    folded.session.lines = folded.lines_by_agent_type(&settings.prices);
    Some(folded)
}
