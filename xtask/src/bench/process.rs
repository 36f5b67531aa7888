//! Child processes that can be pinned and paused.

use std::io::{BufRead, BufReader, read_to_string};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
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

/// Runs `work` while a thread that gives way to any other spins on each core.
///
/// A virtual core that halts may be woken somewhere else on its host, and that changes the cost of
/// passing a cache line tenfold. It would do so between one contestant's turn and the next.
pub fn with_cores_awake<T>(cores: [usize; 2], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let working = Arc::new(());
    for core in cores {
        let working = Arc::downgrade(&working);
        std::thread::spawn(move || {
            let mut only = CpuSet::new();
            only.set(core);
            // SAFETY: it reads the priority, and changes only this thread.
            let is_idle = unsafe {
                libc::sched_setscheduler(
                    0,
                    libc::SCHED_IDLE,
                    &libc::sched_param { sched_priority: 0 },
                )
            } == 0;
            if is_idle && sched_setaffinity(None, &only).is_ok() {
                while working.strong_count() > 0 {}
            }
        });
    }
    work()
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
