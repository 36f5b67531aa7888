//! Open MPI on the provider, beside Open MPI on its other transports.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::Bench;
use super::pairing::{Contestant, TURN, WARM_UP, race};
use super::report::{Goal, Report};
use crate::provider::lan::Lan;
use crate::provider::mpi::Stack;
use crate::provider::running::Running;
use crate::provider::{LIBRARY, Stage};
use crate::tools;

/// A figure's name, the size, and how many messages are under way. With none, it is a ping-pong.
const TESTS: [(&str, usize, usize); 4] = [
    ("8 B round trips", 8, 0),
    ("8 B rate", 8, 64),
    ("64 KiB bandwidth", 64 << 10, 64),
    ("1 MiB bandwidth", 1 << 20, 8),
];

struct Conditions {
    name: &'static str,
    hosts: usize,
    is_lossy: bool,
    /// For each of [`TESTS`].
    needed: [f64; 4],
}

#[rustfmt::skip]
const CONDITIONS: [Conditions; 3] = [
    Conditions { name: "one host", hosts: 1, is_lossy: false, needed: [0.7, 0.5, 1.0, 1.0] },
    Conditions { name: "udp, no loss", hosts: 2, is_lossy: false, needed: [1.0, 3.0, 1.0, 1.0] },
    Conditions { name: "udp, 1% loss", hosts: 2, is_lossy: true, needed: [1.0, 3.0, 2.0, 2.0] },
];

const LOCAL_PEERS: [(&str, &str); 2] = [
    ("sm", "--mca pml ob1 --mca btl self,sm"),
    ("UCX", "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any"),
];

fn through(provider: &str) -> String {
    format!(
        "--mca pml cm --mca mtl ofi --mca btl self --mca opal_common_ofi_provider_include {provider}"
    )
}

/// Two ranks that are asleep.
struct Job {
    ranks: Vec<BufReader<UnixStream>>,
    _launcher: Running,
}

impl Job {
    fn start(bench: &Bench<'_>, stage: &Stage, lan: &Lan, flags: &str) -> Result<Self> {
        let socket = stage.path().join("control");
        bench.sh.remove_path(&socket)?;
        let listener = UnixListener::bind(&socket)?;
        listener.set_nonblocking(true)?;
        let mut command = Stack::OpenMpi(flags).launcher(bench.sh, stage, lan, 2, 3600)?;
        // Open MPI would yield at each idle poll, if the two cores are threads of one.
        command.env("OMPI_MCA_mpi_yield_when_idle", "0");
        command
            .arg(stage.path().join("mpi"))
            .arg(socket)
            .args(bench.cores.map(|it| it.to_string()));
        let _inside = lan.enter()?;
        let (mut launcher, mut ranks) = (Running::start(&mut command)?, Vec::new());
        while ranks.len() < 2 {
            match listener.accept() {
                Ok((rank, _)) => ranks.push(BufReader::new(rank)),
                Err(_) if launcher.has_ended() => {
                    bail!("{command:?} failed:\n{}", launcher.finish()?.1)
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    sleep(Duration::from_millis(20))
                }
                Err(error) => return Err(error.into()),
            }
        }
        let mut job = Self { ranks, _launcher: launcher };
        job.collect().map(|_| job)
    }

    fn tell(&mut self, line: &str) -> Result<()> {
        self.ranks.iter_mut().try_for_each(|rank| Ok(rank.get_mut().write_all(line.as_bytes())?))
    }

    /// The lower of the two ranks' rates.
    fn collect(&mut self) -> Result<f64> {
        let mut least = f64::MAX;
        for rank in &mut self.ranks {
            let mut line = String::new();
            rank.get_ref().set_read_timeout(Some(Duration::from_secs(60)))?;
            rank.read_line(&mut line).context("a rank does not answer")?;
            least = least.min(line.trim().parse().context("a rank has ended")?);
        }
        self.tell("rest\n").map(|()| least)
    }
}

struct Runner<'a> {
    job: &'a mut Job,
    size: usize,
    window: usize,
}

impl Contestant for Runner<'_> {
    fn turn(&mut self) -> Result<f64> {
        let Self { job, size, window } = self;
        job.tell(&format!("{size} {window} {} {}\n", WARM_UP.as_secs_f64(), TURN.as_secs_f64()))?;
        Ok(job.collect()? * if *size > 8 { *size as f64 } else { 1.0 })
    }
}

fn contestants(
    bench: &Bench<'_>,
    stage: &Stage,
    lan: &Lan,
    hosts: usize,
) -> Result<Vec<(String, Job)>> {
    let start = |name: &str, flags: &str| Ok((name.into(), Job::start(bench, stage, lan, flags)?));
    let mut jobs = vec![start("barewire", &through("barewire"))];
    if hosts == 1 {
        jobs.extend(LOCAL_PEERS.map(|(name, flags)| start(name, flags)));
    } else {
        jobs.push(start("rxd", &through("udp;ofi_rxd")));
        // A connection keeps the congestion control that it was opened with.
        for control in fs::read_to_string("/proc/sys/net/ipv4/tcp_allowed_congestion_control")?
            .split_whitespace()
        {
            lan.on_each(|| Ok(fs::write("/proc/sys/net/ipv4/tcp_congestion_control", control)?))?;
            jobs.push(start(&format!("tcp with {control}"), &through("tcp")));
        }
    }
    jobs.into_iter().collect()
}

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    let sh = bench.sh;
    tools::need_root("cargo xtask bench mpi")?;
    tools::need(sh, &[tools::IP, tools::ETHTOOL, tools::NFT, tools::CC])?;
    let stage = Stage::of(&bench.program(LIBRARY))?;
    Stack::OpenMpi("").compile(sh, "xtask/src/bench/mpi.c", &stage.path().join("mpi"))?;
    for conditions in &CONDITIONS {
        let name = |label| format!("MPI, {}: {label}, over the best peer", conditions.name);
        if !TESTS.iter().any(|test| bench.wants(&name(test.0))) {
            continue;
        }
        let lan = Lan::new(sh, conditions.hosts)?;
        let mut jobs = contestants(bench, &stage, &lan, conditions.hosts)?;
        if conditions.is_lossy {
            lan.lose(sh, "tcp, udp")?;
        }
        for ((label, size, window), needed) in TESTS.into_iter().zip(conditions.needed) {
            if bench.wants(&name(label)) {
                let runners =
                    jobs.iter_mut().map(|(name, job)| (name.clone(), Runner { job, size, window }));
                let results = match conditions.hosts {
                    // The ranks are in sessions of their own, to which no thread of ours would give way.
                    1 => bench.race_in_place(runners.collect(), false),
                    _ => race(runners.collect(), bench.options.rounds),
                }?;
                report.add_ratio(
                    &name(label),
                    &results,
                    Goal::AtLeast(needed),
                    if size > 8 { "B/s" } else { "/s" },
                )?;
            }
        }
    }
    Ok(())
}
