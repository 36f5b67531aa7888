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

/// QEMU 10.0 now and then aborts when one emulated CPU changes the memory map while another is
/// reading a register. That says nothing of the guest.
#[derive(Debug)]
pub struct Race;

impl std::fmt::Display for Race {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("QEMU itself crashed, in a race of its own")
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
    let mut timed_out = false;
    loop {
        let wait = if timed_out { Duration::MAX } else { limit.saturating_sub(start.elapsed()) };
        match lines.recv_timeout(wait) {
            // QEMU warns of this for every cable that stays inside the guest.
            Ok(line) if line.ends_with(b"is not connected to host network") => {}
            Ok(line) if !wait.is_zero() => {
                let line = String::from_utf8_lossy(&line).trim_end().to_owned();
                println!("{label}{line}");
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
            bail!(Race)
        }
        status if !status.success() => bail!("QEMU failed ({status})"),
        _ => Ok(transcript),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_own_race_is_told_from_other_crashes() {
        let is_race = |said: &str| {
            let mut qemu = Command::new("sh");
            qemu.args(["-c", "echo \"$0\"; exit 134", said]);
            run(qemu, "", Duration::from_secs(60)).unwrap_err().is::<Race>()
        };
        assert!(is_race("test x ... qemu: physmem.c: iotlb_to_section: Assertion `x' failed"));
        assert!(!is_race("qemu: another: Assertion `x' failed"));
    }
}
