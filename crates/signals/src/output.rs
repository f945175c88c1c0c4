//! Reads what a headless run prints: `stream-json`, `json`, and notices among plain text.

use std::collections::HashMap;

use autometer_model::{
    Key, Label, Millis, Sightings,
    event::{Action, ActionMarks, Attribute, Event, Fact, RequestMarks, Subagent, Tag, Totals, Witness},
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    decision::{self, Decision},
    json::{Text, is, shaped, utf8},
    message::{self, Envelope, LastReply, Message, Usage, UsageByModel},
    notice::{self, Said},
    tools,
    transcript::Outcome,
};

/// Rows differ too much for one strict shape, so the parts that vary are decoded once the type is known.
#[derive(Deserialize)]
struct Row<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    #[serde(borrow)]
    subtype: Option<Text<'a>>,
    #[serde(borrow)]
    session_id: Option<Text<'a>>,
    #[serde(borrow)]
    uuid: Option<Text<'a>>,
    #[serde(borrow)]
    timestamp: Option<Text<'a>>,
    #[serde(borrow)]
    written_at: Option<Text<'a>>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    #[serde(borrow)]
    request_id: Option<Text<'a>>,
    #[serde(borrow)]
    parent_tool_use_id: Option<Text<'a>>,
    #[serde(borrow)]
    tool_result_meta: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct System<'a> {
    #[serde(borrow)]
    claude_code_version: Option<Text<'a>>,
    #[serde(borrow)]
    cwd: Option<Text<'a>>,
    #[serde(borrow, rename = "permissionMode")]
    permission_mode: Option<Text<'a>>,
    #[serde(borrow, rename = "apiKeySource")]
    api_key_source: Option<Text<'a>>,
    #[serde(borrow)]
    content: Option<Text<'a>>,
    #[serde(borrow)]
    tag: Option<Text<'a>>,
    auto_mode_check_end: Option<CheckEnd>,
    #[serde(borrow)]
    task_id: Option<Text<'a>>,
    #[serde(borrow)]
    tool_use_id: Option<Text<'a>>,
    #[serde(borrow)]
    subagent_type: Option<Text<'a>>,
    #[serde(borrow)]
    decision_reason_type: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct CheckEnd {
    date: Option<String>,
}

#[derive(Deserialize)]
struct ResultMeta<'a> {
    #[serde(borrow)]
    id: Text<'a>,
    #[serde(borrow)]
    non_execution_kind: Option<Text<'a>>,
    #[serde(borrow)]
    permission_decision: Option<Decision<'a>>,
}

#[derive(Deserialize)]
struct RunResult<'a> {
    #[serde(borrow)]
    usage: Option<Usage<'a>>,
    #[serde(default, rename = "modelUsage")]
    model_usage: UsageByModel,
    model_usage_since_last_result: Option<UsageByModel>,
    subagent_stats: Option<SubagentStats>,
    #[serde(borrow, default)]
    permission_denials: Vec<Denial<'a>>,
}

#[derive(Deserialize)]
struct SubagentStats {
    spawned: u32,
}

#[derive(Deserialize)]
struct Denial<'a> {
    #[serde(borrow)]
    tool_use_id: Text<'a>,
    #[serde(borrow)]
    tool_name: Option<Text<'a>>,
    #[serde(borrow)]
    auto_mode_unchecked: Option<&'a RawValue>,
}

pub struct Reader {
    /// The time of the last row that had one; at first, when the output was written.
    at: Millis,
    mode: ActionMarks,
    last_replies: HashMap<Option<Key>, LastReply>,
    agents_by_spawn: HashMap<Key, Key>,
    earlier_totals: Option<(Label, Totals)>,
    prose: String,
    notices: Vec<Said>,
}

impl Reader {
    pub fn new(written_at: Millis) -> Self {
        Self {
            at: written_at,
            mode: ActionMarks::empty(),
            last_replies: HashMap::new(),
            agents_by_spawn: HashMap::new(),
            earlier_totals: None,
            prose: String::new(),
            notices: Vec::new(),
        }
    }

    pub fn read_line(&mut self, line: &[u8], sightings: &mut Sightings) -> Outcome {
        let line = utf8(line);
        // With `--verbose`, the `json` format is every row in one list.
        if line.starts_with('[')
            && let Ok(rows) = serde_json::from_str::<Vec<&RawValue>>(&line)
        {
            let read = rows.iter().filter(|row| self.read_row(row.get(), sightings) == Outcome::Read).count();
            return if read > 0 { Outcome::Read } else { Outcome::Foreign };
        }
        if line.starts_with('{') {
            return self.read_row(&line, sightings);
        }
        self.read_prose(&line);
        Outcome::Foreign
    }

