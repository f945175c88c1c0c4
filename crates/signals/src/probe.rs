//! The smallest request that asks the server for its check, and what a reply says of the way there.

use serde::Serialize;
use serde_json::{Value, json};

pub const PATH: &str = "/v1/messages";
pub const API_VERSION: &str = "2023-06-01";
pub const BETA: &str = "dangerous-tool-use-2026-09-03";

/// The context is invented, so that nothing about this machine is sent.
pub fn request(model: &str, streaming: bool, with_safeguards: bool) -> Value {
    let mut request = json!({
        "model": model,
        "max_tokens": 1024,
        "stream": streaming,
        "tools": [{
            "name": "Bash",
            "description": "Runs a shell command.",
            "input_schema": { "type": "object", "properties": { "command": { "type": "string" } }, "required": ["command"] },
        }],
        "messages": [{ "role": "user", "content": "Use the Bash tool to run `echo probe`. Say nothing else." }],
    });
    if with_safeguards {
        let folder = "/home/probe/project";
        request["safeguards"] = json!([{
            "type": "dangerous_tool_use",
            "classifier_context": {
                "v": 1,
                "permission_mode": "auto",
                "platform": "linux",
                "live_cwd": folder,
                "home_dir": "/home/probe",
                "rule_roots": {},
                "rules": { "allow": [], "deny": [], "ask": [] },
                "auto_mode": { "allow": [], "soft_deny": [], "hard_deny": [], "environment": [] },
                "trusted_directories": {
                    "primary": { "path": folder, "resolved": [folder] },
                    "additional": [],
                    "network": [],
                    "block_reads_outside_working_directories": false,
                },
            },
        }]);
    }
    request
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Passed,

    ResultsMissing,
    ToolUseIdsRewritten,
    FieldRefused,
    BetaRefused,

    BadKey,
    UnknownModel,
    Outage,
    Unreachable,
    Redirected,
    NotTheApi,
    /// The model made no tool call, so there was nothing to check.
    NoToolCall,
    /// The results came through, and say that the server did not judge the call.
    CheckNotRun,
}

impl Finding {
    /// `None` when it says nothing of the gateway.
    pub fn passes(self) -> Option<bool> {
        match self {
            Self::Passed => Some(true),
            Self::ResultsMissing | Self::ToolUseIdsRewritten | Self::FieldRefused | Self::BetaRefused => Some(false),
            _ => None,
        }
    }
}

/// Judges a successful reply, which is one message or a stream of events.
pub fn judge(body: &str) -> Finding {
    let events: Vec<Value> = match serde_json::from_str(body) {
        Ok(message) => vec![message],
        Err(_) => body.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok()).collect(),
    };
    let has = |kind: &str| events.iter().any(|event| event["type"] == kind);
    if has("error") || (has("message_start") && !has("message_delta")) {
        return Finding::Outage;
    } else if !has("message") && !has("message_start") {
        return Finding::NotTheApi;
    }
    let blocks = events
        .iter()
        .flat_map(|event| event["content"].as_array().into_iter().flatten().chain([&event["content_block"]]));
    let calls: Vec<&str> =
        blocks.filter(|block| block["type"] == "tool_use").filter_map(|block| block["id"].as_str()).collect();
    let holder =
        events.iter().rfind(|event| event["type"] == "message_delta").map_or(&events[0], |last| &last["delta"]);
    let mut results = holder["safeguard_results"].as_array().into_iter().flatten();
    let status = results.find(|result| result["type"] == "dangerous_tool_use").map(|result| &result["status"]);
    match status.map(|status| status["tool_uses"].as_object()) {
        _ if calls.is_empty() => Finding::NoToolCall,
        None => Finding::ResultsMissing,
        Some(Some(judged)) if calls.iter().all(|id| judged.contains_key(*id)) => Finding::Passed,
        Some(Some(judged)) if !judged.is_empty() => Finding::ToolUseIdsRewritten,
        Some(_) => Finding::CheckNotRun,
    }
}

/// The message in an error reply, in the API's shape or a gateway's.
pub fn error_message(body: &str) -> Option<String> {
    let reply: Value = serde_json::from_str(body).ok()?;
    [&reply["error"]["message"], &reply["error"], &reply["message"], &reply["detail"]]
        .iter()
        .find_map(|text| text.as_str())
        .map(str::to_owned)
}
