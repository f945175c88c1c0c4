//! The fields of a transcript's row that are read. All others are skipped without being decoded.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    decision::Decision,
    json::{Count, Text},
    message::{Message, UsageByModel},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Option<Text<'a>>,
    #[serde(borrow)]
    pub subtype: Option<Text<'a>>,
    #[serde(borrow)]
    pub session_id: Option<Text<'a>>,
    #[serde(borrow)]
    pub uuid: Option<Text<'a>>,
    #[serde(borrow)]
    pub timestamp: Option<Text<'a>>,
    #[serde(borrow)]
    pub version: Option<Text<'a>>,
    #[serde(borrow)]
    pub entrypoint: Option<Text<'a>>,
    #[serde(borrow)]
    pub cwd: Option<&'a RawValue>,
    #[serde(borrow)]
    pub agent_id: Option<Text<'a>>,
    pub is_sidechain: Option<bool>,
    pub is_meta: Option<bool>,
    #[serde(borrow)]
    pub permission_mode: Option<Text<'a>>,
    #[serde(borrow)]
    pub message: Option<Message<'a>>,

    #[serde(borrow)]
    pub request_id: Option<Text<'a>>,
    #[serde(borrow)]
    pub request_session_id: Option<Text<'a>>,
    pub forked_from: Option<IgnoredAny>,
    pub server_classifier_request: Option<IgnoredAny>,

    pub server_classifier_context: Option<IgnoredAny>,
    pub classifier_boundary: Option<bool>,
    #[serde(borrow)]
    pub tool_denial_kind: Option<Text<'a>>,
    #[serde(borrow)]
    pub permission_decision: Option<Decision<'a>>,
    #[serde(borrow)]
    pub tool_use_result: Option<&'a RawValue>,

    /// The text of a system row.
    #[serde(borrow)]
    pub content: Option<&'a RawValue>,
    pub start_time: Option<Count>,
    pub model_usage: Option<UsageByModel>,
    #[serde(borrow)]
    pub provider: Option<Text<'a>>,
    #[serde(borrow)]
    pub credential: Option<Text<'a>>,
}

/// The result of a tool that started a subagent.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spawned<'a> {
    #[serde(borrow)]
    pub agent_id: Text<'a>,
    #[serde(borrow)]
    pub agent_type: Option<Text<'a>>,
    #[serde(borrow)]
    pub status: Option<Text<'a>>,
}

/// The `.meta.json` beside a subagent's transcript.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Meta<'a> {
    #[serde(borrow)]
    pub agent_type: Option<Text<'a>>,
    #[serde(borrow)]
    pub tool_use_id: Option<Text<'a>>,
    #[serde(borrow)]
    pub parent_agent_id: Option<Text<'a>>,
}

/// Whether the start of a row shows it to be one of the bulky kinds that say nothing about checks.
pub(super) fn is_bulk(line: &[u8]) -> bool {
    const BULK: [&str; 7] = [
        "attachment\"",
        "progress\"",
        "api-request\"",
        "api-request-blob\"",
        "api-request-shape\"",
        "call-started\"",
        "file-history-",
    ];
    const TYPE: &[u8] = b"\"type\":\"";
    let Some(fields) = line.strip_prefix(b"{").filter(|_| line.ends_with(b"}")) else { return false };
    // Up to the first nested object, every key is the row's own.
    let head = &fields[..fields.len().min(256)];
    let head = &head[..memchr::memchr(b'{', head).unwrap_or(head.len())];
    let kind = memchr::memchr_iter(b'y', head).find_map(|at| head.get(at.checked_sub(2)?..)?.strip_prefix(TYPE));
    head.ends_with(b"\"attachment\":")
        || kind.is_some_and(|kind| BULK.iter().any(|bulk| kind.starts_with(bulk.as_bytes())))
}