    /// The notices in the lines that were not JSON. They name no session.
    pub fn into_notices(mut self) -> Vec<Said> {
        self.search_prose();
        self.notices
    }

    fn read_prose(&mut self, line: &str) {
        self.prose.push_str(&line[..line.floor_char_boundary(16 * notice::MAX_CHARS)]);
        self.prose.push('\n');
        if self.prose.len() > 64 * notice::MAX_CHARS {
            self.search_prose();
            self.prose.drain(..self.prose.floor_char_boundary(self.prose.len() - 2 * notice::MAX_CHARS));
        }
    }

    fn search_prose(&mut self) {
        for said in notice::search(&self.prose) {
            self.notices.retain(|known| known.notice.kind != said.notice.kind);
            self.notices.push(said);
        }
    }

    fn read_row(&mut self, text: &str, sightings: &mut Sightings) -> Outcome {
        let Ok(row) = serde_json::from_str::<Row>(text) else { return Outcome::Corrupt };
        let (Some(kind), Some(session)) = (row.kind.as_deref(), row.session_id.as_deref().filter(|id| !id.is_empty()))
        else {
            return Outcome::Foreign;
        };
        self.at = row.timestamp.as_ref().or(row.written_at.as_ref()).and_then(Text::time).unwrap_or(self.at);
        let mut events = vec![Tag::flag(Attribute::Headless, true, self.at)];
        let read = match kind {
            "assistant" => shaped(row.message).map(|message| self.reply(&row, &message, &mut events)),
            "user" => shaped(row.message).map(|message| self.results(&row, &message, &mut events)),
            "system"
                if matches!(
                    row.subtype.as_deref(),
                    Some("init" | "informational" | "task_started" | "permission_denied")
                ) =>
            {
                serde_json::from_str(text).ok().map(|system| self.system(&row, &system, &mut events))
            }
            "result" => serde_json::from_str(text).ok().map(|result| self.result(&row, session, &result, &mut events)),
            _ => return Outcome::PassedOver,
        };
        events.into_iter().for_each(|event| sightings.add(session, event));
        read.map_or(Outcome::Corrupt, |()| Outcome::Read)
    }

    fn event(&self, id: &str, fact: Fact) -> Event {
        Event { key: Key::of(id), at: self.at, fact }
    }

    fn reply(&mut self, row: &Row, message: &Message, events: &mut Vec<Event>) {
        let spawn = row.parent_tool_use_id.as_deref().map(Key::of);
        let agent = spawn.map(|spawn| self.agents_by_spawn.get(&spawn).copied().unwrap_or(spawn));
        let envelope = Envelope {
            witness: Witness::Output,
            at: self.at,
            marks: RequestMarks::empty(),
            agent,
            request_id: row.request_id.as_deref(),
            row: row.uuid.as_deref(),
        };
        events.extend(self.last_replies.entry(agent).or_default().request(message, envelope));
        for mut call in
            message.content.iter().flat_map(|content| &content.tool_blocks).filter_map(|block| block.call(agent))
        {
            call.action.marks |= self.mode;
            events.push(Event { key: call.key, at: self.at, fact: Fact::Action(call.action) });
        }
    }

    fn results(&self, row: &Row, message: &Message, events: &mut Vec<Event>) {
        let metas: Vec<ResultMeta> = shaped(row.tool_result_meta).unwrap_or_default();
        let marks: HashMap<&str, ActionMarks> = (metas.iter())
            .map(|meta| {
                let denial = meta.non_execution_kind.as_deref().map(decision::of_denial).unwrap_or_default();
                (&*meta.id, denial | meta.permission_decision.as_ref().map(Decision::marks).unwrap_or_default())
            })
            .collect();
        for block in message.content.iter().flat_map(|content| &content.tool_blocks) {
            let Some(id) = block.tool_use_id.as_deref() else { continue };
            events
                .push(self.event(id, Fact::Action(block.result(marks.get(id).copied().unwrap_or_default(), self.at))));
        }
    }

