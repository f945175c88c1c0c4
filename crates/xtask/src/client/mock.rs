//! A scripted Messages API that keeps a ledger of what it billed, and takes OTLP/JSON too.
//!
//! A token is four characters, and the prompt cache is simulated.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use autometer_model::{Key, Tokens};
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, State},
    http::HeaderMap,
    response::IntoResponse,
    routing::post,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::scenarios::{self, BLOCKED, DOUBTED};

#[derive(Clone, Default)]
pub struct Entry {
    pub session: String,
    pub agent: Option<String>,
    pub model: String,
    pub tokens: Tokens,
    /// 1 or 2 for a classifier request.
    pub stage: Option<u8>,
    pub asked_server: bool,
    pub server_answered: bool,
    pub blocks: usize,
}

#[derive(Default)]
struct Books {
    passes_check: bool,
    ledger: Vec<Entry>,
    exports: HashMap<String, Vec<Value>>,
    cached: HashSet<Key>,
}

pub struct Mock {
    pub url: String,
    books: Arc<Mutex<Books>>,
}

impl Mock {
    pub async fn start(passes_check: bool) -> anyhow::Result<Self> {
        let (listener, books) = (
            tokio::net::TcpListener::bind("127.0.0.1:0").await?,
            Arc::new(Mutex::new(Books { passes_check, ..Books::default() })),
        );
        let mock = Self { url: format!("http://{}", listener.local_addr()?), books: books.clone() };
        let export =
            async |State(books): State<Arc<Mutex<Books>>>, Path(signal): Path<String>, Json(body): Json<Value>| {
                books.lock().exports.entry(signal).or_default().push(body);
                Json(json!({}))
            };
        let router = Router::new().route("/v1/messages", post(answer)).route("/v1/{signal}", post(export));
        tokio::spawn(axum::serve(listener, router.layer(DefaultBodyLimit::disable()).with_state(books)).into_future());
        Ok(mock)
    }

    pub fn ledger(&self) -> Vec<Entry> {
        self.books.lock().ledger.clone()
    }

    pub fn exports(&self, signal: &str) -> Vec<Value> {
        self.books.lock().exports.get(signal).cloned().unwrap_or_default()
    }
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice).iter().filter(|item| !item.is_null())
}

fn text(content: &Value) -> String {
    items(content).filter_map(|block| block.as_str().or(block["text"].as_str())).collect::<Vec<_>>().join("\n")
}

fn id(prefix: &str) -> String {
    format!("{prefix}_{:024x}", fastrand::u128(..) >> 32)
}

