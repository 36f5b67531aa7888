//! Reliable, ordered fragments: what a link and the engine above it promise each other.
//!
//! A link keeps no copy of what it sends. It pulls bytes from the [`Engine`] straight into its own
//! frame or slot, and pulls again to resend. It never looks inside a fragment, so the engine may pack
//! many messages into one. Each fragment is taken once, in the order of its lane, or the peer fails.

use core::cmp::Ordering;
use core::ops::{Add, Sub};
use core::time::Duration;

pub use barewire_buffers::{VolatileSlice, VolatileSliceMut};
use barewire_hal_core::Instant;
use zerocopy::FromZeros;

use crate::admission::{Callee, Life};

/// The least room that a link offers a fragment.
pub const MIN_ROOM: usize = 256;

barewire_queues::ids! {
    /// A remote endpoint as one local endpoint sees it: an index that the engine chooses.
    PeerId;
}

/// One of the two ordered streams to a peer. Neither waits for the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(u8)]
pub enum Lane {
    /// What the application starts.
    Request = 0,
    /// What answers a request. It is pulled first.
    Reply = 1,
}

impl Lane {
    /// Both, in the order that they are served.
    pub const BOTH: [Self; 2] = [Self::Reply, Self::Request];
}

/// A fragment's place in its lane. It rises, not always by one, from a start that the link chooses,
/// and wraps: only numbers that are in flight together can be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromZeros)]
pub struct Seq(pub u32);

impl PartialOrd for Seq {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some((*self - *other).cast_signed().cmp(&0))
    }
}

impl Add<u32> for Seq {
    type Output = Self;

    #[inline]
    fn add(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count))
    }
}

impl Sub for Seq {
    type Output = u32;

    #[inline]
    fn sub(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

/// What the engine needs to write a fragment again: its operation and offset, in any form.
pub type Ticket = [u64; 2];

/// A fragment that the engine has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pulled {
    /// How many bytes, from one to all of the room.
    pub len: usize,
    /// How to write them again.
    pub ticket: Ticket,
    /// Somebody waits for its acknowledgement, so the peer sends that in the poll that takes it.
    /// Otherwise the acknowledgement waits a moment, to ride on an answer.
    pub awaited: bool,
    /// It ends in the middle of a long operation, so more room would be put to use.
    pub is_split: bool,
}

/// What the engine did with a fragment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It is done with it, and the sender may be told so.
    Taken,
    /// It cannot finish it yet. The lane stops, and a later poll offers the fragment again.
    Later,
    /// It made no sense. The link counts it, and fails the peer.
    Malformed,
}

/// Why a peer failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// It said that it was closing.
    #[error("the peer closed its endpoint")]
    Closed,
    /// It closed, and gave up on operations that we had not taken in full.
    #[error("the peer closed its endpoint before all that it had sent arrived")]
    Abandoned,
    /// It no longer knows the connection, or has started another.
    #[error("the peer restarted, or gave up on this connection")]
    Reset,
    /// Its host says that nothing has the service open.
    #[error("nothing has the peer's service open: it has not started, or has exited")]
    Refused,
    /// It will take no more peers.
    #[error("the peer is closing, or has reached its limit on peers")]
    NotAdmitted,
    /// It said nothing for the whole of the limit.
    #[error("the peer was silent for the whole time limit; check that it is running and polling")]
    Silent,
    /// Its address never resolved.
    #[error("no reply to ARP; check the address, the cable and that the peer is polling")]
    NoArpReply,
    /// The network says that it cannot be reached.
    #[error("the peer's host is unreachable; check the address and the routes")]
    Unreachable,
    /// A firewall or a route rejects what we send it.
    #[error("traffic to the peer is administratively prohibited; check firewalls and routes")]
    Prohibited,
    /// Small packets reach it, and those of the least usable size do not.
    #[error("the path's MTU is under 576 bytes, the least that reliable endpoints need")]
    Mtu,
    /// It has another job key.
    #[error("the peer has another job key")]
    JobKey,
    /// It is not the endpoint that its address names, or the address lacks a secret that it demands.
    #[error(
        "the endpoint at that address is another one, or takes only callers that have its address bytes"
    )]
    Secret,
    /// It is on this host, and runs as another user.
    #[error("the peer belongs to another user, and memory is shared only with one's own")]
    OtherUser,
    /// One side could not make or map the pair's memory.
    #[error("one side has no descriptor or memory left for sharing; raise ulimit -n")]
    NoSharedMemory,
    /// It speaks this other version of the wire format.
    #[error("the peer speaks wire version {0}, and we do not; run the same release on both")]
    Version(u8),
    /// One side sent the other something that made no sense.
    #[error("the peer broke the protocol, or says that we did")]
    Violation,
}

