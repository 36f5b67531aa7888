//! What is kept for each peer.

use barewire_net::datagram::Route;
use barewire_port::DropReason;
use zerocopy::FromZeros;

use super::Shared;
use super::clock::{Beat, Span, Tick};
use super::congestion::Window;
use super::icmp::Bounces;
use super::reorder::Holding;
use super::sent::List;
use super::wire::{FIRST_SEQ, Flags, Header, Kind, Prefix};
use crate::admission::Life;
use crate::link::{Engine, Lane, PeerId, Seq};

/// Stamps run ahead of the clock, a tick for each packet, by less than this.
const STAMP_LEAD: Span = Span(1 << 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(u8)]
pub(super) enum State {
    /// Not attached.
    Vacant = 0,
    /// Attached, with no connection.
    Idle,
    /// We have sent `Hello`.
    Greeting,
    /// We have sent `Confirm`.
    Confirming,
    Open,
    /// Detached, and repeating `Close`.
    Lingering,
}

#[derive(Clone, Copy, PartialEq, Eq, FromZeros)]
pub(super) struct Marks(u16);

bitflags::bitflags! {
    impl Marks: u16 {
        /// We can take no more of a lane. These two are the wire's own bits.
        const STOPS = Flags::STOPS.bits() as u16;
        /// The peer can take no more of a lane.
        const STOPPED = (Flags::STOPS.bits() as u16) >> 2;
        /// Something has arrived that the peer has not been told of.
        const OWES_ACK = 1 << 4;
        /// Its acknowledgement may wait no longer.
        const ACK_IS_DUE = 1 << 5;
        const OWES_READY = 1 << 6;
        /// We wait for the peer, so `probe_at` and `heard_at` count.
        const TIMED = 1 << 7;
        /// A lone send has gone out since the last poll.
        const HURRIED = 1 << 8;
        /// The path has been seen to reorder packets.
        const REORDERS = 1 << 9;
        /// The last send was held up by ARP.
        const UNRESOLVED = 1 << 10;
        /// Since we last heard from it, the network has said that it is out of reach, that a rule
        /// forbids reaching it, or that its port is closed. The last one said stands.
        const UNREACHABLE = 1 << 11;
        const PROHIBITED = 1 << 12;
        const REFUSED = 1 << 13;
        const BOUNCED = Self::UNREACHABLE.bits() | Self::PROHIBITED.bits() | Self::REFUSED.bits();
        /// We have taken its `Confirm`, which may be the late packet of a process that has died. So
        /// we send it no fragment, and the engine is not told, until it answers our `Ready`.
        const UNPROVEN = 1 << 14;
        /// Its silence at first contact has been logged.
        const LOGGED = 1 << 15;
    }
}

impl Marks {
    #[inline]
    pub const fn stops(lane: Lane) -> Self {
        Self(Flags::stops(lane).bits() as u16)
    }

    #[inline]
    pub const fn stopped(lane: Lane) -> Self {
        Self(Self::stops(lane).0 >> 2)
    }
}

/// One lane's numbers, in both directions.
#[derive(Clone, Copy, FromZeros)]
pub(super) struct Numbers {
    /// Our first fragment that the peer has not taken.
    pub unacknowledged: Seq,
    /// Our first fragment that has not been pulled.
    pub next: Seq,
    /// The peer's first fragment that we have not taken.
    pub expected: Seq,
}

/// Counts that outlive connections. The alignment keeps [`Connection`] free of padding.
#[derive(Clone, Copy, FromZeros)]
#[repr(C, packed(4))]
pub(super) struct Counts {
    pub sent: u64,
    pub received: u64,
    pub resent: u32,
}

#[derive(FromZeros)]
pub(super) struct Connection {
    pub route: Route,
    /// What the peer shows us.
    pub token: u32,
    /// What we show the peer.
    pub remote_token: u32,
    pub remote_index: u16,
    pub state: State,
    /// How many times the wait for a probe has doubled.
    pub backoff: u8,
    pub marks: Marks,
    /// The length of `flight`.
    pub in_flight: u16,
    pub lanes: [Numbers; 2],
    /// Packets that may be on their way, in the order sent.
    pub flight: List,
    /// Packets to send again.
    pub lost: List,
    pub held: [Holding; 2],
    pub window: Window,
    pub round_trip: Span,
    /// The stamp of our last packet.
    pub stamp: Tick,
    /// The stamp of the peer's.
    pub echo: Tick,
    pub probe_at: Tick,
    /// When we last heard from the peer, or began to wait for it.
    pub heard_at: Beat,
    /// The longest packet that both ends take.
    pub agreed_payload: u16,
    /// The longest that the path seems to carry.
    pub path_payload: u16,
    /// Congestion marks on the peer's packets, modulo 256.
    pub congestion: u8,
    /// The round in which the peer last claimed a share of our budget.
    pub claimed_in: u8,
    /// While it is marked `BOUNCED`.
    pub bounces: Bounces,
    /// The life that is at the far end.
    pub life: Life,
    pub counts: Counts,
}

