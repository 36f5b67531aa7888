//! The guest's kernel, and the QEMU around it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use barewire_hal_core::PciAddress;
pub use barewire_tests::program::{PATIENCE, wait_until};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde_json::{Value, json};

const MONITOR: &str = "/dev/qemu-monitor";

pub fn is_guest() -> bool {
    Path::new(MONITOR).exists()
}

/// Runs a shell command that must succeed, and returns what it printed.
#[track_caller]
pub fn sh(command: &str) -> String {
    let output = Command::new("sh").args(["-ec", command]).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// Runs a shell command when it is dropped, so that a case that fails does not spoil the next.
pub struct Afterwards(pub String);

impl Drop for Afterwards {
    fn drop(&mut self) {
        Command::new("sh").args(["-c", &self.0]).status().unwrap();
    }
}

/// Runs `action` in a forked child, which must then exit in good order.
pub fn in_a_child(action: impl FnOnce()) {
    // SAFETY: the cases run one at a time on the only thread, so no lock is held.
    match Pid::from_raw(unsafe { libc::fork() }) {
        None => {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(action));
            // SAFETY: the child ends here, before it can run the rest of the suite.
            unsafe { libc::_exit(outcome.is_err().into()) }
        }
        child => {
            let (_, status) = waitpid(child, WaitOptions::empty()).unwrap().unwrap();
            assert_eq!(status.exit_status(), Some(0));
        }
    }
}

/// Has QEMU carry out a QMP command.
pub fn qemu(command: &str, arguments: Value) {
    let monitor = File::options().read(true).write(true).open(MONITOR).unwrap();
    // The monitor wants this once, and ignores it after that.
    let hello = json!({ "execute": "qmp_capabilities" });
    let request = json!({ "execute": command, "arguments": arguments, "id": command });
    (&monitor).write_all(format!("{hello}{request}").as_bytes()).unwrap();
    let mut lines = BufReader::new(monitor).lines().map(Result::unwrap);
    let reply = lines.find(|line| line.contains(r#""id""#) && line.contains(command)).unwrap();
    assert!(reply.contains(r#""return""#), "{reply}");
}

pub fn iommu_faults() -> Vec<String> {
    sh("dmesg").lines().filter(|line| line.contains("fault addr")).map(Into::into).collect()
}

/// A function's directory in sysfs.
pub fn sysfs(address: PciAddress) -> PathBuf {
    format!("/sys/bus/pci/devices/{address}").into()
}

/// The last part of one of a function's links in sysfs, such as `driver` or `iommu_group`.
pub fn linked(address: PciAddress, link: &str) -> String {
    let target = fs::read_link(sysfs(address).join(link)).unwrap_or_default();
    target.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The kernel's name for the virtio NIC at `address`.
pub fn virtio_interface(address: PciAddress) -> String {
    sh(&format!("ls {}/virtio*/net", sysfs(address).display()))
}

/// The number after `name` in a file such as /proc/meminfo.
pub fn statistic(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    text.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}
