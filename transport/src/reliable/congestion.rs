//! How many packets may be in flight: the sender's estimate for the path, and the receiver's grant.
//!
//! Scattered loss says nothing of congestion, and costs only the repeats. The window shrinks on
//! congestion marks, on a time-out, and on loss that keeps above about 3%.

use zerocopy::FromZeros;

use super::clock::{Span, Tick};
use super::wire::{Flags, SPAN};

/// The window of a new connection.
const INITIAL: u16 = 16;
/// The largest window. A lane keeps sending through two losses of one packet.
const LARGEST: u16 = SPAN as u16 / 3;
/// A window is a fixed-point number.
const PACKET: u32 = 1 << 16;

/// From this many claimants a receiver is crowded.
const CROWD: u16 = 3;

/// A loss adds this to the debt, and an arrival takes one off.
const LOSS_DEBT: u8 = 32;
/// Loss is sustained above this debt. At a rate of 1%, one loss in some thousands gets there.
const SUSTAINED: u8 = 4 * LOSS_DEBT;
/// No packet is in flight for longer than this without a time-out.
const LONGEST_FLIGHT: Span = Span::micros(10_000_000);

/// The sender's side.
#[derive(FromZeros)]
pub(super) struct Window {
    size: u32,
    /// The loss of packets that were sent up to then has been answered.
    shrunk_at: Tick,
    /// Below this many packets the window doubles each round trip. Above, it gains one.
    threshold: u16,
    granted: u16,
    debt: u8,
    /// The peer's count of congestion marks, as we last saw it.
    marks: u8,
}

impl Window {
    pub fn new(now: Tick) -> Self {
        let size = u32::from(INITIAL) * PACKET;
        Self { size, shrunk_at: now, threshold: LARGEST, granted: INITIAL, debt: 0, marks: 0 }
    }

    #[inline]
    fn estimate(&self) -> u16 {
        (self.size / PACKET) as u16
    }

    #[inline]
    pub fn packets(&self) -> u16 {
        self.estimate().min(self.granted)
    }

    fn shrink_to(&mut self, size: u32) {
        self.size = size.max(PACKET);
        self.threshold = self.estimate();
    }

    /// Takes the peer's grant and its count of marks, and says how many of those are new. Each takes
    /// half a packet off, so a round trip of nothing but marks halves the window, as in DCTCP.
    #[inline]
    pub fn on_header(&mut self, grant: u16, marks: u8) -> u32 {
        self.granted = grant.max(1);
        let new = marks.wrapping_sub(self.marks).cast_signed().max(0) as u32;
        if new > 0 {
            self.marks = marks;
            self.shrink_to(self.size.saturating_sub(new * PACKET / 2));
        }
        new
    }

    /// `count` packets arrived, `marked` of them marked, of the `in_flight` that there were.
    #[inline]
    pub fn on_arrivals(&mut self, count: u32, marked: u32, in_flight: u16) {
        self.debt = u32::from(self.debt).saturating_sub(count) as u8;
        // A window that is not used has not been tried.
        if 2 * in_flight < self.estimate() {
            return;
        }
        let step = if self.estimate() < self.threshold { PACKET } else { u32::MAX / self.size };
        let gain = count.saturating_sub(marked).saturating_mul(step);
        let most = u32::from(self.granted.clamp(INITIAL, LARGEST)) * PACKET;
        self.size = self.size.saturating_add(gain).min(most);
    }

    /// The packet with `stamp` was lost. `latest` is the stamp of the last one sent.
    pub fn on_loss(&mut self, stamp: Tick, latest: Tick) {
        self.debt = self.debt.saturating_add(LOSS_DEBT);
        if self.debt > SUSTAINED && !self.shrunk_at.is_within(LONGEST_FLIGHT, stamp) {
            self.shrunk_at = latest;
            self.shrink_to(self.size.min(u32::from(self.granted) * PACKET) / 3 * 2);
        }
    }

    /// A packet that seemed lost was only late.
    pub fn on_false_loss(&mut self) {
        self.debt = self.debt.saturating_sub(LOSS_DEBT);
    }

    /// Nothing has come back for a long while. Most likely the peer is not polling, so the window
    /// is quick to return.
    pub fn on_timeout(&mut self) {
        self.threshold = self.threshold.max(self.estimate());
        self.size = PACKET;
    }
}

/// The receiver's side: one budget of packets, split evenly among the peers that could use more.
///
/// A full switch drops the packets of the same few senders again and again, so the others see no
/// reason to slow down. The receiver sees all the repeats, and in a crowd it cuts the budget.
pub(super) struct Grants {
    /// What our reorder space allows.
    most: u16,
    /// What the network can hold as well.
    ceiling: u16,
    budget: u16,
    share: u16,
    /// Peers are counted afresh each round, which is two budgets' worth of packets.
    round: u8,
    packets: u32,
    repeats: u32,
    /// The peers that have claimed a share, in the last round and in this.
    claimants: [u16; 2],
}

impl Grants {
    pub fn new(reorder_slots: usize) -> Self {
        let most = (reorder_slots / 3).clamp((INITIAL / 2).into(), LARGEST.into()) as u16;
        Self {
            most,
            ceiling: most,
            budget: most,
            share: most,
            round: 1,
            packets: 0,
            repeats: 0,
            claimants: [0; 2],
        }
    }

    #[inline]
    pub fn share(&self) -> u16 {
        self.share
    }

    /// Keeps the budget to what the network can hold while we are not polling.
    #[inline]
    pub fn fit(&mut self, backlog: usize) {
        let ceiling = backlog.clamp(1, self.most.into()) as u16;
        if core::mem::replace(&mut self.ceiling, ceiling) != ceiling {
            self.budget = ceiling;
            self.divide();
        }
    }

    fn claimants(&self) -> u16 {
        self.claimants[0].max(self.claimants[1]).max(1)
    }

    fn divide(&mut self) {
        self.share = (self.budget / self.claimants()).max(1);
    }

    #[inline]
    pub fn note_packet(&mut self, flags: Flags, claimed_in: &mut u8) {
        if flags.contains(Flags::LIMITED)
            && core::mem::replace(claimed_in, self.round) != self.round
        {
            self.claimants[1] = self.claimants[1].saturating_add(1);
            self.divide();
        }
        self.packets += 1;
        self.repeats += u32::from(flags.contains(Flags::REPEAT));
        if self.packets >= 2 * u32::from(self.budget.max(self.claimants[1])) {
            self.end_round();
        }
    }

    fn end_round(&mut self) {
        let budget = if self.claimants() < CROWD {
            self.ceiling
        } else if self.repeats > 1 + self.packets / u32::from(LOSS_DEBT) {
            (self.budget - self.budget / 4).max(self.claimants())
        } else {
            self.budget + 1
        };
        self.budget = budget.min(self.ceiling);
        (self.round, self.packets, self.repeats) = (self.round.wrapping_add(1), 0, 0);
        self.claimants = [self.claimants[1], 0];
        self.divide();
    }
}
