//! A message of the conversation, which transcripts and headless output both carry as the API wrote it.

use std::fmt;

use autometer_model::{
    Key, Label, Millis, Tokens,
    event::{Action, ActionMarks, Event, Fact, Request, RequestMarks, Tool, Witness},
};
use minicbor::{Decode, Encode};
use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{
    decision,
    json::{Count, Text, is, shaped},
    tools,
};

#[derive(Deserialize)]
pub(crate) struct Message<'a> {
    #[serde(borrow)]
    pub id: Option<Text<'a>>,
    #[serde(borrow)]
    model: Option<Text<'a>>,
    #[serde(borrow)]
    pub content: Option<Content<'a>>,
    #[serde(borrow)]
    pub stop_reason: Option<Text<'a>>,
    #[serde(borrow)]
    usage: Option<Usage<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Usage<'a> {
    input_tokens: Count,
    output_tokens: Count,
    cache_read_input_tokens: Count,
    cache_creation_input_tokens: Count,
    cache_creation: Option<Tiers>,
    #[serde(borrow)]
    speed: Option<Text<'a>>,
    #[serde(borrow)]
    inference_geo: Option<Text<'a>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Tiers {
    ephemeral_5m_input_tokens: Count,
    ephemeral_1h_input_tokens: Count,
}

impl Usage<'_> {
    pub fn tokens(&self) -> Tokens {
        let tiers = self.cache_creation.unwrap_or_default();
        tokens(
            [self.input_tokens, self.cache_read_input_tokens, self.output_tokens].map(|count| count.0),
            self.cache_creation_input_tokens.0,
            [tiers.ephemeral_5m_input_tokens.0, tiers.ephemeral_1h_input_tokens.0],
        )
    }
}

/// Whatever the split by tier leaves of the total written is taken to last five minutes.
pub(crate) fn tokens([input, cache_read, output]: [u64; 3], written: u64, [short, long]: [u64; 2]) -> Tokens {
    Tokens { input, cache_read, output, ..Tokens::default() }
        .with_cache_write(written.max(short.saturating_add(long)), long)
}

/// The blocks that are tool calls or results, and the length of the text.
#[derive(Default)]
pub(crate) struct Content<'a> {
    pub text_chars: usize,
    pub tool_blocks: Vec<Block<'a>>,
}

#[derive(Deserialize)]
pub(crate) struct Block<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    #[serde(borrow)]
    id: Option<Text<'a>>,
    #[serde(borrow)]
    name: Option<Text<'a>>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    #[serde(borrow)]
    pub tool_use_id: Option<Text<'a>>,
    is_error: Option<bool>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Content<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrBlocks;

        impl<'de> Visitor<'de> for TextOrBlocks {
            type Value = Content<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text or a list of blocks")
            }

            fn visit_bytes<E>(self, text: &[u8]) -> Result<Self::Value, E> {
                Ok(Content { text_chars: text.len(), tool_blocks: Vec::new() })
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut blocks: A) -> Result<Self::Value, A::Error> {
                let mut content = Content::default();
                while let Some(block) = blocks.next_element::<Block>()? {
                    content.text_chars += block.text.map_or(0, |text| text.get().len());
                    if block.tool_use_id.is_some() || is(&block.kind, "tool_use") {
                        content.tool_blocks.push(block);
                    }
                }
                Ok(content)
            }
        }

        // Asking for bytes takes either form, and lets a lone surrogate through.
        deserializer.deserialize_bytes(TextOrBlocks)
    }
}

#[derive(Default, Deserialize)]
struct Input<'a> {
    #[serde(borrow)]
    command: Option<Text<'a>>,
    run_in_background: Option<bool>,
}

/// A tool call. Its command is only for use on this machine.
pub(crate) struct Call<'a> {
    pub key: Key,
    pub action: Action,
    pub bash_command: Option<Text<'a>>,
}

