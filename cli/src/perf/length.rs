//! How long a trial goes on.

use std::time::{Duration, Instant};

use crate::traffic::Stop;

pub struct Length<'a> {
    pub start: Instant,
    pub count: u64,
    pub time: Duration,
    pub stop: &'a Stop,
}

impl Length<'_> {
    /// How many more operations may start `now`, when `started` have. The first always may.
    #[inline]
    pub fn left(&self, started: u64, now: Instant) -> u64 {
        let is_over = started > 0 && (self.stop.is_requested() || now - self.start >= self.time);
        if is_over { 0 } else { self.count - started }
    }
}
