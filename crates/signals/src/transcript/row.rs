//! The fields of a transcript's row that are read. All others are skipped without being decoded.

use crate::{
    decision::Decision,
    json::{Count, Raw, Text, object},
    message::{Message, UsageByModel},
};

object! {
    pub(super) struct Row<'a> {
        pub kind: Text<'a> = b"type",
        pub subtype: Text<'a> = b"subtype",
        pub session_id: Text<'a> = b"sessionId",
        pub uuid: Text<'a> = b"uuid",
        pub timestamp: Text<'a> = b"timestamp",
        pub version: Raw<'a> = b"version",
        pub entrypoint: Raw<'a> = b"entrypoint",
        pub cwd: Raw<'a> = b"cwd",
        pub agent_id: Text<'a> = b"agentId",
        pub is_sidechain: bool = b"isSidechain",
        pub is_meta: bool = b"isMeta",
        pub permission_mode: Text<'a> = b"permissionMode",
        pub message: Message<'a> = b"message",

        pub request_id: Text<'a> = b"requestId",
        pub request_session_id: Text<'a> = b"requestSessionId",
        pub forked_from: Raw<'a> = b"forkedFrom",
        pub server_classifier_request: Raw<'a> = b"serverClassifierRequest",

        pub server_classifier_context: Raw<'a> = b"serverClassifierContext",
        pub classifier_boundary: bool = b"classifierBoundary",
        pub tool_denial_kind: Text<'a> = b"toolDenialKind",
        pub permission_decision: Decision<'a> = b"permissionDecision",
        pub tool_use_result: ToolResult<'a> = b"toolUseResult",

        /// The text of a system row.
        pub content: Raw<'a> = b"content",
        pub start_time: Count = b"startTime",
        pub model_usage: UsageByModel<'a> = b"modelUsage",
        pub provider: Text<'a> = b"provider",
        pub credential: Text<'a> = b"credential",
    }

    /// What it says if the tool started a subagent.
    pub(super) struct ToolResult<'a> {
        pub agent_id: Text<'a> = b"agentId",
        pub agent_type: Text<'a> = b"agentType",
        pub status: Text<'a> = b"status",
    }

    /// The `.meta.json` beside a subagent's transcript.
    pub(super) struct Meta<'a> {
        pub agent_type: Text<'a> = b"agentType",
        pub tool_use_id: Text<'a> = b"toolUseId",
        pub parent_agent_id: Text<'a> = b"parentAgentId",
    }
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
