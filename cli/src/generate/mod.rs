//! `gen`: build and send UDP frames.

mod headers;

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::thread;
use std::time::Duration;

use barewire::{Arena, Burst, Counters, MacAddress, Port, PortSpec, Queue};
use clap::Args;

use self::headers::{End, Headers};
use crate::failure::{Failure, Result};
use crate::nic::{self, BurstSize};
use crate::traffic::{self, Job, Run};
use crate::values;

/// RFC 2544 sets 198.18.0.0/15 aside for benchmarks, and port 9 discards.
const TEST_SOURCE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const TEST_DESTINATION: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 18, 0, 2), 9);
const TEST_MAC: MacAddress = MacAddress::new([2, 0, 0, 0, 0, 2]);
const FIRST_SOURCE_PORT: u16 = 1024;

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
    /// The next hop's MAC address [default: 02:00:00:00:00:02]
    #[arg(long, value_name = "MAC")]
    to_mac: Option<MacAddress>,
    /// Take turns among this many UDP source ports
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::within(1..=65536))]
    flows: usize,
    #[command(flatten)]
    burst: BurstSize,
    #[command(flatten)]
    traffic: traffic::Options,
}

pub fn run(options: &Options) -> Result {
    let run = Run::new(&options.traffic)?;
    let arena = Arena::for_port(&options.port)?;
    let port = nic::open(&options.port, &arena)?;
    let flows = &flows(options, &port)?;
    let jobs = nic::queues(&port)?.into_iter().map(|queue| Generate {
        queue,
        burst: Burst::new(),
        burst_size: options.burst,
        frame_size: options.size,
        flows,
        next_flow: 0,
    });
    run.drive(&arena, vec![port], jobs.collect())
}

fn flows(options: &Options, port: &Port<'_>) -> Result<Vec<Headers>> {
    let (size, mtu) = (options.size, port.info().mtu);
    let longest = headers::ETHERNET_LEN + usize::from(mtu);
    if size > longest {
        return Err(Failure::usage(format_args!(
            "--size {size}: at mtu={mtu} a frame holds {} to {longest} bytes, without the FCS; \
             for more, add mtu={} to the port",
            headers::LEN,
            size - headers::ETHERNET_LEN
        )));
    }
    let source = match port.spec().ip() {
        Some((IpAddr::V4(ip), _)) => ip,
        _ => TEST_SOURCE,
    };
    let to = End {
        mac: options.to_mac.unwrap_or(TEST_MAC),
        address: options.to.unwrap_or(TEST_DESTINATION),
    };
    let flow = |index: usize| {
        let address = SocketAddrV4::new(source, FIRST_SOURCE_PORT.wrapping_add(index as u16));
        headers::build(End { mac: port.info().mac, address }, to, size)
    };
    Ok((0..options.flows).map(flow).collect())
}

/// It writes only headers. A fresh arena is zeroed, and no received frame is ever freed into this
/// one, so every payload is zeros.
struct Generate<'a, 'm> {
    queue: Queue<'m>,
    /// Frames that are built, and have yet to fit in the ring.
    burst: Burst<'m>,
    burst_size: BurstSize,
    frame_size: usize,
    flows: &'a [Headers],
    next_flow: usize,
}

impl Job for Generate<'_, '_> {
    #[inline]
    fn step(&mut self, most: usize) -> Result<usize> {
        let mut built = 0;
        if self.burst.is_empty() {
            self.burst = self.burst_size.at_most(most);
            built = self.queue.allocate_burst(&mut self.burst, self.frame_size);
            let (flows, mut flow) = (self.flows, self.next_flow);
            for frame in &mut self.burst {
                frame[..headers::LEN].copy_from_slice(&flows[flow]);
                flow = if flow + 1 == flows.len() { 0 } else { flow + 1 };
            }
            self.next_flow = flow;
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
        *self.queue.counters()
    }
}
