//! Child processes that can be pinned and paused.

use std::io::{BufRead, BufReader, read_to_string};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The first two cores that this process may use.
pub fn two_cores() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None)?;
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    cores.next().zip(cores.next()).map(Into::into).context("the benchmarks need two cores")
}

/// A child that is killed when this is dropped, or when xtask dies.
pub struct Process(pub Child);

impl Process {
    /// Starts `command` on one core.
    pub fn spawn(command: &mut Command, core: usize) -> Result<Self> {
        let mut cores = CpuSet::new();
        cores.set(core);
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(sched_setaffinity(None, &cores)?)
        };
        // SAFETY: the closure makes two system calls, and allocates nothing.
        let child = unsafe { command.pre_exec(prepare) }.spawn();
        child.map(Self).with_context(|| format!("starting {}", command.get_program().display()))
    }

    /// Starts one of our programs, and waits for its `ready` line.
    pub fn ready(command: &mut Command, core: usize) -> Result<Self> {
        let mut process = Self::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped()), core)?;
        let mut said = String::new();
        BufReader::new(process.0.stderr.as_mut().context("no pipe")?).read_line(&mut said)?;
        if !said.starts_with("ready") {
            bail!("{command:?} did not start: {said}");
        }
        Ok(process)
    }

    /// Runs a short `command` to success on one core, and gives what it printed.
    pub fn output(command: &mut Command, core: usize) -> Result<String> {
        const PATIENCE: Duration = Duration::from_secs(30);
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut process, start) = (Self::spawn(command, core)?, Instant::now());
        while process.0.try_wait()?.is_none() {
            ensure!(start.elapsed() < PATIENCE, "it has not finished in {PATIENCE:?}");
            sleep(Duration::from_millis(20));
        }
        let errors = read_to_string(process.0.stderr.take().context("no pipe")?)?;
        ensure!(process.0.wait()?.success(), "{errors}");
        Ok(read_to_string(process.0.stdout.take().context("no pipe")?)?)
    }

    pub fn pause(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), Signal::STOP)?)
    }

    pub fn resume(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), Signal::CONT)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
