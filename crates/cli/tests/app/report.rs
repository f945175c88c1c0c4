//! `autometer report` and `autometer rules`.

use crate::harness::*;

const FOUR: [Recording; 4] = [Recording::OPT_OUT, Recording::FAN_OUT, Recording::DROPPED, Recording::SERVER];
/// A day in the past, so that no count of days is in the output.
const DEADLINE: [&str; 2] = ["--deadline", "2020-02-16"];

fn machine_with(recordings: &[Recording]) -> Sandbox {
    let home = Sandbox::new();
    recordings.iter().for_each(|recording| home.install(recording.transcripts()));
    home
}

fn sessions_in(home: &Sandbox, paths: &[&str]) -> Value {
    home.command(&["report", "--format", "json"]).args(paths).run().exits(0).json()["sessions"].take()
}

#[test]
fn the_table_gives_a_verdict_and_the_worst_sessions_in_100_columns() {
    let home = machine_with(&FOUR);
    let long_name =
        |(name, text): (String, String)| (name, text.replace("dev/app", "dev/a-project-with-a-very-long-name"));
    home.install(Recording::FELL_BACK.transcripts().into_iter().map(long_name).collect());
    let table = home.command(&["report"]).args(DEADLINE).run().exits(0);
    assert_eq!(table.stderr, "");
    assert_eq!(table.stdout.lines().find(|line| line.chars().count() > 100), None);
    insta::assert_snapshot!("table", table.stdout);
}

#[test]
fn the_table_is_limited_and_csv_lists_every_session() {
    let home = machine_with(&FOUR);
    let table = home.run(&["report", "--limit", "1", "--sort", "overhead"]).exits(0).says("3 sessions not shown");
    assert_has(&table.stdout, &Recording::OPT_OUT.id()[..8]);

    let rows = parse_csv(&home.run(&["report", "--limit", "1", "--format", "csv"]).exits(0).stdout);
    assert_eq!(column(&rows, "classifier_cost_usd"), ["0.223177300", "0.130556900", "0.000000000", "0.000000000"]);
    assert_eq!(column(&rows, "state"), ["billed", "billed", "unchecked", "server"]);
}

#[test]
fn with_no_data_it_says_where_it_looked_and_what_to_do_and_leaves_nothing_behind() {
    let home = Sandbox::new();
    home.run(&["report"]).exits(0).says(&home.path(".claude")).says("autometer up --demo");
    assert_eq!(sessions_in(&home, &[]), json!([]));
    home.run(&["report", "missing"]).exits(1).says("cannot read missing");
    assert!(files_under(&home.path("")).is_empty());
}

#[test]
fn claude_config_dir_names_the_folder_and_other_files_are_passed_over() {
    let (home, report) = (machine_with(&[Recording::SERVER]), ["report", "--format", "json"]);
    let found = home.command(&report).env("CLAUDE_CONFIG_DIR", Recording::OPT_OUT.path("claude")).run().json();
    assert_eq!(column(&found["sessions"], "session_id"), [Recording::OPT_OUT.id()]);

    home.write("notes.txt", "{ not JSON\n");
    home.write("package.json", "{\n  \"name\": \"app\"\n}\n");
    home.write("core", [0xff, 0, 0x80, b'\n']);
    let all = home.command(&report).arg(".").run().exits(0).json();
    assert_eq!((list(&all["sessions"]).len(), &all["unreadable_lines"]), (1, &json!(0)));
}

#[test]
fn a_file_saved_on_windows_reads_the_same_as_the_clean_one() {
    let (home, recording) = (Sandbox::new(), Recording::OPT_OUT);
    for clean in [recording.transcripts().remove(0).1, recording.read("otlp-logs.jsonl")] {
        let expected = sessions_in(&home, &[&home.write("saved.jsonl", &clean)]);
        assert_eq!(cost(&expected[0]), 0.1305569);

        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
        let in_utf16 = |order: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(order).collect::<Vec<_>>();
        for bytes in [saved.clone().into_bytes(), in_utf16(u16::to_le_bytes), in_utf16(u16::to_be_bytes)] {
            assert_eq!(sessions_in(&home, &[&home.write("saved.jsonl", bytes)]), expected);
        }
    }
}

#[test]
fn a_headless_runs_stream_json_is_a_source() {
    for recording in [Recording::OPT_OUT, Recording::DROPPED] {
        recording.assert_is_in(&sessions_in(&Sandbox::new(), &[&recording.path("stream-1.jsonl")]));
    }
}

#[test]
fn a_headless_runs_json_result_is_a_source_on_one_line_or_many() {
    let (home, stream) = (Sandbox::new(), Recording::OPT_OUT.read("stream-1.jsonl"));
    let result: Value = serde_json::from_str(stream.lines().last().unwrap()).unwrap();
    for text in [format!("{result}"), format!("{result:#}")] {
        let session = &sessions_in(&home, &[&home.write("result.json", text)])[0];
        assert_eq!(session["session_id"], Recording::OPT_OUT.id());
        let spend = nanos(&session["classifier"]["cost_usd"]) + nanos(&session["model"]["cost_usd"]);
        assert_eq!(spend, nanos(&result["total_cost_usd"]));
    }
}

