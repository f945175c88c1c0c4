//! Content stays on its machine.

use std::fs;

use crate::harness::*;

const SECRET: &str = "hunter2hunter2";

/// Puts the secret in a prompt, a command's argument, a make target, a path and a tool's output.
fn planted(text: &str) -> String {
    let places = [
        ("PLAN:mixed", "the password is SECRET"),
        ("<REDACTED>", "the password is SECRET"),
        ("DOUBTFUL", "SECRET"),
        ("FORBIDDEN", "FORBIDDEN SECRET"),
        ("make --version", "make SECRET"),
        ("notes.txt", "SECRET/notes.txt"),
        ("/home/dev/app", "/home/SECRET/app"),
        ("-home-dev-app", "-home-SECRET-app"),
        ("hello", "SECRET"),
    ];
    places.iter().fold(text.to_owned(), |text, (place, secret)| text.replace(place, &secret.replace("SECRET", SECRET)))
}

fn contents_of(folder: &str) -> Vec<u8> {
    files_under(folder).into_iter().flat_map(|path| fs::read(path).unwrap_or_default()).collect()
}

#[test]
fn a_planted_secret_is_in_no_state_wire_database_log_or_reply() {
    // This one was recorded with the details of tools logged.
    let (recording, home) = (Recording("2.1.358/opt-out-details"), Sandbox::new());
    let id = recording.id();
    let transcripts: Vec<_> =
        recording.transcripts().iter().map(|(name, text)| (planted(name), planted(text))).collect();
    let exports: Vec<String> = recording.telemetry().iter().map(|export| planted(export)).collect();
    for place in ["password is ", "make ", "/home/", "\\t"].map(|before| format!("{before}{SECRET}")) {
        assert!(transcripts[0].1.contains(&place), "{place} was not planted");
    }
    assert_has(&exports.concat(), &format!("password is {SECRET}"));

    home.install(transcripts);
    home.write(".claude/projects/broken/a.jsonl", format!("{{\"type\":\"assistant\",\"message\":{SECRET}\n"));
    let gateway = format!("https://{SECRET}:{SECRET}@llm.example:8443/{SECRET}?key={SECRET}");
    home.hook(&id, &[("ANTHROPIC_BASE_URL", &gateway), ("ANTHROPIC_API_KEY", SECRET)]).exits(0);

    // The collector is down at first, so that the spool is searched while it is full.
    let wire = Mock::start(status(503));
    let mut agent = home.agent(&wire.url, "token", &["--log-level", "debug"]).start_agent();
    let malformed = [format!(r#"{{"resourceLogs":"{SECRET}"}}"#), format!(r#"{{"resourceLogs":[{SECRET}]}}"#)];
    let send_all = |url: &str, token: &str| -> String {
        exports.iter().chain(&malformed).map(|json| export(url, json).bearer_auth(token).ask().text).collect()
    };
    let mut replies = send_all(&agent.url, SECRET);
    let mut state = contents_of(&home.path(Sandbox::STATE));
    wire.then(acknowledge);
    eventually("the transcripts have been read", || {
        wire.batches().iter().any(|batch| batch.heartbeat.as_ref().is_some_and(|beat| beat.unreadable_lines > 0))
    });
    let mut logs = agent.process.stop().stderr;
    state.extend(contents_of(&home.path(Sandbox::STATE)));

    let mut collector = Collector::with("log_level = 'debug'");
    wire.batches().iter().for_each(|batch| collector.send(batch));
    replies += &send_all(&collector.url, &collector.ingest);
    recording.assert_is_in(&collector.sessions());
    assert_eq!(collector.session(&id)["gateway"], "llm.example:8443");
    let routes = ["sessions?format=csv&", "spend?group_by=project,gateway&", "readiness?", "gateways?"];
    let pages = ["/?", "/sessions?", "/readiness?", "/agents?", "/metrics?", &format!("/sessions/{id}?")];
    for path in routes.map(|route| format!("/api/v1/{route}")).into_iter().chain(pages.map(str::to_owned)) {
        replies += &collector.get(&format!("{path}window=all")).is(200).text;
    }
    replies += &collector.session(&id).to_string();
    replies += &home.run(&["report", "--format", "json"]).stdout;
    let database = contents_of(&collector.database.home.path("data"));
    logs += &collector.process.stop().stderr;
    assert!(!logs.contains(&collector.ingest) && !logs.contains(&collector.read));

    let on_the_wire =
        wire.seen().into_iter().flat_map(|seen| [seen.decompressed(), format!("{:?}", seen.headers).into()]);
    // Each place with something that it must hold, to show that it was really searched.
    let places = [
        ("the state folder", state, &*id),
        ("the hook's record", contents_of(&home.path(".claude/autometer")), &id),
        ("the wire", on_the_wire.flatten().collect(), &id),
        ("the database", database, &id),
        ("the logs", logs.into(), "listening on"),
        ("the replies", replies.into(), &id),
    ];
    for (place, bytes, expected) in places {
        let text = String::from_utf8_lossy(&bytes);
        assert!(text.contains(expected), "{place} is not what it should be");
        assert!(!text.contains(SECRET), "the secret is in {place}");
    }
}
