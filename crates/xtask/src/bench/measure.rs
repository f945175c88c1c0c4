//! Timing, of commands and of requests.

use std::{
    fmt,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};

pub struct Usage {
    pub cpu: f64,
    pub wall: f64,
    pub mebibytes: f64,
    pub printed: Vec<u8>,
}

impl Usage {
    /// Measured by GNU time.
    pub fn of(command: &Command) -> anyhow::Result<Self> {
        let mut timed = Command::new("/usr/bin/time");
        timed.args(["-f", "%U %S %M"]).arg(command.get_program()).args(command.get_args());
        timed.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let began = Instant::now();
        let done = timed.output().context("cannot run GNU time")?;
        let (wall, errors) = (began.elapsed().as_secs_f64(), String::from_utf8_lossy(&done.stderr));
        ensure!(done.status.success(), "{} failed: {errors}", command.get_program().display());
        let figures: Vec<f64> =
            errors.lines().last().unwrap_or_default().split(' ').map(str::parse).collect::<Result<_, _>>()?;
        Ok(Self { cpu: figures[0] + figures[1], wall, mebibytes: figures[2] / 1024.0, printed: done.stdout })
    }

    /// The middle run of five, by CPU.
    pub fn median_of(command: &Command) -> anyhow::Result<Self> {
        let mut runs = (0..5).map(|_| Self::of(command)).collect::<anyhow::Result<Vec<_>>>()?;
        runs.sort_by(|one, other| one.cpu.total_cmp(&other.cpu));
        Ok(runs.swap_remove(2))
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} CPU s, {:.2} s, {:.0} MiB", self.cpu, self.wall, self.mebibytes)
    }
}

#[derive(Default)]
pub struct Times(Vec<Duration>);

impl Times {
    pub async fn take<T>(&mut self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let began = Instant::now();
        let outcome = work.await?;
        self.0.push(began.elapsed());
        self.0.sort();
        Ok(outcome)
    }

    pub async fn of<T>(count: usize, mut work: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<Self> {
        let mut times = Self::default();
        for _ in 0..count {
            times.take(work()).await?;
        }
        Ok(times)
    }

    pub fn milliseconds(&self, percentile: usize) -> f64 {
        self.0
            .get((self.0.len() * percentile).div_ceil(100).saturating_sub(1))
            .map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
    }
}

impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "median {:.1} ms, p95 {:.1} ms, of {}", self.milliseconds(50), self.milliseconds(95), self.0.len())
    }
}
