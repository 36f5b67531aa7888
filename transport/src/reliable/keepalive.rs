//! Keeping idle flows in the tables of firewalls and NATs, which forget UDP after as little as 30 s.
//!
//! A hand goes round the connections, and sends an `Ack` on each that nothing is timing. So an idle
//! peer needs no timer. No answer is expected, but a peer that has died or restarted draws an error.

use core::time::Duration;

use barewire_hal_core::Instant;
use barewire_net::datagram::Network;

use super::Reliable;
use super::connection::{State, Status};
use super::wire::Flags;
use crate::link::PeerId;

/// The time that the hand takes to go round.
const PERIOD: Duration = Duration::from_secs(10);
/// How many connections it passes at a step.
const STRIDE: u32 = 64;

pub(super) struct Keepalive {
    /// When the next step is, or never.
    pub due: Instant,
    hand: u32,
    /// No connection from this index up has been open lately.
    end: u32,
    /// The same, for the connections that were found open or have opened in this round.
    next_end: u32,
}

impl Keepalive {
    pub const NEVER: Instant = Instant(u64::MAX);

    pub const fn new() -> Self {
        Self { due: Self::NEVER, hand: 0, end: 0, next_end: 0 }
    }

    /// Notes that the connection `index` is open.
    pub fn include(&mut self, index: u16, now: Instant) {
        self.next_end = self.next_end.max(u32::from(index) + 1);
        self.end = self.end.max(self.next_end);
        self.due = self.due.min(now + self.interval());
    }

    fn interval(&self) -> Duration {
        PERIOD / self.end.div_ceil(STRIDE).max(1)
    }
}

impl Reliable<'_> {
    /// Moves the hand one step.
    #[cold]
    pub(super) fn keep_alive(&mut self, network: &mut impl Network) {
        let (now, hand) = (self.cx.clock.told(), self.cx.keepalive.hand);
        let stop = (hand + STRIDE).min(self.cx.keepalive.end);
        for peer in (hand..stop).map(PeerId) {
            if let Some(mut session) = self.session(peer).filter(|it| it.conn.state == State::Open)
            {
                session.cx.keepalive.include(session.index, now);
                if !session.conn.status.contains(Status::TIMED) {
                    // One that finds the queue full goes in the next round.
                    let _ = session.send_ack(Flags::empty(), network);
                }
            }
        }
        let it = &mut self.cx.keepalive;
        it.hand = stop;
        if stop == it.end {
            (it.hand, it.end) = (0, core::mem::take(&mut it.next_end));
        }
        it.due = if it.end > 0 { now + it.interval() } else { Keepalive::NEVER };
    }
}
