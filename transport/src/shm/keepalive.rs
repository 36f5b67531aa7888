//! What depends on time: cooling channels, noticing silence, and going to sleep.

use core::mem;
use core::time::Duration;

use barewire_hal_core::Instant;
use barewire_queues::lanes;

use super::{Connector, ShmLink};
use crate::link::{Engine, Failure};

/// A hot channel that has brought nothing for this long goes cold.
const COOLING: Duration = Duration::from_millis(1);
/// The longest sleep while something waits that no peer will announce.
const NAP: Duration = Duration::from_millis(1);
/// How long a call may go unanswered before that is logged.
const LOG_AFTER: Duration = Duration::from_secs(5);

impl<S: Connector> ShmLink<'_, S> {
    /// How often silent peers are checked on.
    fn beat(&self) -> Duration {
        (self.silence_limit / 8).min(Duration::from_secs(1))
    }

    /// Asks the connector for [news](Self::next_news), and does what is due.
    pub fn look(&mut self, now: Instant, engine: &mut impl Engine) {
        self.connector.iter_mut().for_each(S::gather);
        if now - self.cooled_at >= COOLING {
            self.cooled_at = now;
            self.pools.share(now, &mut self.channels, &self.order[..self.hot]);
            self.cool();
        }
        if now - self.checked_at >= self.beat() {
            // Time in which we did not poll is not held against a peer.
            let elapsed = (now - mem::replace(&mut self.checked_at, now)).min(self.beat() * 2);
            self.check_peers(elapsed, engine);
        }
    }

    fn cool(&mut self) {
        for place in (0..self.hot).rev() {
            let it = &mut self.channels[self.order[place].into()];
            let is_quiet = mem::replace(&mut it.heard_before[0], it.heard) == it.heard;
            if is_quiet && !it.is_woken && !it.is_unsettled && it.is_stalled == [false; 2] {
                self.hot -= 1;
                self.swap(place, self.hot);
            }
        }
    }

    fn check_peers(&mut self, elapsed: Duration, engine: &mut impl Engine) {
        for index in self.calls.indices() {
            let Some(call) = self.calls.at_mut(index) else { continue };
            if call.silence < LOG_AFTER && call.silence + elapsed >= LOG_AFTER {
                let address = call.route.address();
                log::warn!("{address} has not answered our call for 5 s; check that it is polling");
            }
            call.silence += elapsed;
        }
        for index in self.channels.indices() {
            let Some(it) = self.channels.at_mut(index) else { continue };
            let peer = it.peer;
            let is_quiet = mem::replace(&mut it.heard_before[1], it.heard) == it.heard;
            let is_silent = is_quiet && !it.has_news() && engine.is_waiting(peer);
            it.silence = if is_silent { it.silence + elapsed } else { Duration::ZERO };
            if it.lanes.inspect().is_err() {
                self.fail(peer, Failure::Violation, engine);
            } else if it.silence > self.silence_limit {
                self.fail(peer, Failure::Silent, engine);
            } else if is_silent {
                it.probe();
                if it.must_ring {
                    self.ring(peer);
                }
            }
        }
    }

    /// Asks every peer to wake us, and says how long a sleep on the connector may last, if not for
    /// ever. A [`look`](Self::look) and a [`glance`](Self::glance) at every channel must follow it.
    pub(super) fn ask_to_be_woken(
        &mut self,
        now: Instant,
        engine: &impl Engine,
    ) -> Option<Duration> {
        self.channels.iter().for_each(|(_, it)| it.lanes.ask_to_be_woken());
        lanes::settle();
        let until_check = self.checked_at + self.beat() - now;
        let calls = self.calls.iter().map(|(_, it)| if it.is_ringing { until_check } else { NAP });
        let mut longest = calls.min();
        for index in self.channels.indices() {
            let Some(it) = self.channels.at_mut(index) else { continue };
            let peer = it.peer;
            let limit = if it.is_woken || it.has_news() {
                Some(Duration::ZERO)
            } else if it.is_stalled != [false; 2] {
                Some(NAP)
            } else {
                engine.is_waiting(peer).then_some(until_check)
            };
            longest = [longest, limit].into_iter().flatten().min();
            if mem::take(&mut it.is_unsettled) && it.lanes.must_wake() {
                self.ring(peer);
            }
        }
        longest
    }
}
