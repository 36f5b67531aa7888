//! Connected endpoints: connect, accept, reject and shutdown, and the events that tell of them.
//!
//! These are ordinary requests on the link to a peer. Accepting moves the peer to the endpoint that
//! is to serve it, while its packets keep to the listener's socket.

use barewire_queues::{Bump, Slab};
use barewire_transport::link::{Delivery, MIN_ROOM, VolatileSlice};

use super::deliver::{Step, valid};
use super::outbound::{Marks, Outbound, Owner};
use super::wire::{Kind, PREFIX};
use crate::engine::Engine;
use crate::list::{Fifo, Link, queued};
use crate::peers::Status;
use crate::reports::Slot;
use crate::{Endpoint, EndpointKind, Failure, Limits, Peer, SetupError};

/// What one record surely holds.
const MOST_DATA: usize = MIN_ROOM - PREFIX;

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

/// The end of a peer, which waits to be read.
#[derive(Clone, Copy)]
struct Ending {
    peer: Peer,
    kind: ConnectionEventKind,
}

/// It never overruns: a peer is held back while it is full, and each has a place for its ending.
pub struct Events<'m> {
    slab: Slab<'m, Queued>,
    order: Fifo,
    endings: Slab<'m, Ending>,
    /// For each peer that has an ending, where that is.
    ending_of: &'m mut [u16],
    /// Where to look for the next.
    hand: u32,
}

impl<'m> Events<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        Self {
            slab: bump.slab(limits.events),
            order: Fifo::default(),
            endings: bump.slab(limits.peers),
            ending_of: bump.zeroed(limits.peers),
            hand: 0,
        }
    }

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.slab.is_empty() && self.endings.is_empty()
    }

    /// Queues an event, if there is room.
    fn push(&mut self, event: ConnectionEvent) {
        if let Ok(key) = self.slab.insert(Queued(event, Link::NONE)) {
            self.order.push(&mut self.slab, key.index());
        }
    }
}

impl Engine<'_> {
    #[inline(always)]
    pub fn next_event(&mut self) -> Option<ConnectionEvent> {
        if self.events.is_empty() { None } else { self.take_event() }
    }

    fn take_event(&mut self) -> Option<ConnectionEvent> {
        let Events { slab, order, endings, hand, .. } = &mut self.events;
        if let Some(index) = order.pop(slab) {
            return slab.remove(index).map(|queued| queued.0);
        }
        while endings.at(*hand).is_none() {
            *hand = (*hand + 1) % endings.indices().end;
        }
        let peer = endings[*hand].peer.index();
        self.discard_ending(peer)
    }

    /// Keeps the news that the present life or connection of `peer` has ended.
    pub(super) fn announce_ending(&mut self, peer: u32, kind: ConnectionEventKind) {
        if let Some(unread) = self.discard_ending(peer) {
            self.events.push(unread);
        }
        if let Ok(key) = self.events.endings.insert(Ending { peer: self.peers.stamped(peer), kind })
        {
            self.events.ending_of[peer as usize] = key.index() as u16;
            self.peers.slab[peer].status.insert(Status::ENDING);
        }
    }

    /// Takes the news of an end of `peer`, if that is unread.
    pub(super) fn discard_ending(&mut self, peer: u32) -> Option<ConnectionEvent> {
        self.has_ending(peer).then_some(())?;
        self.peers.slab[peer].status.remove(Status::ENDING);
        let ending = self.events.endings.remove(self.events.ending_of[peer as usize].into())?;
        Some(ConnectionEvent { peer: ending.peer, ..self.event(peer, ending.kind, &[]) })
    }

    fn has_ending(&self, peer: u32) -> bool {
        self.peers.slab[peer].status.contains(Status::ENDING)
    }

    fn event(&self, peer: u32, kind: ConnectionEventKind, data: &[u8]) -> ConnectionEvent {
        let (endpoint, data) =
            (self.peers.slab[peer].endpoint, data.try_into().unwrap_or_default());
        ConnectionEvent { kind, peer: self.peers.stamped(peer), endpoint, data }
    }

    /// Changes a connection's state, and queues the event, for which there is room.
    fn announce(&mut self, peer: u32, state: Connection, kind: ConnectionEventKind, data: &[u8]) {
        // Each connection is a peer of its own. All that the last one sent has come by now.
        if matches!(
            (self.peers.slab[peer].connection, state),
            (Connection::Connecting, Connection::Connected) | (_, Connection::Requested)
        ) {
            if self.peers.slab[peer].status.contains(Status::USED) {
                self.restamp(peer, Failure::NotConnected);
            }
            self.peers.slab[peer].status.insert(Status::USED);
        }
        self.set_connection(peer, state);
        self.events.push(self.event(peer, kind, data));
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
        if slot == Slot::Send { self.take_send_slot(peer) } else { self.reports.take(slot) }?;
        let talk = self.talk(peer);
        if slot == Slot::Send {
            self.talks.add_send(talk);
        }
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
            Connection::None | Connection::ShutDown if !self.has_ending(peer) => {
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
        match self.connection_of(peer)? {
            Connection::Connected => self.greet(peer.index(), Kind::Shutdown, &[], Slot::Send)?,
            Connection::ShutDown => {}
            _ => return Err(Failure::NotConnected.into()),
        }
        self.set_connection(peer.index(), Connection::ShutDown);
        Ok(())
    }

    /// The state of the connection that `peer` names.
    fn connection_of(&self, peer: Peer) -> Result<Connection, Failure> {
        let state = self.peers.entry(peer)?;
        Ok(if self.peers.is_current(peer) { state.connection } else { Connection::None })
    }

    fn requested(&self, peer: Peer) -> Result<u32, SetupError> {
        let is_requested = self.connection_of(peer)? == Connection::Requested;
        let error = SetupError::Invalid(
            "the peer is not asking to connect: it has been answered, or has gone",
        );
        is_requested.then_some(peer.index()).ok_or(error)
    }

    /// Whether operations of an earlier connection are under way, which tie `peer` to its endpoint.
    fn has_traffic(&self, peer: u32) -> bool {
        self.talk_with(peer).map(|talk| &self.talks.slab[talk]).is_some_and(|it| {
            let is_users = |_, op: &Outbound| matches!(op.owner, Owner::User(_));
            (it.lingering, it.owed, it.answers) != (0, 0, 0)
                || it.holding.is_on()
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
    pub(super) fn take_greeting(&mut self, peer: u32, kind: Kind, data: VolatileSlice) -> Step {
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
        let has_room = self.events.slab.room() > 0 && !self.has_ending(peer);
        has_room.then_some(()).ok_or(Delivery::Later)
    }
}
