//! Tagged messages through shared memory, beside UCX, libfabric's shm and the bare limits.
//!
//! `ucx_perftest` reports only at its end, so each turn is a short whole run. UCX and libfabric send
//! from one buffer and receive into one. barewire sends from one, and receives into two or more.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::cmd;

use super::Bench;
use super::pairing::{Contestant, Series, TURN};
use super::plot::{Plot, bytes};
use super::process::Process;
use super::report::{Goal, Report};
use super::udp::{PEER, build_peer};
use crate::namespace::Namespace;
use crate::tools;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A size, and how many times the best peer's rate a stream of it needs.
#[rustfmt::skip]
const STREAMS: [(usize, f64); 12] = [
    (8, 2.0), (64, 1.0), (256, 1.0), (512, 1.0), (2 * KIB, 1.0), (8 * KIB, 1.0), (32 * KIB, 1.0),
    (64 * KIB, 1.0), (256 * KIB, 1.0), (MIB, 1.0), (4 * MIB, 1.0), (16 * MIB, 1.0),
];
const PING_PONGS: [(usize, Goal); 6] = [
    (8, Goal::AtLeast(1.0)),
    (256, Goal::None),
    (2 * KIB, Goal::None),
    (8 * KIB, Goal::None),
    (64 * KIB, Goal::None),
    (MIB, Goal::None),
];

#[derive(Clone, Copy, PartialEq)]
enum Stack {
    /// One of `shm_load`'s.
    Ours(&'static str),
    /// The program's own `perf`.
    Perf,
    /// Each peer runs with cross-memory attach, and without.
    Ucx {
        has_cma: bool,
    },
    Libfabric {
        has_cma: bool,
    },
}

const BAREWIRE: Stack = Stack::Ours("barewire");
const BARE: Stack = Stack::Ours("bare");
const PEERS: [Stack; 4] = [
    Stack::Ucx { has_cma: true },
    Stack::Ucx { has_cma: false },
    Stack::Libfabric { has_cma: true },
    Stack::Libfabric { has_cma: false },
];

impl Stack {
    fn name(self) -> String {
        let with = |name, has_cma| format!("{name}{}", if has_cma { "" } else { " without CMA" });
        match self {
            Self::Ours(name) => name.into(),
            Self::Perf => "barewire perf".into(),
            Self::Ucx { has_cma } => with("UCX", has_cma),
            Self::Libfabric { has_cma } => with("libfabric", has_cma),
        }
    }
}

struct Runner<'a> {
    bench: &'a Bench<'a>,
    ucx: &'a Path,
    stack: Stack,
    test: &'a str,
    size: usize,
    /// Operations a second in its last turn.
    last: Option<f64>,
}

fn command(program: PathBuf, line: &str) -> Command {
    let mut command = Command::new(program);
    command.args(line.split(' '));
    command
}

