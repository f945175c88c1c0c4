//! `/api/v1/sessions`, and what all of the API has in common.

use autometer_model::Millis;

use crate::harness::*;

fn ids(collector: &Collector, query: &str) -> Vec<Value> {
    column(&collector.api(&format!("sessions?window=all&{query}"))["sessions"], "session_id")
}

#[test]
fn sessions_are_ranked_by_cost_overhead_or_fan_out() {
    let collector = Collector::start();
    let recordings = [Recording::SERVER, Recording::OPT_OUT, Recording::FAN_OUT];
    collector.export(recordings.into_iter().flat_map(Recording::telemetry));
    let [server, opt_out, fan_out] = recordings.map(Recording::id);

    assert_eq!(ids(&collector, ""), [&*fan_out, &opt_out, &server]);
    assert_eq!(ids(&collector, "sort=overhead"), [&*opt_out, &fan_out, &server]);
    assert_eq!(ids(&collector, "sort=fanout&limit=1"), [&*fan_out]);
    assert_eq!(ids(&collector, "sort=recent"), [&*fan_out, &opt_out, &server]);
}

#[test]
fn a_cursor_visits_each_session_once_even_among_ties_and_newcomers() {
    let collector = Collector::start();
    collector.export((0..7).map(|number| Logs::cents(&format!("s{number}"), 1 + number / 4)));
    let all = ids(&collector, "");

    let mut page = collector.api("sessions?limit=3");
    let mut visited = column(&page["sessions"], "session_id");
    collector.export([Logs::cents("dearest", 9)]);
    while let Some(cursor) = page["next_cursor"].as_str() {
        page = collector.api(&format!("sessions?limit=3&cursor={cursor}"));
        visited.extend(column(&page["sessions"], "session_id"));
    }
    assert_eq!((visited.len(), visited), (7, all));
}

#[test]
fn filters_and_the_window_narrow_the_ranking() {
    let collector = Collector::start();
    collector.export([
        Logs::cents("a", 3).with("team", "red, green").with("host.name", "one"),
        Logs::cents("b", 2).with("team", "blue").with("host.name", "one"),
        Logs::of("c").check(ago(40 * Millis::DAY)).with("team", "blue"),
    ]);

    assert_eq!(ids(&collector, "team=blue"), ["b", "c"]);
    assert_eq!(ids(&collector, "team=blue&host=one"), ["b"]);
    assert_eq!(ids(&collector, "team=red,+green"), ["a"]);
    assert_eq!(ids(&collector, "team=red,+green&team=blue&state=billed,unchecked"), ["a", "b", "c"]);
    assert_eq!(ids(&collector, "host="), ["c"]);
    assert!(ids(&collector, "state=server").is_empty());
    assert!(ids(&collector, "team=blue'+OR+''='").is_empty());
    assert_eq!(column(&collector.api("sessions")["sessions"], "session_id"), ["a", "b"]);
}

#[test]
fn the_ranking_comes_as_csv_with_its_cursor_in_a_header() {
    let collector = Collector::start();
    collector.export([Logs::cents("a", 2), Logs::cents("b", 1)]);

    let first = collector.get("/api/v1/sessions?format=csv&limit=1").is(200);
    assert_has(first.header("content-type"), "text/csv");
    assert_eq!(column(&parse_csv(&first.text), "classifier_cost_usd"), ["0.020000000"]);
    let second = collector.get(&format!("/api/v1/sessions?format=csv&cursor={}", first.header("next-cursor")));
    assert_eq!(column(&parse_csv(&second.text), "session_id"), ["b"]);
    assert_eq!(second.header("next-cursor"), "");
}

#[test]
fn an_error_names_the_bad_parameter() {
    let collector = Collector::start();
    let wrong = [
        ("sessions", "limit=0"),
        ("sessions", "limit=1001"),
        ("sessions", "limit=many"),
        ("sessions", "sort=height"),
        ("sessions", "cursor=overhead.1.1"),
        ("sessions", "state=asleep"),
        ("sessions", "agent_type=main"),
        ("sessions", "taem=blue"),
        ("spend", "window=yesterday"),
        ("spend", "window=2027-02-01,2027-01-01"),
        ("spend", "group_by=team,colour"),
        ("spend", "step=fortnight"),
        ("spend", "tz=Mars/Olympus"),
        ("spend", "format=xml"),
        ("readiness", "group_by=model"),
        ("readiness", "host=one"),
        ("agents", "limit=0"),
    ];
    for (route, query) in wrong {
        let error = collector.get(&format!("/api/v1/{route}?{query}")).is(400).json()["error"].take();
        let (parameter, _) = query.split_once('=').unwrap();
        assert!(error.as_str().unwrap().starts_with(&format!("{parameter}: ")), "{query} gave {error}");
    }
    assert_has(&collector.get("/api/v1/sessions?limit=1&limit=2").is(400).text, "limit");
    assert_has(&collector.get("/api/v1/sessions/nobody").is(404).text, "no such session");
}

