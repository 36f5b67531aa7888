//! Frame rates over vhost-user. One testpmd is the device, on one core, and counts the frames; the
//! driver under test is on the other.

use std::process::Command;
use std::thread::sleep;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::Bench;
use super::pairing::{Contestant, TURN, WARM_UP, race};
use super::process::Process;
use super::report::{Goal, Report};
use super::testpmd::Testpmd;
use crate::tools;

/// DPDK's three fastest paths. Each runs with each ring size.
const DPDK_PATHS: [(&str, &str); 3] =
    [("split", ""), ("packed", ",packed_vq=1"), ("vectorised", ",packed_vq=1,vectorized=1")];
const DPDK_RINGS: [u16; 3] = [256, 512, 1024];

/// What the driver under test does.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Transmit,
    Receive,
    /// It sends back what it receives, and so does the device, with 256 frames going round.
    Loop,
}

impl Work {
    pub const ALL: [(Self, &str); 3] =
        [(Self::Transmit, "transmit"), (Self::Receive, "receive"), (Self::Loop, "loop")];

    /// testpmd's forwarding mode for this work.
    fn mode(self) -> &'static str {
        match self {
            Self::Transmit => "txonly",
            Self::Receive => "rxonly",
            Self::Loop => "io",
        }
    }

    fn counterpart(self) -> Self {
        match self {
            Self::Transmit => Self::Receive,
            Self::Receive => Self::Transmit,
            Self::Loop => Self::Loop,
        }
    }

    fn options(self, size: usize) -> Vec<String> {
        vec![format!("--forward-mode={}", self.mode()), format!("--txpkts={size}")]
    }
}

/// A vhost-user back end that does the other half of some work.
pub struct Device {
    pub testpmd: Testpmd,
    work: Work,
    directory: TempDir,
}

impl Device {
    /// `extra` is more of testpmd's options.
    pub fn start(bench: &Bench<'_>, work: Work, size: usize, extra: &[&str]) -> Result<Self> {
        tools::need(bench.sh, &[tools::TESTPMD])?;
        let directory = TempDir::new()?;
        let vdev = format!("net_vhost0,iface={}/socket,queues=1", directory.path().display());
        let mut options = work.counterpart().options(size);
        options.extend(extra.iter().map(ToString::to_string));
        Ok(Self { testpmd: Testpmd::start(bench.cores[0], &[vdev], &options)?, work, directory })
    }

    pub fn socket(&self) -> String {
        format!("{}/socket", self.directory.path().display())
    }

    /// Starts forwarding, once a driver has connected.
    pub fn begin(&mut self) -> Result<()> {
        self.testpmd.run(if self.work == Work::Loop { "start tx_first 8" } else { "start" })
    }
}

/// A driver and its device, paused between turns.
pub struct Pair {
    // The driver goes first, or it would see its device vanish.
    driver: Driver,
    device: Device,
}

enum Driver {
    Ours(Process),
    Dpdk(Testpmd),
}

impl Pair {
    /// Takes over a device that has begun, and one of our programs that is connected to it.
    pub fn ours(device: Device, driver: Process) -> Result<Self> {
        Self { driver: Driver::Ours(driver), device }.paused()
    }

    /// The `barewire` command for `work`.
    pub fn barewire(bench: &Bench<'_>, mut device: Device, size: usize) -> Result<Self> {
        let mut command = Command::new(bench.program("barewire"));
        match device.work {
            Work::Transmit => command.args(["gen", "--size", &size.to_string()]),
            Work::Receive => command.arg("sink"),
            Work::Loop => command.args(["fwd", "--mode", "io"]),
        };
        command.arg("--port").arg(format!("vhost-user:{}", device.socket()));
        let driver = Process::ready(&mut command, bench.cores[1])?;
        device.begin()?;
        Self::ours(device, driver)
    }

    fn dpdk(
        bench: &Bench<'_>,
        mut device: Device,
        size: usize,
        ring: u16,
        path: &str,
    ) -> Result<Self> {
        let vdev = format!(
            "net_virtio_user0,path={},queue_size={ring},mrg_rxbuf=0,in_order=1{path}",
            device.socket()
        );
        let mut options = device.work.options(size);
        options.extend([format!("--rxd={ring}"), format!("--txd={ring}")]);
        let mut driver = Testpmd::start(bench.cores[1], &[vdev], &options)?;
        driver.run("start")?;
        device.begin()?;
        Self { driver: Driver::Dpdk(driver), device }.paused()
    }

    fn paused(self) -> Result<Self> {
        self.processes().into_iter().try_for_each(Process::pause)?;
        Ok(self)
    }

    /// The device, then the driver. The device stops first and starts last, so that it never drops
    /// a looping frame for want of a buffer.
    fn processes(&self) -> [&Process; 2] {
        let driver = match &self.driver {
            Driver::Ours(process) => process,
            Driver::Dpdk(testpmd) => &testpmd.process,
        };
        [&self.device.testpmd.process, driver]
    }
}

impl Contestant for Pair {
    fn turn(&mut self) -> Result<f64> {
        self.processes().into_iter().rev().try_for_each(Process::resume)?;
        sleep(WARM_UP);
        self.device.testpmd.rates()?;
        sleep(TURN);
        let rates = self.device.testpmd.rates()?;
        self.processes().into_iter().try_for_each(Process::pause)?;
        let rate = if self.device.work == Work::Receive { rates.sent } else { rates.received };
        ensure!(rate > 0.0, "no frame moved");
        Ok(rate)
    }
}

pub fn virtio(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    for (size, goal) in [(64, Goal::AtLeast(1.0)), (1500, Goal::None)] {
        for (work, label) in Work::ALL {
            let name = format!("virtio {label}, {size} B, over DPDK's best");
            if !bench.wants(&name) {
                continue;
            }
            let device = || Device::start(bench, work, size, &[]);
            let mut pairs = vec![("barewire".into(), Pair::barewire(bench, device()?, size)?)];
            for ((label, path), ring) in
                DPDK_PATHS.into_iter().flat_map(|it| DPDK_RINGS.map(|ring| (it, ring)))
            {
                pairs.push((
                    format!("DPDK {label}/{ring}"),
                    Pair::dpdk(bench, device()?, size, ring, path)?,
                ));
            }
            report.add_ratio(&name, &race(pairs, bench.options.rounds)?, goal, "pps")?;
        }
    }
    Ok(())
}
