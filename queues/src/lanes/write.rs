//! The end of a lane that writes.
//!
//! The writer decides where a lap ends. Short fragments go round the first few pages, which stay in
//! the cache and are all that is resident. Long operations use the whole lane.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use barewire_dma::borrowed::{Bypass, Room};
use barewire_hal_core::barrier;

use super::{
    AHEAD, AWAITED, FIRST, LAP, LEAST_ROOM, LINE, LINE_MASK, Lanes, MOST_ROOM, Mapping, STAMP,
    Scribbled, TAKEN, WRAPS, lines_for, next_lap,
};

pub(super) struct Writer {
    start: NonNull<u8>,
    // Invariant: the least room fits between its line and `end`, which is inside the lane.
    head: u32,
    /// How far the reader is known to have got.
    tail: u32,
    /// The line before which this lap ends.
    end: u32,
    /// The lines below this start with no payload of the last lap, which could pass for a stamp.
    clean: u32,
    /// The same, for this lap.
    still_clean: u32,
    /// A fragment of this lap was split, so the next lap is a whole one too.
    stays_wide: bool,
}

impl Writer {
    pub const fn new(start: NonNull<u8>, end: u32) -> Self {
        let (clean, still_clean) = (u32::MAX, u32::MAX);
        Self { start, head: FIRST, tail: FIRST, end, clean, still_clean, stays_wide: false }
    }
}

impl<M: Mapping> Lanes<M> {
    /// The position of the next fragment of `lane`. Positions rise, and wrap.
    #[inline(always)]
    pub const fn position(&self, lane: usize) -> u32 {
        self.writers[lane].head
    }

    /// How far the reader of `lane` is known to be behind, in lines. Across a lap it is very far.
    #[inline(always)]
    pub const fn unacknowledged(&self, lane: usize) -> u32 {
        self.writers[lane].head.wrapping_sub(self.writers[lane].tail)
    }

    /// Room for the next fragment of `lane`, unless that is not yet free: as many bytes as are `wanted`
    /// and fit in this lap, from [`LEAST_ROOM`] to [`MOST_ROOM`].
    #[inline(always)]
    pub fn room(&mut self, lane: usize, wanted: usize) -> Option<Room<'_>> {
        let Writer { start, head, tail, end, .. } = self.writers[lane];
        let line = head & LINE_MASK;
        let len = wanted.clamp(LEAST_ROOM, MOST_ROOM).min((end - line) as usize * LINE - STAMP);
        // The line after it must be free too, to be cleared.
        let is_free = (head + lines_for(len)).wrapping_sub(tail) < LAP;
        is_free.then_some(())?;
        // SAFETY: the bytes end with the lap, and `self` is borrowed for as long as they are.
        let room = unsafe { Room::from_raw(start.add(line as usize * LINE + STAMP), len) };
        Some(if len >= Bypass::LEAST { self.bypasses[lane].begin(room) } else { room })
    }

    /// Starts to take the next line of `lane` from its reader, for a fragment that may soon be sent.
    #[inline(always)]
    pub fn prepare(&self, lane: usize) {
        let Writer { start, head, .. } = self.writers[lane];
        barrier::prefetch_to_write(start.as_ptr().wrapping_add((head & LINE_MASK) as usize * LINE));
    }

    /// Sends the first `len` bytes of the [`room`](Self::room). `is_split` says that much more follows.
    #[inline(always)]
    pub fn publish(&mut self, lane: usize, len: usize, is_awaited: bool, is_split: bool) {
        let (writer, used) = (&mut self.writers[lane], lines_for(len));
        let (start, head, line) = (writer.start, writer.head, writer.head & LINE_MASK);
        if is_split {
            (writer.end, writer.stays_wide) = (self.lines, true);
        }
        if used > 1 {
            writer.still_clean = writer.still_clean.min(line + 1);
        }
        // SAFETY: it is given only lines before the lap's end.
        let at = |line: u32| unsafe { start.add(line as usize * LINE) };
        let mut stamp =
            head & !LINE_MASK | u32::from(len as u16) | (AWAITED * u32::from(is_awaited));
        let after = line.saturating_add(used);
        if after > writer.end - lines_for(LEAST_ROOM) {
            stamp |= WRAPS;
            writer.head = next_lap(head);
            writer.clean = core::mem::replace(&mut writer.still_clean, u32::MAX).min(after);
            let is_wide = core::mem::take(&mut writer.stays_wide);
            writer.end = if is_wide { self.lines } else { self.narrow };
        } else {
            writer.head += used;
            if after >= writer.clean {
                // SAFETY: it is a line of the lane.
                unsafe { self.word(at(after)) }.store(0, Relaxed);
            }
        }
        // SAFETY: it is a line of the lane.
        unsafe { self.word(at(line)) }.store(stamp, Release);
        if len >= Bypass::LEAST {
            self.bypasses[lane].end(len);
        } else if used > 1 && !is_split {
            self.prepare_for(lane, used);
        }
    }

    /// Starts to take the lines that the next fragment will need if it has as many as `used`. The first
    /// is left, since the reader is watching it.
    #[inline(never)]
    fn prepare_for(&self, lane: usize, used: u32) {
        let Writer { start, head, tail, end, .. } = self.writers[lane];
        let (first, count) = (head & LINE_MASK, used.min(AHEAD));
        if (head + count).wrapping_sub(tail) < LAP {
            for line in first + 1..end.min(first + count + 1) {
                barrier::prefetch_to_write(start.as_ptr().wrapping_add(line as usize * LINE));
            }
        }
    }

    /// Whether the reader of `lane` has said anything since it was last [heeded](Self::heed).
    #[inline(always)]
    pub fn has_acknowledgement(&self, lane: usize) -> bool {
        self.unacknowledged(lane) != 0 && self.taken(lane) != self.writers[lane].tail
    }

    /// The position before which the reader of `lane` has taken everything, if that has moved.
    #[inline(always)]
    pub fn heed(&mut self, lane: usize) -> Result<Option<u32>, Scribbled> {
        let (behind, tail) = (self.unacknowledged(lane), self.writers[lane].tail);
        let taken = if behind == 0 { tail } else { self.taken(lane) };
        if taken.wrapping_sub(tail) > behind {
            return Err(Scribbled);
        }
        self.writers[lane].tail = taken;
        Ok((taken != tail).then_some(taken))
    }

    #[inline(always)]
    fn taken(&self, lane: usize) -> u32 {
        self.theirs(TAKEN[lane]).load(Acquire).wrapping_add(FIRST)
    }
}
