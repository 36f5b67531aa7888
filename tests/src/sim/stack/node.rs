//! One machine, and the application that runs on it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::ops::Range;

use barewire::fabric::{
    Access, Address, Buffer, Claim, CompletionQueue, Count, Counter, Endpoint, EndpointOptions,
    Operation, Peer, Region, Statistics, Worker,
};
use barewire_hal_core::Instant;

use super::memory::{Memory, pristine};
use super::scenario::Scenario;
use crate::sim::net::Net;
use crate::sim::process::Process;

/// Every life of a node has the same address.
const SERVICE: u16 = 7000;

/// The operations that take a slot of the limit on sends.
pub const TRANSMITS: [Operation; 6] = {
    use Operation::*;
    [Send, Flush, Write, Read, Atomic, FetchAtomic]
};

pub fn ip(node: usize) -> IpAddr {
    [10, 0, 0, node as u8 + 1].into()
}

/// The region of a multi-receive, and the place of each message that it has got whole.
pub type Inbox = (Region, Vec<Option<Range<usize>>>);

/// One life of a node. It lasts past its death, until the next begins.
pub struct Node {
    /// Its number among the lives of all nodes.
    pub life: usize,
    pub process: Option<Process<'static>>,
    pub queue: CompletionQueue<'static>,
    pub endpoint: Endpoint,
    /// One for each node, itself included.
    pub peers: Vec<Peer>,
    /// How many packets had been sent when it started.
    pub born_at: usize,
    /// The nodes that have ended during this life.
    pub mourned: BTreeSet<usize>,
    /// Those of them that it may still have a connection to the ended life of.
    pub suspects: BTreeSet<usize>,
    /// The peers of the messages that it has received, each with its node and its life.
    pub askers: Vec<(Peer, usize, usize)>,
    /// Claims that it has not redeemed, each with the context that its receive will have.
    pub claims: VecDeque<(usize, Claim)>,
    pub inboxes: BTreeMap<usize, Inbox>,
    pub cancelled: BTreeSet<usize>,
    /// How many transmits it has had accepted, and how many it has seen fail.
    pub transmits: u64,
    pub failures: u64,
    /// It has closed its endpoint, so that any operation may be cancelled.
    pub is_closed: bool,
    /// Its closed endpoint still delivers.
    pub is_lingering: bool,
    /// It has called its worker since the last poll.
    pub is_stirred: bool,
    pub polls_from: Instant,
    pub reads_from: Instant,
    counter: Counter,
    pub window: Region,
}

impl Node {
    pub fn start(
        node: usize,
        net: &Net,
        scenario: &Scenario,
        memory: &mut Memory,
        seed: u64,
    ) -> Self {
        let mut process =
            Process::start(net, ip(node), scenario.mtus[node], &scenario.plan, seed.into());
        let (worker, life) = (&mut process.worker, memory.next_life());
        let (queue, counter) =
            (worker.completion_queue(scenario.completions).unwrap(), worker.counter().unwrap());
        let options = EndpointOptions::reliable(&queue).service(SERVICE);
        let options = TRANSMITS.into_iter().fold(options, |options, it| options.count(it, counter));
        let endpoint = worker.endpoint(options).unwrap();
        let insert = |node| worker.insert(endpoint, Address::new(ip(node), SERVICE)).unwrap();
        let peers = (0..scenario.mtus.len()).map(insert).collect();
        let window =
            worker.register(Buffer::from(pristine(life)), Access::ReadWrite).post().unwrap();
        memory.open_window(worker.key(window).unwrap());
        Self {
            life,
            process: Some(process),
            queue,
            endpoint,
            peers,
            born_at: 0,
            mourned: BTreeSet::new(),
            suspects: BTreeSet::new(),
            askers: Vec::new(),
            claims: VecDeque::new(),
            inboxes: BTreeMap::new(),
            cancelled: BTreeSet::new(),
            transmits: 0,
            failures: 0,
            is_closed: false,
            is_lingering: false,
            is_stirred: true,
            polls_from: Instant(0),
            reads_from: Instant(0),
            counter,
            window,
        }
    }

    /// Whether it is alive, and has its endpoint.
    pub fn is_open(&self) -> bool {
        self.process.is_some() && !self.is_closed
    }

    pub fn worker(&mut self) -> &mut Worker<'static> {
        self.is_stirred = true;
        &mut self.process.as_mut().expect("the node is alive").worker
    }

    /// The bytes that peers reach, unless it is dead.
    pub fn bytes(&self) -> Option<&[u8]> {
        Some(self.process.as_ref()?.worker.region(self.window).unwrap())
    }

    /// How many of its transmits have ended, by its worker's counter.
    pub fn count(&self) -> Count {
        self.process.as_ref().expect("the node is alive").worker.count(self.counter).unwrap()
    }

    pub fn statistics(&self) -> Statistics {
        self.process.as_ref().expect("the node is alive").worker.statistics()
    }

    pub fn node_of(&self, peer: Peer) -> usize {
        self.peers.iter().position(|&it| it == peer).expect("a completion names a peer")
    }

    /// When it next has something to do. Its completions are read when it runs.
    pub fn runs_at(&self, now: Instant) -> Option<Instant> {
        let wakes_at = self.process.as_ref()?.wakes_at();
        let reads_at = (self.reads_from > Instant(0)).then_some(self.reads_from);
        let due =
            [wakes_at, reads_at, self.is_stirred.then_some(now)].into_iter().flatten().min()?;
        Some(due.max(self.polls_from))
    }
}
