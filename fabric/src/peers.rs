//! The address vectors of all endpoints: a peer can be found by handle, by address or by index.
//!
//! An address has one entry, which outlasts the lives of the processes that have the address. When
//! another life comes, the entry gets a new *stamp*, so the handles that named the last one are known
//! to have ended. Unless it is a server's that the application inserted, it gets a new key too.

use barewire_net::datagram::Route;
use barewire_queues::{Bump, Slab};
use barewire_transport::admission::{Callee, Life, Secret};
use barewire_transport::link;

use crate::finder::{Finder, Search};
use crate::list::{Buckets, Link};
use crate::protocol::Connection;
use crate::{Address, Endpoint, Failure, Limits, Path, Peer};

const BY_ROUTE: usize = 0;
const BY_INDEX: usize = 1;

/// All that an idle peer costs above its link.
pub struct PeerState {
    pub route: Route,
    pub endpoint: Endpoint,
    /// Its index in its endpoint's table, if the application inserted it.
    pub index: Link,
    /// Its conversation, if it has been active lately.
    pub talk: Link,
    /// How many receives name it.
    pub directed: u32,
    pub connection: Connection,
    /// Its messages and accesses are taken. That outlasts a shutdown, since what it posted before
    /// may still be on its way.
    pub takes_traffic: bool,
    /// Which link has it, if the worker has a choice.
    pub path: Option<Path>,
    /// The life that it was last met as, or that its address names.
    pub life: Life,
    /// Counts its lives and its connections. It is never 0.
    stamp: u16,
    /// Why its last connection ended, until another opens.
    pub loss: Option<link::Failure>,
    pub status: Status,
    next: [Link; 2],
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Status: u8 {
        /// A link has a connection to it.
        const OPEN = 1 << 0;
        /// It has been lost, and nothing has been started with it since.
        const DEPARTED = 1 << 1;
        /// The link has been asked to check on it, since the table is crowded.
        const SUSPECTED = 1 << 2;
        /// The link is to call it, to see whether it has come back.
        const SOUGHT = 1 << 3;
        /// It has closed its endpoint, and only delivers what it had accepted.
        const CLOSING = 1 << 4;
        /// Its present stamp has been given to a connection.
        const USED = 1 << 5;
        /// The event of its end has yet to be read.
        const ENDING = 1 << 6;
    }
}

impl PeerState {
    /// Whether an operation on its handle `peer` can still reach the life that that names.
    #[inline(always)]
    pub fn answers_to(&self, peer: Peer) -> bool {
        let has_closed =
            || matches!(self.loss, Some(link::Failure::Closed | link::Failure::Abandoned));
        peer.stamp() == 0 || (peer.stamp() == self.stamp && !has_closed())
    }
}

pub struct Peers<'m> {
    pub slab: Slab<'m, PeerState>,
    /// For each entry, the secret of its address, and how many new keys it has had. Most have neither,
    /// so these cost no memory.
    secrets: &'m mut [Secret],
    renewals: &'m mut [u16],
    chains: [Buckets<'m, Link>; 2],
    by_endpoint: Finder<'m, PeerState>,
    /// Keeps strangers from choosing addresses that share a bucket.
    seed: u64,
    /// The peers that the link is to look at. An entry may outlast its peer, which does no harm.
    woken: &'m mut [u16],
    woken_len: usize,
    is_woken: &'m mut [bool],
}

