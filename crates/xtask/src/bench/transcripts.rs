//! Reading transcripts: `report`, `rules`, a first scan, an idle agent, and a new line's way to the API.

use std::{fs, io::Write, path::Path, time::Duration};

use anyhow::{Context, ensure};
use autometer_demo::{Fleet, Shape};
use autometer_transport::now;
use serde_json::Value;
use tokio::time::sleep;

use super::{
    Bench,
    measure::{Times, Usage},
    rivals, show,
};
use crate::product::{Site, until, write_file};

const SMALL_ROWS: Shape = Shape { turns: 200, subagents: None, output_bytes: 150 };
const HUGE_ROWS: Shape = Shape { turns: 30, subagents: None, output_bytes: 100_000 };

/// Writes sessions until `is_enough` of bytes and transcripts. Gives the number of model requests.
fn write_sessions(
    bench: &Bench,
    claude_dir: &Path,
    shape: Shape,
    is_enough: impl Fn(u64, u64) -> bool,
) -> anyhow::Result<u64> {
    let (fleet, mut bytes, mut transcripts, mut requests) = (Fleet::new(bench.seed, 100, now()), 0, 0, 0);
    for session in (0..).map(|number| fleet.session(number, shape)) {
        for (path, text) in session.transcripts() {
            bytes += text.len() as u64;
            transcripts += u64::from(path.ends_with(".jsonl"));
            write_file(&claude_dir.join(&path), text)?;
            fs::File::open(claude_dir.join(path))?.set_modified(session.started_at().timestamp().try_into()?)?;
        }
        requests += session.truth().model_requests;
        if is_enough(bytes, transcripts) {
            break;
        }
    }
    rustix::fs::sync();
    Ok(requests)
}

pub async fn run(bench: &Bench) -> anyhow::Result<()> {
    let sandbox = &bench.sandbox;
    for (name, shape) in [("small rows", SMALL_ROWS), ("huge rows", HUGE_ROWS)] {
        let claude_dir = sandbox.path(".claude");
        let requests = write_sessions(bench, &claude_dir, shape, |bytes, _| bytes >= bench.scaled(1_000_000_000))?;
        let theirs =
            Usage::median_of(sandbox.program(rivals::ccusage()?).args(["claude", "session", "--json", "--offline"]))?;
        let ours = Usage::median_of(&sandbox.autometer(&["report", "--format", "json"]))?;
        ensure_same_tokens(&serde_json::from_slice(&ours.printed)?, &serde_json::from_slice(&theirs.printed)?)?;
        show(format_args!("{name}: ccusage, {requests} replies"), &theirs);
        let ratios = format!(
            "{:.1}x, {:.1}x, {:.1}x",
            theirs.cpu / ours.cpu,
            theirs.wall / ours.wall,
            theirs.mebibytes / ours.mebibytes
        );
        show(format_args!("{name}: report"), format_args!("{ours} ({ratios} less)"));
        let mut only_read = sandbox.program("find");
        only_read.arg(&claude_dir).args(["-name", "*.jsonl", "-exec", "wc", "-l", "{}", "+"]);
        show(format_args!("{name}: wc -l, for the cost of reading"), Usage::median_of(&only_read)?);
        show(format_args!("{name}: rules"), Usage::median_of(&sandbox.autometer(&["rules"]))?);

        let site = Site::new(sandbox, sandbox.sqlite(&format!("{name}.db")))?;
        let collector = site.start_collector(&[]).await?;
        let agent = Usage::of(site.agent_command(&site.url(), &claude_dir, &sandbox.path(name)).arg("--once"))?;
        // Asking at once and often would add to the collector's bill.
        sleep(Duration::from_secs(2)).await;
        site.wait_for_requests(requests).await?;
        let cpu = agent.cpu + collector.cpu_seconds()?;
        show(format_args!("{name}: first scan, the agent"), &agent);
        show(
            format_args!("{name}: first scan, with the collector"),
            format_args!("{cpu:.2} CPU s ({:.2} of ccusage's)", cpu / theirs.cpu),
        );
        fs::remove_dir_all(claude_dir)?;
    }
    Ok(())
}

fn ensure_same_tokens(ours: &Value, theirs: &Value) -> anyhow::Result<()> {
    let sessions = ours["sessions"].as_array().context("no sessions")?;
    for (kind, their_kind) in [
        ("input", "inputTokens"),
        ("cache_write_5m", "cacheCreationTokens"),
        ("cache_read", "cacheReadTokens"),
        ("output", "outputTokens"),
    ] {
        let sum: u64 = sessions.iter().filter_map(|session| session["model"]["tokens"][kind].as_u64()).sum();
        ensure!(
            theirs["totals"][their_kind] == sum,
            "{kind} tokens: {sum}, and ccusage says {}",
            theirs["totals"][their_kind]
        );
    }
    Ok(())
}

pub async fn idle(bench: &Bench) -> anyhow::Result<()> {
    // Long enough to take in one of the agent's looks at every file.
    const WATCHED: Duration = Duration::from_secs(125);
    let (sandbox, claude_dir) = (&bench.sandbox, bench.sandbox.path(".claude"));
    let shape = Shape { turns: 12, ..Shape::default() };
    let requests = write_sessions(bench, &claude_dir, shape, |_, transcripts| transcripts >= bench.scaled(10_000))?;
    let site = Site::new(sandbox, sandbox.sqlite("fleet.db"))?;
    let _collector = site.start_collector(&[]).await?;
    let (agent, _) = site.start_agent(&claude_dir, &sandbox.path("state")).await?;
    site.wait_for_requests(requests).await?;

    let (rotel, _) = super::telemetry::start_rotel(sandbox, &site.url()).await?;
    let before = agent.cpu_seconds()?;
    sleep(WATCHED).await;
    let share = (agent.cpu_seconds()? - before) / WATCHED.as_secs_f64() * 100.0;
    let memory = format!(
        "{:.1} MiB, {:.1} of it not the program's file",
        agent.mebibytes("VmRSS")?,
        agent.mebibytes("RssAnon")?
    );
    show("agent, after its own first scan", format_args!("{memory}, {share:.3}% of a core"));
    show("rotel", format_args!("{:.1} MiB", rotel.mebibytes("VmRSS")?));

    let session =
        Fleet::new(bench.seed + 1, 2, now()).session_ending(0, now(), Shape { turns: 60, subagents: Some(0), ..shape });
    let (path, text) = session.transcripts().swap_remove(0);
    write_file(&claude_dir.join(&path), "")?;
    let (mut file, mut times, mut replies) =
        (fs::File::options().append(true).open(claude_dir.join(path))?, Times::default(), 0);
    for line in text.split_inclusive('\n') {
        file.write_all(line.as_bytes())?;
        if line.contains(r#""role":"assistant""#) {
            replies += 1;
            let shows = async || {
                site.json(&format!("/api/v1/sessions/{}", session.id))
                    .await
                    .is_ok_and(|it| it["model"]["requests"] == replies)
            };
            times.take(until("the line shows", Duration::from_secs(20), shows)).await?;
            sleep(Duration::from_millis(fastrand::u64(..300))).await;
        }
    }
    show("a transcript line until it shows in the API", times);
    Ok(())
}
