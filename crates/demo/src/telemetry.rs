//! A session as the client would have logged it over OTLP.

use std::fmt::Write;

use autometer_model::{Millis, Tokens};

use crate::session::{Agent, CLASSIFIER_MODEL, Session, Turn, Verdict};

#[derive(Default)]
struct Attributes(String);

impl Attributes {
    fn text(mut self, key: &str, value: impl std::fmt::Display) -> Self {
        let _ = write!(self.0, r#",{{"key":"{key}","value":{{"stringValue":"{value}"}}}}"#);
        self
    }

    fn number(mut self, key: &str, value: u64) -> Self {
        let _ = write!(self.0, r#",{{"key":"{key}","value":{{"intValue":"{value}"}}}}"#);
        self
    }
}

impl Session {
    /// OTLP/JSON export requests, each with at most this many records.
    pub fn logs(&self, records_per_export: usize) -> Vec<String> {
        let mut records: Vec<(Millis, &str, Attributes)> =
            self.turns().flat_map(|(agent, turn)| self.records(agent, turn)).collect();
        records.sort_by_key(|(at, ..)| *at);
        let terminal = if self.machine.job.is_some() { "non-interactive" } else { "xterm" };
        let record = |(sequence, (at, name, own)): (u64, (Millis, &str, Attributes))| {
            let all = (own
                .text("session.id", &self.id)
                .text("terminal.type", terminal)
                .text("anthropic.provider", "firstParty"))
            .text("prompt.id", &self.id)
            .text("event.name", name)
            .text("event.timestamp", format_args!("{:.3}", at.timestamp()))
            .number("event.sequence", sequence);
            format!(
                r#"{{"timeUnixNano":"{}000000","body":{{"stringValue":"claude_code.{name}"}},"attributes":[{}]}}"#,
                at.0,
                &all.0[1..]
            )
        };
        let records: Vec<String> = (0..).zip(records).map(record).collect();
        let resource = Attributes::default()
            .text("service.name", "claude-code")
            .text("service.version", format_args!("2.1.{}", self.machine.release));
        let export = |records: &[String]| {
            let (resource, records) = (&resource.0[1..], records.join(","));
            format!(
                r#"{{"resourceLogs":[{{"resource":{{"attributes":[{resource}]}},"scopeLogs":[{{"logRecords":[{records}]}}]}}]}}"#
            )
        };
        records.chunks(records_per_export).map(export).collect()
    }

    fn records(&self, agent: &Agent, turn: &Turn) -> Vec<(Millis, &'static str, Attributes)> {
        let by_agent = |attributes: Attributes| match agent.spawn.filter(|_| self.machine.release >= 310) {
            Some(id) => attributes.text("agent_id", format_args!("a{id:016x}")),
            None => attributes,
        };
        let source = if agent.spawn.is_some() { "agent:builtin:general-purpose" } else { "repl_main_thread" };
        let mut records =
            vec![(turn.at, "api_request", by_agent(request(self.model, source, turn.id, turn.tokens, 1400)))];
        let Some(call) = &turn.call else { return records };
        for (stage, tokens) in (1..).zip(&call.classifier_requests).filter(|_| self.machine.release >= 349) {
            let latency = Turn::CHECK_TIME.cast_unsigned() - turn.id % 600;
            let attributes = request(CLASSIFIER_MODEL, "auto_mode", turn.id.wrapping_add(stage), *tokens, latency);
            records.push((turn.at + Turn::CHECK_TIME * stage.cast_signed(), "api_request", attributes));
        }
        let (decision, verdict) = match call.verdict {
            Verdict::NotNeeded => ("accept", None),
            Verdict::Allow => ("accept", Some("allow")),
            Verdict::Block(_) => ("reject", Some("block")),
            Verdict::Unavailable => ("reject", Some("unavailable")),
        };
        let mut attributes =
            (Attributes::default().text("decision", decision).text("source", "config").text("tool_source", "builtin"))
                .text("tool_name", call.tool)
                .text("tool_use_id", format_args!("toolu_{:024x}", turn.id))
                .text("request_id", format_args!("req_{:024x}", turn.id))
                .text("model", self.model)
                .text("canonical_model", self.model);
        if self.machine.release >= 301 {
            attributes = verdict.into_iter().fold(attributes.text("permission_mode", "auto"), |all, verdict| {
                all.text("classifier_verdict", verdict)
            });
        }
        records.push((turn.decided_at(), "tool_decision", by_agent(attributes)));
        records
    }
}

fn request(model: &str, source: &str, id: u64, tokens: Tokens, latency: u64) -> Attributes {
    (Attributes::default().text("model", model).text("canonical_model", model).text("query_source", source))
        .text("request_id", format_args!("req_{id:024x}"))
        .text("speed", "normal")
        .text("effort", "medium")
        .text("cache_outcome", if tokens.cache_read == 0 { "cold" } else { "warm" })
        .number("input_tokens", tokens.input)
        .number("output_tokens", tokens.output)
        .number("cache_read_tokens", tokens.cache_read)
        .number("cache_creation_tokens", tokens.cache_write())
        .number("cache_creation_5m_tokens", tokens.cache_write_5m)
        .number("cache_creation_1h_tokens", tokens.cache_write_1h)
        .number("context_window_size", 1_000_000)
        .number("duration_ms", latency)
        .number("ttft_ms", latency / 2)
}
