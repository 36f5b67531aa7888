//! Peers that came to us, and that the application never inserted.
//!
//! Their entries last until the table gets crowded. Then those that have gone are removed, and the
//! link is asked to check on the rest, since a client that was killed while idle says nothing.

use core::time::Duration;

use barewire_hal_core::Instant;
use barewire_net::datagram::Route;

use crate::engine::Engine;
use crate::list::Link;
use crate::peers::{PeerState, Status};

/// How many entries one poll looks at.
const STRIDE: usize = 16;

pub struct Crowd {
    /// How long it takes to find that a peer is dead, and then some.
    patience: Duration,
    is_new: bool,
    until: Option<Instant>,
    hand: u32,
}

impl Crowd {
    pub fn new(silence_limit: Duration) -> Self {
        Self { patience: silence_limit.saturating_mul(2), is_new: false, until: None, hand: 0 }
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.is_new || self.until.is_some()
    }

    pub fn suspects(&self, peer: &PeerState) -> bool {
        self.is_crowded() && peer.index == Link::NONE && peer.path.is_some()
    }
}

impl Engine<'_> {
    pub fn admit_stranger(&mut self, route: &Route) -> Option<u32> {
        if let Some(peer) = self.peers.by_route(route) {
            self.peers.slab[peer].status.remove(Status::DEPARTED);
            return Some(peer);
        }
        let endpoint = self.endpoints.on(route.socket())?;
        let peer = self.add_peer(endpoint, *route);
        self.crowd.is_new |= self.peers.slab.room() <= self.peers.slab.capacity() / 8;
        peer
    }

    /// Looks at a few entries of a crowded table, and gives the first that can be removed.
    pub fn thin_crowd(&mut self, now: Instant) -> Option<u32> {
        let (crowd, slab) = (&mut self.crowd, &self.peers.slab);
        if core::mem::take(&mut crowd.is_new) {
            crowd.until = Some(now + crowd.patience);
        }
        crowd.until.take_if(|until| *until < now || slab.room() > slab.capacity() / 2);
        for _ in 0..STRIDE.min(slab.indices().len()) {
            self.crowd.hand = (self.crowd.hand + 1) % self.peers.slab.indices().end;
            let peer = self.crowd.hand;
            match self.peers.slab.at_mut(peer).filter(|it| it.index == Link::NONE) {
                Some(PeerState { status, directed: 0, .. })
                    if status.contains(Status::DEPARTED) && !status.contains(Status::ENDING) =>
                {
                    return Some(peer);
                }
                Some(state) if !state.status.contains(Status::SUSPECTED) => {
                    state.status.insert(Status::SUSPECTED);
                    self.peers.wake(peer);
                }
                _ => {}
            }
        }
        None
    }
}
