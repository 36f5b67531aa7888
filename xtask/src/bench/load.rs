//! One of the programs in `tests/src/bin` that work when they are told to, and time themselves.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::Bench;
use super::pairing::Contestant;
use super::process::Process;

pub struct Load(Process);

impl Load {
    /// Starts `program` on the core under test, and waits until it has set itself up.
    pub fn start(bench: &Bench<'_>, program: &str, arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new(bench.program(program));
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut load = Self(Process::spawn(&mut command, bench.cores[1])?);
        load.line().with_context(|| format!("starting {program}")).map(|_| load)
    }

    fn line(&mut self) -> Result<String> {
        let output = self.0.0.stdout.as_mut().context("no pipe")?;
        Ok(BufReader::new(output).lines().next().context("it ended early")??)
    }
}

impl Contestant for Load {
    fn turn(&mut self) -> Result<f64> {
        writeln!(self.0.0.stdin.as_ref().context("no pipe")?)?;
        Ok(self.line()?.parse()?)
    }
}
