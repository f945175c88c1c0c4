//! A seeded run of faults against real agents and collectors, judged by an oracle.
//!
//! Sessions go on throughout. At the end every total must be exact, no counter may ever have fallen, and a
//! fresh session must still get through.

mod gateway;
mod laptop;
mod oracle;

use std::{path::Path, time::Duration};

use anyhow::Context;
use autometer_demo::{Fleet, Shape};
use autometer_model::Millis;
use autometer_transport::now;
use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::time::sleep;

use self::{gateway::Gateway, laptop::Laptop, oracle::Oracle};
use crate::{
    postgres::Postgres,
    product::{Binary, Process, Sandbox, Site, free_address},
};

const SHAPE: Shape = Shape { turns: 14, subagents: None, output_bytes: 20 };

#[derive(clap::Args)]
pub struct Args {
    /// For each database
    #[arg(long, default_value_t = 1000)]
    faults: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, value_parser = ["sqlite", "postgres"], default_values = ["sqlite", "postgres"])]
    database: Vec<String>,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillAgent,
    KillCollector,
    LoseReplies,
    CrashPostgres,
    FillAgentsDisk,
    FillCollectorsDisk,
    TruncateTranscript,
    ReplaceTranscript,
}

/// A service that is started again whenever it is found dead.
pub struct Service {
    command: std::process::Command,
    process: Option<Process>,
}

impl Service {
    /// The shell makes it ignore the signal for a file that is too large, so that its writes fail instead.
    pub fn new(sandbox: &Sandbox, plain: &std::process::Command) -> Self {
        let mut command = sandbox.program("sh");
        command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]).arg(plain.get_program()).args(plain.get_args());
        command.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Self { command, process: None }
    }

    fn revive(&mut self, sandbox: &Sandbox) -> anyhow::Result<()> {
        if self.process.as_mut().is_none_or(Process::has_ended) {
            self.process = Some(sandbox.start(&mut self.command)?);
        }
        Ok(())
    }

    /// While the disk is full, no write reaches past a file's first page.
    fn set_disk_full(&self, is_full: bool) {
        if let Some(pid) = self.process.as_ref().and_then(|process| Pid::from_raw(process.id().cast_signed())) {
            let _ = prlimit(Some(pid), Resource::Fsize, Rlimit { current: is_full.then_some(4096), maximum: None });
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let binary = args.binary.path()?;
    for database in &args.database {
        let postgres = (database == "postgres").then(Postgres::start).transpose()?;
        let summary = on_one_database(&args, &binary, postgres.as_ref())
            .await
            .with_context(|| format!("on {database}, with seed {}", args.seed))?;
        println!("{database}: {summary}");
    }
    Ok(())
}

async fn on_one_database(args: &Args, binary: &Path, postgres: Option<&Postgres>) -> anyhow::Result<String> {
    let sandbox = &Sandbox::new(binary)?;
    let first = Site::new(sandbox, postgres.map_or_else(|| sandbox.sqlite("fleet.db"), Postgres::url))?;
    let sites = [first.clone(), Site { address: free_address()?, ..first }];
    let mut collectors = sites.each_ref().map(|site| Service::new(sandbox, &site.collector_command()));
    let gateway = Gateway::start(sandbox.http.clone(), sites.each_ref().map(Site::url)).await?;
    let mut laptops = [Laptop::new(&sites[0], &gateway.url, "one")?, Laptop::new(&sites[0], &gateway.url, "two")?];

    let (mut rng, fleet) = (Rng::with_seed(args.seed), Fleet::new(args.seed, 60, now()));
    // On these releases the client's totals hold the classifier, so every figure has one right answer.
    // A session that began an hour before its agent would be history, which the counters leave out.
    let mut sessions = (0..)
        .map(|number| fleet.session_ending(number, now(), SHAPE))
        .filter(|session| session.machine.release >= 349 && now() - session.started_at() < 40 * Millis::MINUTE);
    let (mut oracle, mut made) = (Oracle::default(), std::collections::BTreeMap::<Fault, u32>::new());
    use Fault::*;
    let kinds = [
        KillAgent,
        KillCollector,
        LoseReplies,
        FillAgentsDisk,
        FillCollectorsDisk,
        TruncateTranscript,
        ReplaceTranscript,
    ];

    for _ in 0..args.faults {
        let fault =
            if postgres.is_some() && rng.u8(..25) == 0 { CrashPostgres } else { kinds[rng.usize(..kinds.len())] };
        let which = rng.usize(..2);
        *made.entry(fault).or_default() += 1;
        match fault {
            KillAgent => laptops[which].agent.process = None,
            KillCollector => collectors[which].process = None,
            LoseReplies => gateway.lose_replies(rng.u32(1..3)),
            CrashPostgres => postgres.iter().try_for_each(|postgres| postgres.crash())?,
            FillAgentsDisk => laptops[which].agent.set_disk_full(true),
            FillCollectorsDisk => collectors[which].set_disk_full(true),
            TruncateTranscript | ReplaceTranscript => laptops[which].rewrite(&mut rng, fault == ReplaceTranscript)?,
        }
        for beat in 0..2 {
            for laptop in &mut laptops {
                if laptop.is_idle()
                    && let Some(session) = sessions.next()
                {
                    oracle.expect(&session);
                    laptop.begin(&session)?;
                }
                laptop.work(&mut rng, &sandbox.http).await?;
            }
            sleep(Duration::from_millis(rng.u64(10..90))).await;
            if beat == 0 {
                postgres.iter().filter(|_| fault == CrashPostgres).try_for_each(|postgres| postgres.resume())?;
                for service in collectors.iter_mut().chain(laptops.iter_mut().map(|laptop| &mut laptop.agent)) {
                    service.set_disk_full(false);
                    service.revive(sandbox)?;
                }
            }
        }
        oracle.watch_counters(&sites[which]).await?;
    }

    for fresh in [None, sessions.next()] {
        if let Some(session) = fresh {
            oracle.expect(&session);
            laptops[0].begin(&session)?;
        }
        for _ in 0..6000 {
            collectors.iter_mut().try_for_each(|collector| collector.revive(sandbox))?;
            for laptop in &mut laptops {
                laptop.agent.revive(sandbox)?;
                laptop.work(&mut rng, &sandbox.http).await?;
            }
            if laptops.iter().all(Laptop::is_done) {
                break;
            }
            sleep(Duration::from_millis(10)).await;
        }
        for site in &sites {
            oracle.judge(site).await.with_context(|| {
                std::fs::read_to_string(sandbox.path("services.log"))
                    .unwrap_or_default()
                    .lines()
                    .rev()
                    .take(10)
                    .collect::<Vec<_>>()
                    .join("\n")
            })?;
        }
    }
    Ok(format!("{} after {made:?}", oracle.summary()))
}
