//! Tokens, TLS, proxies and file modes.

use std::{fs, os::unix::fs::PermissionsExt};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::harness::*;

#[test]
fn a_token_is_printed_once_and_stored_only_as_a_hash() {
    let database = Database::sqlite();
    let created = database.tokens(&["create", "laptops", "--scope", "ingest", "--team", "search"]).exits(0);
    let secret = created.stdout.strip_suffix('\n').unwrap();
    assert!(secret.len() >= 40 && !secret.contains(char::is_whitespace), "{secret}");
    assert_ne!(database.token("ingest", &[]), secret);
    database.tokens(&["create", "laptops", "--scope", "read"]).exits(1).says("already a token");

    let listed = database.tokens(&["list"]).exits(0).says("laptops ingest search");
    let files = files_under(&database.home.path("data")).into_iter().map(|path| fs::read(path).unwrap());
    let stored = String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned();
    assert!(stored.contains("laptops") && !(stored + &listed.stdout).contains(&secret[8..]));
}

#[test]
fn a_revoked_token_stops_working_on_a_running_collector_and_its_name_is_free_again() {
    let collector = Collector::start();
    let create = || collector.database.tokens(&["create", "grafana", "--scope", "read"]).exits(0).stdout;
    let token = create();
    collector.get_as(token.trim(), "/metrics").is(200);

    collector.database.tokens(&["revoke", "grafana"]).exits(0);
    eventually("it is refused", || collector.get_as(token.trim(), "/metrics").status == 401);
    collector.database.tokens(&["revoke", "grafana"]).exits(1).says("no live token");
    collector.get_as(create().trim(), "/metrics").is(200);
    collector.get_as(token.trim(), "/metrics").is(401);
}

#[test]
fn a_token_past_its_rate_is_told_to_wait_and_holds_up_no_other() {
    let collector = Collector::with("rate_limit = 1");
    let other = collector.database.token("ingest", &[]);
    let send = |token: &str| export(&collector.url, "{}").bearer_auth(token).ask();

    let limited = (0..100).map(|_| send(&collector.ingest)).find(|reply| reply.status != 200).unwrap();
    assert_eq!(limited.is(429).header("retry-after"), "1");
    send(&other).is(200);
    eventually("it may send again", || send(&collector.ingest).status == 200);
}

/// A new authority's certificate, and the configuration of a collector that it vouches for.
fn private_authority(home: &Sandbox, name: &str) -> (String, String) {
    let [authority_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, name);
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = Issuer::from_params(&authority, &authority_key);
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &issuer).unwrap();

    let config = format!(
        "tls_cert = '{}'\ntls_key = '{}'",
        home.write(&format!("{name}/cert.pem"), certificate.pem()),
        home.write(&format!("{name}/key.pem"), key.serialize_pem())
    );
    (home.write(&format!("{name}/ca.pem"), authority.self_signed(&authority_key).unwrap().pem()), config)
}

#[test]
fn an_agent_reaches_a_collector_over_tls_only_by_the_right_authority() {
    let home = Sandbox::new();
    let [(ours, config), (stranger, _)] = ["ours", "stranger"].map(|name| private_authority(&home, name));
    let collector = Collector::with(&config);
    assert!(collector.url.starts_with("https://"));
    home.install(Recording::OPT_OUT.transcripts());

    let mut distrustful = collector.agent(&home, &["--ca-file", &stranger]).start();
    distrustful.word_after("will be tried again");
    assert_has(&distrustful.stop().stderr, "certificate");
    collector.agent(&home, &["--once", "--ca-file", &ours]).run().exits(0);

    let mut report = home.command(&["report", "--format", "json", "--collector", &collector.url, "--ca-file", &ours]);
    report.env("AUTOMETER_TOKEN", &collector.read);
    eventually("the session is there", || report.run().exits(0).json()["total"]["sessions"] == 1);

    let trusting = client().tls_certs_only([reqwest::Certificate::from_pem(&fs::read(ours).unwrap()).unwrap()]);
    let signed_in = trusting.build().unwrap().get(format!("{}/signin?token={}", collector.url, collector.read)).ask();
    assert_has(signed_in.header("set-cookie"), "; Secure");
}

#[test]
fn a_key_that_is_not_the_certificates_stops_the_collector_from_starting() {
    let database = Database::sqlite();
    let [(_, config), _] = ["ours", "stranger"].map(|name| private_authority(&database.home, name));
    database.collector(&config.replace("ours/key", "stranger/key")).run().exits(1).says("do not make a pair");
    database.collector(config.lines().next().unwrap()).run().exits(1).says("go together");
}

