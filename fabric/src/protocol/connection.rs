//! Connected endpoints: connect, accept, reject and shutdown, and the events that tell of them.
//!
//! These are ordinary requests on the link to a peer. Accepting moves the peer to the endpoint that
//! is to serve it, while its packets keep to the listener's socket.

use barewire_queues::{Carver, Slab};
use barewire_transport::link::{Delivery, LEAST_ROOM, View};

use super::deliver::{Step, valid};
use super::outbound::{Marks, Outbound, Owner};
use super::wire::{Kind, PREFIX};
use crate::engine::Engine;
use crate::list::{Fifo, Link, queued};
use crate::reports::Slot;
use crate::{Endpoint, EndpointKind, Failure, Limits, Peer, SetupError};

/// What one record surely holds.
const MOST_DATA: usize = LEAST_ROOM - PREFIX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connection {
    /// A peer of a datagram endpoint.
    Datagram,
    /// A peer of a reliable endpoint, which needs no connection.
    Implicit,
    Connected,
    ShutDown,
    None,
    Connecting,
    /// The application has yet to accept or reject it.
    Requested,
}

impl Connection {
    #[inline(always)]
    pub const fn carries_traffic(self) -> bool {
        matches!(self, Self::Implicit | Self::Connected)
    }

    /// Whether its end would be an event.
    pub const fn is_live(self) -> bool {
        matches!(self, Self::Connecting | Self::Requested | Self::Connected)
    }
}

/// What has become of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionEventKind {
    /// The peer asks to connect. Accept it, or reject it.
    Requested,
    /// It is open.
    Connected,
    /// The peer rejected it, was not listening, or had a full backlog.
    Rejected,
    /// The peer shut it down, or closed its endpoint.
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
    data: heapless::Vec<u8, MOST_DATA, u8>,
}

impl ConnectionEvent {
    /// The most bytes of data that a connect, an accept or a reject carries.
    pub const MOST_DATA: usize = MOST_DATA;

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
queued!(Queued, 0, 1);

/// It never overruns: a peer is held back while it is full, and a failure waits in its peer's record.
pub struct Events<'m> {
    slab: Slab<'m, Queued>,
    order: Fifo,
    /// How many peers have an [`ending`](crate::peers::PeerState::ending), and where to look next.
    pub endings: usize,
    hand: u32,
}

impl<'m> Events<'m> {
    pub fn new(carver: &mut Carver<'m>, limits: &Limits) -> Self {
        Self { slab: carver.slab(limits.events), order: Fifo::default(), endings: 0, hand: 0 }
    }

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.slab.is_empty() && self.endings == 0
    }
}

