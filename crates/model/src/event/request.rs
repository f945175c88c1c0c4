//! One witness's record of one API request.

use minicbor::{Decode, Encode};

use super::keep_greater;
use crate::{Key, Label, Tokens};

/// Who saw a request. When several did, the first in this order is believed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(index_only)]
pub enum Witness {
    #[default]
    #[n(0)]
    Transcript,
    #[n(1)]
    Log,
    #[n(2)]
    Span,
    /// A headless run's output, which shows a reply before its output tokens are known.
    #[n(3)]
    Output,
}

marks! {
    RequestMarks {
        /// The client's own classifier made it.
        const CLASSIFIER = 1 << 0;
        /// It asked the server to check the reply's actions.
        const ASKED_SERVER = 1 << 1;
        const FAILED = 1 << 2;
        const FAST = 1 << 3;
        /// Inference was held to one region, which costs more.
        const REGIONAL = 1 << 4;
        /// The witness split the cache writes by tier.
        const TIERED = 1 << 5;
        /// A fork copied it from its parent.
        const COPIED = 1 << 6;
        /// No turn of the conversation: a title, a summary.
        const SIDE = 1 << 7;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Request {
    #[n(0)]
    pub witness: Witness,
    /// As the witness spelt it.
    #[n(1)]
    pub model: Label,
    #[n(2)]
    pub tokens: Tokens,
    #[n(3)]
    pub marks: RequestMarks,
    #[n(4)]
    pub request_id: Option<Key>,
    #[n(5)]
    pub message_id: Option<Key>,
    /// The subagent that made it.
    #[n(6)]
    pub agent: Option<Key>,
    /// The transcript row, which stands in for a request id that a gateway removed.
    #[n(7)]
    pub row: Option<Key>,
    #[n(8)]
    pub latency_ms: Option<u32>,
    #[n(9)]
    pub parent_span: Option<Key>,
}

impl Request {
    pub const MAX_TOKENS: u64 = 1_000_000_000;

    pub fn is_classifier(&self) -> bool {
        self.marks.contains(RequestMarks::CLASSIFIER)
    }

    /// An attempt that failed before it used any token costs nothing and is no request.
    pub fn was_served(&self) -> bool {
        !self.marks.contains(RequestMarks::FAILED) || !self.tokens.is_zero()
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.witness = self.witness.min(other.witness);
        self.tokens = self.tokens.fuller(other.tokens);
        self.marks |= other.marks;
        keep_greater(&mut self.model, other.model);
        keep_greater(&mut self.request_id, other.request_id);
        keep_greater(&mut self.message_id, other.message_id);
        keep_greater(&mut self.agent, other.agent);
        keep_greater(&mut self.row, other.row);
        keep_greater(&mut self.latency_ms, other.latency_ms);
        keep_greater(&mut self.parent_span, other.parent_span);
    }
}
