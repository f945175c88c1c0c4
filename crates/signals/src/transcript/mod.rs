//! Reads a session's or a subagent's transcript, a line at a time.

mod row;

use std::path::Path;

use autometer_model::{
    Key, Label, Millis, Sightings,
    event::{ActionMarks, Attribute, Event, Fact, Prompt, RequestMarks, Subagent, SubagentMarks, Tag, Totals, Witness},
};
use minicbor::{Decode, Encode};

use self::row::{Meta, Row};
use crate::{
    decision, files,
    json::{self, Raw, Text, is},
    launch::Launch,
    message::{self, Envelope, LastReply, Message},
    notice,
};

/// No reply makes more calls than this.
const CALLS_AT_ONCE: usize = 64;

/// What a line turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Read,
    /// Blank, or a row of no interest.
    PassedOver,
    /// Not a row of this format.
    Foreign,
    Corrupt,
}

/// A shell command from a transcript. It is for advice given on this machine, and is never part of an event.
#[derive(Clone, Debug)]
pub struct Command {
    pub action: Key,
    pub text: String,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Unanswered,
    /// It ran with no check and no question.
    SettledByRule,
    /// A person, a hook or the classifier said no.
    Refused,
    Other,
}

/// What must be remembered from one line to the next. The agent stores it with its position in the file.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Memory {
    #[n(0)]
    session: Label,
    #[n(1)]
    last_at: Option<Millis>,
    /// When a headless run began this file. Rows from before then are a fork's copies.
    #[n(2)]
    begun_at: Option<Millis>,
    #[n(3)]
    last_reply: LastReply,
    /// A hash of the tags last sent, so that they are sent again only when they change.
    #[n(4)]
    tagged: Option<Key>,
    /// The subagent whose `.meta.json` is still to be read.
    #[n(5)]
    undescribed: Option<Label>,
}

#[derive(Default)]
pub struct Reader {
    pub memory: Memory,
    /// Set this to collect shell commands.
    pub commands: Option<Vec<Command>>,
}

/// The row in hand, and where its events go.
struct Place<'a> {
    session: &'a str,
    at: Millis,
    agent: Option<Key>,
    sightings: &'a mut Sightings,
}

impl Place<'_> {
    fn add(&mut self, key: Key, fact: Fact) {
        self.sightings.add(self.session, Event { key, at: self.at, fact });
    }

    fn tag(&mut self, attribute: Attribute, value: &str) {
        self.sightings.add(self.session, Tag::event(attribute, value, self.at));
    }

    fn subagent(&mut self, subagent: Subagent) {
        self.add(Key::of(subagent.id.as_str()), Fact::Subagent(subagent));
    }
}

impl Reader {
    pub fn resume(memory: Memory) -> Self {
        Self { memory, commands: None }
    }

    pub fn read_line(&mut self, line: &[u8], sightings: &mut Sightings) -> Outcome {
        if line.is_empty() || row::is_bulk(line) {
            return Outcome::PassedOver;
        }
        let Ok(Some(row)) = json::parse::<Row>(line) else { return Outcome::Corrupt };
        let (Some(kind), Some(session)) = (row.kind.as_deref(), row.session_id.as_deref().filter(|id| !id.is_empty()))
        else {
            return Outcome::Foreign;
        };
        if kind == Launch::ROW_TYPE {
            return Launch::read(line, sightings);
        }
        if self.memory.session.as_str() != session {
            self.memory = Memory { session: Label::new(session), ..Memory::default() };
        }
        let stamped = row.timestamp.as_deref().and_then(json::time);
        if kind == "queue-operation" && self.memory.last_at.is_none() {
            self.memory.begun_at = stamped;
        }
        let Some(at) = stamped.or(self.memory.last_at) else {
            return if row.message.is_some() { Outcome::Corrupt } else { Outcome::Read };
        };
        self.memory.last_at = Some(at);

        // Old releases kept side threads in the session's own file, with no id.
        let agent_id = row.agent_id.as_deref().or((row.is_sidechain == Some(true)).then_some("aside"));
        let mut place = Place { session, at, agent: agent_id.map(Key::of), sightings };
        match (kind, &row.message) {
            ("assistant", Some(message)) => {
                self.tag(&row, agent_id, &mut place);
                self.reply(&row, message, &mut place);
            }
            ("user", Some(message)) => {
                self.tag(&row, agent_id, &mut place);
                self.prompt_or_results(&row, message, &mut place);
            }
            ("system", _) => system(&row, &mut place),
            ("permission-mode", _) => prompt(&row, Prompt::default(), &mut place),
            ("cost-state", _) => self.totals(&row, &mut place),
            ("api-request-route", _) => route(&row, &mut place),
            _ => {}
        }
        Outcome::Read
    }