impl Runner<'_> {
    fn ours(&self, what: &str) -> Result<f64> {
        let (Self { test, size, .. }, [server, client]) = (self, self.bench.cores);
        let line = format!("{what} {test} {size} {} {server} {client}", TURN.as_secs_f64());
        let printed = Process::output(&mut command(self.bench.program("shm_load"), &line), client)?;
        Ok(printed.trim().parse()?)
    }

    /// It takes a count and not a time, so `rate` is a guess at the result.
    fn ucx(&self, has_cma: bool, rate: f64) -> Result<f64> {
        let count = (rate * TURN.as_secs_f64()) as u64 + 8;
        let options =
            format!("-t tag_{} -s {} -n {count} -w {} -f -v", self.test, self.size, count / 5);
        let [mut server, mut client] =
            [options.clone(), format!("127.0.0.1 {options}")].map(|line| {
                let mut command = command(self.ucx.join("bin/ucx_perftest"), &line);
                command.env("UCX_TLS", if has_cma { "posix,cma,self" } else { "posix,self" });
                command
            });
        let quiet = server.stdout(Stdio::null()).stderr(Stdio::null());
        let (mut server, start) = (Process::spawn(quiet, self.bench.cores[0])?, Instant::now());
        // Its port, 13337, in the state of listening.
        while !fs::read_to_string("/proc/thread-self/net/tcp")?.contains(":3419 00000000:0000 0A") {
            ensure!(start.elapsed() < Duration::from_secs(10), "its server did not start");
            sleep(Duration::from_millis(2));
        }
        let printed = Process::output(&mut client, self.bench.cores[1])?;
        server.0.wait()?;
        let last = printed.lines().last().and_then(|it| it.rsplit(',').next()?.trim().parse().ok());
        let rate: f64 = last.with_context(|| format!("it printed no rate: {printed}"))?;
        // In a ping-pong it counts the messages of both directions.
        Ok(if self.test == "lat" { rate / 2.0 } else { rate })
    }

    fn libfabric(&self, has_cma: bool) -> Result<f64> {
        let (Self { test, size, .. }, service) = (self, std::process::id());
        let sides = [["listen", "server", "client"], ["connect", "client", "server"]];
        let [mut server, mut client] = sides.map(|side| {
            let line = format!("{} {service} {test} {size} {}", side.join(" "), TURN.as_secs_f64());
            let mut command = command(self.bench.program(PEER), &line);
            command
                .env("FI_PROVIDER", "shm")
                .env("FI_SHM_DISABLE_CMA", if has_cma { "0" } else { "1" });
            command
        });
        let printed = Process::ready(&mut server, self.bench.cores[0])
            .and_then(|_server| Process::output(&mut client, self.bench.cores[1]));
        for name in ["server", "client"] {
            let _ = fs::remove_file(format!("/dev/shm/{name}:{service}"));
        }
        rate_in(&printed?)
    }

    fn perf(&self) -> Result<f64> {
        let (Self { size, .. }, test) = (self, if self.test == "lat" { "lat" } else { "rate" });
        let options = format!(
            "--op tagged --test {test} --size {size} --seconds {} --json",
            TURN.as_secs_f64()
        );
        let [mut server, mut client] =
            ["--listen bench".into(), format!("--connect bench {options}")].map(|line| {
                command(self.bench.program("barewire"), &format!("perf --port shm {line}"))
            });
        let _server = Process::ready(server.stdout(Stdio::null()), self.bench.cores[0])?;
        rate_in(&Process::output(&mut client, self.bench.cores[1])?)
    }
}

/// The round trips, or else the messages, that a result in the JSON of `barewire perf` has a second.
fn rate_in(printed: &str) -> Result<f64> {
    let result: Value = serde_json::from_str(printed)?;
    let round_trips = result["latency_ns"]["mean"].as_f64().map(|half| 0.5e9 / half);
    round_trips.or(result["messages_per_second"].as_f64()).context("it printed no rate")
}

