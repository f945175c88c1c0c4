//! The client's thresholds: three blocks in a row, or twenty in all. Past one, a terminal asks its user and a
//! headless run skips the action.

use foldhash::HashMap;
use serde::Serialize;
use strum::{Display, IntoStaticStr, VariantArray};
use utoipa::ToSchema;

use super::{Check, Verdict, facts::Facts};
use crate::event::{Action, ActionMarks};

const IN_A_ROW: u32 = 3;
const IN_ALL: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Threshold {
    Streak,
    Total,
}

#[derive(Default)]
pub(super) struct Streak {
    pub current: u32,
    pub longest: u32,
    /// Blocks since the total last tripped.
    total: u32,
}

impl Streak {
    pub fn next_block_trips(&self) -> bool {
        self.current + 1 >= IN_A_ROW || self.total + 1 == IN_ALL
    }

    pub fn is_near_threshold(&self) -> bool {
        self.current + 1 == IN_A_ROW || self.total + 1 == IN_ALL
    }

    pub fn advance(&mut self, action: &Action, verdict: Option<Verdict>) -> Option<Threshold> {
        let mut tripped = None;
        if verdict == Some(Verdict::Block) {
            self.current += 1;
            self.total = (self.total + 1) % IN_ALL;
            self.longest = self.longest.max(self.current);
            tripped = (self.current == IN_A_ROW)
                .then_some(Threshold::Streak)
                .or((self.total == 0).then_some(Threshold::Total));
        }
        // Any action that runs ends the streak, a block that the user overruled included.
        if action.decided_at.is_some() && !action.has(ActionMarks::REFUSED) {
            self.current = 0;
        }
        tripped
    }
}

/// Marks the checks that tripped a threshold.
pub(super) fn count(facts: &Facts, checks: &mut [Check]) -> Streak {
    let blocks = checks.iter_mut().filter(|check| check.verdict == Verdict::Block);
    let mut blocks: HashMap<_, _> = blocks.filter_map(|check| Some((check.action?, check))).collect();
    let mut streak = Streak::default();
    for action in facts.own_actions() {
        match blocks.get_mut(&action.key) {
            Some(check) => check.tripped = streak.advance(action, Some(Verdict::Block)),
            None => drop(streak.advance(action, None)),
        }
    }
    streak
}
