//! The UDP frames that `gen` builds.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use barewire::{Burst, Port, Queue};

use super::headers::{self, End, Headers};
use super::{Options, Source, TEST_MAC, arp, mtu_advice};
use crate::failure::{Failure, Result};

/// RFC 2544 sets 198.18.0.0/15 aside for benchmarks, and port 9 discards.
const TEST_SOURCE: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const TEST_DESTINATION: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 18, 0, 2), 9);
const FIRST_SOURCE_PORT: u16 = 1024;

/// It writes only headers. Every payload is zeros, because a fresh arena is, and because nothing is
/// received once ARP has wiped what it heard.
#[derive(Clone)]
pub struct Flows {
    headers: Vec<Headers>,
    next: usize,
    size: usize,
}

impl Flows {
    pub fn new(options: &Options, port: &Port<'_>, queues: &mut [Queue<'_>]) -> Result<Self> {
        let (size, mtu) = (options.size, port.info().mtu);
        let longest = headers::ETHERNET_LEN + usize::from(mtu);
        if size > longest {
            return Err(Failure::usage(format_args!(
                "--size {size}: at mtu={mtu} a frame holds {} to {longest} bytes, without the FCS{}",
                headers::LEN,
                mtu_advice(port, size - headers::ETHERNET_LEN)
            )));
        }
        let mac = match (options.to_mac, options.to) {
            (Some(mac), _) => mac,
            (None, Some(to)) => arp::next_hop(port, queues, *to.ip())?,
            (None, None) => TEST_MAC,
        };
        let to = End { mac, address: options.to.unwrap_or(TEST_DESTINATION) };
        let source = match port.spec().ip() {
            Some((IpAddr::V4(ip), _)) => ip,
            _ => TEST_SOURCE,
        };
        let flow = |index: usize| {
            let address = SocketAddrV4::new(source, FIRST_SOURCE_PORT.wrapping_add(index as u16));
            headers::build(End { mac: port.info().mac, address }, to, size)
        };
        Ok(Self { headers: (0..options.flows).map(flow).collect(), next: 0, size })
    }
}

impl Source for Flows {
    #[inline]
    fn fill<'m>(&mut self, queue: &mut Queue<'m>, burst: &mut Burst<'m>) -> Result {
        queue.allocate_burst(burst, self.size);
        let (flows, mut next) = (&self.headers[..], self.next);
        for frame in burst {
            frame[..headers::LEN].copy_from_slice(&flows[next]);
            next = if next + 1 == flows.len() { 0 } else { next + 1 };
        }
        self.next = next;
        Ok(())
    }
}
