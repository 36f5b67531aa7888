//! Whether to write for another core past the caches.
//!
//! Between cores that share no cache, going by way of memory is about three times as fast as taking each
//! line from the reader and handing it back. Between cores that do share one it is slower. Nothing says
//! which two these are, and that can change, so a writer tries both ways now and then.

use super::VolatileSliceMut;
use super::copy::ticks;

/// The bytes of one phase of a trial. They go once round a pool.
const PHASE: usize = 448 << 10;
/// The bytes from one trial to the next.
const PERIOD: usize = 128 << 20;

/// One writer's choice. Each long write goes between a [`begin`](Self::begin) and an [`end`](Self::end).
///
/// A trial has four phases: two the other way, and two the usual way. The first of each pair only brings
/// the caches to their steady state.
#[derive(Debug)]
pub struct Bypass {
    is_usual: bool,
    written: usize,
    begun_at: u64,
    /// The least ticks for a KiB in this trial: through the caches, and past them.
    costs: [u64; 2],
}

impl Bypass {
    /// The shortest write that is long.
    pub const MIN_LEN: usize = 8000;
    /// For a writer that has yet to write.
    pub const NEW: Self = Self { is_usual: false, written: 0, begun_at: 0, costs: [u64::MAX; 2] };

    const fn is_on(&self) -> bool {
        self.is_usual != (self.written < 2 * PHASE)
    }

    /// Gives `room` back, to be written in the way that is best or is being tried.
    #[inline(never)]
    pub fn begin<'a>(&mut self, room: VolatileSliceMut<'a>) -> VolatileSliceMut<'a> {
        let Some(now) = ticks() else { return room };
        self.begun_at = now;
        room.bypassing(self.is_on())
    }

    /// Notes that `len` bytes of it were written.
    #[inline(never)]
    pub fn end(&mut self, len: usize) {
        if let Some(now) = ticks() {
            self.count(len, now.wrapping_sub(self.begun_at));
        }
    }

    fn count(&mut self, len: usize, ticks: u64) {
        if matches!(self.written / PHASE, 1 | 3) {
            let cost = &mut self.costs[usize::from(self.is_on())];
            *cost = (ticks.saturating_mul(1024) / len.max(1) as u64).min(*cost);
        }
        self.written += len;
        if self.written >= PERIOD {
            (self.written, self.costs) = (0, [u64::MAX; 2]);
        } else if self.written >= 4 * PHASE {
            // It leaves the reader more to do, so it must nearly halve the writer's time.
            let [through, past] = self.costs;
            self.is_usual = past < through / 9 * 5;
        }
    }
}

#[cfg(all(test, not(loom)))]
#[test]
fn a_writer_keeps_to_the_way_that_is_clearly_faster_and_follows_a_change() {
    const LEN: usize = 32 << 10;
    let mut it = Bypass::NEW;
    for (costs, is_better) in [([4500, 3200], false), ([18_000, 6800], true), ([4500, 6000], false)]
    {
        let mut bypassed = 0;
        for write in 0..PERIOD / LEN {
            bypassed += usize::from(it.is_on());
            let interruption = if write % 5 == 0 { 1_000_000 } else { 0 };
            it.count(LEN, costs[usize::from(it.is_on())] + interruption);
        }
        let percent = 100 * bypassed / (PERIOD / LEN);
        assert!(if is_better { percent >= 98 } else { percent <= 2 }, "{costs:?}: {percent}%");
    }
}
