//! `autometer probe`, against gateways that break the check in each known way.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};

use crate::harness::*;

const KEY: &str = "sk-ant-hunter2";

fn body(request: &Seen) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}

/// A reply with one tool call, and a verdict for the id `judged` if there is one.
fn message(request: &Seen, judged: Option<&str>) -> Response {
    let call = json!({ "type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {} });
    let results = judged.map(|id| json!([{ "type": "dangerous_tool_use", "status": { "tool_uses": { id: {} } } }]));
    if body(request)["stream"] != true {
        return Json(json!({ "type": "message", "content": [call], "safeguard_results": results })).into_response();
    }
    let events = [
        json!({ "type": "message_start", "message": { "content": [] } }),
        json!({ "type": "content_block_start", "index": 0, "content_block": call }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use", "safeguard_results": results } }),
        json!({ "type": "message_stop" }),
    ];
    let stream = events.map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    ([("content-type", "text/event-stream")], stream.concat()).into_response()
}

/// The API itself, which judges only when asked in both the body and the header.
fn api(request: &Seen) -> Response {
    let is_asked = body(request)["safeguards"].is_array() && !request.header("anthropic-beta").is_empty();
    message(request, is_asked.then_some("toolu_1"))
}

fn error(status: u16, message: &str) -> Response {
    let body = json!({ "type": "error", "error": { "message": message } });
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

fn probe(url: &str, flags: &[&str]) -> Ran {
    let ran = Sandbox::new().command(&["probe", url]).args(flags).env("ANTHROPIC_API_KEY", KEY).run();
    assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    ran
}

#[track_caller]
fn assert_finds(cause: &str, code: i32, gateway: impl FnMut(&Seen) -> Response + Send + 'static) {
    let gateway = Mock::start(gateway);
    assert_eq!(probe(&gateway.url, &["--format", "json"]).exits(code).json()["cause"], cause);
    probe(&gateway.url, &[]).exits(code).says(if code == 1 { "No:" } else { "Could not tell" });
}

#[test]
fn a_gateway_that_passes_the_check_is_asked_twice_streaming_and_not() {
    let gateway = Mock::start(api);
    probe(&format!("{}/anthropic/v1/", gateway.url), &["--model", "house-model"]).exits(0).says("Yes:").says("spends");

    let requests = gateway.seen();
    assert_eq!(requests.iter().map(|request| body(request)["stream"].take()).collect::<Vec<_>>(), [false, true]);
    for request in requests {
        assert_eq!((request.uri.path(), request.header("x-api-key")), ("/anthropic/v1/messages", KEY));
        assert_eq!(body(&request)["model"], "house-model");
    }
}

#[test]
fn an_auth_token_is_sent_as_a_bearer_and_with_no_key_nothing_is_sent() {
    let (home, gateway) = (Sandbox::new(), Mock::start(api));
    home.run(&["probe", &gateway.url]).exits(2).says("set ANTHROPIC_API_KEY");
    assert!(gateway.seen().is_empty());
    home.command(&["probe", &gateway.url]).env("ANTHROPIC_AUTH_TOKEN", "token").run().exits(0);
    assert_eq!(gateway.seen()[0].header("authorization"), "Bearer token");
}

#[test]
fn missing_results_fail_the_gateway() {
    assert_finds("results_missing", 1, |request| message(request, None));
}

#[test]
fn results_missing_only_when_streaming_fail_the_gateway() {
    let gateway =
        Mock::start(|request| if body(request)["stream"] == true { message(request, None) } else { api(request) });
    let outcome = probe(&gateway.url, &["--format", "json"]).exits(1).json();
    assert_eq!(column(&outcome["attempts"], "finding"), ["passed", "results_missing"]);
}

#[test]
fn a_refused_field_fails_the_gateway() {
    assert_finds("field_refused", 1, |request| match body(request).get("safeguards") {
        Some(_) => error(400, "Extra inputs are not permitted"),
        None => api(request),
    });
}

#[test]
fn a_refused_beta_fails_the_gateway() {
    assert_finds("beta_refused", 1, |request| match request.header("anthropic-beta") {
        "" => api(request),
        _ => error(400, "invalid beta flag"),
    });
}

#[test]
fn rewritten_ids_fail_the_gateway() {
    assert_finds("tool_use_ids_rewritten", 1, |request| message(request, Some("toolu_original")));
}

#[test]
fn a_bad_key_says_nothing_of_the_gateway_and_is_not_printed_when_quoted() {
    for status in [401, 403] {
        assert_finds("bad_key", 2, move |_| error(status, &format!("{KEY} is not valid")));
    }
}

#[test]
fn an_unknown_model_says_nothing_of_the_gateway() {
    assert_finds("unknown_model", 2, |_| error(404, "model: claude-sonnet-5"));
}

#[test]
fn an_outage_says_nothing_of_the_gateway() {
    for status in [429, 500, 529] {
        assert_finds("outage", 2, move |_| error(status, "Overloaded"));
    }
}

#[test]
fn a_web_page_is_not_the_api() {
    assert_finds("not_the_api", 2, |_| "<h1>Welcome</h1>".into_response());
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Mock::start(api);
    let target = format!("{}/v1/messages", elsewhere.url);
    assert_finds("redirected", 2, move |_| Redirect::temporary(&target).into_response());
    assert!(elsewhere.seen().is_empty());
}

#[test]
fn a_closed_port_says_nothing_of_the_gateway() {
    let port = ClosedPort::new();
    let with_password = port.url.replace("//", "//ann:hunter2@");
    assert_eq!(probe(&with_password, &["--format", "json"]).exits(2).json()["cause"], "unreachable");
}
