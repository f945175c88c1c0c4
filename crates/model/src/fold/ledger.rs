//! Posts every request and check to a priced line.

use std::collections::BTreeMap;

use super::{Check, Folded, Judge, Verdict, requests::turns_by_agent};
use crate::{
    Key, Label, Line, Measure, Millis,
    prices::{Prices, Surcharges},
};

/// What a posting is for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// An agent's own requests, or its existence.
    Agent(Option<Key>),
    /// A check, and its position among the session's.
    Check(usize, &'a Check),
}

struct Ledger<Account>(BTreeMap<(Millis, Account, Label, Surcharges), Line>);

impl<Account: Ord> Ledger<Account> {
    fn line(&mut self, account: Account, at: Millis, model: &Label, surcharges: Surcharges) -> &mut Line {
        let quarter = at.floor(Millis::QUARTER);
        let line = || Line { quarter, model: model.clone(), surcharges, ..Line::default() };
        self.0.entry((quarter, account, model.clone(), surcharges)).or_insert_with(line)
    }
}

impl Folded {
    pub(super) fn lines_by_agent_type(&self, prices: &Prices) -> Vec<Line> {
        let lines = self.lines(prices, |purpose| match purpose {
            Purpose::Agent(agent) => self.agents.type_of(agent),
            Purpose::Check(_, check) => self.agents.type_of(check.owner),
        });
        lines.map(|(agent_type, line)| Line { agent_type, ..line }).collect()
    }

    /// The session's lines, kept apart by whatever `account` makes of each posting.
    pub(super) fn lines<Account: Ord + Clone>(
        &self,
        prices: &Prices,
        account: impl Fn(Purpose) -> Account,
    ) -> impl Iterator<Item = (Account, Line)> {
        let mut ledger = Ledger(BTreeMap::new());

        for merged in
            self.requests.iter().filter(|merged| !merged.request.is_classifier() && merged.request.was_served())
        {
            let line = ledger.line(
                account(Purpose::Agent(merged.request.agent)),
                merged.at,
                &merged.model.name,
                merged.surcharges(),
            );
            line.measures[Measure::ModelRequests] += 1;
            line.measures.add_model_tokens(merged.request.tokens);
        }
        for unseen in &self.unseen {
            let line =
                ledger.line(account(Purpose::Agent(None)), unseen.at, &unseen.model.name, unseen.model.surcharges());
            if unseen.measured {
                line.measures.add_model_tokens(unseen.tokens);
            } else {
                line.side += unseen.tokens;
            }
        }

        // Counts go on the line of the model that was acting.
        let turns = turns_by_agent(&self.requests);
        let no_model = Label::default();
        let count = |ledger: &mut Ledger<Account>,
                     account: Account,
                     agent: Option<Key>,
                     at: Millis,
                     counts: &[(Measure, bool)]| {
            let turn = turns.get(&agent).or_else(|| turns.get(&None)).and_then(|turns| turns.at_or_first(at));
            let (model, surcharges) =
                turn.map_or((&no_model, Surcharges::default()), |turn| (&turn.model.name, turn.surcharges()));
            let measures = &mut ledger.line(account, at, model, surcharges).measures;
            counts.iter().for_each(|&(measure, holds)| measures[measure] += i64::from(holds));
        };
        for (index, check) in self.checks.iter().enumerate() {
            let account = account(Purpose::Check(index, check));
            for merged in
                check.requests.iter().map(|&index| &self.requests[index]).filter(|merged| merged.request.was_served())
            {
                let line = ledger.line(account.clone(), merged.at, &merged.model.name, merged.surcharges());
                line.measures[Measure::ClassifierRequests] += 1;
                line.measures.add_classifier_tokens(merged.request.tokens);
                line.assumed_long += if merged.assumed_long { merged.request.tokens.cache_write_1h } else { 0 };
            }
            for (model, range) in &check.inferred {
                ledger.line(account.clone(), check.at, &model.name, model.surcharges()).inferred += *range;
            }
            let counts = [
                (Measure::ServerChecks, check.judge == Judge::Server),
                (Measure::BilledChecks, check.judge == Judge::Billed),
                (Measure::UncheckedActions, check.judge == Judge::Unchecked),
                (Measure::Blocks, check.verdict == Verdict::Block),
                (Measure::RefusedActions, check.was_refused()),
            ];
            count(&mut ledger, account, check.actor, check.at, &counts);
        }
        for agent in self.agents.all() {
            let at = agent.started_at.clamp(self.session.started_at, self.session.ended_at);
            count(
                &mut ledger,
                account(Purpose::Agent(Some(agent.key))),
                Some(agent.key),
                at,
                &[(Measure::Subagents, true)],
            );
        }
        count(&mut ledger, account(Purpose::Agent(None)), None, self.session.ended_at, &[(Measure::Sessions, true)]);

        ledger.0.into_iter().map(move |((_, account, ..), mut line)| {
            line.price(prices);
            (account, line)
        })
    }
}
