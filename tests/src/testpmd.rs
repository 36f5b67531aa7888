//! DPDK's testpmd as a vhost-user back end.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal};

/// A testpmd that forwards between its vhost-user ports, or back out of a single one. Dropping it
/// kills it.
pub struct Testpmd(Child);

impl Testpmd {
    /// Starts one that listens on `ports` sockets in `directory`, with `queues` queue pairs each.
    pub fn start(directory: &Path, ports: usize, queues: u16) -> Self {
        let log = directory.join("testpmd.log");
        let output = fs::File::create(&log).unwrap();
        let cpu = rustix::thread::sched_getcpu();
        let mut command = Command::new("dpdk-testpmd");
        command.args([
            "--lcores",
            &format!("0@{cpu},1@{cpu}"),
            "--no-pci",
            "--no-telemetry",
            "--no-shconf",
        ]);
        command.args(["--no-huge", "-m", "256"]).env("RUNTIME_DIRECTORY", directory);
        for port in 0..ports {
            let socket = Self::socket(directory, port);
            // A back end that was killed leaves its socket behind.
            let _ = fs::remove_file(&socket);
            command
                .arg("--vdev")
                .arg(format!("net_vhost{port},iface={},queues={queues}", socket.display()));
        }
        command.args(["--", "--total-num-mbufs=8192", "--mbuf-size=9400", "--disable-link-check"]);
        command.args([format!("--rxq={queues}"), format!("--txq={queues}")]);
        // It runs until its input ends. It polls without rest, so it yields to everything else.
        command.stdin(Stdio::piped()).stderr(output.try_clone().unwrap()).stdout(output);
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(|| Ok(rustix::process::nice(5).map(drop)?)) };
        let mut testpmd = Self(command.spawn().expect("`cargo xtask test` installs dpdk-testpmd"));

        let deadline = Instant::now() + Duration::from_secs(60);
        while !Self::socket(directory, ports - 1).exists() {
            let starting = testpmd.0.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(starting, "testpmd did not start:\n{}", fs::read_to_string(&log).unwrap());
            thread::sleep(Duration::from_millis(20));
        }
        // The socket's file is there a moment before it listens.
        thread::sleep(Duration::from_millis(100));
        testpmd
    }

    /// Where a port listens.
    pub fn socket(directory: &Path, port: usize) -> PathBuf {
        directory.join(format!("vhost{port}"))
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Testpmd {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
