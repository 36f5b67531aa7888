//! Pacing: a window leaves over most of a round trip, and not in one burst that a switch has to hold.

use zerocopy::FromZeros;

use crate::reliable::clock::{Span, Tick};

/// A window of no more packets is not paced, and no burst need be shorter. It is what one system call
/// with segmentation offload sends.
pub(super) const BURST: u16 = 64;
/// A paced sender waits until it may send this many.
const MIN_BURST: u64 = 16;
/// Tokens are in fractions of a packet.
const PACKET: u64 = 1 << 12;

/// A token bucket.
#[derive(Clone, Copy, FromZeros)]
pub(super) struct Pacer {
    tokens: u32,
    filled_at: Tick,
}

impl Pacer {
    /// How many packets may leave now, at `window` in each `period`; or else how long to wait.
    ///
    /// The bucket holds what `step`, the time since the last poll, has earned. So a program that polls
    /// seldom is not slowed.
    pub fn allowance(
        &mut self,
        (now, step): (Tick, Span),
        window: u16,
        period: Span,
    ) -> Result<u16, Span> {
        let (window, period) = (u64::from(window) * PACKET, u64::from(period.0.max(1)));
        let earned = |ticks: u32| u64::from(ticks).min(period) * window / period;
        let elapsed = now.0.wrapping_sub(core::mem::replace(&mut self.filled_at, now).0);
        let depth = earned(step.0) + u64::from(BURST) * PACKET;
        let tokens = (u64::from(self.tokens) + earned(elapsed)).min(depth);
        self.tokens = tokens as u32;
        match (MIN_BURST * PACKET).checked_sub(tokens) {
            None => Ok((tokens / PACKET) as u16),
            Some(missing) => Err(Span((missing * period / window) as u32 + 1)),
        }
    }

    pub fn spend(&mut self, packets: u16) {
        self.tokens = self.tokens.saturating_sub(u32::from(packets) * PACKET as u32);
    }
}
