//! Capturing with Wireshark's own tools, and reading the capture with our dissector.

use std::fs;
use std::net::UdpSocket;
use std::path::Path;
use std::process::{Child, Command};

use barewire_tests::program::wait_until;
use barewire_tests::veth::Namespace;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

const DISSECTOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../wireshark/barewire.lua");
/// Where marks go, which are plain datagrams.
pub const MARK_SERVICE: u16 = 9;

/// All that crosses `wire`, as the first of two [`cabled`](crate::cabled) ends sees it.
pub struct Capture {
    dumpcap: Child,
    file: NamedTempFile,
    marker: UdpSocket,
}

impl Capture {
    pub fn start(end: &Namespace) -> Self {
        let file = NamedTempFile::new().unwrap();
        let mut command = Command::new("dumpcap");
        command.args(["-q", "-B", "32", "-i", "wire", "-w", "-"]).stdout(file.reopen().unwrap());
        let dumpcap = end.within(|| command.spawn().unwrap());
        let marker = end.within(|| UdpSocket::bind("198.18.0.1:0").unwrap());
        let capture = Self { dumpcap, file, marker };
        capture.mark("the capture has begun");
        capture
    }

    /// Sends `text` until it is in the file, and so is all that went before.
    fn mark(&self, text: &str) {
        wait_until(text, || {
            self.marker.send_to(text.as_bytes(), ("198.18.0.2", MARK_SERVICE)).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(20));
            fs::read(&self.file).unwrap().windows(text.len()).any(|it| it == text.as_bytes())
        });
    }

    /// Ends the capture, and gives the packets that the dissector knows.
    pub fn dissect(mut self) -> Vec<Packet> {
        self.mark("the capture has ended");
        kill_process(Pid::from_child(&self.dumpcap), Signal::INT).unwrap();
        self.dumpcap.wait().unwrap();
        dissect(self.file.path())
    }
}

/// The packets of a file that the dissector knows.
pub fn dissect(file: &Path) -> Vec<Packet> {
    let mut tshark = Command::new("tshark");
    tshark.arg(format!("-Xlua_script:{DISSECTOR}"));
    let options = ["-n", "-Tjson", "--no-duplicate-keys", "-Y", "barewire && !icmp", "-r"];
    let output = tshark.args(options).arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let packets: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    packets.iter().map(Packet::new).collect()
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.dumpcap.kill().and_then(|()| self.dumpcap.wait()).unwrap();
    }
}

/// Each of the dissector's fields that a packet has, by its name after `barewire.`, with its value.
pub struct Packet(Vec<(String, String)>);

impl Packet {
    fn new(tree: &Value) -> Self {
        let mut packet = Self(Vec::new());
        packet.gather("", tree);
        packet
    }

    fn gather(&mut self, name: &str, tree: &Value) {
        assert!(!name.starts_with("_ws.lua.error"), "{tree}");
        match (tree, name.strip_prefix("barewire.")) {
            (Value::Object(parts), _) => parts.iter().for_each(|it| self.gather(it.0, it.1)),
            (Value::Array(parts), _) => parts.iter().for_each(|it| self.gather(name, it)),
            (Value::String(value), Some(field)) => self.0.push((field.into(), value.clone())),
            _ => {}
        }
    }

    pub fn all(&self, field: &str) -> Vec<&str> {
        self.0.iter().filter(|it| it.0 == field).map(|it| it.1.as_str()).collect()
    }

    pub fn has(&self, field: &str, value: &str) -> bool {
        self.all(field).contains(&value)
    }
}
