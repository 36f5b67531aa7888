//! Programs that run beside others.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

/// A program that is running. It is stopped if this is dropped.
pub struct Running(Child, File);

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        let log = tempfile::tempfile()?;
        let child = command.stdout(log.try_clone()?).stderr(log.try_clone()?).spawn();
        Ok(Self(child.with_context(|| format!("starting {command:?}"))?, log))
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Its exit status, and what it printed.
    pub fn finish(mut self) -> Result<(Option<i32>, String)> {
        let (status, mut bytes) = (self.0.wait()?.code(), Vec::new());
        self.1.rewind().and_then(|()| self.1.read_to_end(&mut bytes))?;
        Ok((status, String::from_utf8_lossy(&bytes).into()))
    }

    /// `timeout` passes the signal on to the program.
    pub fn stop(&mut self) {
        if !self.has_ended() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
        let _ = self.0.wait();
    }
}

/// Starts a server in a namespace that has no other, and waits until it has ended or has a socket that a
/// client can reach: one that listens for TCP, or a UDP one whose port it chose.
pub fn serve(command: &mut Command) -> Result<Running> {
    let mut server = Running::start(command)?;
    let any = |table: &str, test: fn(&[&str]) -> bool| {
        let rows = fs::read_to_string(format!("/proc/thread-self/net/{table}")).unwrap_or_default();
        rows.lines().skip(1).any(|row| test(&row.split_whitespace().collect::<Vec<_>>()))
    };
    let listens = |row: &[&str]| row[3] == "0A";
    let is_chosen = |row: &[&str]| row[1].rsplit(':').next() < Some("8000");
    let is_ready = || any("tcp", listens) || any("tcp6", listens) || any("udp", is_chosen);
    while !server.has_ended() && !is_ready() {
        sleep(Duration::from_millis(10));
    }
    Ok(server)
}
