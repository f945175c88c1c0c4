//! What will break at the cut-over, and whether a fix worked.

use autometer_model::Millis;

use crate::harness::*;

/// Far enough off that the tests mean the same on any day.
const DEADLINE: &str = "deadline = 2099-02-16";

/// Each row's name, status and cause, worst first.
fn standings(collector: &Collector, group_by: &str) -> Value {
    let readiness = collector.api(&format!("readiness?window=all&group_by={group_by}"));
    list(&readiness["rows"]).iter().map(|row| json!([row["name"], row["status"], row["cause"]])).collect()
}

/// Delivers a recording's transcripts from a CI job of that name, behind a gateway of its own.
fn ship(collector: &Collector, recording: Recording, job: &str) {
    let home = Sandbox::new();
    home.install(recording.transcripts());
    home.hook(&recording.id(), &[("AUTOMETER_JOB", job), ("ANTHROPIC_BASE_URL", &format!("https://{job}.example"))])
        .exits(0);
    collector.agent(&home, &["--once"]).run().exits(0);
}

#[test]
fn an_opt_out_will_break_a_dropped_check_is_broken_and_the_servers_is_ready() {
    let collector = Collector::with(DEADLINE);
    ship(&collector, Recording::SERVER, "server");
    ship(&collector, Recording::OPT_OUT, "opt-out");
    ship(&collector, Recording::DROPPED, "dropped");
    ship(&collector, Recording("2.1.358/not-auto"), "no-check");

    let rows = standings(&collector, "job");
    assert_eq!(rows[0], json!(["dropped", "broken", "gateway"]));
    assert_eq!(rows[1], json!(["opt-out", "will_break", "opted_out"]));
    assert!(list(&rows).contains(&json!(["server", "ready", null])), "{rows}");
    assert!(list(&rows).contains(&json!(["no-check", "unknown", null])), "{rows}");

    let readiness = collector.api("readiness?window=all&group_by=job");
    let opted_out = &readiness["rows"][1];
    assert_eq!(readiness["deadline"], "2099-02-16");
    assert_has(opted_out["fix"].as_str().unwrap(), "CLAUDE_CODE_AUTO_MODE_SERVER");
    assert_eq!(opted_out["at_stake_usd"], cost(&collector.session(&Recording::OPT_OUT.id())));
    assert_eq!(opted_out["sessions_at_stake"], 1);
}

#[test]
fn a_gateway_that_an_older_client_fell_back_from_is_named() {
    let collector = Collector::with(DEADLINE);
    ship(&collector, Recording::FELL_BACK, "old");
    assert_eq!(standings(&collector, "gateway"), json!([["old.example", "will_break", "gateway"]]));
    assert_eq!(standings(&collector, "client_version")[0][0], "2.1.315");
}

#[test]
fn a_host_that_was_fixed_is_ready_even_when_its_old_events_come_last() {
    let collector = Collector::with(DEADLINE);
    let day_before = |(name, text): (String, String)| (name, text.replace("2027-01-02T", "2027-01-01T"));
    collector.ship(Recording::SERVER.transcripts());
    assert_eq!(standings(&collector, "host")[0][1], "ready");
    collector.ship(Recording::DROPPED.transcripts().into_iter().map(day_before).collect());
    assert_eq!(column(&collector.sessions(), "state").len(), 2);
    assert_eq!(standings(&collector, "host")[0][1], "ready");
}

#[test]
fn a_clock_a_year_ahead_cannot_keep_a_host_broken() {
    let collector = Collector::with(DEADLINE);
    let dated = |recording: Recording, at: jiff::Timestamp| {
        let minute = at.strftime("%Y-%m-%dT%H:%M").to_string();
        recording
            .transcripts()
            .into_iter()
            .map(|(name, text)| (name, text.replace("2027-01-02T07:28", &minute)))
            .collect()
    };
    collector.ship(dated(Recording::DROPPED, ago(-365 * Millis::DAY)));
    assert_eq!(standings(&collector, "host")[0][1], "broken");
    // Within what is believed of a clock, and after the arrival of the other.
    collector.ship(dated(Recording::SERVER, ago(-2 * Millis::MINUTE)));
    assert_eq!(standings(&collector, "host")[0][1], "ready");
}

#[test]
fn a_gateway_shows_when_it_was_fixed_with_samples_from_before_and_after() {
    let collector = Collector::with(DEADLINE);
    for (recording, host, hours_ago) in [(Recording::SERVER, "mended", 2), (Recording::DROPPED, "idle", 50)] {
        collector.send_sightings(&recording.launched_behind("llm.example", hours_ago));
        collector.export(recording.logs_from(host, hours_ago));
    }

    let change = collector.api("gateways")["gateways"][0]["change"].take();
    let sample = |when: &str| ["sessions", "on_server", "refused_actions"].map(|field| change[when][field].clone());
    assert_eq!(change["fixed"], true, "{change}");
    assert_eq!([sample("before"), sample("after")], [[1, 0, 4], [1, 1, 0]]);
    let at: jiff::Timestamp = change["at"].as_str().unwrap().parse().unwrap();
    assert!((ago(4 * Millis::HOUR)..ago(Millis::HOUR)).contains(&at), "{at}");
    assert_eq!(standings(&collector, "gateway"), json!([["llm.example", "ready", null]]));
}

#[test]
fn one_ready_host_does_not_speak_for_a_broken_one_whose_gateway_is_not_known() {
    let collector = Collector::with(DEADLINE);
    collector.export(Recording::DROPPED.logs_from("broken", 5));
    collector.export(Recording::SERVER.logs_from("ready", 2));
    assert_eq!(standings(&collector, "host"), json!([["broken", "broken", "gateway"], ["ready", "ready", null]]));
    assert_eq!(standings(&collector, "gateway"), json!([[null, "broken", "gateway"]]));
    assert_eq!(standings(&collector, "team")[0][1], "broken");
}

#[test]
fn one_teams_host_does_not_speak_for_another_teams_of_the_same_name() {
    let collector = Collector::with(DEADLINE);
    collector.export_as(&collector.team_token("ingest", "a"), Recording::DROPPED.logs_from("runner", 3));
    collector.export_as(&collector.team_token("ingest", "b"), Recording::SERVER.logs_from("runner", 1));
    assert_eq!(standings(&collector, "host")[0][1], "broken");
}
