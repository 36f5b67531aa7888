//! Virtual time, as the devices see it.

use std::time::Duration;

use barewire_hal_core::Instant;

/// How far one poll moves the clock.
pub const STEP: Duration = Duration::from_micros(1);

/// How long a device takes to act on a doorbell.
pub const LATENCY: Duration = Duration::from_micros(3);

/// A moment that does not come.
pub const NEVER: Instant = Instant(u64::MAX);

/// The present, and the next moment at which anything in the lab has work.
///
/// Each run of the lab starts with nothing due, so whatever still waits asks again.
pub struct Schedule {
    pub now: Instant,
    pub due: Instant,
}

impl Schedule {
    /// Has the lab run again on the next step.
    pub fn run_again(&mut self) {
        self.after(STEP);
    }

    /// Has the lab run after `span`, and says when that is.
    pub fn after(&mut self, span: Duration) -> Instant {
        let moment = self.now + span;
        self.due = self.due.min(moment);
        moment
    }

    /// Whether `moment` has come. If not, the lab will run when it does.
    pub fn reached(&mut self, moment: Instant) -> bool {
        if moment > self.now {
            self.due = self.due.min(moment);
        }
        moment <= self.now
    }

    /// Whether `timer` has run out, which clears it.
    pub fn expired(&mut self, timer: &mut Option<Instant>) -> bool {
        timer.take_if(|moment| self.reached(*moment)).is_some()
    }
}
