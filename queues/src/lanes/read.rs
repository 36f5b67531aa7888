//! The end of a lane that reads.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Release};

use barewire_dma::borrowed::View;
use barewire_hal_core::barrier;

use super::{
    AHEAD, AWAITED, FIRST, LAP, LAP_SHIFT, LINE, LINE_MASK, Lanes, Mapping, STAMP, Scribbled,
    TAKEN, WRAPS, lines_for, next_lap,
};

pub(super) struct Reader {
    /// The line of `next`.
    line: NonNull<u8>,
    start: NonNull<u8>,
    next: u32,
}

impl Reader {
    pub const fn new(start: NonNull<u8>) -> Self {
        Self { line: start, start, next: FIRST }
    }
}

/// A fragment that has come.
#[derive(Clone, Copy, Debug)]
pub struct Fragment<'a> {
    /// What it holds.
    pub bytes: View<'a>,
    /// Its writer wants to know at once that it has been taken.
    pub is_awaited: bool,
}

impl<M: Mapping> Lanes<M> {
    #[inline(always)]
    fn stamp(&self, lane: usize) -> u32 {
        // SAFETY: a reader is always at a line of its lane.
        unsafe { self.word(self.readers[lane].line) }.load(Acquire)
    }

    /// Whether a fragment waits on `lane`.
    #[inline(always)]
    pub fn has_fragment(&self, lane: usize) -> bool {
        (self.stamp(lane) ^ self.readers[lane].next) >> LAP_SHIFT == 0
    }

    /// Offers the next fragment of `lane` to `take`, and moves past it if that says so. Says whether
    /// there was one and it did.
    #[inline(always)]
    pub fn read(
        &mut self,
        lane: usize,
        take: impl FnOnce(Fragment<'_>) -> bool,
    ) -> Result<bool, Scribbled> {
        let (stamp, lines) = (self.stamp(lane), self.lines);
        let reader = &mut self.readers[lane];
        if (stamp ^ reader.next) >> LAP_SHIFT != 0 {
            return Ok(false);
        }
        let (len, wraps) = (usize::from(stamp as u16), stamp & WRAPS != 0);
        let used = lines_for(len);
        if (reader.next & LINE_MASK) + used >= lines + u32::from(wraps) {
            return Err(Scribbled);
        }
        // Its records are read in turn, and each would wait for its own line.
        for line in 1..used.min(AHEAD) as usize {
            barrier::prefetch(reader.line.as_ptr().wrapping_add(line * LINE));
        }
        // SAFETY: the fragment has just been found to lie inside the lane.
        let bytes = unsafe { View::from_raw(reader.line.add(STAMP), len) };
        let is_taken = take(Fragment { bytes, is_awaited: stamp & AWAITED != 0 });
        if is_taken && wraps {
            (reader.line, reader.next) = (reader.start, next_lap(reader.next));
        } else if is_taken {
            // SAFETY: so has the line after it.
            reader.line = unsafe { reader.line.add(used as usize * LINE) };
            reader.next += used;
        }
        Ok(is_taken)
    }

    /// Starts to take the line that [`acknowledge`](Self::acknowledge) writes.
    #[inline(always)]
    pub fn prepare_to_acknowledge(&self) {
        barrier::prefetch_to_write(self.ours.as_ptr());
    }

    /// Gives the writer back all of `lane` that has been read.
    #[inline(always)]
    pub fn acknowledge(&self, lane: usize) {
        self.ours(TAKEN[lane]).store(self.readers[lane].next.wrapping_sub(FIRST), Release);
    }

    /// Fails if a lane that seems empty holds what its writer would never leave there.
    pub fn inspect(&self) -> Result<(), Scribbled> {
        let is_sound = |lane: usize| {
            let (stamp, lap) = (self.stamp(lane), self.readers[lane].next & !LINE_MASK);
            stamp == 0 || [lap, lap.wrapping_sub(LAP)].contains(&(stamp & !LINE_MASK))
        };
        (0..2).all(is_sound).then_some(()).ok_or(Scribbled)
    }
}
