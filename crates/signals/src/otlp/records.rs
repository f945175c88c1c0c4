//! Turns the client's log records and spans into events.

use autometer_model::{
    Key, Label, Millis, Sightings,
    event::{
        Action, ActionMarks, Attribute, Event, Fact, Request, RequestMarks, SpanLink, Subagent, SubagentMarks, Tag,
        Tool, Witness,
    },
};

use super::attributes::{Attributes, Name};
use crate::{decision, json, message, tools};

/// A log record or a span.
pub(super) struct Record<'a> {
    /// A span's name, or a log record's body.
    pub name: &'a str,
    /// When a span ended.
    pub unix_nanos: u64,
    pub start_unix_nanos: u64,
    pub span: Option<Key>,
    pub parent_span: Option<Key>,
    pub attributes: Attributes<'a>,
}

impl<'a> Record<'a> {
    pub fn new(resource: &'a Attributes<'a>) -> Self {
        let attributes = Attributes::new(Some(resource));
        Self { name: "", unix_nanos: 0, start_unix_nanos: 0, span: None, parent_span: None, attributes }
    }
}

pub(super) fn span_key(id: &[u8]) -> Option<Key> {
    id.iter().any(|byte| *byte != 0).then(|| Key::of(id))
}

fn millis(unix_nanos: u64) -> Option<Millis> {
    (unix_nanos > 0).then_some(Millis((unix_nanos / 1_000_000).cast_signed()))
}

/// Reads the records of one resource.
pub(super) struct Reader<'a> {
    sightings: &'a mut Sightings,
    /// Every record repeats its session's tags, which are taken from the first.
    tagged_session: Label,
}

impl<'a> Reader<'a> {
    pub fn new(sightings: &'a mut Sightings) -> Self {
        Self { sightings, tagged_session: Label::default() }
    }

    pub fn unreadable(&mut self) {
        self.sightings.unreadable += 1;
    }

    pub fn log(&mut self, record: &Record) {
        let name = record.attributes.text(Name::Event).unwrap_or(record.name);
        let read: fn(&Record, Millis) -> Option<Event> = match name.trim_start_matches("claude_code.") {
            "api_request" => |record, at| logged_request(record, at, RequestMarks::empty()),
            "api_error" => |record, at| logged_request(record, at, RequestMarks::FAILED),
            "tool_decision" => logged_decision,
            "tool_result" if tool(record) == Some(Tool::Spawn) => spawn_result,
            "subagent_completed" if record.attributes.has(Name::Agent) => {
                |record, at| subagent(record, at, SubagentMarks::FINISHED)
            }
            _ => return,
        };
        let at = record.attributes.text(Name::Timestamp).and_then(json::time).or(millis(record.unix_nanos));
        self.add(record, at.and_then(|at| read(record, at)));
    }

    pub fn span(&mut self, record: &Record) {
        let link = |running| {
            let link =
                SpanLink { running, tool_span: record.parent_span, action: record.attributes.key(Name::ToolUse) };
            Some(Event { key: record.span?, at: millis(record.unix_nanos)?, fact: Fact::SpanLink(link) })
        };
        let event = match record.name {
            "claude_code.llm_request" => traced_request(record),
            "claude_code.tool" if record.attributes.has(Name::ToolUse) => traced_call(record),
            "claude_code.tool.blocked_on_user" => link(false),
            "claude_code.tool.execution" if tool(record).is_none_or(|tool| tool == Tool::Spawn) => link(true),
            _ => return,
        };
        self.add(record, event);
    }

    fn add(&mut self, record: &Record, event: Option<Event>) {
        let (Some(session), Some(event)) = (record.attributes.text(Name::Session), event) else {
            return self.unreadable();
        };
        let at = event.at;
        if matches!(event.fact, Fact::Request(_))
            && let Some(subagent) = subagent(record, at, SubagentMarks::empty())
        {
            self.sightings.add(session, subagent);
        }
        self.sightings.add(session, event);
        if self.tagged_session.as_str() != session {
            self.tagged_session = Label::new(session);
            tags(&record.attributes, at).for_each(|tag| self.sightings.add(session, tag));
        }
    }
}

