//! The packets' layouts. Numbers are little-endian, and every packet ends in a CRC-32C of the rest.

use barewire_net::datagram::{Network, Route, SendError};
use barewire_port::DropReason;
use barewire_wire::checksum::crc32c;
use zerocopy::little_endian::{U16, U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::link::{Lane, Seq};

/// The version of the wire format, the engine's records included.
pub const VERSION: u8 = 2;
/// The bytes that a packet adds to its fragment.
pub const OVERHEAD: usize = HEADER_LEN + CRC_LEN;
pub(super) const HEADER_LEN: usize = size_of::<Header>();
const CRC_LEN: usize = 4;

/// How far past its oldest unacknowledged fragment a lane may send.
pub(super) const SPAN: u32 = u16::MAX as u32;
/// Every lane starts just below the wrap, so that every connection exercises it.
pub(super) const FIRST_SEQ: Seq = Seq(16u32.wrapping_neg());

/// The most SACK ranges of one lane. Those of both fit in the shortest packet that a path may allow.
pub(super) const MAX_RANGES: usize = 60;

/// Fragments in a row that wait for their turn: a selective acknowledgement (SACK).
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct SackRange {
    /// How far the first is past the lane's acknowledgement.
    pub start: U16,
    /// The same, for the one after the last.
    pub end: U16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Hello = 1,
    Reset,
    Welcome,
    Confirm,
    Ready,
    Data,
    Piece,
    Ack,
    Close,
}

/// How every packet starts. It is the same in all versions, as are a [`Reset`] and the CRC.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Prefix {
    pub version: u8,
    pub kind: u8,
    /// The receiver's index for the sender.
    pub index: U16,
    /// What the receiver gave the sender to show. A `Hello` has the sender's own.
    pub token: U32,
}

impl Prefix {
    #[inline]
    pub fn new(kind: Kind, index: u16, token: u32) -> Self {
        Self { version: VERSION, kind: kind as u8, index: index.into(), token: token.into() }
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        /// The sender holds fragments of the request lane that are not yet taken.
        const HOLDS_REQUESTS = 1;
        const HOLDS_REPLIES = 1 << 1;
        /// The sender can take no more of the request lane for now.
        const STOPS_REQUESTS = 1 << 2;
        const STOPS_REPLIES = 1 << 3;
        /// The fragment is of the reply lane.
        const REPLY = 1 << 4;
        /// Acknowledge this in the poll that receives it.
        const ACK_NOW = 1 << 5;
        /// This fills the sender's window, so it wants its share of the receiver's budget.
        const LIMITED = 1 << 6;
        /// The fragment has been sent before.
        const REPEAT = 1 << 7;

        const HOLDS = Self::HOLDS_REQUESTS.bits() | Self::HOLDS_REPLIES.bits();
        const STOPS = Self::STOPS_REQUESTS.bits() | Self::STOPS_REPLIES.bits();
    }
}

impl Flags {
    #[inline]
    pub const fn holds(lane: Lane) -> Self {
        Self::from_bits_retain(Self::HOLDS_REQUESTS.bits() << lane as u8)
    }

    #[inline]
    pub const fn stops(lane: Lane) -> Self {
        Self::from_bits_retain(Self::STOPS_REQUESTS.bits() << lane as u8)
    }

    #[inline]
    pub const fn of(lane: Lane) -> Self {
        Self::from_bits_retain(Self::REPLY.bits() * lane as u8)
    }

    #[inline]
    pub const fn lane(self) -> Lane {
        if self.contains(Self::REPLY) { Lane::Reply } else { Lane::Request }
    }
}

/// Heads `Data`, `Piece`, `Ack` and `Close`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    pub prefix: Prefix,
    pub flags: u8,
    /// How many packets have reached the sender with a congestion mark, modulo 256.
    pub congestion: u8,
    /// How many packets the receiver may have in flight, unless the path itself holds more.
    pub grant: U16,
    /// The fragment's number. A `Close` has the sender's index here.
    pub seq: U32,
    /// For each lane, the first fragment that the sender's engine has not taken.
    pub acks: [U32; 2],
    /// When it was sent, by the sender's clock. It rises with every packet.
    pub stamp: U32,
    /// The stamp that last reached the sender.
    pub echo: U32,
}

impl Header {
    #[inline]
    pub fn flags(&self) -> Flags {
        Flags::from_bits_retain(self.flags)
    }
}

/// Follows the header of a `Piece`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct PieceHeader {
    /// The CRC-32C of the whole fragment, which may differ from one sending to the next.
    pub crc: U32,
    /// The length of the whole fragment.
    pub len: U16,
    /// Which piece this is, from zero.
    pub number: U16,
}

