//! What forwarding a frame costs, counted by callgrind. Each figure is the difference between a
//! long run and a short one, so set-up cancels.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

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
const STRACE: Tool = Tool { program: "strace", package: "strace" };
const INSTRUCTIONS: Goal = Goal::AtMost(125.0);

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    tools::need(bench.sh, &[VALGRIND, STRACE])?;
    for (format, keys) in [("packed", "packed=on"), ("split", "packed=off")] {
        let name = format!("`fwd` over vhost-user, {format}");
        if bench.wants(&name) {
            let [short, long] = [1_000_000, 3_000_000];
            let extra = whole_program(bench, keys, long)? - whole_program(bench, keys, short)?;
            let each = extra / f64::from(long - short);
            report.add(
                &format!("{name}: instructions a frame"),
                each,
                INSTRUCTIONS,
                "the whole polling thread",
            );
            let (calls, rate) = system_calls(bench, keys)?;
            let detail = format!("by the polling thread in 1 s, at {:.1} Mpps", rate / 1e6);
            report.add(&format!("{name}: system calls"), calls as f64, Goal::AtMost(0.0), detail);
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
    command.args(["--quiet", "--tool=callgrind", "--separate-threads=yes"]);
    command.arg(format!("--callgrind-out-file={}/profile", profiles.path().display()));
    command
}

/// The instructions of the busiest thread.
fn busiest(profiles: &TempDir) -> Result<f64> {
    let mut most = 0u64;
    for entry in fs::read_dir(profiles.path())? {
        for total in
            fs::read_to_string(entry?.path())?.lines().filter_map(|it| it.strip_prefix("totals:"))
        {
            most = most.max(total.trim().parse()?);
        }
    }
    ensure!(most > 0, "callgrind counted nothing");
    Ok(most as f64)
}

/// Starts `command`, which ends in the program's name, forwarding on a device of its own.
fn forward(
    bench: &Bench<'_>,
    mut command: Command,
    keys: &str,
    end: [&str; 2],
) -> Result<(Process, Device)> {
    let mut device = Device::start(bench, Work::Loop, 64, &[])?;
    command.args([
        "fwd",
        "--mode",
        "io",
        "--port",
        &format!("vhost-user:{},{keys}", device.socket()),
    ]);
    let program = Process::ready(command.args(end), bench.cores[1])?;
    device.begin()?;
    Ok((program, device))
}

/// Under callgrind the program is far slower than the device, so every burst is full.
fn whole_program(bench: &Bench<'_>, keys: &str, frames: u32) -> Result<f64> {
    let profiles = TempDir::new()?;
    let mut command = callgrind(&profiles);
    command.arg(bench.program("barewire"));
    let (mut program, _device) = forward(bench, command, keys, ["--count", &frames.to_string()])?;
    ensure!(program.0.wait()?.success(), "`fwd` failed under callgrind");
    busiest(&profiles)
}

/// Traces a second of steady forwarding. Returns the polling thread's calls, and the frame rate.
fn system_calls(bench: &Bench<'_>, keys: &str) -> Result<(usize, f64)> {
    let (program, mut device) =
        forward(bench, Command::new(bench.program("barewire")), keys, ["--seconds", "60"])?;
    sleep(Duration::from_millis(300));
    let (directory, pid) = (TempDir::new()?, program.0.id().to_string());
    let log = directory.path().join("log");
    device.testpmd.rates()?;
    cmd!(bench.sh, "timeout -s INT 1 strace -qq -f -o {log} -p {pid}")
        .quiet()
        .ignore_status()
        .run()?;
    let (rate, log) = (device.testpmd.rates()?.received, fs::read_to_string(log)?);
    // The main thread wakes a few times a second, which shows that the trace worked.
    let (main, polling): (Vec<_>, Vec<_>) =
        log.lines().partition(|line| line.split(' ').next() == Some(&pid));
    ensure!(!main.is_empty() && rate > 0.0, "strace saw nothing, or no frame moved");
    Ok((polling.len(), rate))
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
    Ok((busiest(&profiles)?, serde_json::from_slice(&output.stdout)?))
}
