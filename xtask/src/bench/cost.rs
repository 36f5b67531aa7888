//! What forwarding a frame costs, counted by callgrind. Each figure is the difference between a
//! long run and a short one, so set-up cancels.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use xshell::cmd;

use super::Bench;
use super::packets::{Device, Work};
use super::process::Process;
use super::report::{Goal, Report};
use crate::tools::{self, Tool};

const VALGRIND: Tool = Tool { program: "valgrind", package: "valgrind" };
const INSTRUCTIONS: Goal = Goal::AtMost(125.0);

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    tools::need(bench.sh, &[VALGRIND])?;
    for (format, keys) in [("packed", "packed=on"), ("split", "packed=off")] {
        let name = format!("`fwd` over vhost-user, {format}");
        if bench.wants(&name) {
            let [short, long] = [1_000_000, 3_000_000];
            let [a, b] = [whole_program(bench, keys, short)?, whole_program(bench, keys, long)?];
            let frames = f64::from(long - short);
            let detail = "the whole polling thread";
            report.add(
                &format!("{name}: instructions a frame"),
                (b[0] - a[0]) / frames,
                INSTRUCTIONS,
                detail,
            );
            report.add(
                &format!("{name}: system calls"),
                b[1] - a[1],
                Goal::AtMost(0.0),
                format!("in {frames} frames"),
            );
        }
    }
    let program = bench.program("forward_on_mock");
    for model in cmd!(bench.sh, "{program}").read()?.lines() {
        let name = format!("{model} on the mock");
        if bench.wants(&name) {
            let [short, long] = [200, 1200];
            let ((a, _), (b, seen)) = (on_mock(bench, model, short)?, on_mock(bench, model, long)?);
            let each = |key: &str| {
                Ok::<_, anyhow::Error>(seen[key].as_f64().context("no count")? / f64::from(long))
            };
            let detail = format!(
                "a burst of 32 in and out: {:.2} doorbells on two rings, {:.2} register reads",
                each("doorbells")?,
                each("register_reads")?
            );
            let instructions = (b - a) / f64::from((long - short) * 32);
            report.add(
                &format!("{name}: instructions a frame"),
                instructions,
                INSTRUCTIONS,
                detail,
            );
        }
    }
    Ok(())
}

fn callgrind(profiles: &TempDir) -> Command {
    let mut command = Command::new(VALGRIND.program);
    command.args([
        "--quiet",
        "--tool=callgrind",
        "--separate-threads=yes",
        "--collect-systime=yes",
    ]);
    command.arg(format!("--callgrind-out-file={}/profile", profiles.path().display()));
    command
}

/// The instructions and system calls of the busiest thread.
fn busiest(profiles: &TempDir) -> Result<[f64; 2]> {
    let mut threads = Vec::new();
    for entry in fs::read_dir(profiles.path())? {
        let profile = fs::read_to_string(entry?.path())?;
        if let Some(totals) = profile.lines().find_map(|line| line.strip_prefix("totals:")) {
            // Zeros at the end are left out.
            let mut counts = totals.split_whitespace().map(str::parse::<f64>).chain([Ok(0.0)]);
            threads
                .push([counts.next().context("no totals")??, counts.next().context("no totals")??]);
        }
    }
    threads.into_iter().max_by(|a, b| a[0].total_cmp(&b[0])).context("callgrind wrote no profile")
}

/// Under callgrind the program is far slower than the device, so every burst is full.
fn whole_program(bench: &Bench<'_>, keys: &str, frames: u32) -> Result<[f64; 2]> {
    let (profiles, mut device) = (TempDir::new()?, Device::start(bench, Work::Loop, 64, &[])?);
    let mut command = callgrind(&profiles);
    command.arg(bench.program("barewire")).args([
        "fwd",
        "--mode",
        "io",
        "--count",
        &frames.to_string(),
    ]);
    command.arg("--port").arg(format!("vhost-user:{},{keys}", device.socket()));
    let mut program = Process::ready(&mut command, bench.cores[1])?;
    device.begin()?;
    ensure!(program.0.wait()?.success(), "{command:?} failed");
    busiest(&profiles)
}

/// Counts inside the function that forwards, less what the model does when that calls it.
fn on_mock(bench: &Bench<'_>, model: &str, bursts: u32) -> Result<(f64, Value)> {
    let profiles = TempDir::new()?;
    let mut command = callgrind(&profiles);
    for function in ["*forward_one_burst*", "*Simulator>::step*", "*Trap>::write*"] {
        command.arg(format!("--toggle-collect={function}"));
    }
    let output = command
        .arg(bench.program("forward_on_mock"))
        .args([model, &bursts.to_string()])
        .output()?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok((busiest(&profiles)?[0], serde_json::from_slice(&output.stdout)?))
}
