//! Nodes that run the reliable protocol alone, on the simulated network.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Index, IndexMut};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use barewire_hal_core::{Clock, Instant};
use barewire_transport::link::Lane;
use barewire_transport::reliable::Config;

use super::net::{Faults, Host, Links, Net, Packet};
use crate::stream::{Node, Partner};

const SERVICE: u16 = 7000;
/// The time from one poll of a node to its next, at the least.
const POLL: Duration = Duration::from_micros(1);

/// How much a sender on a [`path`] jitters, in the times that a packet takes.
const JITTER_PACKETS: u64 = 4;

/// Where node `number` is.
pub fn address(number: usize) -> SocketAddr {
    (Ipv4Addr::from(0x0a00_0001 + number as u32), SERVICE).into()
}

/// Nodes by number. Each is polled as one that sleeps would be: when a packet has come, or at its
/// link's deadline.
pub struct Cluster {
    /// The network between them.
    pub net: Net,
    /// The nodes that are not polled.
    pub paused: Vec<usize>,
    nodes: Vec<Option<Node<Host>>>,
    starts: u64,
}

impl Cluster {
    /// `count` nodes with default limits and an MTU of 1500.
    pub fn new(seed: u64, links: Links, count: usize) -> Self {
        Self::with(seed, links, count, &Config::default())
    }

    /// `count` nodes with an MTU of 1500.
    pub fn with(seed: u64, links: Links, count: usize, config: &Config) -> Self {
        let nodes = (0..count).map(|_| None).collect();
        let mut cluster =
            Self { net: Net::new(seed, links), paused: Vec::new(), nodes, starts: seed << 16 };
        (0..count).for_each(|number| cluster.restart(number, 1500, config));
        cluster
    }

    /// Ends a node without a word.
    pub fn kill(&mut self, number: usize) {
        self.nodes[number] = None;
    }

    /// Kills a node, and starts another at its address.
    pub fn restart(&mut self, number: usize, mtu: u16, config: &Config) {
        self.kill(number);
        self.starts += 1;
        let host = self.net.host(address(number).ip(), mtu);
        self.nodes[number] =
            Some(Node::new(host, SERVICE, &Config { seed: self.starts.into(), ..*config }));
    }

    /// Has `from` send `bytes` more on a lane to `to`.
    pub fn send(&mut self, from: usize, to: usize, lane: Lane, bytes: u64) {
        let now = self.net.now();
        self[from].send(address(to), lane, bytes, now);
    }

    /// What `node` knows of `other`.
    pub fn view(&mut self, node: usize, other: usize) -> &mut Partner {
        self[node].partner(address(other))
    }

    /// The bytes that `node` has had from `other`, on both lanes.
    pub fn received(&mut self, node: usize, other: usize) -> u64 {
        self.view(node, other).lanes.iter().map(|lane| lane.received).sum()
    }

    /// Keeps a copy of every packet that is sent from now on.
    pub fn record(&self) -> Arc<Mutex<Vec<Packet>>> {
        let packets = Arc::new(Mutex::new(Vec::new()));
        let tape = Arc::clone(&packets);
        self.net.set_filter(move |packet| {
            tape.lock().unwrap().push(packet.clone());
            true
        });
        packets
    }

    /// Runs until `is_met`, or for `limit`, and says which.
    pub fn run_until(
        &mut self,
        limit: Duration,
        mut is_met: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        let end = self.net.now() + limit;
        while !is_met(self) {
            let now = self.net.now();
            if now >= end {
                return false;
            }
            let mut next = end;
            for (number, node) in self.nodes.iter_mut().enumerate() {
                let Some(node) = node.as_mut().filter(|_| !self.paused.contains(&number)) else {
                    continue;
                };
                let has_arrivals = || self.net.has_arrivals(address(number).ip());
                let due = |node: &Node<Host>| {
                    if has_arrivals() { Some(now) } else { node.link.deadline() }
                };
                if due(node).is_some_and(|due| due <= now) {
                    node.poll(now);
                }
                next = next.min(due(node).unwrap_or(end));
            }
            let next = next.min(self.net.next_event().unwrap_or(Instant(u64::MAX)));
            // The clock stays where the condition came true.
            if !is_met(self) {
                self.net.advance_to(next.max(now + POLL));
            }
        }
        true
    }