impl Contestant for Runner<'_> {
    fn turn(&mut self) -> Result<f64> {
        let rate = match (self.stack, self.last) {
            (Stack::Ours(what), _) => self.ours(what),
            (Stack::Perf, _) => self.perf(),
            (Stack::Ucx { has_cma }, Some(last)) => self.ucx(has_cma, last),
            (Stack::Ucx { has_cma }, None) => {
                self.ucx(has_cma, self.ucx(has_cma, 1e9 / (self.size + 1000) as f64)?)
            }
            (Stack::Libfabric { has_cma }, _) => self.libfabric(has_cma),
        }?;
        self.last = Some(rate);
        Ok(if self.test == "bw" && self.size > 8 { rate * self.size as f64 } else { rate })
    }
}

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    // `ucx_perftest` listens on every interface.
    tools::need_root("cargo xtask bench shm")?;
    tools::need(bench.sh, &[tools::IP, tools::CC])?;
    let ucx = &tools::ucx(bench.sh)?;
    build_peer(bench)?;
    let _inside = Namespace::new()?.enter()?;
    cmd!(bench.sh, "ip link set lo up").quiet().run()?;

    let runner = |stack, test, size| Runner { bench, ucx, stack, test, size, last: None };
    let run = |stacks: &[Stack], test, size| -> Result<Vec<Series>> {
        let runners = stacks.iter().map(|&it| (it.name(), runner(it, test, size)));
        bench.race_in_place(runners.collect(), true)
    };
    let mut latency = Plot::new("latency.svg", "Shared memory: half a round trip, µs");
    let mut bandwidth = Plot::new("bandwidth.svg", "Shared memory: a stream, GB/s");
    let ping_pongs = PING_PONGS.map(|(size, goal)| ("lat", size, goal));
    let streams = STREAMS.map(|(size, needed)| ("bw", size, Goal::AtLeast(needed)));
    for (test, size, goal) in ping_pongs.into_iter().chain(streams) {
        let (what, unit) = match (test, size) {
            ("lat", _) => ("round trips", "/s"),
            (_, 8) => ("rate", "/s"),
            _ => ("bandwidth", "B/s"),
        };
        let name = format!("shm: {} {what}", bytes(size));
        if !bench.wants(&name) {
            continue;
        }
        let results = run(&[&[BAREWIRE][..], &PEERS, &[BARE]].concat(), test, size)?;
        let over = |other: usize| [results[0].clone(), results[other].clone()];
        let contest = &results[..=PEERS.len()];
        report.add_ratio(&format!("{name}, over the best peer's"), contest, goal, unit)?;
        if size == 8 || (test == "bw" && [64 * KIB, MIB].contains(&size)) {
            report.add_ratio(
                &format!("{name}, over UCX's with CMA"),
                &over(1),
                Goal::None,
                unit,
            )?;
        }
        let limit = over(PEERS.len() + 1);
        report.add_ratio(&format!("{name}, over the bare limit"), &limit, Goal::None, unit)?;
        match (test, size) {
            ("lat", _) => latency.add(size, &results, |rate| 0.5e6 / rate),
            (_, 8) => bandwidth.add(size, &results, |rate| rate * 8e-9),
            _ => bandwidth.add(size, &results, |rate| rate * 1e-9),
        }
    }
    report.plots.extend([latency, bandwidth]);

    for (test, what, needed) in [("lat", "round trips", 1.0), ("bw", "rate", 2.0)] {
        let name = format!("shm: `barewire perf`, 8 B {what}");
        if bench.wants(&name) {
            let results = run(&[Stack::Perf, PEERS[0], BAREWIRE], test, 8)?;
            for (other, whose, least) in
                [(1, "`ucx_perftest`'s", needed), (2, "the benchmark's loop", 0.9)]
            {
                let both = [results[0].clone(), results[other].clone()];
                report.add_ratio(
                    &format!("{name}, over {whose}"),
                    &both,
                    Goal::AtLeast(least),
                    "/s",
                )?;
            }
        }
    }
    let name = "shm: round trip with an idle port and 30 idle peers, over without";
    if bench.wants(name) {
        let results = run(&[BAREWIRE, Stack::Ours("crowded")], "lat", 8)?;
        report.add_ratio(name, &results, Goal::AtMost(1.15), "/s")?;
    }
    for (size, most) in [(8, 128.0), (MIB, 1024.0)] {
        let name = format!("shm: resident KiB of a pair, after ping-pongs of {}", bytes(size));
        if bench.wants(&name) {
            let resident = runner(BAREWIRE, "lat", size).ours("resident")?;
            report.add(&name, resident / KIB as f64, Goal::AtMost(most), "by mincore");
        }
    }
    for ranks in ["32", "128"] {
        let name = format!("shm: resident MiB a rank, after 64 KiB all-to-alls of {ranks}");
        if bench.wants(&name) {
            let program = bench.program("shm_load");
            let bytes: f64 = cmd!(bench.sh, "{program} all-to-all {ranks}").read()?.parse()?;
            report.add(&name, bytes / MIB as f64, Goal::AtMost(4.0), "by mincore");
        }
    }
    Ok(())
}
