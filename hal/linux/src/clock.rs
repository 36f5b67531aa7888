use std::time::Duration;

use barewire_hal_core::{Clock, Instant};
use rustix::time::{ClockId, clock_gettime};

/// `CLOCK_MONOTONIC`, read through the vDSO.
#[derive(Clone, Copy, Debug, Default)]
pub struct MonotonicClock;

impl Clock for MonotonicClock {
    #[inline]
    fn now(&self) -> Instant {
        let time = clock_gettime(ClockId::Monotonic);
        Instant(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    fn pause(&self, span: Duration) {
        std::thread::sleep(span);
    }
}
