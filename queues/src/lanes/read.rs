//! The end of a lane that reads.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use barewire_buffers::VolatileSlice;
use barewire_hal_core::barrier;

use super::{
    AHEAD, AWAITED, Corrupt, FIRST, LAP, LAP_SHIFT, LINE, LINE_MASK, Lanes, Mapping, PLACE, STAMP,
    TAKEN, WRAPS, lines_for, next_lap,
};

#[derive(Clone, Copy)]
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
    pub bytes: VolatileSlice<'a>,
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
    ) -> Result<bool, Corrupt> {
        let (stamp, Reader { line, next, .. }) = (self.stamp(lane), self.readers[lane]);
        if (stamp ^ next) >> LAP_SHIFT != 0 {
            return Ok(false);
        }
        // SAFETY: it is the second word of a line of the lane.
        let place = unsafe { self.word(line.add(PLACE)) }.load(Relaxed);
        let (len, wraps) = (usize::from(stamp as u16), stamp & WRAPS != 0);
        let used = if place == 0 { lines_for(len) } else { 1 };
        if (next & LINE_MASK) + used >= self.lines[lane] + u32::from(wraps) {
            return Err(Corrupt);
        }
        let (area, offset) = match u64::from(place).checked_sub(1).map(|it| it * LINE as u64) {
            None => (line, STAMP),
            Some(offset) if offset + len as u64 <= self.pool_len as u64 => {
                (self.their_pool, offset as usize)
            }
            Some(_) => return Err(Corrupt),
        };
        // Its records are read in turn, and each would wait for its own line.
        for ahead in 1..lines_for(len).min(AHEAD) as usize {
            barrier::prefetch(area.as_ptr().wrapping_add(offset + ahead * LINE - STAMP));
        }
        // SAFETY: the fragment has just been found to lie inside the lane or the pool.
        let bytes = unsafe { VolatileSlice::from_raw(area.add(offset), len) };
        let reader = &mut self.readers[lane];
        let is_taken = take(Fragment { bytes, is_awaited: stamp & AWAITED != 0 });
        if is_taken && wraps {
            (reader.line, reader.next) = (reader.start, next_lap(reader.next));
        } else if is_taken {
            // SAFETY: the line after it has been found to lie inside the lane.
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
    pub fn inspect(&self) -> Result<(), Corrupt> {
        let is_sound = |lane: usize| {
            let (stamp, lap) = (self.stamp(lane), self.readers[lane].next & !LINE_MASK);
            stamp == 0 || [lap, lap.wrapping_sub(LAP)].contains(&(stamp & !LINE_MASK))
        };
        (0..2).all(is_sound).then_some(()).ok_or(Corrupt)
    }
}
