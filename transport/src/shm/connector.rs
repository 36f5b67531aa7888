//! What shared memory needs of an operating system: finding peers, waking them, and hearing of their end.

use core::convert::Infallible;
use core::net::SocketAddr;

use barewire_buffers::UserBuffer;
use barewire_net::datagram::{OpenError, Route, Socket};
use barewire_queues::lanes::Mapping;

use crate::admission::{Credentials, Life, Secret};
use crate::link::{Failure, PeerId};

/// What a [`Connector`] has heard.
#[derive(Debug)]
pub enum Event<M> {
    /// A peer that may attach has called. It is hung up on, unless it is welcomed or turned down before
    /// the next event.
    Call(Route, Life),
    /// A peer that we called has made the pair's memory.
    Welcome(PeerId, Life, M),
    /// A peer that we called cannot be reached this way.
    TurnedDown(PeerId, Failure),
    /// A peer has hung up, or exited.
    HungUp(PeerId),
}

/// What we may do to a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights {
    /// Read it.
    pub read: bool,
    /// Write it.
    pub write: bool,
}

/// Keeps at most one line to each peer. No method blocks.
pub trait Connector {
    /// A pair's memory, which starts as zeros.
    type Memory: Mapping;

    /// Takes calls for `address`, from those that `credentials` admit.
    fn listen(
        &mut self,
        socket: Socket,
        address: SocketAddr,
        credentials: Credentials,
    ) -> Result<(), OpenError>;

    /// Takes no more, if it did.
    fn stop_listening(&mut self, socket: Socket);

    /// Where `socket` listens, and as which life.
    fn address(&self, socket: Socket) -> Option<(SocketAddr, Life)>;

    /// Calls the far end of `route`, and shows it `secret`. Says no if that is too busy to take the
    /// call now.
    fn call(&mut self, peer: PeerId, route: &Route, secret: Secret) -> Result<bool, Failure>;

    /// Memory that no other process has.
    fn memory(&mut self) -> Result<Self::Memory, Failure>;

    /// Asks what has happened, which takes a system call.
    fn gather(&mut self);

    /// The next of the events that were gathered.
    fn next_event(&mut self) -> Option<Event<Self::Memory>>;

    /// Makes the last call the line to `peer`, in place of any other, and gives the caller the pair's
    /// memory. If it cannot, the call is turned down and nothing else changes.
    fn welcome(&mut self, peer: PeerId) -> Option<Self::Memory>;

    /// Tells the last caller why it is not welcome.
    fn turn_down(&mut self, why: Failure);

    /// Whether `peer` has yet to hang up.
    fn is_up(&self, peer: PeerId) -> bool;

    /// Ends any sleep of `peer`'s, or its next.
    fn ring(&mut self, peer: PeerId);

    /// The region of `peer` that has `key`, if we have mapped it and it is still open.
    fn window(&mut self, peer: PeerId, key: u64) -> Option<(UserBuffer<'_>, Rights)>;

    /// Ends the line to `peer`, if there is one, and unmaps its regions.
    fn hang_up(&mut self, peer: PeerId);
}

/// For platforms that have no processes.
impl Connector for Infallible {
    type Memory = Self;

    fn listen(&mut self, _: Socket, _: SocketAddr, _: Credentials) -> Result<(), OpenError> {
        match *self {}
    }

    fn stop_listening(&mut self, _: Socket) {}

    fn address(&self, _: Socket) -> Option<(SocketAddr, Life)> {
        None
    }

    fn call(&mut self, _: PeerId, _: &Route, _: Secret) -> Result<bool, Failure> {
        match *self {}
    }

    fn memory(&mut self) -> Result<Self, Failure> {
        match *self {}
    }

    fn gather(&mut self) {}

    fn next_event(&mut self) -> Option<Event<Self>> {
        None
    }

    fn welcome(&mut self, _: PeerId) -> Option<Self> {
        None
    }

    fn turn_down(&mut self, _: Failure) {}

    fn is_up(&self, _: PeerId) -> bool {
        false
    }

    fn ring(&mut self, _: PeerId) {}

    fn window(&mut self, _: PeerId, _: u64) -> Option<(UserBuffer<'_>, Rights)> {
        None
    }

    fn hang_up(&mut self, _: PeerId) {}
}
