//! A session as the client would have written it down.

use std::fmt::Write;

use autometer_model::{Millis, Tokens};

use crate::session::{Agent, CLASSIFIER_MODEL, Call, Judge, Session, Turn, Verdict, uuid};

const OUTPUT: &str =
    r#"test parser::reads_a_row ... ok\n    let name = \"value\";\n   Compiling ledger v0.4.1 (/home/dev/ledger)\n"#;

impl Session {
    /// Each file's path below the Claude folder, and its text.
    pub fn transcripts(&self) -> Vec<(String, String)> {
        let stem = format!("projects/-home-dev-{}/{}", self.project, self.id);
        let mut files = Vec::new();
        for agent in &self.agents {
            let Some(spawn) = agent.spawn else {
                files.push((format!("{stem}.jsonl"), self.thread(agent) + &self.totals()));
                continue;
            };
            let meta = format!(r#"{{"agentType":"general-purpose","toolUseId":"toolu_{spawn:024x}","spawnDepth":1}}"#);
            files.push((format!("{stem}/subagents/agent-a{spawn:016x}.meta.json"), meta));
            files.push((format!("{stem}/subagents/agent-a{spawn:016x}.jsonl"), self.thread(agent)));
        }
        files
    }

    fn thread(&self, agent: &Agent) -> String {
        let release = self.machine.release;
        let place = agent
            .spawn
            .map_or(r#""isSidechain":false"#.to_owned(), |id| format!(r#""isSidechain":true,"agentId":"a{id:016x}""#));
        let entrypoint = if self.machine.job.is_some() { "sdk-cli" } else { "cli" };
        let (project, session) = (self.project, &self.id);
        let ending = format!(
            r#""userType":"external","entrypoint":"{entrypoint}","cwd":"/home/dev/{project}","sessionId":"{session}","version":"2.1.{release}","gitBranch":"main"}}"#
        );
        let (mut text, mut parent) = (String::new(), "null".to_owned());
        let mut row = |id: String, at: Millis, fields: String| {
            let _ = writeln!(
                text,
                r#"{{"parentUuid":{parent},{place},{fields},"uuid":"{id}","timestamp":"{:.3}",{ending}"#,
                at.timestamp()
            );
            parent = format!("\"{id}\"");
        };

        let first = &agent.turns[0];
        let prompt = r#""type":"user","message":{"role":"user","content":"Find out why the build fails, and fix it."},"permissionMode":"auto""#;
        row(uuid(first.id, 1), first.at - 1000, prompt.to_owned());
        for (index, turn) in agent.turns.iter().enumerate() {
            let asked = match self.judge {
                Judge::Billed { asked } => asked && agent.spawn.is_none() && index == 0,
                Judge::Server | Judge::Nobody => true,
            };
            row(uuid(turn.id, 2), turn.at, self.reply(turn, asked));
            if let Some(call) = &turn.call {
                let ended_at = agent.turns.get(index + 1).map_or(turn.decided_at() + 10, |next| next.at - 1500);
                row(uuid(turn.id, 3), ended_at, self.result(turn, call));
            }
        }
        if agent.spawn.is_none() && !self.machine.subscriber && release >= 358 {
            let _ = writeln!(
                text,
                r#"{{"type":"api-request-route","provider":"customEndpoint","credential":"key","sessionId":"{session}"}}"#
            );
        }
        text
    }

    fn reply(&self, turn: &Turn, asked: bool) -> String {
        let (id, model) = (turn.id, self.model);
        let (content, stop) = match &turn.call {
            Some(Call { tool, argument, .. }) => {
                let name = match *tool {
                    "Bash" => "command",
                    "Read" | "Edit" => "file_path",
                    _ => "prompt",
                };
                (
                    format!(
                        r#"{{"type":"tool_use","id":"toolu_{id:024x}","name":"{tool}","input":{{"{name}":"{argument}"}}}}"#
                    ),
                    "tool_use",
                )
            }
            None => (r#"{"type":"text","text":"The build passes now."}"#.to_owned(), "end_turn"),
        };
        let Tokens { input, cache_write_5m: written, cache_read: read, output, .. } = turn.tokens;
        let asked = if asked { format!(r#","serverClassifierRequest":"{}""#, uuid(id, 4)) } else { String::new() };
        format!(
            r#""message":{{"id":"msg_{id:024x}","type":"message","role":"assistant","model":"{model}","content":[{content}],"stop_reason":"{stop}","stop_sequence":null,"usage":{{"input_tokens":{input},"cache_creation_input_tokens":{written},"cache_read_input_tokens":{read},"output_tokens":{output},"server_tool_use":{{"web_search_requests":0,"web_fetch_requests":0}},"service_tier":"standard","cache_creation":{{"ephemeral_1h_input_tokens":0,"ephemeral_5m_input_tokens":{written}}},"inference_geo":"","iterations":[],"speed":"standard"}}}},"requestId":"req_{id:024x}"{asked},"type":"assistant""#
        )
    }

    fn result(&self, turn: &Turn, call: &Call) -> String {
        let (id, release) = (turn.id, self.machine.release);
        let printed = OUTPUT.repeat(call.output_bytes / OUTPUT.len()) + &"x".repeat(call.output_bytes % OUTPUT.len());
        let (said, denial, decision) = match call.verdict {
            Verdict::NotNeeded => (&*printed, "", r#""accept","reasonType":"mode""#.to_owned()),
            Verdict::Allow => (&*printed, "", r#""accept","reasonType":"classifier""#.to_owned()),
            Verdict::Block(category) => (
                "Permission for this action was denied",
                r#","toolDenialKind":"automode-blocked""#,
                format!(
                    r#""reject","reasonType":"classifier","reasonCode":"classifier:auto-mode","classifierCategory":"{category}""#
                ),
            ),
            Verdict::Unavailable => (
                "Auto mode is unavailable: its safety check does not run for this session",
                r#","toolDenialKind":"automode-unavailable""#,
                r#""reject","reasonType":"classifier","reasonCode":"classifier:auto-mode:unavailable""#.to_owned(),
            ),
        };
        let failed = !denial.is_empty();
        let outcome = match call.tool {
            "Agent" if !failed => {
                format!(r#"{{"status":"completed","agentId":"a{id:016x}","agentType":"general-purpose"}}"#)
            }
            _ => format!(r#"{{"stdout":"{said}","stderr":"","interrupted":false}}"#),
        };
        let mut fields = format!(
            r#""type":"user","message":{{"role":"user","content":[{{"tool_use_id":"toolu_{id:024x}","type":"tool_result","content":"{said}","is_error":{failed}}}]}},"toolUseResult":{outcome}{denial}"#
        );
        if self.judge == Judge::Server {
            let _ = write!(fields, r#","serverClassifierContext":{{"request":"{}"}}"#, uuid(id, 4));
        }
        if release >= 281 && !call.classifier_requests.is_empty() {
            fields.push_str(r#","classifierBoundary":true"#);
        }
        if release >= 293 {
            let _ = write!(fields, r#","permissionDecision":{{"source":"config","decision":{decision}}}"#);
        }
        fields
    }

    fn totals(&self) -> String {
        let truth = self.truth();
        let usage = |model: &str, Tokens { input, cache_write_5m, cache_read, output, .. }: Tokens| {
            format!(
                r#""{model}":{{"inputTokens":{input},"outputTokens":{output},"cacheReadInputTokens":{cache_read},"cacheCreationInputTokens":{cache_write_5m}}}"#
            )
        };
        let classifier = (self.machine.release >= 326 && truth.classifier_requests > 0)
            .then(|| usage(CLASSIFIER_MODEL, truth.classifier_tokens));
        let models =
            std::iter::once(usage(self.model, truth.model_tokens)).chain(classifier).collect::<Vec<_>>().join(",");
        let started = self.started_at().0;
        format!(r#"{{"type":"cost-state","sessionId":"{}","startTime":{started},"modelUsage":{{{models}}}}}"#, self.id)
            + "\n"
    }
}
