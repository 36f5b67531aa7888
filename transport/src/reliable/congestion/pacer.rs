//! Pacing: a window leaves over most of a round trip, and not in one burst that a switch has to hold.

use zerocopy::FromZeros;

use crate::reliable::clock::{Span, Tick};

/// The packets that may leave at once, however short the time since the last poll.
const BURST: u64 = 16;
/// A paced sender waits until it may send this many.
const MIN_BURST: u64 = 8;
/// Tokens are in fractions of a packet.
const PACKET: u64 = 1 << 12;

/// A token bucket. Beyond a burst, it holds what a late poll earns, so that a program which polls seldom
/// is not slowed.
#[derive(Clone, Copy, FromZeros)]
pub(super) struct Pacer {
    tokens: u32,
    filled_at: Tick,
    /// How long it has lately taken the sender to come back, when this was holding it up.
    gap: Span,
    is_holding: bool,
}

impl Pacer {
    /// How many packets may leave `now`, at `window` in each `period`; or else how long to wait.
    pub fn allowance(&mut self, now: Tick, window: u16, period: Span) -> Result<u16, Span> {
        let (window, period) = (u64::from(window) * PACKET, u64::from(period.0.max(1)));
        let earned = |ticks: u32| u64::from(ticks).min(period) * window / period;
        let elapsed = now.0.wrapping_sub(core::mem::replace(&mut self.filled_at, now).0);
        self.gap = Span(if self.is_holding { elapsed } else { self.gap.0 - self.gap.0 / 16 });
        let tokens =
            (u64::from(self.tokens) + earned(elapsed)).min(earned(self.gap.0) + BURST * PACKET);
        let missing = (MIN_BURST * PACKET).checked_sub(tokens);
        (self.tokens, self.is_holding) = (tokens as u32, missing.is_some());
        missing.map_or(Ok((tokens / PACKET) as u16), |missing| {
            Err(Span((missing * period / window) as u32 + 1))
        })
    }

    /// Notes that `packets` have left, and whether more would have.
    pub fn spend(&mut self, packets: u16, has_more: bool) {
        (self.tokens, self.is_holding) =
            (self.tokens.saturating_sub(u32::from(packets) * PACKET as u32), has_more);
    }
}
