use barewire_hal_core::Iova;

use crate::{Buffer, Cache, Exhausted, Frame, Lease, Pool};

/// No buffer starts here, since each starts on a cache line.
const VACANT: u32 = u32::MAX;

/// A driver's private record of the buffer behind each slot of a ring.
///
/// Buffers come back from here, never from what a device wrote, so a wrong id cannot free a buffer
/// twice. Slots are taken modulo the size, so free-running counters serve as slots. Dropping a
/// shadow leaks what it holds, because the device may still be using it.
pub struct Shadow<'m> {
    pool: &'m Pool,
    base: Iova,
    // Invariant: a power of two of them, each `VACANT` or the offset of a buffer of `pool`.
    slots: &'m mut [u32],
}

impl<'m> Shadow<'m> {
    /// A shadow with `size` vacant slots, rounded up to a power of two.
    pub fn new(lease: &Lease<'m>, size: usize) -> Result<Self, Exhausted> {
        let slots = lease.table(size.next_power_of_two(), |_| VACANT)?;
        Ok(Self { pool: lease.pool(), base: lease.base(), slots })
    }

    #[inline(always)]
    fn slot(&mut self, slot: usize) -> &mut u32 {
        let mask = self.slots.len() - 1;
        // SAFETY: the length is a power of two, so the masked index is below it.
        unsafe { self.slots.get_unchecked_mut(slot & mask) }
    }

    /// Records an empty buffer in a vacant slot, and says where the device should write the frame:
    /// [`Pool::HEADROOM`] into the buffer, with [`Pool::frame_size`] bytes to spare.
    ///
    /// # Safety
    ///
    /// The buffer must be from this shadow's pool.
    #[inline(always)]
    pub unsafe fn lend(&mut self, slot: usize, buffer: Buffer) -> Iova {
        *self.slot(slot) = buffer.0;
        self.base + (buffer.offset() + Pool::HEADROOM)
    }

    /// Records a frame in a vacant slot, and says where the device finds its first byte.
    ///
    /// # Safety
    ///
    /// The frame must be from this shadow's pool.
    #[inline(always)]
    pub unsafe fn post(&mut self, slot: usize, frame: Frame<'m>) -> Iova {
        debug_assert!(frame.is_from(self.pool));
        let (buffer, start) = frame.into_parts();
        *self.slot(slot) = buffer.0;
        self.base + start
    }

    /// Vacates a slot, and makes a frame of the `len` bytes at `head` in its buffer. Gives `None`,
    /// and changes nothing, if the slot is vacant or the bytes are not after the buffer's headroom.
    ///
    /// # Safety
    ///
    /// The device must have finished with the buffer.
    #[inline(always)]
    pub unsafe fn take(&mut self, slot: usize, head: usize, len: usize) -> Option<Frame<'m>> {
        let pool = self.pool;
        let slot = self.slot(slot);
        let inside = head >= Pool::HEADROOM && len <= pool.stride().checked_sub(head)?;
        (*slot != VACANT && inside).then(|| {
            let buffer = Buffer(core::mem::replace(slot, VACANT));
            // SAFETY: the slot owned the buffer, the device is done, and the bounds were checked.
            unsafe { Frame::new(pool, buffer, head, len) }
        })
    }

    /// Frees the buffers of `count` slots in a row from `first`, skipping vacant ones.
    ///
    /// # Safety
    ///
    /// The device must have finished with them, and `cache` must be of this shadow's pool.
    #[inline]
    pub unsafe fn release(&mut self, first: usize, count: usize, cache: &mut Cache<'m>) {
        let (mut next, end) = (first, first + count);
        while next < end {
            let at = next & (self.slots.len() - 1);
            let run = (end - next).min(self.slots.len() - at).min(Cache::BATCH);
            let slots = &mut self.slots[at..at + run];
            // A fold, unlike a search, compiles to vector instructions.
            if slots.iter().fold(true, |all, &slot| all & (slot != VACANT)) {
                cache.put(slots);
            } else {
                slots.iter().filter(|&&slot| slot != VACANT).for_each(|&slot| cache.put(&[slot]));
            }
            slots.fill(VACANT);
            next += run;
        }
    }

    /// Frees every buffer.
    ///
    /// # Safety
    ///
    /// As for [`release`](Self::release).
    pub unsafe fn release_all(&mut self, cache: &mut Cache<'m>) {
        // SAFETY: the caller's promise.
        unsafe { self.release(0, self.slots.len(), cache) }
    }
}
