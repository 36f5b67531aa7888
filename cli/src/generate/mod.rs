//! `gen`: build and send UDP frames, or replay a capture.

mod arp;
mod flows;
mod headers;
mod replay;
#[cfg(test)]
mod tests;

use std::net::SocketAddrV4;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use barewire::{Arena, Burst, Counters, MacAddress, Port, PortSpec, Queue};
use clap::Args;

use self::flows::Flows;
use self::replay::Replay;
use crate::capture::Capture;
use crate::failure::{Failure, Result};
use crate::nic::{self, BurstSize};
use crate::traffic::{self, Job, Run};
use crate::values;

/// Where frames go when nothing names a destination.
const TEST_MAC: MacAddress = MacAddress::new([2, 0, 0, 0, 0, 2]);

#[derive(Args)]
pub struct Options {
    /// The port to send on
    #[arg(long)]
    port: PortSpec,
    /// The bytes in each frame, without the FCS
    #[arg(long, default_value = "64", value_parser = values::within(headers::LEN..=65535))]
    size: usize,
    /// Where to send [default: 198.18.0.2:9]
    #[arg(long, value_name = "IP:SERVICE", value_parser = values::ipv4_service)]
    to: Option<SocketAddrV4>,
    /// The next hop's MAC address; with --pcap, for packets that were captured without one [default: found by ARP with --to, and else 02:00:00:00:00:02]
    #[arg(long, value_name = "MAC")]
    to_mac: Option<MacAddress>,
    /// Take turns among this many UDP source ports
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::within(1..=65536))]
    flows: usize,
    /// Replay this pcap or pcapng file, gzipped or not: once, or round and round with --count or --seconds
    #[arg(long, value_name = "FILE", conflicts_with_all = ["size", "to", "flows"])]
    pcap: Option<PathBuf>,
    /// Leave out and count the capture's packets that are too long for the MTU
    #[arg(long, requires = "pcap")]
    skip_oversize: bool,
    #[command(flatten)]
    burst: BurstSize,
    #[command(flatten)]
    traffic: traffic::Options,
}

pub fn run(options: &Options) -> Result {
    options.pcap.as_ref().map_or_else(|| build(options), |path| replay(options, path))
}

fn build(options: &Options) -> Result {
    let run = Run::new(&options.traffic)?;
    let arena = Arena::for_port(&options.port)?;
    let port = nic::open(&options.port, &arena)?;
    let mut queues = nic::queues(&port)?;
    let flows = Flows::new(options, &port, &mut queues)?;
    let jobs = queues.into_iter().map(|queue| Sender::new(queue, flows.clone(), options.burst));
    run.drive(&nic::describe(&port, &arena), vec![port], jobs.collect())
}

fn replay(options: &Options, path: &Path) -> Result {
    let capture = Capture::open(path, options.port.vlan().is_some())?;
    if options.to_mac.is_some() && !capture.survey().lacks_headers {
        return Err(Failure::usage(format_args!(
            "--to-mac: every packet of {} has an Ethernet header, which --pcap sends unchanged",
            path.display()
        )));
    }
    let mut run = Run::new(&options.traffic)?;
    run.count_other_link_type(capture.survey().other_link_packets());
    let arena = Arena::for_port(&options.port)?;
    let port = nic::open(&options.port, &arena)?;
    // One queue keeps the packets in order.
    let mut queue = port.queue(0)?;
    let replay = Replay::new(capture, options, &port, &mut queue)?;
    run.count_by_default(replay.frames());
    let job = Sender::new(queue, replay, options.burst);
    run.drive(&nic::describe(&port, &arena), vec![port], vec![job])
}

/// The end of a message about a payload that is too long. It is empty if no port takes `mtu`.
fn mtu_advice(port: &Port<'_>, mtu: usize) -> String {
    let is_valid = format!("{},mtu={mtu}", port.spec().kind()).parse::<PortSpec>().is_ok();
    if is_valid {
        format!("; mtu={mtu} on the port makes room, if its device and link allow that")
    } else {
        String::new()
    }
}

/// Where frames come from.
trait Source: Send {
    /// Fills the empty `burst` with the next frames, or with fewer if the pool is short.
    fn fill<'m>(&mut self, queue: &mut Queue<'m>, burst: &mut Burst<'m>) -> Result;
}

struct Sender<'m, S> {
    queue: Queue<'m>,
    source: S,
    /// Frames that are built, and have yet to fit in the ring.
    burst: Burst<'m>,
    size: BurstSize,
    /// What ARP sent, which is no part of the run.
    before: Counters,
}

impl<'m, S> Sender<'m, S> {
    fn new(queue: Queue<'m>, source: S, size: BurstSize) -> Self {
        Self { before: *queue.counters(), queue, source, burst: Burst::new(), size }
    }
}

impl<S: Source> Job for Sender<'_, S> {
    #[inline]
    fn step(&mut self, most: usize) -> Result<usize> {
        let mut built = 0;
        if self.burst.is_empty() {
            self.burst = self.size.at_most(most);
            self.source.fill(&mut self.queue, &mut self.burst)?;
            built = self.burst.len();
        }
        self.queue.send(&mut self.burst)?;
        Ok(built)
    }

    fn wait(&mut self, _: Duration) -> Result {
        thread::sleep(traffic::FULL_RING_NAP);
        Ok(())
    }

    fn flush(&mut self) -> Result<usize> {
        nic::flush(&mut self.queue, &mut self.burst)
    }

    fn counters(&self) -> Counters {
        let mut counters = *self.queue.counters();
        counters.tx_packets -= self.before.tx_packets;
        counters.tx_bytes -= self.before.tx_bytes;
        (counters.rx_packets, counters.rx_bytes) = (0, 0);
        counters
    }
}
