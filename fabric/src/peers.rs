//! The address vectors of all endpoints: a peer can be found by handle, by address or by index.

use barewire_queues::{Carver, Slab};
use barewire_transport::datagram::Route;

use crate::list::{Buckets, Link};
use crate::{Endpoint, Failure, Limits, Peer};

const BY_ROUTE: usize = 0;
const BY_INDEX: usize = 1;

/// All that an idle peer costs above its link.
pub struct PeerState {
    pub route: Route,
    pub endpoint: Endpoint,
    /// Its index in its endpoint's table, if the application inserted it.
    pub index: Link,
    next: [Link; 2],
}

pub struct Peers<'m> {
    pub slab: Slab<'m, PeerState>,
    chains: [Buckets<'m, Link>; 2],
    /// Keeps strangers from choosing addresses that share a bucket.
    seed: u64,
}

impl<'m> Peers<'m> {
    pub fn new(carver: &mut Carver<'m>, limits: &Limits, seed: u64) -> Self {
        let chains = [(); 2].map(|()| Buckets::new(carver, limits.peers));
        Self { slab: carver.slab(limits.peers), chains, seed }
    }

    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Result<&PeerState, Failure> {
        self.slab.get(peer.0).ok_or(Failure::Stale)
    }

    #[inline(always)]
    pub fn handle(&self, peer: u32) -> Peer {
        Peer(self.slab.key(peer))
    }

    pub fn by_route(&self, route: &Route) -> Option<u32> {
        self.chain(BY_ROUTE, route.hash(self.seed)).find(|&it| self.slab[it].route == *route)
    }

    pub fn by_index(&self, endpoint: Endpoint, index: u32) -> Option<u32> {
        self.chain(BY_INDEX, index_key(endpoint, index)).find(|&it| {
            self.slab[it].endpoint == endpoint && self.slab[it].index == Link::to(index)
        })
    }

    /// Adds a peer that is not there yet, with no index, unless the table is full.
    pub fn add(&mut self, endpoint: Endpoint, route: Route) -> Option<u32> {
        let state = PeerState { route, endpoint, index: Link::NONE, next: [Link::NONE; 2] };
        let peer = self.slab.insert(state).ok()?.index();
        self.link(BY_ROUTE, route.hash(self.seed), peer);
        Some(peer)
    }

    /// Gives `peer` the lowest free index, which is no less than `lowest`, unless it has one.
    pub fn number(&mut self, peer: u32, lowest: &mut u32) {
        let PeerState { endpoint, index: Link::NONE, .. } = self.slab[peer] else { return };
        while self.by_index(endpoint, *lowest).is_some() {
            *lowest += 1;
        }
        self.slab[peer].index = Link::to(*lowest);
        self.link(BY_INDEX, index_key(endpoint, *lowest), peer);
    }

    pub fn remove(&mut self, peer: u32, lowest: &mut u32) {
        let PeerState { route, endpoint, index, .. } = self.slab[peer];
        self.unlink(BY_ROUTE, route.hash(self.seed), peer);
        if let Some(index) = index.get() {
            self.unlink(BY_INDEX, index_key(endpoint, index), peer);
            *lowest = index.min(*lowest);
        }
        self.slab.remove(peer);
    }

    fn chain(&self, by: usize, key: u64) -> impl Iterator<Item = u32> {
        let first = self.chains[by].at(key).get();
        core::iter::successors(first, move |&peer| self.slab[peer].next[by].get())
    }

    fn link(&mut self, by: usize, key: u64, peer: u32) {
        self.slab[peer].next[by] = core::mem::replace(self.chains[by].at_mut(key), Link::to(peer));
    }

    fn unlink(&mut self, by: usize, key: u64, peer: u32) {
        let after = self.slab[peer].next[by];
        match self.chain(by, key).take_while(|&it| it != peer).last() {
            Some(before) => self.slab[before].next[by] = after,
            None => *self.chains[by].at_mut(key) = after,
        }
    }
}

fn index_key(endpoint: Endpoint, index: u32) -> u64 {
    u64::from(endpoint.0.index()) << 32 | u64::from(index)
}
