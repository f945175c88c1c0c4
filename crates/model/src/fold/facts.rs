//! A session's events by kind and in time order. Ties fall to the key, so no arrival order survives.

use std::ops::{Deref, Range};

use foldhash::HashMap;

use crate::{
    Evidence, Key, Label, Millis, Release,
    event::{Action, ActionMarks, Attribute, Fact, Notice, Prompt, Request, SpanLink, Subagent, Tag, Totals},
};

pub(super) struct Seen<'a, T> {
    pub key: Key,
    pub at: Millis,
    pub fact: &'a T,
}

impl<T> Clone for Seen<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Seen<'_, T> {}

impl<T> Deref for Seen<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.fact
    }
}

#[derive(Default)]
pub(super) struct Facts<'a> {
    pub requests: Vec<Seen<'a, Request>>,
    pub actions: Vec<Seen<'a, Action>>,
    pub subagents: Vec<Seen<'a, Subagent>>,
    pub totals: Vec<Seen<'a, Totals>>,
    pub prompts: Vec<Seen<'a, Prompt>>,
    pub notices: Vec<Seen<'a, Notice>>,
    pub tags: Vec<Seen<'a, Tag>>,
    /// The time whose actions a fork copied. They still warm the classifier's cache and lengthen its prompt.
    pub inherited: Range<Millis>,
    links: HashMap<Key, &'a SpanLink>,
    action_positions: HashMap<Key, usize>,
    actions_by_tool_span: HashMap<Key, Key>,
    releases: Timeline<Release>,
    auto_modes: Timeline<bool>,
    opt_outs: Timeline<bool>,
}

impl<'a> Facts<'a> {
    pub fn sort(evidence: &'a Evidence) -> Self {
        let mut events: Vec<_> = evidence.events().iter().map(|event| (event.at, event.key, &event.fact)).collect();
        events.sort_by_key(|&(at, key, _)| (at, key));
        let mut facts = Self::default();
        for (at, key, fact) in events {
            match fact {
                Fact::Request(fact) => facts.requests.push(Seen { key, at, fact }),
                Fact::Action(fact) => facts.actions.push(Seen { key, at, fact }),
                Fact::SpanLink(fact) => drop(facts.links.insert(key, fact)),
                Fact::Subagent(fact) => facts.subagents.push(Seen { key, at, fact }),
                Fact::Totals(fact) => facts.totals.push(Seen { key, at, fact }),
                Fact::Prompt(fact) => facts.prompts.push(Seen { key, at, fact }),
                Fact::Notice(fact) => facts.notices.push(Seen { key, at, fact }),
                Fact::Tag(fact) => facts.tags.push(Seen { key, at, fact }),
            }
        }
        // Calls of one reply can share a millisecond; they are decided one after another.
        facts.actions.sort_by_key(|action| (action.at, action.decided_at.unwrap_or(Millis::LATEST)));
        facts.totals.sort_by_key(|totals| (totals.at, totals.total()));
        facts.action_positions = facts.actions.iter().enumerate().map(|(index, action)| (action.key, index)).collect();
        facts.actions_by_tool_span =
            facts.actions.iter().filter_map(|action| Some((action.tool_span?, action.key))).collect();
        facts.releases =
            facts.tagged(Attribute::Version).filter_map(|tag| Some((tag.at, Release::parse(&tag.value)?))).collect();
        facts.auto_modes = facts.prompts.iter().filter_map(|prompt| Some((prompt.at, prompt.auto_mode?))).collect();
        facts.opt_outs = facts.tagged(Attribute::OptOut).map(|tag| (tag.at, tag.is_true())).collect();
        facts
    }

    pub fn own_actions(&self) -> impl Iterator<Item = &Seen<'a, Action>> {
        self.actions.iter().filter(|action| !self.inherited.contains(&action.at))
    }

    pub fn action(&self, key: Key) -> Option<&Seen<'a, Action>> {
        self.action_positions.get(&key).map(|&index| &self.actions[index])
    }

    /// The action that a span belongs to, and whether its tool was running by then.
    pub fn action_above(&self, span: Key) -> Option<(Key, bool)> {
        let link = self.links.get(&span)?;
        let action = link.action.or_else(|| self.actions_by_tool_span.get(&link.tool_span?).copied())?;
        self.action_positions.contains_key(&action).then_some((action, link.running))
    }

    pub fn tagged(&self, attribute: Attribute) -> impl DoubleEndedIterator<Item = &Seen<'a, Tag>> {
        self.tags.iter().filter(move |tag| tag.attribute == attribute)
    }

    pub fn latest(&self, attribute: Attribute) -> Option<&'a Label> {
        self.tagged(attribute).next_back().map(|tag| &tag.fact.value)
    }

    pub fn latest_flag(&self, attribute: Attribute) -> Option<bool> {
        self.tagged(attribute).next_back().map(|tag| tag.is_true())
    }

    /// A session that is resumed can span releases.
    pub fn release_at(&self, at: Millis) -> Option<Release> {
        self.releases.at_or_first(at)
    }

    pub fn is_before(&self, release: Release, at: Millis) -> bool {
        self.release_at(at).is_some_and(|running| running < release)
    }

    pub fn is_from(&self, release: Release, at: Millis) -> bool {
        self.release_at(at).is_some_and(|running| running >= release)
    }

    pub fn opted_out_at(&self, at: Millis) -> bool {
        self.opt_outs.at_or_first(at) == Some(true)
    }

    pub fn in_auto_mode(&self, action: &Seen<Action>) -> Option<bool> {
        if action.has(ActionMarks::AUTO_MODE | ActionMarks::ASKED_SERVER) {
            Some(true)
        } else if action.has(ActionMarks::OTHER_MODE) {
            Some(false)
        } else {
            self.auto_modes.at(action.at)
        }
    }
}

/// Values that each hold from their time until the next one's.
pub(super) struct Timeline<T>(Vec<(Millis, T)>);

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> Timeline<T> {
    pub fn push(&mut self, at: Millis, value: T) {
        self.0.push((at, value));
    }

    pub fn at(&self, at: Millis) -> Option<T> {
        self.0[..self.passed(at)].last().map(|(_, value)| *value)
    }

    pub fn at_or_first(&self, at: Millis) -> Option<T> {
        self.at(at).or_else(|| self.after(at))
    }

    pub fn after(&self, at: Millis) -> Option<T> {
        self.0.get(self.passed(at)).map(|(_, value)| *value)
    }

    fn passed(&self, at: Millis) -> usize {
        self.0.partition_point(|(since, _)| *since <= at)
    }
}

impl<T> FromIterator<(Millis, T)> for Timeline<T> {
    fn from_iter<I: IntoIterator<Item = (Millis, T)>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}
