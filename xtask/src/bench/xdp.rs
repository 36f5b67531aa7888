//! Frame rates over AF_XDP on veth, beside DPDK's af_xdp driver.
//!
//! Each contestant has a veth pair of its own, with the same testpmd at the far end. The kernel does
//! the counting: a frame counts once it is in the receiver's ring, which stays full unless it is read.

use std::process::Command;
use std::thread::sleep;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::Bench;
use super::packets::Work;
use super::pairing::{Contestant, TURN, race};
use super::process::Process;
use super::report::{Goal, Report};
use super::testpmd::Testpmd;
use crate::namespace::Namespace;
use crate::tools;

/// DPDK's settings: its busy-polling budget, which zero turns off, and its burst.
const DPDK_SETTINGS: [(u16, u16); 4] = [(0, 32), (0, 64), (64, 32), (64, 64)];

enum Driver {
    Ours(Process),
    Dpdk(Testpmd),
}

/// A driver and its far end, paused between turns.
struct Pair<'a> {
    sh: &'a Shell,
    driver: Driver,
    far: Testpmd,
    /// The interface whose arrivals are counted.
    receiver: String,
}

fn testpmd(
    core: usize,
    interface: &str,
    work: Work,
    (budget, burst): (u16, u16),
) -> Result<Testpmd> {
    let mut stdbuf = Command::new("stdbuf");
    // libxdp's dispatcher costs a call for each frame, and pins files that outlive the process.
    stdbuf.env("LIBXDP_SKIP_DISPATCHER", "1");
    let mode = match work {
        Work::Transmit => "txonly",
        Work::Receive => "rxonly",
        Work::Loop => "io",
    };
    let options = [format!("--forward-mode={mode}"), format!("--burst={burst}")];
    let vdev = format!("net_af_xdp0,iface={interface},busy_budget={budget}");
    Testpmd::start_with(stdbuf, core, &[vdev], &options)
}

impl<'a> Pair<'a> {
    /// Starts DPDK with `settings`, or else barewire with its defaults.
    fn start(
        bench: &Bench<'a>,
        number: usize,
        work: Work,
        settings: Option<(u16, u16)>,
    ) -> Result<Self> {
        let (sh, near, far) = (bench.sh, format!("near{number}"), format!("far{number}"));
        cmd!(sh, "ip link add {near} type veth peer {far}").quiet().run()?;
        for end in [&near, &far] {
            cmd!(sh, "ip link set {end} addrgenmode none up").quiet().run()?;
        }
        let (far_work, receiver) = match work {
            Work::Transmit => (Work::Receive, &far),
            Work::Receive => (Work::Transmit, &near),
            Work::Loop => (Work::Loop, &far),
        };
        let mut far_end = testpmd(bench.cores[0], &far, far_work, DPDK_SETTINGS[0])?;
        let driver = match settings {
            Some(settings) => {
                let mut driver = testpmd(bench.cores[1], &near, work, settings)?;
                driver.run("start")?;
                Driver::Dpdk(driver)
            }
            None => {
                let mut command = Command::new(bench.program("barewire"));
                command.arg(match work {
                    Work::Transmit => "gen",
                    Work::Receive => "sink",
                    Work::Loop => "fwd",
                });
                command.arg(format!("--port=xdp:{near}"));
                Driver::Ours(Process::ready(&mut command, bench.cores[1])?)
            }
        };
        far_end.run(if work == Work::Loop { "start tx_first 8" } else { "start" })?;
        let pair = Self { sh, driver, far: far_end, receiver: receiver.clone() };
        pair.each(Process::pause)?;
        Ok(pair)
    }

    fn each(&self, act: fn(&Process) -> Result<()>) -> Result<()> {
        act(&self.far.process)?;
        act(match &self.driver {
            Driver::Ours(process) => process,
            Driver::Dpdk(testpmd) => &testpmd.process,
        })
    }

    /// How many frames the kernel has put in the receiver's ring.
    fn delivered(&self) -> Result<u64> {
        let receiver = &self.receiver;
        let counters = cmd!(self.sh, "ethtool -S {receiver}").read()?;
        let (_, rest) = counters.split_once("rx_queue_0_xdp_redirect:").context("no counter")?;
        Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
    }
}

impl Contestant for Pair<'_> {
    fn turn(&mut self) -> Result<f64> {
        let (before, start) = (self.delivered()?, Instant::now());
        self.each(Process::resume)?;
        sleep(TURN);
        self.each(Process::pause)?;
        let (seconds, frames) = (start.elapsed().as_secs_f64(), self.delivered()? - before);
        ensure!(frames > 0, "no frame moved");
        Ok(frames as f64 / seconds)
    }
}

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    tools::need_root("cargo xtask bench xdp")?;
    tools::need(bench.sh, &[tools::IP, tools::ETHTOOL, tools::TESTPMD])?;
    for (work, label) in Work::ALL {
        let name = format!("AF_XDP {label}, 64 B, over DPDK's best");
        if !bench.wants(&name) {
            continue;
        }
        let _inside = Namespace::new()?.enter()?;
        let mut pairs = vec![("barewire".into(), Pair::start(bench, 0, work, None)?)];
        for settings @ (budget, burst) in DPDK_SETTINGS {
            let pair = Pair::start(bench, pairs.len(), work, Some(settings))?;
            pairs.push((format!("DPDK budget {budget}, burst {burst}"), pair));
        }
        report.add_ratio(&name, &race(pairs, bench.options.rounds)?, Goal::AtLeast(1.0), "pps")?;
    }
    Ok(())
}
