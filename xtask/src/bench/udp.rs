//! Tagged messages on the `udp` port, beside libfabric's providers for the kernel's network.
//!
//! A paused peer would look like a lossy path, so each turn is a short whole run.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::Bench;
use super::pairing::{Contestant, race};
use super::process::Process;
use super::report::{Goal, Report};
use crate::namespace::Namespace;
use crate::tools::{self, libfabric};

/// The server's end, then the client's.
const ADDRESSES: [&str; 2] = ["198.18.0.1", "198.18.0.2"];
/// Our program for libfabric.
pub const PEER: &str = "libfabric";
const SECONDS: &str = "0.2";

/// A figure's name, perf's test and the size.
const TESTS: [(&str, &str, usize); 4] = [
    ("8 B round trips", "lat", 8),
    ("8 B rate", "rate", 8),
    ("64 KiB bandwidth", "bw", 64 << 10),
    ("1 MiB bandwidth", "bw", 1 << 20),
];

struct Conditions {
    name: &'static str,
    /// The cable takes 64 KiB in one piece, as veth does unless it is told not to.
    offloads: bool,
    /// Each end drops one packet in a hundred.
    is_lossy: bool,
    /// For each of [`TESTS`].
    needed: Option<[f64; 4]>,
}

#[rustfmt::skip]
const CONDITIONS: [Conditions; 3] = [
    Conditions { name: "no loss", offloads: false, is_lossy: false, needed: Some([1.0, 3.0, 1.0, 1.0]) },
    Conditions { name: "1% loss", offloads: false, is_lossy: true, needed: Some([1.0, 3.0, 2.0, 2.0]) },
    Conditions { name: "offloads", offloads: true, is_lossy: false, needed: None },
];

const LOSS: &str = "add table ip loss
    add chain ip loss input { type filter hook input priority 0; }
    add rule ip loss input numgen random mod 100 0 drop";

/// Two namespaces, and a veth pair at MTU 1500 between them.
fn cable(sh: &Shell, conditions: &Conditions) -> Result<[Namespace; 2]> {
    let ends = [Namespace::new()?, Namespace::new()?];
    let [near, far] = ends.each_ref().map(Namespace::path);
    let _inside = ends[0].enter()?;
    cmd!(sh, "ip link add wire netns {near} type veth peer wire netns {far}").quiet().run()?;
    for (end, address) in ends.iter().zip(ADDRESSES) {
        let _inside = end.enter()?;
        cmd!(sh, "ip address add {address}/24 dev wire").quiet().run()?;
        cmd!(sh, "ip link set wire addrgenmode none mtu 1500 up").quiet().run()?;
        if !conditions.offloads {
            cmd!(sh, "ethtool -K wire tso off tx-udp-segmentation off").read()?;
        }
        if conditions.is_lossy {
            cmd!(sh, "nft {LOSS}").quiet().run()?;
        }
    }
    Ok(ends)
}

pub fn build_peer(bench: &Bench<'_>) -> Result<()> {
    let (sh, program) = (bench.sh, bench.program(PEER));
    let (headers, library) = (libfabric::headers(sh)?, libfabric::library(sh)?);
    let source = "xtask/src/bench/libfabric.c";
    let linking =
        cmd!(sh, "cc -O2 -o {program} {source} -I{headers} -L{library} -l:libfabric.so.1");
    Ok(linking.arg(format!("-Wl,-rpath,{}", library.display())).quiet().run()?)
}

#[derive(Clone, Copy)]
enum Stack<'a> {
    Barewire,
    /// With this congestion control.
    Tcp(&'a str),
    Rxd,
}

impl Stack<'_> {
    fn provider(self) -> Option<&'static str> {
        match self {
            Self::Barewire => None,
            Self::Tcp(_) => Some("tcp"),
            Self::Rxd => Some("udp;ofi_rxd"),
        }
    }

    fn name(self) -> String {
        match self {
            Self::Tcp(control) => format!("tcp with {control}"),
            _ => self.provider().unwrap_or("barewire").into(),
        }
    }
}

struct Runner<'a> {
    bench: &'a Bench<'a>,
    ends: &'a [Namespace; 2],
    stack: Stack<'a>,
    test: &'a str,
    size: usize,
    /// Each run has its own, so that none meets what the last left behind.
    service: u16,
}

impl Runner<'_> {
    fn commands(&self) -> [Command; 2] {
        let Self { test, size, service, .. } = self;
        let [server, client] = ADDRESSES;
        let lines = match self.stack.provider() {
            Some(_) => [["listen", server, client], ["connect", client, server]]
                .map(|side| format!("{} {service} {test} {size} {SECONDS}", side.join(" "))),
            None => [
                format!("perf --port udp,ip={server} --listen {service}"),
                format!(
                    "perf --port udp,ip={client} --connect {server}:{service} --op tagged \
                     --test {test} --size {size} --seconds {SECONDS} --json"
                ),
            ],
        };
        lines.map(|line| {
            let provider = self.stack.provider();
            let mut command =
                Command::new(self.bench.program(provider.map_or("barewire", |_| PEER)));
            command.args(line.split(' ')).envs(provider.map(|name| ("FI_PROVIDER", name)));
            command
        })
    }
}

impl Contestant for Runner<'_> {
    fn turn(&mut self) -> Result<f64> {
        self.service += 1;
        if let Stack::Tcp(control) = self.stack {
            for end in self.ends {
                let _inside = end.enter()?;
                fs::write("/proc/sys/net/ipv4/tcp_congestion_control", control)?;
            }
        }
        let ([mut server, mut client], cores) = (self.commands(), self.bench.cores);
        let _inside = self.ends[0].enter()?;
        let _server = Process::ready(&mut server, cores[0])?;
        let _inside = self.ends[1].enter()?;
        let result: Value = serde_json::from_str(&Process::output(&mut client, cores[1])?)?;
        let field = match self.test {
            "lat" => result["latency_ns"]["mean"].as_f64().map(|half| 0.5e9 / half),
            _ => result["messages_per_second"].as_f64(),
        };
        Ok(field.context("it printed no rate")?
            * if self.test == "bw" { self.size as f64 } else { 1.0 })
    }
}

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    tools::need_root("cargo xtask bench udp")?;
    tools::need(bench.sh, &[tools::IP, tools::ETHTOOL, tools::NFT, tools::CC])?;
    build_peer(bench)?;
    let controls = fs::read_to_string("/proc/sys/net/ipv4/tcp_allowed_congestion_control")?;
    let tcp = controls.split_whitespace().map(Stack::Tcp);
    let stacks: Vec<_> = [Stack::Barewire, Stack::Rxd].into_iter().chain(tcp).collect();
    for conditions in &CONDITIONS {
        for (place, (label, test, size)) in TESTS.into_iter().enumerate() {
            let name = format!("udp, {}: {label}, over libfabric's best", conditions.name);
            if !bench.wants(&name) {
                continue;
            }
            let ends = &cable(bench.sh, conditions)?;
            let runners = stacks.iter().zip(1..).map(|(&stack, place)| {
                (stack.name(), Runner { bench, ends, stack, test, size, service: place * 2000 })
            });
            let results = race(runners.collect(), bench.options.rounds)?;
            let unit = if test == "bw" { "B/s" } else { "/s" };
            let goal = conditions.needed.map_or(Goal::None, |needed| Goal::AtLeast(needed[place]));
            report.add_ratio(&name, &results, goal, unit)?;
        }
    }
    Ok(())
}
