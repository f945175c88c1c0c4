//! What the fold says of a session. It is stored as CBOR and outlives the session's events, so the rules
//! for changing it are those of [`crate::event`].

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};
use utoipa::ToSchema;

use crate::{Dimension, Label, Measure, Measures, Millis, Range, Tokens, prices::Prices, prices::Surcharges};

/// Declares an enum that has one snake-case name in JSON, SQL and metrics, and a stable number in CBOR.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($body:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        #[derive(Serialize, Deserialize, ToSchema, Display, IntoStaticStr, VariantArray)]
        #[cbor(index_only)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name { $($body)* }
    };
}

named_enum! {
    /// Who checks the session's actions.
    State {
        /// The server, for nothing.
        #[n(0)] Server,
        /// The client's own classifier, by the token.
        #[n(1)] Billed,
        /// Nobody.
        #[n(2)] Unchecked,
        /// No action needed a check.
        #[n(3)] None,
        /// The evidence cannot say.
        #[n(4)] Unknown,
    }
}

named_enum! {
    /// Why the server does not check them.
    Cause {
        #[n(0)] Gateway,
        #[n(1)] OptedOut,
        #[n(2)] OldClient,
    }
}

named_enum! {
    /// Whether the account pays for classifier requests.
    Charged {
        #[n(0)] Yes,
        #[n(1)] No,
        #[n(2)] Unknown,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode, Serialize, Deserialize, ToSchema)]
pub struct Labels {
    /// `unassigned` when nothing names one.
    #[n(0)]
    pub team: Label,
    #[n(1)]
    pub user: Option<Label>,
    #[n(2)]
    pub host: Option<Label>,
    /// The name of the folder that the session began in.
    #[n(3)]
    pub project: Option<Label>,
    #[n(4)]
    pub job: Option<Label>,
    /// `host[:port]`, or `direct`.
    #[n(5)]
    pub gateway: Option<Label>,
    #[n(6)]
    pub provider: Option<Label>,
    #[n(7)]
    pub client_version: Option<Label>,
    /// The model of the main thread's latest turn.
    #[n(8)]
    pub main_model: Option<Label>,
    #[n(9)]
    pub headless: bool,
}

impl Labels {
    pub const UNASSIGNED: &str = "unassigned";
}

/// The latest word on one model's way to the server. A gateway can drop the check for one model alone.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Route {
    #[n(0)]
    pub model: Option<Label>,
    #[n(1)]
    pub state: State,
    #[n(2)]
    pub cause: Option<Cause>,
    #[n(3)]
    pub at: Millis,
}

/// What the client said that this release does not understand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Drift {
    #[n(0)]
    pub unknown_verdicts: u32,
    #[n(1)]
    pub unknown_denials: u32,
}

/// A quarter of an hour of one type of agent on one model at one rate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Line {
    #[n(0)]
    pub quarter: Millis,
    #[n(1)]
    pub model: Label,
    #[n(2)]
    pub surcharges: Surcharges,
    #[n(3)]
    pub agent_type: Label,
    #[n(4)]
    pub measures: Measures,
    /// Classifier tokens that no request record backs.
    #[n(5)]
    pub inferred: Range,
    /// Other tokens that only the client's totals show.
    #[n(6)]
    pub side: Tokens,
    /// Measured classifier cache writes whose tier was taken from the rest of the session.
    #[n(7)]
    pub assumed_long: u64,
}

impl Line {
    /// Works out every cost from the line's tokens.
    pub fn price(&mut self, prices: &Prices) {
        use Measure::*;
        let rate = prices.rate(&self.model, self.surcharges, self.quarter);
        let cost = |tokens: Tokens| rate.map_or(0, |rate| rate.cost(tokens).0);
        let unpriced = |tokens: Tokens| if rate.is_some() { 0 } else { tokens.total().cast_signed() };
        let (classifier, model) = (self.measures.classifier_tokens(), self.measures.model_tokens());
        let cheapest =
            classifier.with_cache_write(classifier.cache_write(), classifier.cache_write_1h - self.assumed_long);
        let estimated = cost(self.inferred.likely);
        let likely = cost(classifier) + estimated;

        let measures = &mut self.measures;
        measures[ClassifierCost] = likely;
        measures[ClassifierEstimated] = estimated;
        measures[ClassifierLow] = likely.min(cost(cheapest) + cost(self.inferred.low));
        measures[ClassifierHigh] = likely.max(cost(classifier) + cost(self.inferred.high));
        measures[ClassifierUnpricedTokens] = unpriced(classifier + self.inferred.likely);
        measures[ModelEstimated] = cost(self.side);
        measures[ModelCost] = cost(model) + cost(self.side);
        measures[ModelUnpricedTokens] = unpriced(model + self.side);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Session {
    #[n(0)]
    pub id: Label,
    #[n(1)]
    pub labels: Labels,
    #[n(2)]
    pub state: State,
    #[n(3)]
    pub cause: Option<Cause>,
    #[n(4)]
    pub charged: Charged,
    #[n(5)]
    pub started_at: Millis,
    #[n(6)]
    pub ended_at: Millis,
    /// How deep its subagents nest.
    #[n(7)]
    pub depth: u32,
    /// Blocks since an action last ran.
    #[n(8)]
    pub streak: u32,
    #[n(9)]
    pub longest_streak: u32,
    #[n(10)]
    pub thresholds_tripped: u32,
    /// One more block would trip a threshold.
    #[n(11)]
    pub near_threshold: bool,
    /// Checks that the evidence cannot give to the server or to the client.
    #[n(12)]
    pub unattributed_checks: u32,
    /// A subagent ran whose requests were not seen.
    #[n(13)]
    pub incomplete: bool,
    #[n(14)]
    pub drift: Drift,
    #[n(15)]
    pub routes: Vec<Route>,
    #[n(16)]
    pub lines: Vec<Line>,
    /// The cut-over date in the client's latest notice.
    #[n(17)]
    pub deadline: Option<Millis>,
}

impl Session {
    pub fn total(&self) -> Measures {
        self.lines.iter().map(|line| &line.measures).sum()
    }

    /// The value of a dimension for one line, or for the whole session; empty when unknown.
    pub fn label<'a>(&'a self, dimension: Dimension, line: Option<&'a Line>) -> &'a str {
        let labels = &self.labels;
        let text = |label: &'a Option<Label>| label.as_deref().unwrap_or_default();
        match dimension {
            Dimension::Team => &labels.team,
            Dimension::User => text(&labels.user),
            Dimension::Host => text(&labels.host),
            Dimension::Project => text(&labels.project),
            Dimension::Job => text(&labels.job),
            Dimension::Gateway => text(&labels.gateway),
            Dimension::Provider => text(&labels.provider),
            Dimension::ClientVersion => text(&labels.client_version),
            Dimension::Headless => ["false", "true"][usize::from(labels.headless)],
            Dimension::State => self.state.into(),
            Dimension::Cause => self.cause.map_or("", Into::into),
            Dimension::Charged => self.charged.into(),
            Dimension::Model => line.map_or(text(&labels.main_model), |line| &line.model),
            Dimension::AgentType => line.map_or("", |line| &line.agent_type),
        }
    }

    pub fn unpriced_models(&self) -> Vec<Label> {
        let unpriced = self.lines.iter().filter(|line| line.measures.unpriced_tokens() > 0);
        let mut models: Vec<_> = unpriced.map(|line| line.model.clone()).collect();
        models.sort();
        models.dedup();
        models
    }
}
