//! What will stop working when the billed path ends, why, and whether a fix took.
//!
//! Every answer goes by the time of the evidence, never by when it arrived.

mod advice;
mod assess;
mod fleet;
mod progress;

pub use assess::{Readiness, RouteRow, Row};
pub use fleet::{Fleet, Standing};
use jiff::civil::Date;
pub use progress::{Change, Day, Progress, Sample};
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};
use utoipa::ToSchema;

use crate::{Cause, Label, Millis, State, Window};

/// When opted-out sessions lose the billed path, as the client last announced it.
pub const DEADLINE: Date = Date::constant(2027, 2, 16);

/// From best to worst.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Unknown,
    Ready,
    WillBreak,
    Broken,
}

impl Status {
    fn of(state: State, cause: Option<Cause>) -> Self {
        match (state, cause) {
            (State::Server, _) => Self::Ready,
            (State::Unchecked, Some(Cause::Gateway)) => Self::Broken,
            // Unchecked with no cause is an outage of the client's own classifier, on which it therefore relies.
            (State::Billed | State::Unchecked, _) => Self::WillBreak,
            (State::None | State::Unknown, _) => Self::Unknown,
        }
    }

    pub fn is_behind(self) -> bool {
        self > Self::Ready
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, Display, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Grouping {
    #[default]
    Gateway,
    Team,
    Host,
    Job,
    ClientVersion,
}

impl Grouping {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The sessions that a question is about.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    /// Sessions count where their last activity falls.
    pub window: Window,
    pub team: Option<&'a Label>,
}

#[derive(Clone, Copy, Debug)]
pub struct Calendar {
    pub deadline: Date,
    pub now: Millis,
}

impl Calendar {
    /// Negative once it has passed.
    pub fn days_left(self) -> i64 {
        (Millis::from(self.deadline) - self.now.floor(Millis::DAY)) / Millis::DAY
    }
}

#[cfg(test)]
mod tests;