    /// Reads the `.meta.json` beside a subagent's transcript, if that is still to do.
    pub fn describe_subagent(&mut self, transcript: &Path, sightings: &mut Sightings) {
        let (Some(id), Some(at)) = (&self.memory.undescribed, self.memory.last_at) else { return };
        let Ok(text) = files::read_text(&transcript.with_extension("meta.json")) else { return };
        let Ok(Some(meta)) = json::parse::<Meta>(text.as_bytes()) else { return };
        Place { session: &self.memory.session, at, agent: None, sightings }.subagent(Subagent {
            id: id.clone(),
            agent_type: meta.agent_type.as_deref().and_then(Label::some),
            parent: meta.parent_agent_id.as_deref().map(Key::of),
            spawn: meta.tool_use_id.as_deref().map(Key::of),
            ..Subagent::default()
        });
        self.memory.undescribed = None;
    }

    fn tag(&mut self, row: &Row, agent_id: Option<&str>, place: &mut Place) {
        let tags = [row.version, row.entrypoint]
            .iter()
            .flatten()
            .fold(Key::of([]).and_key(place.agent), |key, raw| key.and(raw.0));
        if self.memory.tagged.replace(tags) == Some(tags) {
            return;
        }
        if let Some(version) = row.version.and_then(Raw::read::<Text>) {
            place.tag(Attribute::Version, &version);
        }
        if let Some(entrypoint) = row.entrypoint.and_then(Raw::read::<Text>) {
            let headless = entrypoint.starts_with("sdk") || entrypoint.contains("github-action");
            place.sightings.add(place.session, Tag::flag(Attribute::Headless, headless, place.at));
        }
        if let Some(id) = agent_id {
            let mut marks = SubagentMarks::IN_TRANSCRIPT;
            marks.set(
                SubagentMarks::SIDE_THREAD,
                ["aside", "acompact", "aprompt_suggestion"].iter().any(|side| id.starts_with(side)),
            );
            place.subagent(Subagent { id: Label::new(id), marks, ..Subagent::default() });
            self.memory.undescribed = Some(Label::new(id));
        } else if let Some(cwd) = row.cwd.and_then(Raw::read::<Text>)
            && let Some(folder) = files::folder_name(&cwd)
        {
            place.tag(Attribute::Project, folder);
        }
    }

    fn reply(&mut self, row: &Row, message: &Message, place: &mut Place) {
        let asked = row.server_classifier_request.is_some();
        let copied = row.forked_from.is_some()
            || row.request_session_id.as_deref().is_some_and(|maker| maker != place.session)
            || self.memory.begun_at.is_some_and(|begun_at| place.at < begun_at);
        let mut marks = RequestMarks::empty();
        marks.set(RequestMarks::ASKED_SERVER, asked);
        marks.set(RequestMarks::COPIED, copied);
        let envelope = Envelope {
            witness: Witness::Transcript,
            at: place.at,
            marks,
            agent: place.agent,
            request_id: row.request_id.as_deref(),
            row: row.uuid.as_deref(),
        };
        if let Some(event) = self.memory.last_reply.request(message, envelope) {
            place.sightings.add(place.session, event);
        }
        for block in message.content.iter().flat_map(|content| &content.tool_blocks) {
            let Some(mut call) = block.call(place.agent) else { continue };
            call.action.marks |= ActionMarks::CALL_IN_TRANSCRIPT;
            call.action.marks.set(ActionMarks::ASKED_SERVER, asked);
            place.add(call.key, Fact::Action(call.action));
            if let (Some(commands), Some(text)) = (&mut self.commands, call.bash_command) {
                commands.push(Command { action: call.key, text: text.0.into_owned(), fate: Fate::Unanswered });
            }
        }
        if let Some(id) = row.agent_id.as_deref().filter(|_| is(&message.stop_reason, "end_turn") && !copied) {
            place.subagent(Subagent { id: Label::new(id), marks: SubagentMarks::FINISHED, ..Subagent::default() });
        }
    }