impl<'a> Block<'a> {
    pub fn call(&self, agent: Option<Key>) -> Option<Call<'a>> {
        let name = self.name.as_deref().filter(|_| is(&self.kind, "tool_use"))?;
        let tool = tools::kind(name);
        let input: Input = shaped(self.input.filter(|_| matches!(tool, Tool::Shell | Tool::Spawn))).unwrap_or_default();
        let needs_check = match tool {
            Tool::Read | Tool::Edit => false,
            Tool::Shell => input.command.as_deref().is_none_or(tools::command_needs_check),
            Tool::Spawn | Tool::Report | Tool::Other => true,
        };
        let mut marks = ActionMarks::empty();
        marks.set(ActionMarks::NEEDS_CHECK, needs_check);
        marks.set(ActionMarks::MAIN_THREAD, agent.is_none());
        marks.set(ActionMarks::BACKGROUND, tool == Tool::Spawn && input.run_in_background == Some(true));
        let input_chars = self.input.map_or(0, |input| input.get().len() as u32);
        Some(Call {
            key: Key::of(self.id.as_deref()?),
            action: Action { marks, tool: Some(tool), input_chars, agent, ..Action::default() },
            bash_command: input.command.filter(|_| name == "Bash"),
        })
    }

    pub fn failed(&self) -> bool {
        self.is_error == Some(true)
    }

    /// What a tool's result says, given the marks that its row carries.
    pub fn result(&self, mut marks: ActionMarks, at: Millis) -> Action {
        // The text only ever refines a denial that the client has tagged, since a command can print anything.
        let opening = self.content.map_or("", |content| &content.get()[..content.get().floor_char_boundary(160)]);
        if marks.contains(ActionMarks::NO_VERDICT) {
            marks |= decision::of_missing_verdict(opening);
        }
        if self.failed() && opening.starts_with("\"<tool_use_error>") {
            marks |= ActionMarks::SETTLED_WITHOUT_CHECK;
        }
        marks.set(ActionMarks::SUCCEEDED, !self.failed() && !marks.contains(ActionMarks::REFUSED));
        Action { marks, decided_at: Some(at), ..Action::default() }
    }
}

/// What a row says around its message.
pub(crate) struct Envelope<'a> {
    pub witness: Witness,
    pub at: Millis,
    pub marks: RequestMarks,
    pub agent: Option<Key>,
    pub request_id: Option<&'a str>,
    pub row: Option<&'a str>,
}

/// Tells the rows of one reply from the next reply, which a relay may have given the same message id.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct LastReply {
    #[n(0)]
    pub message_id: Option<Key>,
    #[n(1)]
    key: Option<Key>,
    #[n(2)]
    prompt_tokens: u64,
    /// A prompt has come since, so no later row belongs to this reply.
    #[n(3)]
    pub closed: bool,
}

impl LastReply {
    /// `None` for a message that the client made up itself.
    pub fn request(&mut self, message: &Message, envelope: Envelope) -> Option<Event> {
        let model = message.model.as_deref().filter(|model| *model != "<synthetic>")?;
        let usage = message.usage.as_ref()?;
        let tokens = usage.tokens();
        let hash = |id: Option<&str>| id.filter(|id| !id.is_empty()).map(Key::of);
        let (message_id, request_id, row) =
            (hash(message.id.as_deref()), hash(envelope.request_id), hash(envelope.row));

        let id = message_id.or(request_id).or(row).unwrap_or_else(|| Key::of(envelope.at.0.to_le_bytes()));
        let mut key = id.and([envelope.witness as u8]).and_key(envelope.agent).and_key(request_id);
        if request_id.is_none() && message_id.is_some() && message_id == self.message_id {
            // Some gateways give the prompt's size only on a reply's last row.
            let same_size = self.prompt_tokens == tokens.prompt() || self.prompt_tokens == 0;
            key = self.key.filter(|_| same_size && !self.closed).unwrap_or(key.and_key(row).and_number(envelope.at.0));
        }
        *self = Self { message_id, key: Some(key), prompt_tokens: tokens.prompt(), closed: false };

        let mut marks = envelope.marks;
        marks.set(RequestMarks::TIERED, usage.cache_creation.is_some());
        marks.set(RequestMarks::FAST, is(&usage.speed, "fast"));
        marks.set(RequestMarks::REGIONAL, is(&usage.inference_geo, "us"));
        let request = Request {
            witness: envelope.witness,
            model: Label::new(model),
            tokens,
            marks,
            request_id,
            message_id,
            agent: envelope.agent,
            row,
            ..Request::default()
        };
        Some(Event { key, at: envelope.at, fact: Fact::Request(request) })
    }
}

/// One model's entry in the client's totals.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ModelUsage {
    input_tokens: Count,
    output_tokens: Count,
    cache_read_input_tokens: Count,
    cache_creation_input_tokens: Count,
    #[serde(rename = "cacheCreationEphemeral1hInputTokens")]
    long: Option<Count>,
    pub provider: Option<String>,
}

pub(crate) type UsageByModel = std::collections::BTreeMap<String, ModelUsage>;

pub(crate) fn totals(usage: &UsageByModel) -> autometer_model::event::Totals {
    let counts = |used: &ModelUsage| {
        let plain = [used.input_tokens, used.cache_read_input_tokens, used.output_tokens].map(|count| count.0);
        tokens(plain, used.cache_creation_input_tokens.0, [0, used.long.unwrap_or_default().0])
    };
    autometer_model::event::Totals {
        models: usage.iter().map(|(model, used)| (Label::new(model), counts(used))).collect(),
        tiered: usage.values().all(|used| used.long.is_some()),
        ..Default::default()
    }
}
