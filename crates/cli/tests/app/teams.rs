//! Whose session it is, and what one team's tokens can do to another's.

use crate::harness::*;

#[test]
fn a_team_comes_from_the_token_then_the_mapping_then_the_attributes() {
    let collector =
        Collector::with("[teams.by-user]\nusers = ['*@Example.com']\n[teams.by-host]\nhosts = ['runner-*']");
    let claimed = |id, cents| Logs::cents(id, cents).with("team", "claimed");
    let on_runner = |id, cents| claimed(id, cents).with("host.name", "runner-1");
    let by_ann = |id, cents| on_runner(id, cents).with("user.email", "ann@example.com");
    collector.export_as(&collector.team_token("ingest", "by-token"), [by_ann("a", 5)]);
    collector.export([by_ann("b", 4), on_runner("c", 3), claimed("d", 2), Logs::cents("e", 1)]);

    let teams = ["by-token", "by-user", "by-host", "claimed", "unassigned"];
    assert_eq!(column(&collector.sessions(), "team"), teams);
    assert_eq!(column(&collector.api("spend?group_by=team")["rows"], "team"), teams);
}

#[test]
fn a_teams_token_and_a_teamless_one_make_one_session_in_either_order() {
    let collector = Collector::start();
    let red = collector.team_token("ingest", "red");
    for (id, tokens) in [("team-first", [&red, &collector.ingest]), ("team-last", [&collector.ingest, &red])] {
        for (cents, token) in [0.01, 0.02].into_iter().zip(tokens) {
            collector.export_as(token, [Logs::cents(id, 1).with("team", "blue")]);
            assert_eq!(cost(&collector.session(id)), cents);
        }
    }
    let rows = &collector.api("spend?group_by=team")["rows"];
    assert_eq!((column(rows, "team"), cost(&rows[0])), (vec![json!("red")], 0.04));
}

#[test]
fn a_second_teams_events_for_a_session_are_set_aside_and_counted() {
    let collector = Collector::start();
    let [red, blue] = ["red", "blue"].map(|team| collector.team_token("ingest", team));
    collector.export_as(&red, [Logs::cents("reds", 1)]);
    let before = collector.session("reds");

    collector.export_as(&blue, [Logs::cents("reds", 5).with("anthropic.plan", "max").with("team", "blue")]);
    assert_eq!(collector.session("reds"), before);
    let metrics = collector.metrics();
    assert!(metrics.sum(r#"events_refused_total reason="other_team""#) >= 10.0);
    assert_eq!(metrics.sum("classifier_cost_usd_total"), 0.01);
}

#[test]
fn a_copy_of_a_transcript_in_another_team_takes_nothing_from_the_original() {
    let (collector, recording) = (Collector::start(), Recording::OPT_OUT);
    let ship = |team, id: &str| {
        let (home, renamed) = (Sandbox::new(), |text: String| text.replace(&recording.id(), id));
        home.install(recording.transcripts().into_iter().map(|(name, text)| (renamed(name), renamed(text))).collect());
        home.agent(&collector.url, &collector.team_token("ingest", team), &["--once"]).run().exits(0);
    };
    // Copies on both sides of it in the alphabet, since ties between relatives may go either way.
    ship("blue", "00000000-0000-4000-a000-000000000000");
    ship("red", &recording.id());
    ship("blue", "ffffffff-0000-4000-a000-000000000000");
    recording.assert_is_in(&collector.api("sessions?window=all&team=red")["sessions"]);
}

#[test]
fn a_teams_read_token_sees_only_that_team() {
    let collector = Collector::start();
    for (team, recording) in [("ours", Recording::OPT_OUT), ("theirs", Recording::DROPPED)] {
        let (home, token) = (Sandbox::new(), collector.team_token("ingest", team));
        home.install(recording.transcripts());
        home.hook(&recording.id(), &[("ANTHROPIC_BASE_URL", &format!("https://{team}.example"))]);
        home.agent(&collector.url, &token, &["--once"]).env("USER", team).run().exits(0);
        collector.export_as(&token, recording.logs_from(team, 2));
    }
    let token = collector.team_token("read", "ours");

    let api = ["sessions?window=all", "spend?window=all&group_by=host", "readiness?window=all&group_by=host", "agents"];
    let pages = ["/?window=all", "/sessions?window=all", "/readiness?window=all&group_by=team", "/agents"];
    let gateways = "/api/v1/gateways?window=all".to_owned();
    for path in
        api.map(|route| format!("/api/v1/{route}")).into_iter().chain(pages.map(str::to_owned)).chain([gateways])
    {
        let (for_all, for_ours) = (collector.get(&path).is(200).text, collector.get_as(&token, &path).is(200).text);
        assert!(for_all.contains("theirs") && for_ours.contains("ours") && !for_ours.contains("theirs"), "{path}");
    }
    for path in ["/metrics", "/api/v1/spend?team=theirs", "/api/v1/sessions?team=ours&team=theirs", "/?team=theirs"] {
        collector.get_as(&token, path).is(403);
    }
    for prefix in ["/api/v1/sessions", "/sessions"] {
        collector.get_as(&token, &format!("{prefix}/{}", Recording::OPT_OUT.id())).is(200);
        collector.get_as(&token, &format!("{prefix}/{}", Recording::DROPPED.id())).is(404);
    }
}

const AWKWARD: [&str; 4] = ["=cmd()", "\"a\nb", "<script>", r"c:\"];

fn collector_with_awkward_names() -> Collector {
    let collector = Collector::start();
    for (number, name) in (0..).zip(AWKWARD) {
        let logs = Logs::cents(&format!("s{number}"), 9 - number);
        collector.export([["team", "project", "host.name"].iter().fold(logs, |logs, key| logs.with(key, name))]);
    }
    collector
}

#[test]
fn an_awkward_name_stays_text_in_csv() {
    let collector = collector_with_awkward_names();
    for path in ["/api/v1/sessions?format=csv", "/api/v1/spend?group_by=team,project&format=csv"] {
        let rows = parse_csv(&collector.get(path).is(200).text);
        for name in ["team", "project"] {
            assert_eq!(column(&rows, name), ["'=cmd()", "\"a\nb", "<script>", r"c:\"], "{path}");
        }
    }
}

#[test]
fn an_awkward_name_stays_one_label_in_both_metric_formats() {
    let collector = collector_with_awkward_names();
    let open_metrics = collector.request("/metrics").header("accept", "application/openmetrics-text");
    for scrape in [collector.metrics(), Metrics(open_metrics.bearer_auth(&collector.read).ask().text)] {
        assert_eq!(scrape.0.lines().find(|line| !line.starts_with(['#']) && !line.starts_with("autometer_")), None);
        for (label, cents) in
            [(r#""=cmd()""#, 0.09), (r#""\"a\nb""#, 0.08), (r#""<script>""#, 0.07), (r#""c:\\""#, 0.06)]
        {
            assert_eq!(scrape.sum(&format!("classifier_cost_usd_total team={label}")), cents);
        }
    }
}

#[test]
fn an_awkward_name_stays_text_in_pages() {
    let collector = collector_with_awkward_names();
    let given = ["/sessions?team=%3Cscript%3E", "/sessions?%3Cscript%3E=1", "/?team=%22%3E%3Cscript%3E"];
    for path in ["/", "/sessions", "/sessions/s2", "/readiness?group_by=team"].into_iter().chain(given) {
        let page = collector.get(path).text;
        assert!(!page.contains("<script") && !page.contains("\"a\nb"), "{path}");
        assert_has(&page, "&#60;script&#62;");
    }
}