#[test]
fn a_notice_on_stderr_is_reported_alone_and_joins_the_session_beside_it() {
    let (home, recording) = (Sandbox::new(), Recording("2.1.315/dropped-text"));
    home.run(&["report", &recording.path("stderr-1.txt")]).exits(0).says("was billed").says("127.0.0.1:18080");

    let logs = home.write("job/otlp.jsonl", recording.read("otlp-logs.jsonl"));
    assert_eq!(sessions_in(&home, &[&logs])[0]["gateway"], Value::Null);
    home.write("job/stderr.txt", recording.read("stderr-1.txt"));
    let session = &sessions_in(&home, &["job"])[0];
    assert_eq!([&session["state"], &session["cause"], &session["gateway"]], ["billed", "gateway", "127.0.0.1:18080"]);
}

#[test]
fn the_window_and_the_last_day_are_in_the_zone_asked_for() {
    let home = Sandbox::new();
    let logs = home.write("otlp.jsonl", Logs::of("a").check("2027-01-01T04:08:00Z").to_string());
    let there = |window| home.run(&["report", &logs, "--tz", "America/Los_Angeles", "--window", window]).exits(0);
    there("2026-12").says("2026-12-31");
    there("2027-01").says("No session was active");
}

#[test]
fn a_name_cannot_send_controls_to_the_terminal() {
    let home = Sandbox::new();
    let logs = home.write("otlp.jsonl", Logs::cents("a", 1).with("project", "\u{1b}[2Jx").to_string());
    assert!(!home.run(&["report", &logs]).exits(0).says("[2Jx").stdout.contains('\u{1b}'));
}

#[test]
fn a_collectors_report_is_the_same_as_that_of_the_files() {
    let (collector, home) =
        (Collector::start(), machine_with(&[Recording::OPT_OUT, Recording::FAN_OUT, Recording::DROPPED]));
    collector.agent(&home, &["--once"]).run().exits(0);
    let remote = |token: &str, flags: &[&str]| {
        home.command(&["report", "--collector", &collector.url]).args(flags).env("AUTOMETER_TOKEN", token).run()
    };

    let sessions = collector.sessions();
    assert_eq!(remote(&collector.read, &["--format", "json"]).exits(0).json()["sessions"], sessions);
    let down_to_readiness = |ran: Ran| ran.exits(0).stdout.split("The billed path").next().unwrap().to_owned();
    assert_eq!(down_to_readiness(remote(&collector.read, &[])), down_to_readiness(home.run(&["report"])));
    remote(&collector.ingest, &[]).exits(1).says("scope `read`");
}

#[test]
fn a_window_that_cuts_a_session_has_the_same_total_from_files_and_from_a_collector() {
    let (collector, home) = (Collector::start(), Sandbox::new());
    let logs = Logs::of("late").check("2026-11-30T23:59:00Z").check("2026-12-01T00:01:00Z");
    home.write(".claude/projects/otlp.jsonl", logs.to_string());
    collector.export([logs]);
    assert_eq!(cost(&collector.api("spend?window=2026-11")["total"]), 0.01);

    for source in [&["--collector", &collector.url][..], &[]] {
        let mut report = home.command(&["report", "--window", "2026-11"]);
        report.args(source).env("AUTOMETER_TOKEN", &collector.read).run().exits(0).says("checks cost $0.01");
    }
}

#[test]
fn rules_offers_what_was_repeated_and_nothing_that_was_blocked() {
    let home = machine_with(&[Recording("2.1.358/repeat")]);
    let advice = home.run(&["rules", "--format", "json"]).exits(0).json();
    let mut rules = column(&advice["rules"], "rule");
    assert_eq!(advice["settings"]["permissions"]["allow"], json!(rules));
    rules.sort_by_key(Value::to_string);
    assert_eq!(rules, ["Bash(make lint)", "Bash(make test)"]);

    // No check is counted twice, and no more is saved than was spent.
    assert_eq!(column(&advice["rules"], "checks").iter().filter_map(Value::as_u64).sum::<u64>(), 8);
    let saving: i64 = column(&advice["rules"], "saving_usd").iter().map(nanos).sum();
    assert!((1..nanos(&sessions_in(&home, &[])[0]["classifier"]["cost_usd"])).contains(&saving));

    home.run(&["rules"]).exits(0).says("would have removed 8 billed checks").says("Nothing was changed");
    assert!(!std::fs::exists(home.path(".claude/settings.json")).unwrap());
}

#[test]
fn rules_offers_nothing_where_the_checks_were_free() {
    machine_with(&[Recording::SERVER]).run(&["rules"]).exits(0).says("No rule to offer");
}

#[test]
fn a_window_that_makes_no_sense_is_a_bad_argument() {
    Sandbox::new().run(&["report", "--window", "7x"]).exits(2).says("window");
}
