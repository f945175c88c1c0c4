//! Reads what a headless run prints: `stream-json`, `json`, and notices among plain text.

use std::collections::HashMap;

use autometer_model::{
    Key, Label, Millis, Sightings,
    event::{Action, ActionMarks, Attribute, Event, Fact, RequestMarks, Subagent, Tag, Totals, Witness},
};

use crate::{
    decision::{self, Decision},
    json::{self, Count, Raw, Text, is, object, utf8},
    message::{self, Envelope, LastReply, Message, Usage, UsageByModel},
    notice::{self, Said},
    tools,
    transcript::Outcome,
};

object! {
    struct Row<'a> {
        kind: Text<'a> = b"type",
        subtype: Text<'a> = b"subtype",
        session_id: Text<'a> = b"session_id",
        uuid: Text<'a> = b"uuid",
        timestamp: Text<'a> = b"timestamp",
        written_at: Text<'a> = b"written_at",
        /// A message of the conversation, or the text of a denial.
        message: Raw<'a> = b"message",
        request_id: Text<'a> = b"request_id",
        parent_tool_use_id: Text<'a> = b"parent_tool_use_id",
        tool_result_meta: Vec<ResultMeta<'a>> = b"tool_result_meta",
    }

    struct System<'a> {
        claude_code_version: Text<'a> = b"claude_code_version",
        cwd: Text<'a> = b"cwd",
        permission_mode: Text<'a> = b"permissionMode",
        api_key_source: Text<'a> = b"apiKeySource",
        content: Text<'a> = b"content",
        tag: Text<'a> = b"tag",
        auto_mode_check_end: CheckEnd<'a> = b"auto_mode_check_end",
        task_id: Text<'a> = b"task_id",
        tool_use_id: Text<'a> = b"tool_use_id",
        subagent_type: Text<'a> = b"subagent_type",
        decision_reason_type: Text<'a> = b"decision_reason_type",
    }

    struct CheckEnd<'a> {
        date: Text<'a> = b"date",
    }

    struct ResultMeta<'a> {
        id: Text<'a> = b"id",
        non_execution_kind: Text<'a> = b"non_execution_kind",
        permission_decision: Decision<'a> = b"permission_decision",
    }

    struct RunResult<'a> {
        usage: Usage<'a> = b"usage",
        model_usage: UsageByModel<'a> = b"modelUsage",
        model_usage_since_last_result: UsageByModel<'a> = b"model_usage_since_last_result",
        subagent_stats: SubagentStats = b"subagent_stats",
        permission_denials: Vec<Denial<'a>> = b"permission_denials",
    }

    struct SubagentStats {
        spawned: Count = b"spawned",
    }

    struct Denial<'a> {
        tool_use_id: Text<'a> = b"tool_use_id",
        tool_name: Text<'a> = b"tool_name",
        auto_mode_unchecked: Raw<'a> = b"auto_mode_unchecked",
    }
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
        // With `--verbose`, the `json` format is every row in one list.
        if line.starts_with(b"[")
            && let Ok(Some(rows)) = json::parse::<Vec<Raw>>(line)
        {
            let read = rows.iter().filter(|row| self.read_row(row.0, sightings) == Outcome::Read).count();
            return if read > 0 { Outcome::Read } else { Outcome::Foreign };
        }
        if line.starts_with(b"{") {
            return self.read_row(line, sightings);
        }
        self.read_prose(&utf8(line));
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

    fn read_row(&mut self, text: &[u8], sightings: &mut Sightings) -> Outcome {
        let Ok(Some(row)) = json::parse::<Row>(text) else { return Outcome::Corrupt };
        let (Some(kind), Some(session)) = (row.kind.as_deref(), row.session_id.as_deref().filter(|id| !id.is_empty()))
        else {
            return Outcome::Foreign;
        };
        self.at = row.timestamp.as_deref().or(row.written_at.as_deref()).and_then(json::time).unwrap_or(self.at);
        let mut events = vec![Tag::flag(Attribute::Headless, true, self.at)];
        let read = match kind {
            "assistant" => row.message.and_then(Raw::read).map(|message| self.reply(&row, &message, &mut events)),
            "user" => row.message.and_then(Raw::read).map(|message| self.results(&row, &message, &mut events)),
            "system"
                if matches!(
                    row.subtype.as_deref(),
                    Some("init" | "informational" | "task_started" | "permission_denied")
                ) =>
            {
                Raw(text).read().map(|system| self.system(&row, &system, &mut events))
            }
            "result" => Raw(text).read().map(|result| self.result(&row, session, &result, &mut events)),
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
        let marks_of = |meta: &ResultMeta| {
            let denial = meta.non_execution_kind.as_deref().map(decision::of_denial).unwrap_or_default();
            denial | meta.permission_decision.as_ref().map(Decision::marks).unwrap_or_default()
        };
        let metas = row.tool_result_meta.iter().flatten();
        let marks: HashMap<&str, ActionMarks> =
            metas.filter_map(|meta| Some((meta.id.as_deref()?, marks_of(meta)))).collect();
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
            let message = row.message.and_then(Raw::read::<Text>).unwrap_or_default();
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
        for denial in result.permission_denials.iter().flatten() {
            let Some(id) = denial.tool_use_id.as_deref() else { continue };
            let unchecked = match denial.auto_mode_unchecked.map(|reason| reason.0) {
                None | Some(b"false") => ActionMarks::empty(),
                Some(b"\"no_check_in_session\"") => ActionMarks::NO_VERDICT | ActionMarks::NO_SERVER_CHECK,
                Some(_) => ActionMarks::NO_VERDICT,
            };
            let tool = denial.tool_name.as_deref().map(tools::kind);
            let action = Action {
                marks: ActionMarks::REFUSED | unchecked,
                tool,
                decided_at: Some(self.at),
                ..Action::default()
            };
            events.push(self.event(id, Fact::Action(action)));
        }
        if let Some(provider) =
            result.model_usage.iter().flat_map(|usage| &usage.0).find_map(|(_, used)| used.provider.as_deref())
        {
            events.push(Tag::event(Attribute::Provider, provider, self.at));
        }
        let subagents = result.subagent_stats.as_ref().and_then(|stats| stats.spawned?.0.try_into().ok());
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
        let mut totals = result.model_usage.as_ref().map(message::totals).unwrap_or_default();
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
