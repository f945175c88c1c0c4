//! The configuration file.

use crate::harness::*;

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let home = Sandbox::new();
    let config = home.write("config.toml", "deadline = 2031-01-01");
    let deadline = |flags: &[&str], variables: &[(&str, &str)]| {
        let mut report = home.command(&["report", "--format", "json"]);
        report.args(flags).envs(variables.iter().copied()).run().exits(0).json()["readiness"]["deadline"].take()
    };
    let variable = [("AUTOMETER_DEADLINE", "2032-01-01")];

    assert_eq!(deadline(&[], &[]), "2027-02-16");
    assert_eq!(deadline(&[], &[("AUTOMETER_CONFIG", &config)]), "2031-01-01");
    assert_eq!(deadline(&[&format!("--config={config}")], &[]), "2031-01-01");
    assert_eq!(deadline(&["--config", &config], &variable), "2032-01-01");
    assert_eq!(deadline(&["--config", &config, "--deadline", "2033-01-01"], &variable), "2033-01-01");
}

#[test]
fn a_file_saved_on_windows_can_hold_all_that_an_agent_needs() {
    let (collector, home) = (Collector::start(), Sandbox::new());
    let lines = [
        format!("\u{feff}collector = '{}'", collector.url),
        format!("token-file = '{}'", home.write("token", &collector.ingest)),
        format!("claude_dir = {:?}", [Recording::OPT_OUT, Recording::SERVER].map(|it| it.path("claude"))),
        "listen = '127.0.0.1:0'".to_owned(),
        "once = true".to_owned(),
    ];
    home.run(&["agent", "--config", &home.write("config.toml", lines.join("\r\n\r\n"))]).exits(0);
    assert_eq!(column(&collector.sessions(), "state"), ["billed", "server"]);
}

#[test]
fn prices_in_the_file_reach_the_report() {
    let home = Sandbox::new();
    let logs = Logs::of("a").check("2026-11-30T12:00:00Z").check("2026-12-01T12:00:00Z").to_string();
    let logs = home.write("otlp.jsonl", logs.replace("claude-sonnet-5", "house-alias"));
    let alias = "[prices]\naliases = { house-alias = 'claude-sonnet-5' }";
    let rate = "[[prices.rates]]\nmodel = 'claude-sonnet-5'\nfrom = 2026-12-01\ninput = 20\noutput = 100";
    for (config, expected) in [(String::new(), 0.0), (alias.to_owned(), 0.02), (format!("{alias}\n{rate}"), 0.11)] {
        let report = home.run(&["report", &logs, "--format", "json", "--config", &home.write("config.toml", config)]);
        assert_eq!(cost(&report.exits(0).json()["total"]), expected);
    }
}

#[test]
fn a_mistake_in_the_file_stops_the_command_and_is_named() {
    let home = Sandbox::new();
    let mistakes = [
        ("retension = '1d'", "`retension` is not a setting"),
        ("[price]\nmultiplier = 2", "[price] is not a section"),
        ("[prices]\nmultiplyer = 2", "multiplyer"),
        ("[prices]\nmultiplier = -1", "multiplier"),
        ("[teams.search]\nusers = 'ann'", "teams.search.users"),
        ("[estimate]\nspread = 5", "estimate.spread"),
        ("\n\ndeadline = ", "line 3"),
        ("deadline = 'soon'", "deadline"),
    ];
    for (config, named) in mistakes {
        home.run(&["report", "--config", &home.write("config.toml", config)]).exits(2).says(named);
    }
    home.run(&["report", "--config", "missing.toml"]).exits(2).says("cannot use missing.toml");
}
