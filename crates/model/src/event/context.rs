//! Events that say where and how a session ran.

use minicbor::{Decode, Encode};

use super::{Event, Fact};
use crate::{Key, Label, Millis, State};

/// A message to an agent, a change of permission mode, or a compaction.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Prompt {
    /// Its length, by which the classifier's prompt grows.
    #[n(0)]
    pub chars: u32,
    /// The conversation before it was replaced by a summary.
    #[n(1)]
    pub compacted: bool,
    #[n(2)]
    pub auto_mode: Option<bool>,
    #[n(3)]
    pub agent: Option<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum NoticeKind {
    /// The gateway dropped the check and the client now pays for its own.
    #[n(0)]
    FellBack,
    /// The gateway dropped the check and nobody checks.
    #[n(1)]
    NoCheck,
    /// The session opted out, which will stop working.
    #[n(2)]
    OptOutEnds,
}

impl NoticeKind {
    pub fn state(self) -> State {
        if self == Self::NoCheck { State::Unchecked } else { State::Billed }
    }
}

/// The client told its user about the state of the check.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Notice {
    #[n(0)]
    pub kind: NoticeKind,
    /// The start, in UTC, of the day that it names.
    #[n(1)]
    pub deadline: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Attribute {
    #[n(0)]
    Version = 0,
    /// `true` or `false`, from how the client was started.
    #[n(1)]
    Headless = 1,
    /// `true` or `false`. Weaker than `Headless`: an editor's session has no terminal either.
    #[n(2)]
    NoTerminal = 2,
    #[n(3)]
    Project = 3,
    #[n(4)]
    Host = 4,
    #[n(5)]
    Email = 5,
    /// A user named in the client's resource attributes.
    #[n(6)]
    NamedUser = 6,
    #[n(7)]
    SystemUser = 7,
    #[n(8)]
    InstallId = 8,
    #[n(9)]
    Team = 9,
    #[n(10)]
    Provider = 10,
    /// `host[:port]`, or [`Tag::DIRECT`].
    #[n(11)]
    Gateway = 11,
    /// `true` or `false`: whether the account's plan pays for classifier requests.
    #[n(12)]
    PlanPays = 12,
    /// `true` when the credential is one that pays by the token.
    #[n(13)]
    CredentialPays = 13,
    #[n(14)]
    Job = 14,
    /// `true` or `false`: whether an opt-out variable was set at a launch.
    #[n(15)]
    OptOut = 15,
    /// The name of the machine that the agent runs on. Weaker than `Host`, which somebody chose.
    #[n(16)]
    SystemHost = 16,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Tag {
    #[n(0)]
    pub attribute: Attribute,
    #[n(1)]
    pub value: Label,
}

impl Tag {
    /// The gateway of a session that has none.
    pub const DIRECT: &str = "direct";

    /// An event whose key is its content, so that only the first sighting of a value is kept.
    pub fn event(attribute: Attribute, value: &str, at: Millis) -> Event {
        let key = Key::of(value).and([attribute as u8]);
        Event { key, at, fact: Fact::Tag(Self { attribute, value: Label::new(value) }) }
    }

    pub fn flag(attribute: Attribute, value: bool, at: Millis) -> Event {
        Self::event(attribute, if value { "true" } else { "false" }, at)
    }

    pub fn is_true(&self) -> bool {
        self.value.as_str() == "true"
    }
}
