//! One run of QEMU, watched through its serial line.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::tools::QEMU;

/// An emulated PC with no devices but a serial line. It needs neither KVM nor root.
pub fn pc() -> Command {
    let mut qemu = Command::new(QEMU);
    qemu.args(["-accel", "tcg", "-M", "q35", "-cpu", "max", "-nodefaults", "-nic", "none"]);
    qemu.args(["-display", "none", "-serial", "stdio", "-no-reboot"]).stdin(Stdio::null());
    // SAFETY: the closure makes one system call, and touches no memory.
    unsafe { qemu.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    qemu
}

/// A failure that says nothing of what the guest was to run.
#[derive(Debug, PartialEq)]
pub enum Race {
    /// QEMU 10.0 now and then aborts when one emulated CPU changes the memory map while another is
    /// reading a register.
    Abort,
    /// On a loaded host, the guest's kernel now and then hangs before its first process.
    Stall,
}

impl std::fmt::Display for Race {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Abort => "QEMU itself crashed, in a race of its own",
            Self::Stall => "the guest's kernel stalled while it booted",
        })
    }
}

/// Runs `qemu` until it exits or `limit` passes. Prints each line of the serial output after `label`,
/// and returns them.
pub fn run(mut qemu: Command, label: &str, limit: Duration) -> Result<Vec<String>> {
    let (output, serial) = std::io::pipe()?;
    let mut child = qemu.stderr(serial.try_clone()?).stdout(serial).spawn()?;
    drop(qemu);
    let (sender, lines) = channel();
    std::thread::spawn(move || {
        BufReader::new(output).split(b'\n').map_while(Result::ok).try_for_each(|it| sender.send(it))
    });
    let (start, mut transcript) = (Instant::now(), Vec::new());
    let (mut timed_out, mut has_booted) = (false, false);
    loop {
        let wait = if timed_out { Duration::MAX } else { limit.saturating_sub(start.elapsed()) };
        match lines.recv_timeout(wait) {
            // QEMU warns of this for every cable that stays inside the guest.
            Ok(line) if line.ends_with(b"is not connected to host network") => {}
            Ok(line) if line.starts_with(b"guest: booted") => has_booted = true,
            Ok(line) if !wait.is_zero() => {
                let line = String::from_utf8_lossy(&line).trim_end().to_owned();
                println!("{label}{line}");
                if !has_booted && line.contains("rcu") && line.contains("detected stall") {
                    child.kill()?;
                    child.wait()?;
                    bail!(Race::Stall);
                }
                transcript.push(line);
            }
            Err(RecvTimeoutError::Disconnected) => break,
            // Reading goes on, because the unfinished last line names the test that hung.
            Ok(_) | Err(RecvTimeoutError::Timeout) => {
                timed_out = true;
                child.kill()?;
            }
        }
    }
    match child.wait()? {
        _ if timed_out => bail!("the guest was still running after {} s", limit.as_secs()),
        _ if transcript.iter().any(|line| line.contains("iotlb_to_section: Assertion")) => {
            bail!(Race::Abort)
        }
        status if !status.success() => bail!("QEMU failed ({status})"),
        _ => Ok(transcript),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn races_are_told_from_other_crashes() {
        let race = |said: &str| {
            let mut qemu = Command::new("sh");
            qemu.args(["-c", "echo \"$0\"; exit 134", said]);
            run(qemu, "", Duration::from_secs(60)).unwrap_err().downcast::<Race>().ok()
        };
        let abort = "test x ... qemu: physmem.c: iotlb_to_section: Assertion `x' failed";
        assert_eq!(race(abort), Some(Race::Abort));
        assert_eq!(race("qemu: another: Assertion `x' failed"), None);
        let stall = "[21.0] rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:";
        assert_eq!(race(stall), Some(Race::Stall));
        assert_eq!(race(&format!("guest: booted\n{stall}")), None);
    }
}