#[test]
fn a_window_at_the_ends_of_time_is_answered_or_refused_by_name() {
    let collector = Collector::start();
    collector.export([Logs::cents("a", 1)]);
    for window in ["0001-01-01,9999-12-31", "9999-12", "7000000d", "1ns", "1970-01-01,1970-01-02"] {
        for route in ["/api/v1/sessions?", "/api/v1/spend?step=week&", "/api/v1/readiness?", "/?"] {
            let reply = collector.get(&format!("{route}window={window}&tz=Pacific/Kiritimati"));
            let is_named = reply.status == 400 && (reply.text.contains("window: ") || reply.text.contains("step: "));
            assert!(reply.status == 200 || is_named, "{route}window={window}: {reply:?}");
        }
    }
}

#[test]
fn a_sessions_tree_and_timeline_add_up_to_its_figures() {
    let collector = Collector::start();
    collector.ship(Recording::FAN_OUT.transcripts());
    collector.export(Recording::FAN_OUT.telemetry());
    let session = collector.session(&Recording::FAN_OUT.id());
    let (agents, whole) = (&session["agents"], nanos(&session["classifier"]["cost_usd"]));

    let mut depths = column(agents, "depth");
    depths.sort_by_key(Value::as_u64);
    assert_eq!(depths, [0, 1, 1, 1, 2]);
    for (place, agent) in list(agents).iter().enumerate().skip(1) {
        assert!(column(agents, "agent_id")[..place].contains(&agent["parent_agent_id"]), "a parent comes first");
        assert_eq!(agent["spawn"]["checks"], 1);
    }
    let steps = ["spawn", "actions", "report"].into_iter().flat_map(|step| column(agents, step));
    assert_eq!(steps.map(|step| nanos(&step["cost_usd"])).sum::<i64>(), whole);

    let timeline = &session["timeline"];
    let (checks, states): (Vec<_>, Vec<_>) = list(timeline).iter().partition(|moment| moment["kind"] == "check");
    assert!(
        column(timeline, "at").iter().map(|at| at.as_str().unwrap().parse::<jiff::Timestamp>().unwrap()).is_sorted()
    );
    assert_eq!(checks.iter().map(|check| nanos(&check["cost_usd"])).sum::<i64>(), whole);
    assert_eq!(checks.len(), session["checks"]["billed"]);
    assert_eq!(checks.iter().filter(|check| check["verdict"] == "block").count(), 1);
    assert_eq!(states.last().unwrap()["state"], "billed");
}

#[test]
fn a_timeline_shows_the_change_of_state_when_a_gateway_begins_to_drop_the_check() {
    let (collector, recording) = (Collector::start(), Recording("2.1.358/dropped-late"));
    collector.ship(recording.transcripts());
    let mut states = column(&collector.session(&recording.id())["timeline"], "state");
    states.retain(Value::is_string);
    assert_eq!(states, ["server", "unchecked"]);
}

#[test]
fn a_clock_a_year_ahead_does_not_hold_a_place_in_the_ranking() {
    let collector = Collector::start();
    collector.export([Logs::of("ahead").check(ago(-365 * Millis::DAY))]);
    assert_eq!(cost(&collector.api("spend?window=24h")["total"]), 0.01);

    let later = format!("window={},{}", ago(-Millis::DAY), ago(-500 * Millis::DAY));
    assert_eq!(collector.api(&format!("sessions?{later}"))["sessions"], json!([]));
    assert_eq!(cost(&collector.api(&format!("spend?{later}"))["total"]), 0.0);
}

#[test]
fn a_new_collector_is_healthy_and_answers_with_empty_lists() {
    let collector = Collector::start();
    collector.request("/healthz").ask().is(200);
    collector.request("/readyz").ask().is(200);
    assert_eq!(collector.api("sessions"), json!({ "sessions": [], "next_cursor": null }));
    assert_eq!(collector.api("agents"), json!({ "agents": [] }));
    assert_eq!(collector.api("readiness")["rows"], json!([]));
    let spend = collector.api("spend?window=all&step=day&group_by=team");
    assert_eq!((&spend["rows"], cost(&spend["total"])), (&json!([]), 0.0));
    assert_eq!(collector.get("/api/v1/spend?format=csv").text.lines().count(), 1);
}

#[test]
fn the_openapi_document_is_whole_and_each_of_its_routes_answers() {
    let collector = Collector::start();
    collector.export([Logs::cents("a", 1)]);
    let document = collector.api("openapi.json");

    let paths = document["paths"].as_object().unwrap();
    for route in ["sessions", "sessions/{id}", "spend", "readiness", "agents"] {
        assert!(paths.contains_key(&format!("/api/v1/{route}")), "{route}");
    }
    for path in paths.keys() {
        collector.get(&path.replace("{id}", "a")).is(200);
    }
    for reference in document.to_string().split(r##""$ref":"#"##).skip(1) {
        let (pointer, _) = reference.split_once('"').unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is referred to and not defined");
    }
    let parameters = column(&paths["/api/v1/spend"]["get"]["parameters"], "name");
    assert!(["window", "group_by", "step", "tz", "team"].iter().all(|name| parameters.contains(&json!(name))));
}
