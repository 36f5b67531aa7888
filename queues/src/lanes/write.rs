//! The end of a lane that writes.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use barewire_buffers::VolatileSliceMut;
use barewire_hal_core::barrier;

use super::{
    AHEAD, AWAITED, Corrupt, FIRST, LAP, LINE, LINE_MASK, Lanes, MAX_ROOM, MIN_ROOM, Mapping,
    PLACE, STAMP, TAKEN, WRAPS, lines_for, next_lap,
};

pub(super) struct Writer {
    start: NonNull<u8>,
    // Invariant: the least room fits between its line and the lane's end.
    head: u32,
    /// How far the reader is known to have got.
    tail: u32,
    /// The lines below this start with no payload of the last lap, which could pass for a stamp.
    clean: u32,
    /// The same, for this lap.
    still_clean: u32,
}

impl Writer {
    pub const fn new(start: NonNull<u8>) -> Self {
        Self { start, head: FIRST, tail: FIRST, clean: u32::MAX, still_clean: u32::MAX }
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

    /// Whether the fragment of `lane` at `position` is among those.
    #[inline(always)]
    pub(super) const fn is_unacknowledged(&self, lane: usize, position: u32) -> bool {
        position.wrapping_sub(self.writers[lane].tail) < self.unacknowledged(lane)
    }

    /// Whether the next `lines` of `lane` are free, and the line after them too, to be cleared.
    #[inline(always)]
    pub(super) const fn has_room(&self, lane: usize, lines: u32) -> bool {
        self.unacknowledged(lane).wrapping_add(lines) < LAP
    }

    /// Room for the next fragment of `lane`, unless that is not yet free: as many bytes as are `wanted`
    /// and fit in this lap, from [`MIN_ROOM`] to [`MAX_ROOM`]. Bytes that are written there and not
    /// published could later pass for a stamp.
    #[inline(always)]
    pub fn room(&mut self, lane: usize, wanted: usize) -> Option<VolatileSliceMut<'_>> {
        let Writer { start, head, .. } = self.writers[lane];
        let line = head & LINE_MASK;
        let len =
            wanted.clamp(MIN_ROOM, MAX_ROOM).min((self.lines[lane] - line) as usize * LINE - STAMP);
        self.has_room(lane, lines_for(len)).then_some(())?;
        // SAFETY: the bytes end with the lane, and `self` is borrowed for as long as they are.
        Some(unsafe { VolatileSliceMut::from_raw(start.add(line as usize * LINE + STAMP), len) })
    }

    /// Starts to take the next line of `lane` from its reader, for a fragment that may soon be sent.
    #[inline(always)]
    pub fn prepare(&self, lane: usize) {
        let Writer { start, head, .. } = self.writers[lane];
        barrier::prefetch_to_write(start.as_ptr().wrapping_add((head & LINE_MASK) as usize * LINE));
    }

    /// Sends the first `len` bytes of the [`room`](Self::room).
    #[inline(always)]
    pub fn publish(&mut self, lane: usize, len: usize, is_awaited: bool) {
        let used = lines_for(len);
        self.put_stamp(lane, (len, 0), used, is_awaited);
        if used > 1 {
            self.prepare_for(lane, used);
        }
    }

    /// Sends a fragment that takes `used` lines of `lane`.
    #[inline(always)]
    pub(super) fn put_stamp(
        &mut self,
        lane: usize,
        (len, place): (usize, u32),
        used: u32,
        is_awaited: bool,
    ) {
        let writer = &mut self.writers[lane];
        let (start, head, line) = (writer.start, writer.head, writer.head & LINE_MASK);
        if used > 1 {
            writer.still_clean = writer.still_clean.min(line + 1);
        }
        // SAFETY: it is given only lines of the lane.
        let at = |line: u32| unsafe { start.add(line as usize * LINE) };
        let mut stamp =
            head & !LINE_MASK | u32::from(len as u16) | (AWAITED * u32::from(is_awaited));
        let after = line.saturating_add(used);
        if after > self.lines[lane] - lines_for(MIN_ROOM) {
            stamp |= WRAPS;
            writer.head = next_lap(head);
            writer.clean = core::mem::replace(&mut writer.still_clean, u32::MAX).min(after);
        } else {
            writer.head += used;
            if after >= writer.clean {
                // SAFETY: it is a line of the lane.
                unsafe { self.word(at(after)) }.store(0, Relaxed);
            }
        }
        // SAFETY: they are the first two words of a line of the lane.
        unsafe {
            self.word(at(line).add(PLACE)).store(place, Relaxed);
            self.word(at(line)).store(stamp, Release);
        }
    }

    /// Starts to take the lines that the next fragment will need if it has as many as `used`. The first
    /// is left, since the reader is watching it.
    #[inline(never)]
    fn prepare_for(&self, lane: usize, used: u32) {
        let Writer { start, head, .. } = self.writers[lane];
        let (first, count) = (head & LINE_MASK, used.min(AHEAD));
        if self.has_room(lane, count) {
            for line in first + 1..self.lines[lane].min(first + count + 1) {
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
    pub fn heed(&mut self, lane: usize) -> Result<Option<u32>, Corrupt> {
        let (behind, tail) = (self.unacknowledged(lane), self.writers[lane].tail);
        let taken = if behind == 0 { tail } else { self.taken(lane) };
        if taken.wrapping_sub(tail) > behind {
            return Err(Corrupt);
        }
        self.writers[lane].tail = taken;
        Ok((taken != tail).then_some(taken))
    }

    #[inline(always)]
    fn taken(&self, lane: usize) -> u32 {
        self.theirs(TAKEN[lane]).load(Acquire).wrapping_add(FIRST)
    }
}
