//! What forwarding a frame costs, counted by callgrind. Each figure is the difference between a
//! long run and a short one, so set-up cancels.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use xshell::cmd;

use super::Bench;
use super::budget::{self, A_FRAME, VALGRIND, busiest, callgrind};
use super::packets::{Device, Work};
use super::process::Process;
use super::report::{Goal, Report};
use crate::tools::{self, Tool};

const STRACE: Tool = Tool { program: "strace", package: "strace" };
const INSTRUCTIONS: Goal = Goal::AtMost(A_FRAME);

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
    budget::measure(bench.sh, &bench.program("cost"), |name| bench.wants(name), report)?;
    super::provider::run(bench, report)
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