impl Engine<'_> {
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<ConnectionEvent> {
        if self.events.is_empty() { None } else { self.take_event() }
    }

    fn take_event(&mut self) -> Option<ConnectionEvent> {
        let Events { slab, order, endings, hand } = &mut self.events;
        if let Some(index) = order.pop(slab) {
            return slab.remove(index).map(|queued| queued.0);
        }
        while *endings > 0 {
            *hand = (*hand + 1) % self.peers.slab.indices().end;
            if let Some(why) = self.peers.slab.at_mut(*hand).and_then(|it| it.ending.take()) {
                *endings -= 1;
                let peer = *hand;
                return Some(self.event(peer, why, &[]));
            }
        }
        None
    }

    fn event(&self, peer: u32, kind: ConnectionEventKind, data: &[u8]) -> ConnectionEvent {
        let (endpoint, data) =
            (self.peers.slab[peer].endpoint, data.try_into().unwrap_or_default());
        ConnectionEvent { kind, peer: self.peers.handle(peer), endpoint, data }
    }

    /// Changes a connection's state, and queues the event, for which there is room.
    fn announce(&mut self, peer: u32, state: Connection, kind: ConnectionEventKind, data: &[u8]) {
        self.set_connection(peer, state);
        let event = self.event(peer, kind, data);
        if let Ok(key) = self.events.slab.insert(Queued(event, Link::NONE)) {
            self.events.order.push(&mut self.events.slab, key.index());
        }
    }

    pub(super) fn set_connection(&mut self, peer: u32, to: Connection) {
        let state = &mut self.peers.slab[peer];
        let requests = &mut self.endpoints.slab[state.endpoint.0.index()].requests;
        *requests += usize::from(to == Connection::Requested);
        *requests -= usize::from(state.connection == Connection::Requested);
        state.connection = to;
        state.takes_traffic |= to == Connection::Connected;
    }

    /// Queues a step of a connection.
    fn greet(&mut self, peer: u32, kind: Kind, data: &[u8], slot: Slot) -> Result<(), Failure> {
        if data.len() > MOST_DATA {
            return Err(Failure::TooLong { most: MOST_DATA as u32 });
        }
        self.reports.take(slot)?;
        let talk = self.talk(peer);
        let index = self.outbound.add(|| Outbound {
            len: data.len(),
            eager: data.len(),
            marks: Marks::REQUESTING | Marks::COPIED | Marks::WATCHED,
            ..Outbound::new(kind, Owner::Connection(slot), talk)
        });
        self.outbound.scratch_mut(index)[..data.len()].copy_from_slice(data);
        self.outbound.enqueue(&mut self.talks.slab[talk].requests, index);
        self.wake(talk);
        Ok(())
    }

    pub fn connect(&mut self, peer: u32, data: &[u8]) -> Result<(), SetupError> {
        match self.peers.slab[peer].connection {
            Connection::None | Connection::ShutDown if self.peers.slab[peer].ending.is_none() => {
                self.greet(peer, Kind::Connect, data, Slot::Send)?;
                self.set_connection(peer, Connection::Connecting);
                Ok(())
            }
            _ => Err(SetupError::InUse(
                "there is a connection to that address, or an unread event of one",
            )),
        }
    }

    pub fn accept(
        &mut self,
        peer: Peer,
        endpoint: Endpoint,
        data: &[u8],
    ) -> Result<(), SetupError> {
        let (index, listener) = (self.requested(peer)?, self.peers.get(peer)?.endpoint);
        let state = &self.peers.slab[index];
        if self.endpoints.get(endpoint)?.kind != EndpointKind::Connected {
            return Err(SetupError::Invalid("a connection needs a connected endpoint"));
        } else if endpoint != listener
            && (state.index != Link::NONE || state.directed > 0 || self.has_traffic(index))
        {
            return Err(SetupError::InUse(
                "the listener has inserted that peer, or has operations under way with it",
            ));
        } else if self.events.slab.room() == 0 {
            return Err(Failure::Again.into());
        }
        self.greet(index, Kind::Accept, data, Slot::Send)?;
        self.set_connection(index, Connection::Connected);
        self.rehome(index, endpoint);
        self.announce(index, Connection::Connected, ConnectionEventKind::Connected, &[]);
        Ok(())
    }

    pub fn reject(&mut self, peer: Peer, data: &[u8]) -> Result<(), SetupError> {
        let peer = self.requested(peer)?;
        self.greet(peer, Kind::Reject, data, Slot::Send)?;
        self.set_connection(peer, Connection::None);
        Ok(())
    }

    pub fn shutdown(&mut self, peer: Peer) -> Result<(), SetupError> {
        match self.peers.get(peer)?.connection {
            Connection::Connected => self.greet(peer.0.index(), Kind::Shutdown, &[], Slot::Send)?,
            Connection::ShutDown => {}
            _ => return Err(Failure::NotConnected.into()),
        }
        self.set_connection(peer.0.index(), Connection::ShutDown);
        Ok(())
    }

    fn requested(&self, peer: Peer) -> Result<u32, SetupError> {
        let is_requested = self.peers.get(peer)?.connection == Connection::Requested;
        let error = SetupError::Invalid(
            "the peer is not asking to connect: it has been answered, or has gone",
        );
        is_requested.then_some(peer.0.index()).ok_or(error)
    }

    /// Whether operations of an earlier connection are under way, which tie `peer` to its endpoint.
    fn has_traffic(&self, peer: u32) -> bool {
        self.talk_with(peer).map(|talk| &self.talks.slab[talk]).is_some_and(|it| {
            let is_users = |_, op: &Outbound| matches!(op.owner, Owner::User(_));
            (it.lingering, it.owed, it.answers) != (0, 0, 0)
                || it.is_holding()
                || it.requests.queue.find(&self.outbound.slab, is_users).is_some()
        })
    }

    fn rehome(&mut self, peer: u32, endpoint: Endpoint) {
        self.peers.rehome(peer, endpoint);
        let talk = self.talk(peer);
        let it = &mut self.talks.slab[talk];
        (it.endpoint, it.inbox) = (endpoint, self.endpoints.slab[endpoint.0.index()].inbox);
    }

    /// Takes a step of a connection.
    pub(super) fn take_greeting(&mut self, peer: u32, kind: Kind, data: View) -> Step {
        use ConnectionEventKind as Event;

        let mut copy = [0; MOST_DATA];
        let data = valid(data.copy_into(&mut copy))?;
        let state = &self.peers.slab[peer];
        let (to, event) = match (kind, state.connection) {
            // When connects cross, each is the other's accept.
            (Kind::Connect | Kind::Accept, Connection::Connecting) => {
                (Connection::Connected, Event::Connected)
            }
            (Kind::Reject, Connection::Connecting) => (Connection::None, Event::Rejected),
            (Kind::Shutdown, Connection::Connected) => (Connection::ShutDown, Event::Shutdown),
            // It crossed our own.
            (Kind::Shutdown, Connection::ShutDown | Connection::Connecting) => return Ok(()),
            (Kind::Connect, Connection::None | Connection::ShutDown | Connection::Implicit) => {
                let listener = self.endpoints.on(state.route.socket()).filter(|&listener| {
                    let it = &self.endpoints.slab[listener.0.index()];
                    it.requests < it.backlog
                        && (listener == state.endpoint || !self.has_traffic(peer))
                });
                let Some(listener) = listener else {
                    return self
                        .greet(peer, Kind::Reject, &[], Slot::Reply)
                        .map_err(|_| Delivery::Later);
                };
                if state.endpoint != listener {
                    self.await_event(peer)?;
                    self.end_expectations(peer, Failure::NotConnected);
                    self.rehome(peer, listener);
                }
                (Connection::Requested, Event::Requested)
            }
            _ => return Err(Delivery::Malformed),
        };
        self.await_event(peer)?;
        self.announce(peer, to, event, data);
        Ok(())
    }

    fn await_event(&self, peer: u32) -> Step {
        let has_room = self.events.slab.room() > 0 && self.peers.slab[peer].ending.is_none();
        has_room.then_some(()).ok_or(Delivery::Later)
    }
}
