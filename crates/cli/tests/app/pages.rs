//! The pages' headers, cookies and empty states.

use crate::harness::*;

fn sign_in(collector: &Collector, form: &str) -> reqwest::blocking::RequestBuilder {
    post(&format!("{}/signin", collector.url), "application/x-www-form-urlencoded", form.to_owned())
}

#[test]
fn every_page_has_a_strict_policy_and_fetches_nothing_from_elsewhere() {
    let collector = Collector::start();
    collector.ship(Recording::FAN_OUT.transcripts());
    let session = format!("/sessions/{}", Recording::FAN_OUT.id());

    for path in ["/", "/sessions", &session, "/readiness", "/agents", "/signin"] {
        let page = collector.get(&format!("{path}?window=all")).is(200);
        let policy = page.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_has(policy, "frame-ancestors 'none'");
        let others = ["x-content-type-options", "cache-control", "referrer-policy"].map(|name| page.header(name));
        assert_eq!(others, ["nosniff", "no-store", "no-referrer"]);
        // The policy would block an inline style.
        assert_eq!(["<script", "://", " style="].iter().find(|text| page.text.contains(**text)), None, "{path}");
    }
}

#[test]
fn every_link_on_the_pages_leads_somewhere() {
    let collector = Collector::start();
    collector.ship([Recording::FAN_OUT, Recording::DROPPED].into_iter().flat_map(Recording::transcripts).collect());

    let mut links = std::collections::BTreeSet::new();
    for path in ["/?window=all", "/sessions?window=all&limit=1", "/readiness?window=all&group_by=host", "/agents"] {
        let page = collector.get(path).is(200).text;
        let targets = page.split(r#"href="/"#).skip(1).map(|rest| rest.split('"').next().unwrap());
        links.extend(targets.map(|target| format!("/{}", target.replace("&#38;", "&").replace("&amp;", "&"))));
    }
    assert!(links.len() > 20, "{links:?}");
    links.retain(|link| collector.request(link).bearer_auth(&collector.read).ask().status != 200);
    assert!(links.is_empty(), "{links:?}");
}

#[test]
fn signing_in_sets_a_safe_cookie_that_can_only_read() {
    let collector = Collector::start();
    assert_has(&collector.request("/agents").ask().is(401).text, r#"name="next" value="/agents""#);

    let signed_in = sign_in(&collector, &format!("token={}&next=/agents", collector.read)).ask().is(303);
    assert_eq!(signed_in.header("location"), "/agents");
    let (cookie, attributes) = signed_in.header("set-cookie").split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Lax"), "{attributes}");
    collector.request("/agents").header("cookie", format!("theme=dark; {cookie}")).ask().is(200);

    let ingest_cookie = cookie.replace(&collector.read, &collector.ingest);
    export(&collector.url, Logs::cents("a", 1)).header("cookie", ingest_cookie).ask().is(401);

    let signed_out = post(&format!("{}/signout", collector.url), "text/plain", "").ask().is(303);
    assert_has(signed_out.header("set-cookie"), "Max-Age=0");
}

#[test]
fn the_cookie_is_secure_behind_a_proxy_that_ends_tls() {
    let collector = Collector::start();
    let request = sign_in(&collector, &format!("token={}", collector.read)).header("x-forwarded-proto", "https");
    assert_has(request.ask().header("set-cookie"), "; Secure");
}

#[test]
fn signing_in_refuses_wrong_tokens_other_sites_and_a_way_out_to_them() {
    let collector = Collector::start();
    let right = format!("token={}", collector.read);
    let refusals = [
        sign_in(&collector, "token=amt_wrong").ask().is(401),
        sign_in(&collector, &format!("token={}", collector.ingest)).ask().is(403),
        sign_in(&collector, &right).header("sec-fetch-site", "cross-site").ask().is(403),
    ];
    assert!(refusals.iter().all(|reply| reply.header("set-cookie").is_empty() && !reply.text.contains("amt_")));

    for next in ["https://elsewhere.example", "//elsewhere.example", "/%5Celsewhere.example", "/%09/elsewhere.example"]
    {
        assert_eq!(sign_in(&collector, &format!("{right}&next={next}")).ask().header("location"), "/", "{next}");
    }
}

#[test]
fn a_page_with_nothing_to_show_says_what_to_do() {
    let collector = Collector::start();
    let hints = [
        ("/", "autometer doctor"),
        ("/?window=all", "autometer doctor"),
        ("/sessions", "Show every session"),
        ("/readiness", "autometer probe"),
        ("/agents", "autometer token create"),
    ];
    for (path, hint) in hints {
        assert_has(&collector.get(path).is(200).text, hint);
    }
    assert_has(&collector.get("/sessions/nobody").is(404).text, "no such session");
    assert_has(&collector.get("/?window=soon").is(400).text, "window: must be");
}