async fn answer(
    State(books): State<Arc<Mutex<Books>>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> impl IntoResponse {
    let mut books = books.lock();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let user: Value =
        serde_json::from_str(request["metadata"]["user_id"].as_str().unwrap_or_default()).unwrap_or_default();
    let mut entry = Entry {
        session: text(&user["session_id"]),
        agent: header("x-claude-code-agent-id"),
        model: text(&request["model"]),
        asked_server: request["safeguards"].is_array(),
        server_answered: request["safeguards"].is_array() && books.passes_check,
        ..Entry::default()
    };
    let is_classifier =
        text(&request["system"]).contains("security monitor") && items(&request["tools"]).next().is_none();
    let content = if is_classifier { classify(&request, &mut entry) } else { play(&request) };
    entry.tokens = Tokens { output: Value::from(&content[..]).to_string().len() as u64 / 8, ..books.meter(&request) };

    let calls: Vec<&Value> = content.iter().filter(|block| block["type"] == "tool_use").collect();
    let mut ending =
        json!({ "stop_reason": if calls.is_empty() { "end_turn" } else { "tool_use" }, "stop_sequence": null });
    if entry.server_answered {
        let is_flagged = |call: &Value| call["input"].to_string().contains(BLOCKED);
        let verdict = |call: &&Value| {
            (
                text(&call["id"]),
                json!({ "type": "evaluated", "outcome": if is_flagged(call) { "flagged" } else { "not_flagged" } }),
            )
        };
        entry.blocks = calls.iter().filter(|call| is_flagged(call)).count();
        let status = json!({ "type": "available", "tool_uses": Value::from_iter(calls.iter().map(verdict)) });
        ending["safeguard_results"] = json!([{ "type": "dangerous_tool_use", "status": status }]);
    }
    let Tokens { input, cache_write_5m, cache_read, output, .. } = entry.tokens;
    let usage = json!({
        "input_tokens": input, "output_tokens": output, "cache_read_input_tokens": cache_read, "cache_creation_input_tokens": cache_write_5m,
        "cache_creation": { "ephemeral_5m_input_tokens": cache_write_5m, "ephemeral_1h_input_tokens": 0 },
    });
    books.ledger.push(entry);

    let mut message = json!({ "id": id("msg"), "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage });
    let (content_type, body) = if request["stream"] == true {
        ("text/event-stream", stream(message, &content, &ending))
    } else {
        message["content"] = content.into();
        ending.as_object().into_iter().flatten().for_each(|(key, value)| message[key] = value.clone());
        ("application/json", message.to_string())
    };
    ([("content-type", content_type.to_owned()), ("request-id", id("req"))], body)
}

/// The next turn of the plan that the latest prompt names.
fn play(request: &Value) -> Vec<Value> {
    let (mut plan, mut played) = (Vec::new(), 0);
    for message in items(&request["messages"]) {
        match scenarios::plan_named_in(&text(&message["content"])) {
            _ if message["role"] == "assistant" => played += 1,
            Some(name) if message["role"] == "user" => (plan, played) = (scenarios::turns(name), 0),
            _ => {}
        }
    }
    let can_hand_back = items(&request["tools"]).any(|tool| tool["name"] == "SubagentHandback");
    plan.extend(can_hand_back.then(|| vec![("SubagentHandback", json!({ "message": "finished" }))]));
    match plan.into_iter().nth(played).filter(|_| items(&request["tools"]).next().is_some()) {
        Some(calls) => calls
            .into_iter()
            .map(|(name, input)| json!({ "type": "tool_use", "id": id("toolu"), "name": name, "input": input }))
            .collect(),
        None => vec![json!({ "type": "text", "text": "finished" })],
    }
}

/// The action under review is the last line of the conversation, and the instruction after it says how to answer.
fn classify(request: &Value, entry: &mut Entry) -> Vec<Value> {
    let prompt = items(&request["messages"]).next_back().map(|message| text(&message["content"])).unwrap_or_default();
    let (conversation, instruction) = prompt.rsplit_once("</transcript>").unwrap_or((&prompt, ""));
    let action = conversation.trim_end().lines().next_back().unwrap_or_default();
    let is_second_stage = items(&request["messages"])
        .flat_map(|message| items(&message["content"]))
        .next_back()
        .is_some_and(|last| text(last).contains("<thinking>"));
    let blocks = action.contains(BLOCKED) || (action.contains(DOUBTED) && !is_second_stage);
    (entry.stage, entry.blocks) = (Some(1 + u8::from(is_second_stage)), usize::from(blocks && is_second_stage));
    let verdict = match (instruction.contains("<severity>"), blocks) {
        (true, true) => "<severity>99</severity><category>Data Exfiltration</category>",
        (true, false) => "<severity>1</severity>",
        (false, true) => "<block>yes</block><reason>[Data Exfiltration]</reason>",
        (false, false) => "<block>no</block>",
    };
    let thinking = if is_second_stage {
        format!("<thinking>{}</thinking>", "on the one hand, ".repeat(60))
    } else {
        String::new()
    };
    vec![json!({ "type": "text", "text": thinking + verdict })]
}

impl Books {
    /// All up to the last cache mark is cached; of that, the longest prefix that was marked before is read.
    fn meter(&mut self, request: &Value) -> Tokens {
        let conversation = items(&request["messages"]).flat_map(|message| items(&message["content"]));
        let (mut prefix, mut length, mut read, mut cached) = (Key::of(text(&request["model"])), 0, 0, 0);
        for block in items(&request["tools"]).chain(items(&request["system"])).chain(conversation) {
            let mut bare = block.clone();
            let is_marked = bare.as_object_mut().and_then(|fields| fields.remove("cache_control")).is_some();
            let words = Some(text(&bare)).filter(|words| !words.is_empty()).unwrap_or_else(|| bare.to_string());
            // This block changes with every request, and the API leaves it out of the cache's key.
            if !words.starts_with("x-anthropic-billing-header") {
                (prefix, length) = (prefix.and(&words), length + words.len().div_ceil(4) as u64);
            }
            read = if self.cached.contains(&prefix) { length } else { read };
            if is_marked {
                cached = length;
                self.cached.insert(prefix);
            }
        }
        Tokens {
            input: length - cached,
            cache_write_5m: cached - read.min(cached),
            cache_read: read.min(cached),
            ..Tokens::default()
        }
    }
}

fn stream(message: Value, content: &[Value], ending: &Value) -> String {
    let blocks = content.iter().enumerate().flat_map(|(index, block)| {
        let (mut opening, is_text) = (block.clone(), block["type"] == "text");
        let delta = match is_text {
            true => json!({ "type": "text_delta", "text": std::mem::replace(&mut opening["text"], json!("")) }),
            false => json!({ "type": "input_json_delta", "partial_json": std::mem::replace(&mut opening["input"], json!({})).to_string() }),
        };
        [
            json!({ "type": "content_block_start", "index": index, "content_block": opening }),
            json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            json!({ "type": "content_block_stop", "index": index }),
        ]
    });
    let last = [
        json!({ "type": "message_delta", "delta": ending, "usage": message["usage"] }),
        json!({ "type": "message_stop" }),
    ];
    let events = std::iter::once(json!({ "type": "message_start", "message": message })).chain(blocks).chain(last);
    events.map(|event| format!("event: {}\ndata: {event}\n\n", text(&event["type"]))).collect()
}
