//! The machines, and the story that decides who checks each session.

use autometer_model::Millis;
use fastrand::Rng;

use crate::session::{Judge, Session, Shape};

const DAYS: i64 = 30;
const TEAMS: [(&str, [&str; 3]); 8] = [
    ("payments", ["ledger", "checkout", "fraud-rules"]),
    ("search", ["indexer", "ranking", "query-api"]),
    ("platform", ["monorepo", "build-cache", "infra"]),
    ("data", ["warehouse", "etl", "notebooks"]),
    ("mobile", ["ios-app", "android-app", "sync"]),
    ("growth", ["website", "experiments", "emails"]),
    ("support", ["helpdesk", "macros", "status-page"]),
    ("security", ["scanner", "policies", "audit-log"]),
];
const MAIN_GATEWAY: &str = "llm.corp.example";
/// It drops the check from 17 days ago until 9 days ago.
const MENDED_GATEWAY: &str = "llm-eu.corp.example";
const BROKEN_GATEWAY: &str = "old-proxy.example:8443";
const FAN_OUT_JOB: &str = "monorepo/nightly-refactor";

#[derive(Clone, Debug)]
pub struct Machine {
    pub host: String,
    pub user: String,
    pub team: &'static str,
    pub job: Option<String>,
    /// The client's release is 2.1 and this.
    pub release: u32,
    pub gateway: &'static str,
    pub opted_out: bool,
    pub has_telemetry: bool,
    /// On a plan that is not charged for checks.
    pub subscriber: bool,
    projects: [&'static str; 3],
}

pub struct Fleet {
    seed: u64,
    now: Millis,
    pub machines: Vec<Machine>,
}

impl Fleet {
    pub fn new(seed: u64, machines: usize, now: Millis) -> Self {
        let mut rng = Rng::with_seed(seed);
        let machine = |number: usize| {
            let (team, projects) =
                TEAMS[if number == 0 { 2 } else { rng.usize(..TEAMS.len()).min(rng.usize(..TEAMS.len() + 2)) }];
            let job = match number {
                0 => Some(FAN_OUT_JOB.to_owned()),
                _ => number
                    .is_multiple_of(8)
                    .then(|| format!("{}/{}", projects[rng.usize(..3)], ["review", "triage", "docs"][rng.usize(..3)])),
            };
            let gateway = match team {
                "payments" | "mobile" if rng.f64() < 0.8 => MENDED_GATEWAY,
                "support" if rng.f64() < 0.4 => BROKEN_GATEWAY,
                "security" => "direct",
                _ => MAIN_GATEWAY,
            };
            Machine {
                host: format!("{}-{number:04}", if job.is_some() { "runner" } else { "laptop" }),
                user: if job.is_some() { "ci".to_owned() } else { format!("dev-{number:04}") },
                release: if number == 0 {
                    358
                } else {
                    [358, 358, 358, 358, 358, 352, 352, 315, 315, 315][rng.usize(..10)]
                        - 65 * u32::from(number % 41 == 40)
                },
                opted_out: number == 0 || (team == "data" && rng.f64() < 0.45),
                has_telemetry: job.is_some() || rng.f64() < 0.65,
                subscriber: team == "security" && rng.bool(),
                team,
                job,
                gateway,
                projects,
            }
        };
        Self { seed, now, machines: (0..machines.max(2)).map(machine).collect() }
    }

    /// The same number always gives the same session, at some working hour of the last month.
    pub fn session(&self, number: u64, shape: Shape) -> Session {
        let mut rng = self.rng(number);
        let started_at = loop {
            let at = self.now - rng.i64(Millis::HOUR..DAYS * Millis::DAY);
            let is_weekday = at.utc_date().weekday().to_monday_zero_offset() < 5;
            let is_daytime = (7..20).contains(&((at - at.floor(Millis::DAY)) / Millis::HOUR));
            if rng.f64() < [0.45, 1.0][usize::from(is_weekday)] * [0.25, 1.0][usize::from(is_daytime)] {
                break at;
            }
        };
        self.build(rng, started_at, shape)
    }

    /// A session whose last action is at `ended_at`.
    pub fn session_ending(&self, number: u64, ended_at: Millis, shape: Shape) -> Session {
        let mut session = self.build(self.rng(number), ended_at, shape);
        session.end_at(ended_at);
        session
    }

    fn rng(&self, number: u64) -> Rng {
        Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    fn build(&self, mut rng: Rng, started_at: Millis, mut shape: Shape) -> Session {
        let days_ago = (self.now - started_at) / Millis::DAY;
        let fans_out = days_ago < 6 && rng.f64() < 0.012;
        let machine = self.machines[if fans_out { 0 } else { rng.usize(..self.machines.len()) }].clone();
        if fans_out {
            shape.subagents = shape.subagents.or(Some(rng.usize(30..80)));
        }
        let is_dropped =
            machine.gateway == BROKEN_GATEWAY || (machine.gateway == MENDED_GATEWAY && (9..17).contains(&days_ago));
        let judge = match machine.release {
            _ if machine.opted_out => Judge::Billed { asked: false },
            ..278 => Judge::Billed { asked: false },
            ..319 if is_dropped => Judge::Billed { asked: true },
            _ if is_dropped => Judge::Nobody,
            _ => Judge::Server,
        };
        let project =
            machine.job.as_ref().and_then(|job| machine.projects.into_iter().find(|name| job.starts_with(name)));
        let project = project.unwrap_or(machine.projects[rng.usize(..3)]);
        let mut session = Session::play(rng, machine, project, judge, started_at, shape);
        if session.ended_at() > self.now && started_at < self.now {
            session.end_at(self.now);
        }
        session
    }
}
