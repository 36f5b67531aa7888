//! Where the host has put the two cores.
//!
//! A virtual core that halts may be woken anywhere, and passing a cache line takes ten times as long
//! between some places as between others. That decides every figure of shared memory.

use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::Bench;
use super::pairing::{Contestant, Race, Series, quartiles};
use super::process::Process;

/// A line takes fewer nanoseconds than this between cores that share a cache.
const NEAR: f64 = 170.0;
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Placement {
    /// Wherever they are
    Any,
    /// Where a cache line passes in under 170 ns
    Near,
    /// Where it takes longer
    Far,
}

impl Bench<'_> {
    /// The nanoseconds that a line takes from one core to the other, if that is as was asked for.
    fn line(&self) -> Result<Option<f64>> {
        let mut command = Command::new(self.program("shm_load"));
        command.args(["bare", "lat", "8", "0.005"]).args(self.cores.map(|it| it.to_string()));
        let time = 0.5e9 / Process::output(&mut command, self.cores[1])?.trim().parse::<f64>()?;
        let found = if time < NEAR { Placement::Near } else { Placement::Far };
        Ok([Placement::Any, found].contains(&self.options.cores).then_some(time))
    }

    /// As [`race`](super::pairing::race), with only the rounds before and after which the cores were
    /// placed as was asked for. It prints the time of a line.
    pub fn race_in_place<C: Contestant>(
        &self,
        contestants: Vec<(String, C)>,
        keeps_awake: bool,
    ) -> Result<Vec<Series>> {
        let (mut race, mut lines) = (Race::new(contestants), Vec::new());
        let (rounds, mut counted_at) = (usize::from(self.options.rounds), Instant::now());
        while lines.len() < rounds {
            ensure!(counted_at.elapsed() < PATIENCE, "the cores are never where --cores asks for");
            // The host may move them now.
            thread::sleep(Duration::from_millis(30));
            let _awake = keeps_awake.then(|| keep_awake(self.cores));
            let mut is_placed = self.line()?.is_some();
            while is_placed && lines.len() < rounds {
                let (rates, line) = (race.round()?, self.line()?);
                is_placed = line.is_some();
                if let Some(line) = line {
                    race.count(rates);
                    lines.push(line);
                    counted_at = Instant::now();
                }
            }
        }
        let [low, median, high] = quartiles(lines.into_iter());
        println!("    a line passes in {median:.0} ns, with quartiles {low:.0} to {high:.0}");
        Ok(race.results)
    }
}

/// Until this is dropped, a thread that gives way to any other spins on each core, so that neither halts.
fn keep_awake(cores: [usize; 2]) -> Arc<()> {
    let working = Arc::new(());
    for core in cores {
        let working = Arc::downgrade(&working);
        thread::spawn(move || {
            let (mut only, lowest) = (CpuSet::new(), libc::sched_param { sched_priority: 0 });
            only.set(core);
            // SAFETY: it only reads the priority, and changes this thread alone.
            let is_idle = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &lowest) } == 0;
            if is_idle && sched_setaffinity(None, &only).is_ok() {
                while working.strong_count() > 0 {}
            }
        });
    }
    working
}
