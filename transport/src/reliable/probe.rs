//! What to do when nothing comes back.
//!
//! Silence is not death, nor even loss: the peer may be computing. So a timer only sends a probe, at
//! about two round trips and then ever less often, and the answer says what was lost.

use barewire_net::datagram::Network;

use super::clock::Span;
use super::connection::{Marks, Session};
use super::icmp::QUICK_PROBE;
use super::sent::Sent;
use super::transmit::ACK_DELAY;
use super::wire::Flags;
use crate::link::{Engine, Failure, Lane};

/// The first wait on a path whose round trip is not known.
const FIRST_WAIT: Span = Span::micros(100);
/// About what a packet takes through the kernel, or at 10 Gbit/s.
const TIME_TO_LEAVE: Span = Span::micros(2);
/// After this many probes with no progress, all that is in flight is given up for lost.
const TIMEOUT_AFTER: u8 = 8;
/// By then the wait is as long as it gets.
const MAX_BACKOFF: u8 = 24;

impl Session<'_, '_> {
    /// The wait before the next probe.
    #[inline]
    pub fn patience(&self) -> Span {
        let first = match self.it.round_trip {
            Span::ZERO => FIRST_WAIT.0,
            round_trip => 2 * round_trip.0 + ACK_DELAY.0,
        };
        Span((u64::from(first) << self.it.backoff).min(self.shared.clock.longest_wait.0.into())
            as u32)
    }

    /// Starts to count the peer's silence, unless it is being counted.
    #[inline]
    pub fn expect_news(&mut self, wait: Span) {
        if !self.it.marks.contains(Marks::TIMED) {
            self.it.marks.insert(Marks::TIMED);
            self.it.heard_at = self.shared.clock.beat();
        }
        self.it.probe_at = self.now() + wait;
    }

    /// There has been progress, or a first packet after a pause.
    #[inline]
    pub fn restart_probes(&mut self) {
        self.it.backoff = 0;
        self.expect_news(if self.is_owed_an_answer() {
            self.patience()
        } else {
            self.shared.clock.longest_wait
        });
    }

    /// Whether the peer should answer within a round trip, and is not merely being checked on.
    #[inline]
    fn is_owed_an_answer(&self) -> bool {
        self.it.has_outstanding() || self.it.marks.intersects(Marks::UNPROVEN | Marks::REFUSED)
    }

    /// Puts the first probe off while `packets` leave, since the clock stands still in a poll.
    #[inline]
    pub fn allow_for_burst(&mut self, packets: u16) {
        if packets > 1 && self.it.backoff == 0 {
            self.expect_news(Span(self.patience().0 + u32::from(packets) * TIME_TO_LEAVE.0));
        }
    }

    /// Sets the time of the probe after this one, unless `limit` or the limit on silence has run out.
    pub fn back_off(&mut self, limit: Option<Span>) -> Result<(), Failure> {
        let remaining = self.shared.clock.remaining(self.it.heard_at, limit);
        if remaining > Span::ZERO {
            let most = if self.is_bouncing() { remaining.min(QUICK_PROBE) } else { remaining };
            self.it.probe_at = self.now() + self.patience().min(most);
            self.it.backoff = (self.it.backoff + 1).min(MAX_BACKOFF);
            Ok(())
        } else {
            Err(self.cause())
        }
    }

    /// Keeps an eye on an open connection for as long as anything depends on the peer.
    #[inline]
    pub fn watch(&mut self, network: &mut impl Network, engine: &mut impl Engine) {
        let is_in_doubt = self.it.has_outstanding() || self.it.marks.contains(Marks::REFUSED);
        if !(is_in_doubt || self.it.is_holding() || engine.is_waiting(self.peer())) {
            self.it.marks.remove(Marks::TIMED);
        } else if !self.it.marks.contains(Marks::TIMED) {
            self.restart_probes();
        } else if self.it.probe_at <= self.now() {
            self.probe(network, engine);
        }
    }

    #[cold]
    fn probe(&mut self, network: &mut impl Network, engine: &mut impl Engine) {
        self.shared.clock.spread_probes(self.shared.timers.len());
        if self.it.marks.intersects(Marks::BOUNCED) && !self.is_bouncing() {
            // An outage is over, and there may be nothing left to wait for.
            return self.wake();
        }
        let is_first = self.it.backoff == 0;
        self.it.backoff =
            if self.is_owed_an_answer() { self.it.backoff.max(1) } else { MAX_BACKOFF };
        if let Err(why) = self.back_off(None) {
            return self.give_up(why, engine);
        } else if self.it.marks.contains(Marks::UNPROVEN) {
            self.it.marks.insert(Marks::OWES_READY);
            self.wake();
        }
        self.shared.statistics.probes += 1;
        if self.it.backoff > TIMEOUT_AFTER && self.it.in_flight > 0 {
            self.time_out();
        }
        let mut has_sent = false;
        for lane in Lane::BOTH {
            if let Some(sent) = self.take_oldest(lane) {
                has_sent |= self.resend(Sent { is_repair: false, ..sent }, network, engine).is_ok();
            }
        }
        // A short packet gets an answer even from a path that drops long ones. If the queue is too
        // full for it, the next probe will do.
        if !(is_first && has_sent) {
            let _ = self.send_ack(Flags::ACK_NOW, network);
        }
    }

    /// Takes out the record of the fragment that the lane waits for, unless the peer holds that.
    fn take_oldest(&mut self, lane: Lane) -> Option<Sent> {
        let seq = self.it.lanes[lane as usize].unacknowledged;
        let is_it = |sent: &Sent| sent.lane == lane && sent.seq == seq;
        let flying = self.shared.ledger.take(&mut self.it.flight, is_it);
        self.it.in_flight -= u16::from(flying.is_some());
        flying.or_else(|| self.shared.ledger.take(&mut self.it.lost, is_it))
    }

    /// This also keeps every stamp in flight young enough to compare.
    fn time_out(&mut self) {
        self.it.window.on_timeout();
        self.it.in_flight = 0;
        while let Some(sent) = self.shared.ledger.pop(&mut self.it.flight) {
            if sent.seq >= self.it.lanes[sent.lane as usize].unacknowledged {
                self.shared.ledger.push(&mut self.it.lost, Sent { is_repair: false, ..sent });
            }
        }
    }
}