    fn system(&mut self, row: &Row, system: &System, events: &mut Vec<Event>) {
        let tag = |attribute, value: Option<&str>| value.map(|value| Tag::event(attribute, value, self.at));
        events.extend(tag(Attribute::Version, system.claude_code_version.as_deref()));
        events.extend(tag(Attribute::Project, system.cwd.as_deref().and_then(crate::files::folder_name)));
        if system.api_key_source.as_deref().is_some_and(|source| source != "none") {
            events.push(Tag::flag(Attribute::CredentialPays, true, self.at));
        }
        if let Some(mode) = system.permission_mode.as_deref() {
            self.mode = decision::of_mode(mode);
        }
        if let Some(content) = system.content.as_deref() {
            let date = system.auto_mode_check_end.as_ref().and_then(|end| end.date.as_deref());
            let tagged = system.tag.as_deref().and_then(|tag| notice::tagged(tag, content, date));
            events
                .extend(tagged.or_else(|| notice::opening(content)).into_iter().flat_map(|said| said.events(self.at)));
        }
        let Some(action) = system.tool_use_id.as_deref() else { return };
        if let (Some(id), Some(agent_type)) = (system.task_id.as_deref(), system.subagent_type.as_deref()) {
            self.agents_by_spawn.insert(Key::of(action), Key::of(id));
            let subagent = Subagent {
                id: Label::new(id),
                agent_type: Label::some(agent_type),
                spawn: Some(Key::of(action)),
                ..Subagent::default()
            };
            events.push(self.event(id, Fact::Subagent(subagent)));
        } else if is(&row.subtype, "permission_denied") {
            let message = shaped::<Text>(row.message).unwrap_or_default();
            let reason = match system.decision_reason_type.as_deref() {
                Some("classifier") if message.starts_with("Permission for this action was denied") => {
                    ActionMarks::CLASSIFIER_BLOCKED
                }
                Some("classifier") | None => ActionMarks::empty(),
                Some(_) => ActionMarks::OTHER_REASON,
            };
            let denied =
                Action { marks: ActionMarks::REFUSED | reason, decided_at: Some(self.at), ..Action::default() };
            events.push(self.event(action, Fact::Action(denied)));
        }
    }

    fn result(&mut self, row: &Row, session: &str, result: &RunResult, events: &mut Vec<Event>) {
        for denial in &result.permission_denials {
            let unchecked = match denial.auto_mode_unchecked.map(RawValue::get) {
                None | Some("false") => ActionMarks::empty(),
                Some("\"no_check_in_session\"") => ActionMarks::NO_VERDICT | ActionMarks::NO_SERVER_CHECK,
                Some(_) => ActionMarks::NO_VERDICT,
            };
            let tool = denial.tool_name.as_deref().map(tools::kind);
            let action = Action {
                marks: ActionMarks::REFUSED | unchecked,
                tool,
                decided_at: Some(self.at),
                ..Action::default()
            };
            events.push(self.event(&denial.tool_use_id, Fact::Action(action)));
        }
        if let Some(provider) = result.model_usage.values().find_map(|used| used.provider.as_deref()) {
            events.push(Tag::event(Attribute::Provider, provider, self.at));
        }
        let subagents = result.subagent_stats.as_ref().map(|stats| stats.spawned);
        let totals = Totals {
            subagents,
            main_thread: result.usage.as_ref().map(Usage::tokens),
            ..self.own_totals(session, result, subagents)
        };
        let key = row.uuid.as_deref().map_or_else(|| Key::of(autometer_model::to_cbor(&totals)), Key::of);
        events.push(Event { key, at: self.at, fact: Fact::Totals(totals) });
    }

    /// The result's `modelUsage` also holds what a resumed session or a fork's parent had spent before.
    fn own_totals(&mut self, session: &str, result: &RunResult, subagents: Option<u32>) -> Totals {
        if let Some(own) = &result.model_usage_since_last_result {
            return message::totals(own);
        }
        let mut totals = message::totals(&result.model_usage);
        let earlier = self.earlier_totals.replace((Label::new(session), totals.clone()));
        for (model, before) in
            earlier.filter(|(id, _)| id.as_str() == session).map(|(_, earlier)| earlier.models).unwrap_or_default()
        {
            totals
                .models
                .iter_mut()
                .filter(|(name, _)| *name == model)
                .for_each(|(_, used)| *used = used.without(before));
        }
        // With no subagent, `usage` is all that this run's conversation used.
        if let Some(own) = result.usage.as_ref().map(Usage::tokens).filter(|_| subagents == Some(0))
            && let [(_, used)] = &mut totals.models[..]
            && used.cache_read > own.cache_read
        {
            *used = own;
        }
        totals
    }
}