impl<'m> Peers<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits, seed: u64) -> Self {
        let chains = [(); 2].map(|()| Buckets::new(bump, limits.peers));
        let (woken, is_woken) = (bump.zeroed(limits.peers), bump.zeroed(limits.peers));
        let by_endpoint = Finder::new(bump, limits.peers, |it: &PeerState| it.endpoint.to_bits());
        Self {
            slab: bump.slab(limits.peers),
            secrets: bump.zeroed(limits.peers),
            renewals: bump.zeroed(limits.peers),
            chains,
            by_endpoint,
            seed,
            woken,
            woken_len: 0,
            is_woken,
        }
    }

    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Result<&PeerState, Failure> {
        self.slab.get(peer.key()).ok_or(Failure::Stale)
    }

    /// As [`get`](Self::get), also for a handle from before the entry's key was renewed.
    #[cold]
    pub fn entry(&self, peer: Peer) -> Result<&PeerState, Failure> {
        let age = self.slab.age(peer.key());
        age.filter(|&age| age <= self.renewals[peer.index() as usize].into())
            .ok_or(Failure::Stale)?;
        Ok(&self.slab[peer.index()])
    }

    /// The handle that names any life of an entry.
    #[inline(always)]
    pub fn handle(&self, peer: u32) -> Peer {
        Peer::new(self.slab.key(peer), 0)
    }

    /// The handle that names its present life.
    pub fn stamped(&self, peer: u32) -> Peer {
        Peer::new(self.slab.key(peer), self.slab[peer].stamp)
    }

    /// Whether `peer` is a handle of an entry, and names no life that another has followed.
    #[inline(always)]
    pub fn is_current(&self, peer: Peer) -> bool {
        self.get(peer).is_ok_and(|it| peer.stamp() == 0 || peer.stamp() == it.stamp)
    }

    pub fn address(&self, peer: u32) -> Address {
        let mut address = Address::from(self.slab[peer].route.address());
        address.secret = self.secret(peer);
        address
    }

    pub fn secret(&self, peer: u32) -> Secret {
        self.secrets[peer as usize]
    }

    /// Gives an entry the secret of its address, or takes that away.
    pub fn set_secret(&mut self, peer: u32, secret: Secret) {
        if self.secret(peer) != secret {
            self.secrets[peer as usize] = secret;
        }
    }

    /// Whether the application inserted `peer` as a server, which any life may be.
    pub fn is_server(&self, peer: u32) -> bool {
        self.slab[peer].index != Link::NONE && self.secret(peer) == Secret::NONE
    }

    pub fn callee(&self, peer: u32) -> Callee {
        match self.slab.at(peer) {
            Some(state) if !self.is_server(peer) => {
                Callee { secret: self.secret(peer), life: state.life }
            }
            _ => Callee::default(),
        }
    }

    /// Ends the handles that name the present life of `peer`, and unless it has an index, all others.
    pub fn restamp(&mut self, peer: u32) {
        let state = &mut self.slab[peer];
        state.stamp = state.stamp.checked_add(1).unwrap_or(1);
        state.status.remove(Status::USED);
        if state.index == Link::NONE {
            self.slab.renew(peer);
            self.renewals[peer as usize] = self.renewals[peer as usize].saturating_add(1);
        }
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
    pub fn add(&mut self, endpoint: Endpoint, route: Route, connection: Connection) -> Option<u32> {
        let state = PeerState {
            route,
            endpoint,
            index: Link::NONE,
            talk: Link::NONE,
            directed: 0,
            connection,
            takes_traffic: connection == Connection::Implicit,
            path: None,
            life: Life::UNKNOWN,
            stamp: 1,
            loss: None,
            status: Status::empty(),
            next: [Link::NONE; 2],
        };
        let peer = self.slab.insert(state).ok()?.index();
        self.link(BY_ROUTE, route.hash(self.seed), peer);
        self.by_endpoint.note(&self.slab, peer);
        Some(peer)
    }

    /// Moves a peer that has no index to another endpoint.
    pub fn rehome(&mut self, peer: u32, endpoint: Endpoint) {
        self.slab[peer].endpoint = endpoint;
        self.by_endpoint.note(&self.slab, peer);
    }

    /// Starts a search for the peers of `endpoint`.
    pub fn of(&mut self, endpoint: Endpoint) -> Search {
        self.by_endpoint.search(&self.slab, endpoint.to_bits())
    }

    /// The next peer of that search.
    pub fn next(&mut self, search: &mut Search) -> Option<u32> {
        self.by_endpoint.next(&self.slab, search)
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

    /// Frees the index of `peer`, if it has one.
    pub fn unnumber(&mut self, peer: u32, lowest: &mut u32) {
        if let Some(index) = core::mem::replace(&mut self.slab[peer].index, Link::NONE).get() {
            self.unlink(BY_INDEX, index_key(self.slab[peer].endpoint, index), peer);
            *lowest = index.min(*lowest);
        }
    }

    pub fn remove(&mut self, peer: u32, lowest: &mut u32) {
        self.unnumber(peer, lowest);
        self.unlink(BY_ROUTE, self.slab[peer].route.hash(self.seed), peer);
        self.slab.remove(peer);
        self.set_secret(peer, Secret::NONE);
        if self.renewals[peer as usize] != 0 {
            self.renewals[peer as usize] = 0;
        }
    }

    /// Counts a receive that names `peer`, whose liveness matters from then on. Says whether it is the
    /// first, and the peer has been lost.
    #[inline(always)]
    pub fn direct(&mut self, peer: u32) -> bool {
        let state = &mut self.slab[peer];
        state.directed += 1;
        // ShmLink memory looks at each of its peers without being told.
        state.directed == 1 && state.path != Some(Path::SharedMemory) && {
            self.wake(peer);
            self.slab[peer].loss.is_some()
        }
    }

    /// Has the link look at `peer` in the next poll.
    #[inline]
    pub fn wake(&mut self, peer: u32) {
        if !core::mem::replace(&mut self.is_woken[peer as usize], true) {
            self.woken[self.woken_len] = peer as u16;
            self.woken_len += 1;
        }
    }

    #[inline(always)]
    pub const fn has_woken(&self) -> bool {
        self.woken_len > 0
    }

    #[inline(always)]
    pub fn next_woken(&mut self) -> Option<u32> {
        self.woken_len = self.woken_len.checked_sub(1)?;
        let peer = self.woken[self.woken_len];
        self.is_woken[usize::from(peer)] = false;
        Some(peer.into())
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