fn tool(record: &Record) -> Option<Tool> {
    record.attributes.text(Name::Tool).map(tools::kind)
}

fn tags(attributes: &Attributes, at: Millis) -> impl Iterator<Item = Event> {
    const PLAIN: [(Name, Attribute); 9] = [
        (Name::Version, Attribute::Version),
        (Name::Provider, Attribute::Provider),
        (Name::InstallId, Attribute::InstallId),
        (Name::Email, Attribute::Email),
        (Name::NamedUser, Attribute::NamedUser),
        (Name::Team, Attribute::Team),
        (Name::Host, Attribute::Host),
        (Name::Project, Attribute::Project),
        (Name::Job, Attribute::Job),
    ];
    let provider = attributes.text(Name::Provider);
    let plan_pays = attributes.text(Name::Plan).and_then(|plan| match plan.split(['_', '-']).next()? {
        "pro" | "max" | "team" => Some(false),
        "enterprise" | "api" => Some(true),
        _ => None,
    });
    let is_direct = provider == Some("firstParty") && attributes.flag(Name::CustomBaseUrl) == Some(false);
    let flags = [
        (Attribute::NoTerminal, attributes.text(Name::Terminal).map(|terminal| terminal == "non-interactive")),
        (Attribute::PlanPays, plan_pays),
        (Attribute::CredentialPays, provider.is_some_and(|provider| provider != "firstParty").then_some(true)),
    ];
    (PLAIN.into_iter().filter_map(move |(name, attribute)| Some(Tag::event(attribute, attributes.text(name)?, at))))
        .chain(flags.into_iter().filter_map(move |(attribute, flag)| Some(Tag::flag(attribute, flag?, at))))
        .chain(is_direct.then(|| Tag::event(Attribute::Gateway, Tag::DIRECT, at)))
}

fn request(record: &Record, witness: Witness, mut marks: RequestMarks) -> Option<Request> {
    let attributes = &record.attributes;
    let count = |name| attributes.count(name);
    let written = count(Name::CacheWrite)?;
    let long = if attributes.has(Name::CacheWriteLong) || attributes.text(Name::CacheTtl) != Some("1h") {
        count(Name::CacheWriteLong)?
    } else {
        written
    };
    let source = attributes.text(Name::QuerySource);
    let is_classifier = source.is_some_and(|source| source.starts_with("auto_mode") && !source.contains("critique"));
    let is_turn =
        source.is_none_or(|source| ["sdk", "repl_main_thread", "agent"].iter().any(|turn| source.starts_with(turn)));
    marks.set(RequestMarks::CLASSIFIER, is_classifier);
    marks.set(RequestMarks::SIDE, !is_classifier && !is_turn);
    marks.set(RequestMarks::FAST, attributes.text(Name::Speed) == Some("fast"));
    marks.set(RequestMarks::REGIONAL, attributes.text(Name::Geography) == Some("us"));
    marks.set(RequestMarks::TIERED, attributes.has(Name::CacheWriteLong) || attributes.has(Name::CacheTtl));
    let request_id = attributes.key(Name::RequestId);
    Some(Request {
        witness,
        model: Label::new(attributes.text(Name::Model).unwrap_or("unknown")),
        tokens: message::tokens(
            [count(Name::Input)?, count(Name::CacheRead)?, count(Name::Output)?],
            written,
            [count(Name::CacheWriteShort)?, long],
        ),
        marks,
        request_id,
        // Older releases put the request id here.
        message_id: attributes.key(Name::ResponseId).filter(|id| Some(*id) != request_id),
        agent: attributes.key(Name::Agent),
        row: None,
        latency_ms: count(Name::Duration).filter(|_| attributes.has(Name::Duration)).and_then(|ms| ms.try_into().ok()),
        parent_span: if witness == Witness::Span { record.parent_span } else { record.span },
    })
}

