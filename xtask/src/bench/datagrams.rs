//! The datagram endpoint's rate over the raw frame rate, on the rig of [`packets`](super::packets).

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::Bench;
use super::packets::{Device, Pair, Work};
use super::pairing::race;
use super::process::Process;
use super::report::{Goal, Report};

/// Ethernet, IPv4 and UDP.
const HEADERS: usize = 42;
const KEYS: &str = "mac=02:00:00:00:00:01,ip=198.18.0.1/24";
const PEER: &str = "198.18.0.2:9";

/// A device whose frames are for the endpoint. In a loop it swaps their addresses and ports.
fn device(bench: &Bench<'_>, work: Work, size: usize) -> Result<Device> {
    let addresses =
        ["--eth-peer=0,02:00:00:00:00:01", "--tx-ip=198.18.0.2,198.18.0.1", "--tx-udp=9,9"];
    let mut device = Device::start(bench, work, size, &addresses)?;
    if work == Work::Loop {
        device.testpmd.run("set fwd 5tswap")?;
    }
    Ok(device)
}

fn endpoint(bench: &Bench<'_>, work: Work, size: usize) -> Result<Pair> {
    let mut device = device(bench, work, size)?;
    let port = format!("vhost-user:{},{KEYS}", device.socket());
    let mut command =
        Command::new(bench.program(if work == Work::Loop { "barewire" } else { "datagram_load" }));
    match work {
        Work::Transmit => command.args([&port, &(size - HEADERS).to_string(), PEER]),
        Work::Receive => command.args([&port, &(size - HEADERS).to_string()]),
        Work::Loop => command.args(["echo", "--service", "9", "--port", &port]),
    };
    if work == Work::Transmit {
        // In this mode it answers ARP.
        ["set fwd icmpecho", "start"].into_iter().try_for_each(|it| device.testpmd.run(it))?;
    }
    let program = Process::ready(&mut command, bench.cores[1])?;
    if work == Work::Transmit {
        sleep(Duration::from_millis(1200));
        ["stop", "set fwd rxonly"].into_iter().try_for_each(|it| device.testpmd.run(it))?;
    }
    device.begin()?;
    Pair::ours(device, program)
}

pub fn run(bench: &Bench<'_>, report: &mut Report) -> Result<()> {
    for (size, goal) in [(64, Goal::AtLeast(0.6)), (1500, Goal::None)] {
        for (work, label) in Work::ALL {
            let name = format!("datagram {label}, {size} B, over raw frames");
            if bench.wants(&name) {
                let raw = Pair::barewire(bench, device(bench, work, size)?, size)?;
                let pairs =
                    vec![("endpoint".into(), endpoint(bench, work, size)?), ("frames".into(), raw)];
                report.add_ratio(&name, &race(pairs, bench.options.rounds)?, goal, "pps")?;
            }
        }
    }
    Ok(())
}