/// A `Hello`, `Welcome`, `Confirm` or `Ready`, without its proofs.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Handshake {
    pub prefix: Prefix,
    /// The sender's index for the receiver.
    pub index: U16,
    /// The longest packet that the sender takes.
    pub max_payload: U16,
    /// What the receiver is to show the sender.
    pub token: U32,
    pub stamp: U32,
    pub echo: U32,
    /// The sender's [`Life`](crate::admission::Life).
    pub life: U32,
    /// The most packets that the receiver may have in flight, however long the path.
    pub max_window: U16,
}

/// A [`Handshake`] as it is sent.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Signed {
    pub handshake: Handshake,
    pub job_proof: U128,
    /// In a `Hello` or a `Confirm`, the proof of the secret in the receiver's address.
    pub secret_proof: U64,
}

/// Follows the header of a `Close`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct CloseBody {
    /// The number after the sender's last request, or one more if it had others to send. A receiver
    /// that has not got so far has missed something.
    pub end: U32,
}

/// Why a `Reset` was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Unknown,
    Version,
    JobKey,
    NotAdmitted,
    Mtu,
    Violation,
    Secret,
}

/// Its prefix has the token of the packet that it answers.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Reset {
    pub prefix: Prefix,
    pub reason: u8,
}

/// A packet that has passed its CRC.
pub(super) struct Packet<'a> {
    pub prefix: &'a Prefix,
    /// All but the CRC.
    bytes: &'a [u8],
}

impl<'a> Packet<'a> {
    #[inline]
    pub fn open(payload: &'a [u8]) -> Result<Self, DropReason> {
        let (bytes, &crc) = payload.split_last_chunk().ok_or(DropReason::Runt)?;
        let (prefix, _) = Prefix::ref_from_prefix(bytes).map_err(|_| DropReason::Runt)?;
        if crc32c(bytes) != u32::from_le_bytes(crc) {
            return Err(DropReason::BadChecksum);
        }
        Ok(Self { prefix, bytes })
    }

    /// What it is, if we know.
    #[inline]
    pub fn kind(&self) -> Option<Kind> {
        use Kind::*;
        let all = [Hello, Reset, Welcome, Confirm, Ready, Data, Piece, Ack, Close];
        let kind = *all.get(usize::from(self.prefix.kind).wrapping_sub(1))?;
        (self.prefix.version == VERSION || matches!(kind, Hello | Reset)).then_some(kind)
    }

    /// Its header, prefix included, and what follows.
    #[inline]
    pub fn split<T: FromBytes + KnownLayout + Immutable>(
        &self,
    ) -> Result<(&'a T, &'a [u8]), DropReason> {
        T::ref_from_prefix(self.bytes).map_err(|_| DropReason::Violation)
    }
}

/// Puts the CRC after the first `len` bytes of `room`, and gives the packet's length.
#[inline]
pub(super) fn seal(room: &mut [u8], len: usize) -> usize {
    let (bytes, crc) = room.split_at_mut(len);
    crc[..CRC_LEN].copy_from_slice(&crc32c(bytes).to_le_bytes());
    len + CRC_LEN
}

/// Takes a lane's SACK ranges, which follow their count, off the front of `body`.
pub(super) fn read_sack<'a>(body: &mut &'a [u8]) -> Option<&'a [SackRange]> {
    let (&count, rest) = body.split_first().filter(|it| usize::from(*it.0) <= MAX_RANGES)?;
    let ranges;
    (ranges, *body) = <[SackRange]>::ref_from_prefix_with_elems(rest, count.into()).ok()?;
    Some(ranges)
}

/// Writes a lane's SACK ranges at the front of `room`, and says how many bytes that took.
pub(super) fn write_sack(room: &mut [u8], ranges: impl Iterator<Item = SackRange>) -> usize {
    let places = room[1..].as_chunks_mut::<{ size_of::<SackRange>() }>().0;
    let count =
        ranges.zip(places).map(|(range, place)| *place = zerocopy::transmute!(range)).count();
    room[0] = count as u8;
    1 + count * size_of::<SackRange>()
}

/// Sends a packet that is `parts`, end to end.
#[inline(never)]
pub(super) fn send(
    network: &mut impl Network,
    route: &mut Route,
    parts: &[&[u8]],
) -> Result<(), SendError> {
    let len = parts.iter().map(|part| part.len()).sum::<usize>();
    network.send(route, len + CRC_LEN, |room| {
        let mut at = 0;
        for part in parts {
            room[at..][..part.len()].copy_from_slice(part);
            at += part.len();
        }
        Some(seal(room, len))
    })
}
