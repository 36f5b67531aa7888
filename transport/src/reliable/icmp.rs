//! What ICMP errors mean for a connection.
//!
//! A firewall that is being reloaded says the same as the host of a process that has died. So one
//! error ends nothing. It starts quick probes, and the peer fails once those have kept coming back
//! for a grace period with no word from it in between.

use core::time::Duration;

use barewire_net::datagram::{IcmpError, Route};
use zerocopy::{FromBytes, FromZeros};

use super::clock::{MOMENT, Span};
use super::connection::{Marks, Session, State};
use super::ending::sender_index;
use super::wire::Prefix;
use super::{Directory, Reliable};
use crate::link::{Engine, Failure};

/// The longest wait between two probes while they bounce.
pub(super) const QUICK_PROBE: Span = Span::micros(250_000);
/// How long an open connection's port may seem closed, and a new peer's host out of reach.
const GRACE: Duration = Duration::from_millis(2500);
/// How long the port of a peer that is being called may seem closed.
const CALL_GRACE: Duration = Duration::from_millis(300);
/// Errors that are further apart than this are of different outages. Linux sends a host one a second.
const GAP: Duration = Duration::from_millis(1500);
/// The same for a call. Linux reports a host that ignores ARP every three seconds.
const CALL_GAP: Duration = Duration::from_secs(7);

/// When a run of errors began, and when its latest came.
#[derive(Clone, Copy, FromZeros)]
pub(super) struct Bounces {
    first: u16,
    last: u16,
}

impl Reliable<'_> {
    /// Takes news that a packet sent along `route`, which began with `quote`, did not arrive.
    #[cold]
    pub fn bounced(
        &mut self,
        route: Route,
        why: IcmpError,
        quote: &[u8],
        engine: &mut impl Directory,
    ) {
        let token = Prefix::ref_from_prefix(quote).ok().map(|(prefix, _)| prefix.token.get());
        let Some(mut session) = self.sender_of(&route, sender_index(quote), token, engine) else {
            return;
        };
        let mark = match why {
            IcmpError::TooLong(limit) => return session.limit_length(limit),
            IcmpError::Refused => Marks::REFUSED,
            IcmpError::Unreachable => Marks::UNREACHABLE,
            IcmpError::Prohibited => Marks::PROHIBITED,
        };
        session.take_bounce(mark, engine);
    }
}

impl Session<'_, '_> {
    fn take_bounce(&mut self, mark: Marks, engine: &mut impl Engine) {
        let (grace, gap) = match (self.it.state, mark == Marks::REFUSED) {
            (State::Lingering, true) => return self.clear(State::Vacant),
            (State::Lingering, false) => return,
            (State::Open, true) => (GRACE, GAP),
            // A route may come back, and the peer with it.
            (State::Open, false) => (Duration::MAX, GAP),
            (_, true) => (CALL_GRACE, CALL_GAP),
            (_, false) => (GRACE, CALL_GAP),
        };
        let now = self.shared.clock.moment();
        if !self.it.marks.contains(mark) || self.time_since(self.it.bounces.last) > gap {
            self.it.bounces.first = now;
        }
        self.it.bounces.last = now;
        self.it.marks = (self.it.marks - Marks::BOUNCED) | mark;
        if self.time_since(self.it.bounces.first) >= grace {
            return self.fail(self.cause(), engine);
        }
        let soon = self.now() + QUICK_PROBE;
        if self.it.marks.contains(Marks::TIMED) && soon < self.it.probe_at {
            self.it.probe_at = soon;
        }
        self.wake();
    }

    fn time_since(&self, moment: u16) -> Duration {
        MOMENT * self.shared.clock.moment().wrapping_sub(moment).into()
    }

    /// Whether errors are still coming. Once they have long stopped, they are forgotten.
    pub fn is_bouncing(&mut self) -> bool {
        if self.time_since(self.it.bounces.last) > CALL_GAP {
            self.it.marks.remove(Marks::BOUNCED);
        }
        self.it.marks.intersects(Marks::BOUNCED)
    }

    /// The best explanation of the peer's silence.
    pub fn cause(&self) -> Failure {
        let causes = [
            (Marks::UNRESOLVED, Failure::NoArpReply),
            (Marks::REFUSED, Failure::Refused),
            (Marks::PROHIBITED, Failure::Prohibited),
            (Marks::UNREACHABLE, Failure::Unreachable),
        ];
        causes
            .into_iter()
            .find(|it| self.it.marks.contains(it.0))
            .map_or(Failure::Silent, |it| it.1)
    }
}