/// How things stand with one peer. The counts run from when it was attached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerStatistics {
    /// Whether a connection is open. The figures of the path are zero if not.
    pub is_connected: bool,
    /// Packets of every kind.
    pub packets_sent: u64,
    /// Packets of every kind.
    pub packets_received: u64,
    /// Fragments that were sent again.
    pub retransmits: u64,
    /// The smoothed time from a packet to its acknowledgement.
    pub round_trip: Duration,
    /// How many packets may be in flight.
    pub window: usize,
    /// The longest fragment that the path is taken to carry.
    pub longest_fragment: usize,
}

/// What the engine's owner asks of a link, whatever carries it.
pub trait Link {
    /// Has the next poll ask the engine what it has for `peer`, and whether it waits for it.
    fn wake(&mut self, peer: PeerId);

    /// Sends what the engine has for `peer` without waiting for a poll, as far as there is room.
    fn send_now(&mut self, peer: PeerId, engine: &mut impl Engine);

    /// Forgets `peer`, with all that is unacknowledged. The far end is told, and learns whether it has
    /// missed anything, which is certain if the engine `has_unsent` operations.
    fn detach(&mut self, peer: PeerId, has_unsent: bool);

    /// The figures of `peer`, or zeros if the link does not have it.
    fn peer_statistics(&self, peer: PeerId) -> PeerStatistics;

    /// Gets ready for a sleep, and says how long that may last, if not for ever.
    fn arm(&mut self, now: Instant, engine: &impl Engine) -> Option<Duration>;
}

/// What a link calls. No method may call the link back.
pub trait Engine {
    /// Whether [`pull`](Self::pull) would give anything now. After a no, the link need not ask
    /// again until it is [woken](Link::wake) for `peer`.
    fn has_more(&self, peer: PeerId, lane: Lane) -> bool;

    /// Writes the lane's next fragment, which is to be number `seq`, at the front of `room`. Full
    /// fragments are the cheapest to send.
    fn pull(
        &mut self,
        peer: PeerId,
        lane: Lane,
        seq: Seq,
        room: VolatileSliceMut<'_>,
    ) -> Option<Pulled>;

    /// Writes an unacknowledged fragment again. `room` is exactly as long as it was.
    fn pull_again(&mut self, peer: PeerId, lane: Lane, ticket: Ticket, room: VolatileSliceMut<'_>);

    /// The peer's engine has [taken](Delivery::Taken) every fragment of the lane before `end`. A
    /// packet's acknowledgements are reported before its fragment is delivered.
    fn acknowledged(&mut self, peer: PeerId, lane: Lane, end: Seq);

    /// Offers the lane's next fragment. On shared memory the peer can change its bytes at any time.
    fn deliver(&mut self, peer: PeerId, lane: Lane, fragment: VolatileSlice<'_>) -> Delivery;

    /// Whether an operation waits for `peer` to send something. The link asks when all is quiet, and
    /// while the answer is yes it checks that the peer is alive.
    fn is_waiting(&self, peer: PeerId) -> bool;

    /// Whom a call to `peer` is for.
    fn callee(&self, peer: PeerId) -> Callee;

    /// A connection with `life` has opened, from either side. Nothing has been pulled or delivered
    /// on it yet.
    fn opened(&mut self, peer: PeerId, life: Life);

    /// Both lanes are empty again in both directions, and every ticket is void. The peer stays
    /// attached, and what is pulled next goes on a new connection.
    fn failed(&mut self, peer: PeerId, why: Failure);
}