#[test]
fn an_agent_goes_through_the_proxy_that_it_is_given() {
    let (home, collector, proxy) = (Sandbox::new(), Mock::start(acknowledge), Mock::start(acknowledge));
    let with_password = proxy.url.replace("//", "//ann:hunter2@");
    let ran = home.agent(&collector.url, "token", &["--once", "--proxy", &with_password]).run().exits(0);

    let request = &proxy.seen()[0];
    assert_eq!(request.uri.to_string(), format!("{}/api/v1/events", collector.url));
    assert_eq!(request.header("proxy-authorization"), "Basic YW5uOmh1bnRlcjI=");
    assert!(collector.seen().is_empty() && !ran.stderr.contains("hunter2"));
}

#[test]
fn a_token_leaves_the_machine_in_clear_text_only_when_that_is_allowed() {
    let (home, collector) = (Sandbox::new(), Mock::start(acknowledge));
    // This reaches the mock, and is no loopback address.
    let afar = collector.url.replace("127.0.0.1", "0.0.0.0");

    home.agent(&afar, "token", &["--once"]).run().exits(1).says("clear text");
    home.agent(&collector.url, "token", &["--once", "--proxy", &afar]).run().exits(1).says("clear text");
    home.command(&["report", "--collector", &afar]).env("AUTOMETER_TOKEN", "token").run().exits(1).says("clear text");
    assert!(collector.seen().is_empty());

    home.agent(&afar, "token", &["--once", "--allow-clear-text"]).run().exits(0);
    assert_eq!(collector.seen()[0].header("authorization"), "Bearer token");
}

#[test]
fn state_tokens_and_databases_are_private_whatever_the_umask() {
    let (home, binary) = (Sandbox::new(), env!("CARGO_BIN_EXE_autometer"));
    let script = r#"umask 0; echo '{"session_id":"a"}' | "$0" hook; exec "$0" up --listen 127.0.0.1:0 --otlp-listen 127.0.0.1:0"#;
    let up = home.program("/bin/sh", &["-c", script, binary]).start();
    up.word_after("Telemetry is received on ");
    eventually("the agent runs", || fs::exists(home.path(&format!("{}/up/status.json", Sandbox::STATE))).unwrap());

    let entries = walkdir::WalkDir::new(home.path("")).min_depth(1).into_iter().flatten();
    let modes: Vec<_> =
        entries.filter_map(|it| Some((fs::metadata(it.path()).ok()?.permissions().mode(), it.into_path()))).collect();
    for name in ["fleet.db", "spool.db", "read-token", "launches.jsonl"] {
        assert!(modes.iter().any(|(_, path)| path.ends_with(name)), "no {name}");
    }
    assert_eq!(modes.iter().find(|(mode, _)| mode & 0o077 != 0), None);
}

#[test]
fn a_token_file_that_all_can_read_is_warned_of() {
    let (home, collector) = (Sandbox::new(), Mock::start(acknowledge));
    let path = home.write("token", "\u{feff}from-the-file\r\n\r\n");
    for (mode, is_warned_of) in [(0o644, true), (0o600, false)] {
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        let ran = home.agent(&collector.url, "unused", &["--once", "--token-file", &path]).run().exits(0);
        assert_eq!(ran.stderr.contains("chmod 600"), is_warned_of);
    }
    assert_eq!(collector.seen()[0].header("authorization"), "Bearer from-the-file");
}

#[test]
fn a_database_password_is_never_printed() {
    let (home, port) = (Sandbox::new(), ClosedPort::new());
    let url = port.url.replace("http://", "postgres://ann:hunter2@") + "/fleet";
    let config = home.write("config.toml", format!("database = '{url}'"));
    let unclosed = home.write("unclosed.toml", format!("database = '{url}"));
    let runs = [
        home.run(&["collector", "--listen", "127.0.0.1:0", "--database", &url]).exits(1),
        home.command(&["collector", "--help"]).env("AUTOMETER_DATABASE", &url).run().exits(0),
        home.run(&["collector", "--help", "--config", &config]).exits(0),
        home.run(&["token", "list", "--config", &unclosed]).exits(2),
    ];
    assert!(!format!("{runs:?}").contains("hunter2"), "{runs:?}");
}