// With its timer and its place in the ready queue, an idle peer takes 164 bytes.
const _: () = assert!(size_of::<Connection>() <= 156);

impl Connection {
    /// A record with nothing but the peer's route and counts.
    pub fn fresh(route: Route, counts: Counts, state: State) -> Self {
        let numbers = Numbers { unacknowledged: FIRST_SEQ, next: FIRST_SEQ, expected: FIRST_SEQ };
        Self { route, counts, state, lanes: [numbers; 2], ..Self::new_zeroed() }
    }

    pub fn is_attached(&self) -> bool {
        !matches!(self.state, State::Vacant | State::Lingering)
    }

    /// Whether a packet from `route` that shows `token` is for this connection.
    #[inline]
    pub fn is_named(&self, route: &Route, token: u32) -> bool {
        self.token == token
            && self.route == *route
            && !matches!(self.state, State::Vacant | State::Idle)
    }

    #[inline]
    pub fn has_outstanding(&self) -> bool {
        self.lanes.iter().any(|lane| lane.unacknowledged != lane.next)
    }

    /// Whether the engine has been told that it is open.
    pub fn is_established(&self) -> bool {
        self.state == State::Open && !self.marks.contains(Marks::UNPROVEN)
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        self.held.iter().any(|held| held.is_some())
    }

    pub fn stop_delaying_ack(&mut self) {
        if self.marks.contains(Marks::OWES_ACK) {
            self.marks.insert(Marks::ACK_IS_DUE);
        }
    }
}

/// A connection, with all that it draws on. Each step of the protocol is a method of this.
pub(super) struct Session<'a, 'm> {
    pub index: u16,
    pub it: &'a mut Connection,
    pub shared: &'a mut Shared<'m>,
}

impl Session<'_, '_> {
    #[inline]
    pub fn peer(&self) -> PeerId {
        PeerId(self.index.into())
    }

    #[inline]
    pub fn now(&self) -> Tick {
        self.shared.clock.now()
    }

    /// Has the next poll serve this peer.
    #[inline]
    pub fn wake(&mut self) {
        self.shared.ready.push(self.index, Span::ZERO);
    }

    /// The next stamp: the time, made later if need be to tell the packet from the last.
    #[inline]
    pub fn stamp(&mut self) -> Tick {
        let (now, last) = (self.now(), self.it.stamp);
        self.it.stamp = if last.is_within(STAMP_LEAD, now) { last + Span(1) } else { now };
        self.it.stamp
    }

    /// The header of the next packet, which acknowledges all that we have.
    #[inline]
    pub fn header(&mut self, kind: Kind, mut flags: Flags, seq: Seq) -> Header {
        let stamp = self.stamp();
        let it = &*self.it;
        for lane in Lane::BOTH {
            flags.set(Flags::holds(lane), it.held[lane as usize].is_some());
        }
        Header {
            prefix: Prefix::new(kind, it.remote_index, it.remote_token),
            flags: flags.bits() | (it.marks & Marks::STOPS).bits() as u8,
            congestion: it.congestion,
            grant: self.shared.grants.share().into(),
            seq: seq.0.into(),
            acks: it.lanes.map(|lane| lane.expected.0.into()),
            stamp: stamp.0.into(),
            echo: it.echo.0.into(),
        }
    }

    #[inline]
    pub fn note_heard(&mut self) {
        self.it.heard_at = self.shared.clock.beat();
        self.it.marks.remove(Marks::BOUNCED);
        self.it.counts.received += 1;
        self.shared.statistics.packets_received += 1;
    }

    /// Takes a packet of this connection.
    #[inline]
    pub fn receive(
        &mut self,
        kind: Kind,
        header: &Header,
        body: &[u8],
        congested: bool,
        engine: &mut impl Engine,
    ) -> Result<(), DropReason> {
        if self.it.state != State::Open {
            return self.receive_unopened(kind, header, body, engine);
        } else if self.it.marks.contains(Marks::UNPROVEN) {
            self.establish(engine);
        }
        self.take_acknowledgements(kind, header, body, engine)?;
        self.note_heard();
        self.wake();
        let flags = header.flags();
        match kind {
            Kind::Close => return self.receive_close(header, body, engine),
            Kind::Ack if !flags.contains(Flags::ACK_NOW) => return Ok(()),
            _ => {}
        }
        self.it.echo = Tick(header.stamp.get());
        self.it.congestion = self.it.congestion.wrapping_add(congested.into());
        self.it.marks.insert(Marks::OWES_ACK);
        if congested || flags.contains(Flags::ACK_NOW) {
            self.it.marks.insert(Marks::ACK_IS_DUE);
        }
        self.shared.grants.note_packet(flags, &mut self.it.claimed_in);
        let seq = Seq(header.seq.get());
        match kind {
            Kind::Data => self.receive_fragment(flags.lane(), seq, body, engine),
            Kind::Piece => self.receive_piece(flags.lane(), seq, body, engine),
            _ => Ok(()),
        }
    }
}