    fn prompt_or_results(&mut self, row: &Row, message: &Message, place: &mut Place) {
        let Some(content) = &message.content else { return };
        if content.tool_blocks.is_empty() {
            self.memory.last_reply.closed = true;
            let chars = if row.is_meta == Some(true) { 0 } else { content.text_chars as u32 };
            return prompt(row, Prompt { chars, ..Prompt::default() }, place);
        }
        let mut shared = ActionMarks::RESULT_IN_TRANSCRIPT;
        shared.set(ActionMarks::SERVER_ANSWERED, row.server_classifier_context.is_some());
        let mut decided = row.permission_decision.as_ref().map(|decision| decision.marks()).unwrap_or_default();
        decided |= row.tool_denial_kind.as_deref().map(decision::of_denial).unwrap_or_default();
        decided.set(ActionMarks::BILLED, row.classifier_boundary == Some(true));
        let spawned = row.tool_use_result.as_ref().and_then(|result| Some((result.agent_id.as_deref()?, result)));

        for block in &content.tool_blocks {
            let Some(id) = block.tool_use_id.as_deref() else { continue };
            let is_the_decided =
                content.tool_blocks.len() == 1 || block.failed() == decided.contains(ActionMarks::REFUSED);
            let mut action = block.result(if is_the_decided { shared | decided } else { shared }, place.at);
            action.category = row.permission_decision.as_ref().and_then(|decision| decision.category());
            if let Some((agent_id, spawned)) = spawned {
                action.spawned = Some(Key::of(agent_id));
                action.marks.set(ActionMarks::BACKGROUND, !is(&spawned.status, "completed"));
                let agent_type = spawned.agent_type.as_deref().and_then(Label::some);
                place.subagent(Subagent { id: Label::new(agent_id), agent_type, ..Subagent::default() });
            }
            let key = Key::of(id);
            if let Some(command) =
                self.commands.iter_mut().flatten().rev().take(CALLS_AT_ONCE).find(|command| command.action == key)
            {
                command.fate = match action.has(ActionMarks::REFUSED) {
                    true if !action.has(ActionMarks::NO_VERDICT | ActionMarks::OTHER_REASON) => Fate::Refused,
                    false if action.has(ActionMarks::SETTLED_WITHOUT_CHECK) => Fate::SettledByRule,
                    _ => Fate::Other,
                };
            }
            place.add(key, Fact::Action(action));
        }
    }

    fn totals(&self, row: &Row, place: &mut Place) {
        let (Some(usage), Some(since)) = (&row.model_usage, row.start_time) else { return };
        let totals = Totals {
            counting_since: Some(Millis(since.0.cast_signed())),
            after_reply: self.memory.last_reply.message_id,
            ..message::totals(usage)
        };
        // The row has no id, and is written again with nothing changed.
        place.add(Key::of(autometer_model::to_cbor(&totals)), Fact::Totals(totals));
    }
}

fn prompt(row: &Row, prompt: Prompt, place: &mut Place) {
    let auto_mode = row.permission_mode.as_deref().filter(|_| place.agent.is_none()).map(|mode| mode == "auto");
    if prompt.chars > 0 || prompt.compacted || auto_mode.is_some() {
        let by_time = || Key::of(place.at.0.to_le_bytes()).and([u8::from(auto_mode == Some(true))]);
        let key = row.uuid.as_deref().map_or_else(by_time, Key::of);
        place.add(key, Fact::Prompt(Prompt { auto_mode, agent: place.agent, ..prompt }));
    }
}

fn system(row: &Row, place: &mut Place) {
    if is(&row.subtype, "compact_boundary") {
        prompt(row, Prompt { compacted: true, ..Prompt::default() }, place);
    } else if let Some(said) = row.content.and_then(Raw::read::<Text>).and_then(|text| notice::opening(&text)) {
        said.events(place.at).for_each(|event| place.sightings.add(place.session, event));
    }
}

fn route(row: &Row, place: &mut Place) {
    if matches!(row.credential.as_deref(), Some("key" | "cloud")) {
        place.sightings.add(place.session, Tag::flag(Attribute::CredentialPays, true, place.at));
    }
    if is(&row.provider, "firstParty") {
        place.tag(Attribute::Gateway, Tag::DIRECT);
    }
    if let Some(provider) = row.provider.as_deref().filter(|provider| *provider != "customEndpoint") {
        place.tag(Attribute::Provider, provider);
    }
}
