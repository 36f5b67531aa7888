//! The events of connections, and of peers that are lost.

use barewire_queues::list::{Fifo, Link};
use barewire_queues::{Bump, Id, Slab, queued};
use barewire_transport::link::MIN_ROOM;

use crate::ids::PeerId;
use crate::record::PREFIX;
use crate::{Endpoint, Failure, Limits, Peer};

/// What one record surely holds.
const MAX_DATA: usize = MIN_ROOM - PREFIX;

/// What has become of a connection, or of a peer of an endpoint that reports losses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionEventKind {
    /// The peer asks to connect. Accept it, or reject it.
    Requested,
    /// It is open.
    Connected,
    /// The peer rejected it, was not listening, or had a full backlog.
    Rejected,
    /// The peer shut it down or closed its endpoint, and all that it had sent has come.
    Shutdown,
    /// It ended, or never opened, for this reason.
    Failed(Failure),
}

/// An entry of a worker's event queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionEvent {
    kind: ConnectionEventKind,
    peer: Peer,
    endpoint: Endpoint,
    data: heapless::Vec<u8, MAX_DATA, u8>,
}

impl ConnectionEvent {
    /// The most bytes of data that a connect, an accept or a reject carries.
    #[doc(alias = "MAX_DATA")]
    pub const MOST_DATA: usize = MAX_DATA;

    /// What happened.
    pub const fn kind(&self) -> ConnectionEventKind {
        self.kind
    }

    /// The other end.
    pub const fn peer(&self) -> Peer {
        self.peer
    }

    /// This end. For a request, it is the listener.
    pub const fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// What the peer sent with its connect, accept or reject.
    pub fn data(&self) -> &[u8] {
        &self.data
    }
}

struct Queued(ConnectionEvent, Link);

queued!(Queued, u32, 0, 1);

/// An event without its data.
type Headline = (ConnectionEventKind, Peer, Endpoint);

/// It never overruns: a peer is held back while it is full, and each peer has a place of its own for
/// the event of its end.
pub struct Events<'m> {
    queued: Slab<'m, Queued>,
    order: Fifo,
    endings: Slab<'m, Headline>,
    /// For each peer, the index of its ending plus one, or zero.
    ending_of: &'m mut [u16],
    /// Where to look for the next ending.
    hand: u32,
}

impl<'m> Events<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        Self {
            queued: bump.slab(limits.events),
            order: Fifo::default(),
            endings: bump.slab(limits.peers),
            ending_of: bump.zeroed(limits.peers),
            hand: 0,
        }
    }

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.queued.is_empty() && self.endings.is_empty()
    }

    pub const fn has_room(&self) -> bool {
        self.queued.room() > 0
    }

    /// Queues an event, if there is room.
    pub fn push(&mut self, headline: Headline, data: &[u8]) {
        if let Some(index) = self.queued.add(Queued(event(headline, data), Link::NONE)) {
            self.order.push(&mut self.queued, index);
        }
    }

    /// Keeps the news that a life or a connection of a peer has ended.
    pub fn push_ending(&mut self, headline @ (_, peer, _): Headline) {
        if let Some(unread) = self.take_ending(peer.id()) {
            self.push(unread, &[]);
        }
        if let Some(index) = self.endings.add(headline) {
            self.ending_of[peer.id().at()] = index as u16 + 1;
        }
    }

    /// Whether the news of an end of `peer` is unread.
    pub fn has_ending(&self, peer: PeerId) -> bool {
        self.ending_of[peer.at()] != 0
    }

    pub fn take_ending(&mut self, peer: PeerId) -> Option<Headline> {
        let index = self.ending_of[peer.at()].checked_sub(1)?;
        self.ending_of[peer.at()] = 0;
        self.endings.remove(index.into())
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<ConnectionEvent> {
        if self.is_empty() { None } else { self.take_next() }
    }

    fn take_next(&mut self) -> Option<ConnectionEvent> {
        if let Some(index) = self.order.pop(&mut self.queued) {
            return self.queued.remove(index).map(|queued| queued.0);
        }
        while self.endings.at(self.hand).is_none() {
            self.hand = (self.hand + 1) % self.endings.indices().end;
        }
        Some(event(self.take_ending(self.endings[self.hand].1.id())?, &[]))
    }
}

fn event((kind, peer, endpoint): Headline, data: &[u8]) -> ConnectionEvent {
    ConnectionEvent { kind, peer, endpoint, data: data.try_into().unwrap_or_default() }
}