fn logged_request(record: &Record, at: Millis, marks: RequestMarks) -> Option<Event> {
    let request = request(record, Witness::Log, marks)?;
    let sequence = record.attributes.count(Name::Sequence)?;
    let key = Key::of(at.0.to_le_bytes()).and(sequence.to_le_bytes()).and_key(request.request_id);
    Some(Event { key, at, fact: Fact::Request(request) })
}

fn traced_request(record: &Record) -> Option<Event> {
    let failed = record.attributes.flag(Name::Success) == Some(false);
    let request = request(record, Witness::Span, if failed { RequestMarks::FAILED } else { RequestMarks::empty() })?;
    Some(Event { key: record.span?, at: millis(record.unix_nanos)?, fact: Fact::Request(request) })
}

fn action(record: &Record, at: Millis, action: Action) -> Option<Event> {
    let action = Action { tool: tool(record), agent: record.attributes.key(Name::Agent), ..action };
    // Early releases log a decision without the call's id.
    let by_time = || Some(Key::of(at.0.to_le_bytes()).and(record.attributes.count(Name::Sequence)?.to_le_bytes()));
    Some(Event { key: record.attributes.key(Name::ToolUse).or_else(by_time)?, at, fact: Fact::Action(action) })
}

fn logged_decision(record: &Record, at: Millis) -> Option<Event> {
    let text = |name| record.attributes.text(name);
    let verdict = match text(Name::Verdict) {
        None => ActionMarks::empty(),
        Some("allow") => ActionMarks::CLASSIFIER_ALLOWED,
        Some("block") => ActionMarks::CLASSIFIER_BLOCKED,
        Some("no_verdict" | "unavailable") => ActionMarks::NO_VERDICT,
        Some(_) => ActionMarks::UNKNOWN_VERDICT,
    };
    let marks = ActionMarks::IN_LOG
        | verdict
        | decision::of_outcome(text(Name::Decision), text(Name::Source))
        | text(Name::Mode).map(decision::of_mode).unwrap_or_default();
    action(record, at, Action { marks, decided_at: Some(at), decision_span: record.span, ..Action::default() })
}

fn spawn_result(record: &Record, at: Millis) -> Option<Event> {
    let succeeded = record.attributes.flag(Name::Success) == Some(true);
    action(
        record,
        at,
        Action { marks: if succeeded { ActionMarks::SUCCEEDED } else { ActionMarks::empty() }, ..Action::default() },
    )
}

fn traced_call(record: &Record) -> Option<Event> {
    let at = millis(record.start_unix_nanos).or(millis(record.unix_nanos))?;
    action(record, at, Action { tool_span: record.span, ..Action::default() })
}

fn subagent(record: &Record, at: Millis, marks: SubagentMarks) -> Option<Event> {
    let attributes = &record.attributes;
    let id = attributes.text(Name::Agent)?;
    let source = attributes.text(Name::QuerySource);
    // A summary or a side question runs under an agent id too, and is no subagent.
    if source.is_some_and(|source| !source.starts_with("agent")) {
        return None;
    }
    let built_in_type = || source?.strip_prefix("agent.builtin.");
    let subagent = Subagent {
        id: Label::new(id),
        marks,
        // Telemetry hides a custom agent's name behind this word; its transcript has the real one.
        agent_type: attributes
            .text(Name::AgentType)
            .or_else(built_in_type)
            .filter(|name| *name != "custom")
            .map(Label::new),
        parent: attributes.key(Name::ParentAgent),
        spawn: None,
        parent_span: record.parent_span,
    };
    Some(Event { key: Key::of(id), at, fact: Fact::Subagent(subagent) })
}
