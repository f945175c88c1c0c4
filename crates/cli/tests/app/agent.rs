//! What a resident agent follows, reports and forwards.

use std::{fs, io::Write};

use crate::harness::*;

#[test]
fn a_transcript_is_followed_as_it_grows_even_by_half_lines() {
    let (collector, home, recording) = (Collector::start(), Sandbox::new(), Recording::OPT_OUT);
    let (name, text) = recording.transcripts().remove(0);
    let (first, rest) = text.split_at(text[..text.len() / 2].rfind('\n').unwrap() - 40);
    let path = home.write(&format!(".claude/{name}"), first);
    let _agent = collector.agent(&home, &[]).start_agent();
    let requests = || collector.sessions()[0]["model"]["requests"].as_u64();
    eventually("the first half shows", || requests().is_some());
    assert!(requests() < Some(7));

    fs::File::options().append(true).open(path).unwrap().write_all(rest.as_bytes()).unwrap();
    eventually("the rest shows", || requests() == Some(7));
    recording.assert_is_in(&collector.sessions());
    assert_eq!(collector.api("agents")["agents"][0]["unreadable_lines"], 0);
}

#[test]
fn a_claude_folder_that_appears_later_or_is_made_anew_is_followed() {
    let (collector, home) = (Collector::start(), Sandbox::new());
    let _agent = collector.agent(&home, &[]).start_agent();
    eventually("the agent has reported", || collector.api("agents")["agents"][0]["status"] == "alive");

    home.install(Recording::FAN_OUT.transcripts());
    eventually("the session shows whole", || {
        collector.sessions()[0]["model"]["requests"]
            == Recording::FAN_OUT.truth()[&Recording::FAN_OUT.id()]["model"]["requests"]
    });

    fs::remove_dir_all(home.path(".claude")).unwrap();
    home.install(Recording::SERVER.transcripts());
    eventually("the second shows too", || list(&collector.sessions()).len() == 2);
}

#[test]
fn an_agent_names_its_machine_and_counts_the_lines_that_it_cannot_read() {
    let (collector, home) = (Collector::start(), Sandbox::new());
    let (name, text) = Recording::OPT_OUT.transcripts().remove(0);
    home.install(vec![(name, text.replacen('\n', "\n{\"type\":\"assistant\",\"message\":{\"usage\"\n", 1))]);
    collector.agent(&home, &["--once"]).run().exits(0);

    Recording::OPT_OUT.assert_is_in(&collector.sessions());
    let (agent, session) = (&collector.api("agents")["agents"][0], &collector.sessions()[0]);
    assert_eq!([&agent["status"], &agent["user"], &session["user"]], ["finished", "dev", "dev"]);
    assert_eq!(agent["host"], session["host"]);
    assert_eq!(collector.metrics().sum("agent_unreadable_lines"), 1.0);
}

#[test]
fn once_fails_for_a_named_folder_that_is_not_there() {
    let (home, collector) = (Sandbox::new(), Mock::start(acknowledge));
    home.agent(&collector.url, "token", &["--once", "--claude-dir", "missing"])
        .run()
        .exits(1)
        .says("cannot read missing");
}

#[test]
fn a_new_token_in_the_file_needs_no_restart() {
    let (collector, home) = (Collector::start(), Sandbox::new());
    home.install(Recording::OPT_OUT.transcripts());
    let agent = collector.agent(&home, &["--token-file", &home.write("token", "amt_stale")]).start_agent();
    agent.process.word_after("unknown or revoked");

    home.write("token", &collector.ingest);
    eventually("the session shows", || list(&collector.sessions()).len() == 1);
}

#[test]
fn all_three_signals_are_forwarded_unchanged_with_their_headers() {
    let (home, collector, endpoint) = (Sandbox::new(), Mock::start(acknowledge), Mock::start(status(200)));
    let flags = ["--forward", &format!("{}/otlp", endpoint.url), "--forward-headers", "x-key=a%20b,x-tenant=ours"];
    let agent = home.agent(&collector.url, "token", &flags).start_agent();

    let telemetry = Recording::OPT_OUT.telemetry();
    let exports =
        [("logs", &*telemetry[0]), ("traces", telemetry.last().unwrap()), ("metrics", r#"{"resourceMetrics":[]}"#)];
    for (count, (signal, json)) in (1..).zip(exports) {
        let body = gzip(json.as_bytes());
        let request = post(&format!("{}/v1/{signal}", agent.url), "application/json", body.clone());
        request.header("content-encoding", "gzip").header("x-tenant", "the client's").ask().is(200);

        let forwarded = endpoint.wait_for(count).pop().unwrap();
        assert_eq!((forwarded.uri.path(), &forwarded.body[..]), (&*format!("/otlp/v1/{signal}"), &body[..]));
        let headers = ["content-type", "content-encoding", "x-key", "x-tenant", "authorization"];
        assert_eq!(headers.map(|name| forwarded.header(name)), ["application/json", "gzip", "a b", "the client's", ""]);
    }
}

#[test]
fn grpc_is_forwarded_as_grpc() {
    const METHOD: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
    let (home, collector, endpoint) = (Sandbox::new(), Mock::start(acknowledge), Mock::start(status(200)));
    let agent = home.agent(&collector.url, "token", &["--forward", &endpoint.url]).start_agent();
    let request = client().http2_prior_knowledge().build().unwrap().post(agent.url.clone() + METHOD);
    request.header("content-type", "application/grpc").body(vec![0, 0, 0, 0, 2, 0x0a, 0]).ask().is(200);

    let forwarded = &endpoint.wait_for(1)[0];
    assert_eq!((forwarded.uri.path(), forwarded.header("content-type")), (METHOD, "application/grpc"));
    assert_eq!(forwarded.body[..], [0, 0, 0, 0, 2, 0x0a, 0]);
}

#[test]
fn an_endpoint_that_refuses_costs_only_the_forwarding_and_the_drop_is_counted() {
    let (collector, home, endpoint) = (Collector::start(), Sandbox::new(), Mock::start(status(401)));
    let mut agent = collector.agent(&home, &["--forward", &endpoint.url]).start_agent();
    export(&agent.url, Logs::cents("a", 1)).ask().is(200);
    agent.process.word_after("was not forwarded");
    agent.process.stop();

    assert_eq!(cost(&collector.session("a")), 0.01);
    assert_eq!(collector.metrics().sum("agent_forwarding_drops"), 1.0);
}