    /// Lets `span` pass.
    pub fn run_for(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// Runs until nothing is unacknowledged, and says how long that took.
    ///
    /// # Panics
    ///
    /// If it takes over ten minutes, or 300,000 packets.
    #[track_caller]
    pub fn finish(&mut self) -> Duration {
        let start = self.net.now();
        let is_done = |it: &mut Self| it.nodes.iter().flatten().all(Node::is_done);
        let most = self.net.tally().sent + 300_000;
        self.run_until(Duration::from_secs(600), |it| is_done(it) || it.net.tally().sent > most);
        assert!(
            is_done(self),
            "stuck at {:?}, after {:?}",
            self.net.now() - start,
            self.net.tally()
        );
        self.net.now() - start
    }

    /// Runs until every link is idle, and checks that its pools are whole.
    #[track_caller]
    pub fn settle(&mut self) {
        let is_idle = |it: &mut Self| it.nodes.iter().flatten().all(|node| node.link.is_idle());
        assert!(self.run_until(Duration::from_secs(600), is_idle), "a link never goes idle");
        for statistics in self.nodes.iter().flatten().map(|node| node.link.statistics()) {
            assert_eq!((statistics.in_flight, statistics.held), (0, 0));
        }
    }

    /// The bits a second that each other node gets to node 0, when all send as fast as they can:
    /// over `span`, after as long again to warm up.
    pub fn rates_into_first(&mut self, span: Duration) -> Vec<f64> {
        let senders = 1..self.nodes.len();
        senders.clone().for_each(|sender| self.send(sender, 0, Lane::Request, 1 << 40));
        let [before, after] = [(); 2].map(|()| {
            self.run_for(span);
            senders.clone().map(|sender| self.received(0, sender)).collect::<Vec<_>>()
        });
        let rate = |(before, after): (u64, u64)| (after - before) as f64 * 8.0 / span.as_secs_f64();
        before.into_iter().zip(after).map(rate).collect()
    }
}

impl Index<usize> for Cluster {
    type Output = Node<Host>;

    fn index(&self, number: usize) -> &Node<Host> {
        self.nodes[number].as_ref().expect("the node was killed")
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, number: usize) -> &mut Node<Host> {
        self.nodes[number].as_mut().expect("the node was killed")
    }
}

/// The bits a second of one stream on the default links, with the chance `loss` each way.
pub fn streaming_rate(seed: u64, loss: f64) -> f64 {
    let mut cluster = Cluster::new(seed, Links::default(), 2);
    cluster.net.set_faults(Faults { loss, ..Faults::default() });
    cluster.rates_into_first(Duration::from_millis(10))[0]
}

/// How `senders` share one receiver's link: their goodput over its rate, and Jain's fairness.
pub fn incast(seed: u64, links: Links, senders: usize) -> (f64, f64) {
    let rates = Cluster::new(seed, links, senders + 1).rates_into_first(Duration::from_millis(15));
    let (sum, squares) =
        rates.iter().fold((0.0, 0.0), |(sum, squares), it| (sum + it, squares + it * it));
    (sum / links.bits_per_second as f64, sum * sum / (senders as f64 * squares))
}

/// A bottleneck of `megabits` a second and a round trip of `rtt`, whose switch holds `buffer` times what the
/// path itself does.
pub fn path(megabits: u64, rtt: Duration, buffer: f64) -> Links {
    let bytes = megabits as f64 * 1e6 / 8.0 * rtt.as_secs_f64();
    let (bits_per_second, switch_buffer) = (megabits * 1_000_000, (bytes * buffer) as usize);
    let jitter = Duration::from_nanos(JITTER_PACKETS * 1500 * 8000 / megabits);
    Links { bits_per_second, speedup: 4, delay: rtt / 2, jitter, switch_buffer, ..Links::default() }
}

/// `count` nodes that have the memory for the largest window.
pub fn roomy(seed: u64, links: Links, count: usize) -> Cluster {
    let config =
        Config { packets_in_flight: 1 << 16, reorder_bytes: 160 << 20, ..Config::default() };
    Cluster::with(seed, links, count, &config)
}

/// The goodput of one stream over the rate of `links`, in the second `round_trips`.
pub fn lone_share(seed: u64, links: Links, round_trips: u32) -> f64 {
    roomy(seed, links, 2).rates_into_first(2 * links.delay * round_trips)[0]
        / links.bits_per_second as f64
}

/// The goodput of one stream over that of a CUBIC flow at the same switch, in the second `round_trips`.
pub fn share_beside_cubic(seed: u64, links: Links, round_trips: u32) -> f64 {
    let (mut cluster, span) = (roomy(seed, links, 2), 2 * links.delay * round_trips);
    cluster.net.start_rival(address(0).ip());
    cluster.send(1, 0, Lane::Request, 1 << 40);
    let [before, after] = [(); 2].map(|()| {
        cluster.run_for(span);
        [cluster.received(0, 1), cluster.net.rival_bytes()]
    });
    (after[0] - before[0]) as f64 / (after[1] - before[1]) as f64
}
