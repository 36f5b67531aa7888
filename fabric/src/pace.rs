//! How often a worker that is busy on shared memory does what is slow.
//!
//! Reading the clock, and asking the kernel about sockets, each take as long as a message does. So while
//! a channel is hot the clock is read every so many polls, and the clock decides the rest. A worker
//! that is polled seldom finds that time has passed, and leaves nothing out.

use core::mem;
use core::time::Duration;

use barewire_hal_core::Instant;

/// The most polls to one reading of the clock, and the most while the network is in use.
const STRIDE: u32 = 128;
const BUSY_STRIDE: u32 = 4;
/// How long may pass between polls of a network that is idle, and between looks at the connector.
const NETWORK_EVERY: Duration = Duration::from_micros(25);
const LOOK_EVERY: Duration = Duration::from_micros(100);
/// How long the network counts as in use after a packet or a post.
const BUSY_FOR: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Pace {
    /// How many more polls need no clock.
    left: u32,
    stride: u32,
    is_stirred: bool,
    is_hastened: bool,
    /// The clock's last reading.
    pub now: Instant,
    network_due: Instant,
    look_due: Instant,
    busy_until: Instant,
}

/// What a poll is to do, beyond serving the hot channels.
pub struct Due {
    pub network: bool,
    pub look: bool,
    /// It is the first for a while, so any channel may have news.
    pub is_late: bool,
}

impl Pace {
    /// Counts a poll, and says whether it need do nothing slow.
    #[inline(always)]
    pub fn skips(&mut self) -> bool {
        self.left.checked_sub(1).map(|left| self.left = left).is_some()
    }

    /// Notes that the network is in use.
    #[inline(always)]
    pub fn stir(&mut self) {
        (self.left, self.is_stirred) = (0, true);
    }

    /// Has the next poll leave nothing out.
    pub fn hasten(&mut self) {
        (self.left, self.is_hastened) = (0, true);
    }

    /// Starts a poll that has read the clock.
    pub fn due(&mut self, now: Instant, is_hot: bool) -> Due {
        let last = mem::replace(&mut self.now, now);
        if mem::take(&mut self.is_stirred) {
            self.busy_until = now + BUSY_FOR;
        }
        let (is_busy, is_late) =
            (now < self.busy_until, mem::take(&mut self.is_hastened) || now >= last + LOOK_EVERY);
        let most = if is_busy { BUSY_STRIDE } else { STRIDE };
        self.stride = if now < last + NETWORK_EVERY {
            (2 * self.stride + 1).min(most)
        } else {
            self.stride / 4
        };
        self.left = if is_hot { self.stride } else { 0 };
        let ripe = |due: &mut Instant, every| {
            (is_late || now >= *due).then(|| *due = now + every).is_some()
        };
        let network = ripe(&mut self.network_due, NETWORK_EVERY) || is_busy || !is_hot;
        Due { network, look: ripe(&mut self.look_due, LOOK_EVERY), is_late }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `polls` on a hot channel, `gap` nanoseconds apart, read the clock, poll the network and
    /// look at the connector.
    fn count(pace: &mut Pace, polls: u64, gap: u64) -> [u64; 3] {
        let (start, mut counts) = (pace.now.0, [0; 3]);
        for poll in 1..=polls {
            if !pace.skips() {
                let Due { network, look, .. } = pace.due(Instant(start + poll * gap), true);
                counts =
                    [counts[0] + 1, counts[1] + u64::from(network), counts[2] + u64::from(look)];
            }
        }
        counts
    }

    #[test]
    fn a_spinning_worker_seldom_does_what_is_slow_and_a_seldom_polled_one_always_does() {
        let mut pace = Pace::default();
        let [clock, network, looks] = count(&mut pace, 100_000, 10);
        assert!(clock < 800 && (35..=41).contains(&network) && (9..=11).contains(&looks));
        count(&mut pace, 200, 1_000_000);
        assert_eq!(count(&mut pace, 100, 1_000_000), [100; 3]);
        pace.stir();
        assert!(count(&mut pace, 1000, 10)[1] >= 200);
    }
}
