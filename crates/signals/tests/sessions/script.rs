//! Invented transcripts and telemetry, with only the fields that a case is about.

use autometer_model::Sightings;
use autometer_signals::{otlp, transcript::Reader};
use serde_json::{Value, json};

pub const SONNET: &str = "claude-sonnet-5";
pub const OPUS: &str = "claude-opus-5";

/// `extra` is laid over `base`, object by object.
pub fn with(mut base: Value, extra: Value) -> Value {
    for (key, value) in extra.as_object().unwrap() {
        base[key] = if base[key].is_object() && value.is_object() {
            with(base[key].take(), value.clone())
        } else {
            value.clone()
        };
    }
    base
}

pub fn time(second: i64) -> String {
    jiff::Timestamp::from_second(1_790_000_000 + second).unwrap().to_string()
}

fn row(kind: &str, second: i64, message: Value) -> Value {
    json!({ "type": kind, "sessionId": "a", "uuid": format!("{kind}-{second}"), "timestamp": time(second), "version": "2.1.315", "message": message })
}

pub fn prompt(second: i64) -> Value {
    with(row("user", second, json!({ "content": "go on" })), json!({ "permissionMode": "auto" }))
}

pub fn reply(second: i64, id: &str, output: u64) -> Value {
    let usage = json!({ "input_tokens": 10, "cache_read_input_tokens": 5000, "output_tokens": output });
    with(
        row("assistant", second, json!({ "id": id, "model": OPUS, "content": [], "usage": usage })),
        json!({ "requestId": format!("req-{id}") }),
    )
}

pub fn call(second: i64, id: &str, tool: &str) -> Value {
    let block = json!({ "type": "tool_use", "id": id, "name": tool, "input": { "command": "make test" } });
    with(reply(second, id, 100), json!({ "message": { "content": [block] } }))
}

pub fn result(second: i64, id: &str, marks: Value) -> Value {
    let block = json!({ "type": "tool_result", "tool_use_id": id, "content": marks["said"], "is_error": marks["toolDenialKind"].is_string() });
    with(row("user", second, json!({ "content": [block] })), marks)
}

/// A shell call and its result a second later.
pub fn action(second: i64, marks: Value) -> [Value; 2] {
    let id = format!("t{second}");
    [call(second, &id, "Bash"), result(second + 1, &id, marks)]
}

pub fn billed(second: i64) -> [Value; 2] {
    action(
        second,
        json!({ "classifierBoundary": true, "permissionDecision": { "decision": "accept", "source": "config", "reasonType": "classifier" } }),
    )
}

pub fn all_with(rows: impl IntoIterator<Item = Value>, extra: Value) -> Vec<Value> {
    rows.into_iter().map(|row| with(row, extra.clone())).collect()
}

pub fn text(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// Each list of rows is a file.
pub fn transcripts(files: &[&[Value]]) -> Sightings {
    let mut sightings = Sightings::default();
    for rows in files {
        let mut reader = Reader::default();
        for row in *rows {
            reader.read_line(row.to_string().as_bytes(), &mut sightings);
        }
    }
    sightings
}

pub fn log(second: i64, name: &str, attributes: Value) -> Value {
    with(
        json!({ "session.id": "a", "event.name": name, "event.timestamp": time(second), "event.sequence": second }),
        attributes,
    )
}

pub fn logged_request(second: i64, model: &str, source: &str, [written, read]: [u64; 2]) -> Value {
    let tokens =
        json!({ "input_tokens": 100, "output_tokens": 6, "cache_creation_tokens": written, "cache_read_tokens": read });
    log(second, "api_request", with(tokens, json!({ "model": model, "query_source": source, "duration_ms": 400 })))
}

pub fn export(records: &[Value]) -> Value {
    let record = |attributes: &Value| {
        let pair = |(key, value): (&String, &Value)| json!({ "key": key, "value": { if value.is_string() { "stringValue" } else { "intValue" }: value } });
        json!({ "attributes": attributes.as_object().unwrap().iter().map(pair).collect::<Vec<_>>() })
    };
    json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": records.iter().map(record).collect::<Vec<_>>() }] }] })
}

pub fn with_logs(mut sightings: Sightings, records: &[Value]) -> Sightings {
    otlp::read_json(export(records).to_string().as_bytes(), &mut sightings).unwrap();
    sightings
}
