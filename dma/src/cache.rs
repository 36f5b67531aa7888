use barewire_hal_core::barrier;

use crate::free_set::WORD_BITS;
use crate::{Buffer, Burst, Frame, Pool};

const LOOK_AHEAD: usize = 6;

/// One queue's stack of free buffers, in front of the pool.
///
/// Taking and freeing use no atomic operation, and the buffer that was freed last, which is still
/// in the CPU's cache, is used first. Only running empty or full touches the pool.
pub struct Cache<'m> {
    pool: &'m Pool,
    len: usize,
    // Invariant: the first `len` are offsets of buffers of `pool` that the cache owns.
    offsets: [u32; Cache::CAPACITY],
}

impl<'m> Cache<'m> {
    /// The most buffers that a cache keeps from other queues.
    pub const CAPACITY: usize = 256;
    /// The most buffers that move in one call.
    pub const BATCH: usize = Self::CAPACITY / 2;

    /// An empty cache.
    pub const fn new(pool: &'m Pool) -> Self {
        Self { pool, len: 0, offsets: [0; Cache::CAPACITY] }
    }

    /// The pool behind it.
    #[inline]
    pub const fn pool(&self) -> &'m Pool {
        self.pool
    }

    /// Whether `frame` is from this cache's pool.
    #[inline]
    pub fn owns(&self, frame: &Frame<'_>) -> bool {
        frame.is_from(self.pool)
    }

    /// Whether the cache itself has no buffer, though the pool may.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether no buffer is to be had, here or in the pool.
    #[cold]
    pub fn is_dry(&mut self) -> bool {
        self.restock(1);
        self.len == 0
    }

    /// Takes `count` buffers, or fewer if the pool runs out or `count` is over [`Self::BATCH`].
    #[inline]
    pub fn take(&mut self, count: usize) -> impl ExactSizeIterator<Item = Buffer> + '_ {
        self.take_offsets(count).iter().map(|&offset| Buffer(offset))
    }

    #[inline]
    pub(crate) fn take_offsets(&mut self, count: usize) -> &[u32] {
        let wanted = count.min(Self::BATCH);
        if self.len < wanted {
            self.restock(wanted);
        }
        let top = self.len;
        self.len = top.saturating_sub(wanted);
        &self.offsets[self.len..top]
    }

    /// Takes a frame of `len` stale bytes, unless the pool is empty or its frames are shorter.
    #[inline(always)]
    pub fn allocate(&mut self, len: usize) -> Option<Frame<'m>> {
        let pool = self.pool;
        if len > pool.frame_size() || self.len == 0 && self.is_dry() {
            return None;
        }
        self.len -= 1;
        let [now, soon] = [0, LOOK_AHEAD]
            .map(|depth| self.offsets[self.len.saturating_sub(depth) % Self::CAPACITY]);
        // The device read these buffers last, and taking a line back from it is slower than
        // building a whole frame. So start on the one whose turn comes a few frames from now.
        barrier::prefetch_to_write(pool.base.as_ptr().wrapping_add(soon as usize + Pool::HEADROOM));
        // SAFETY: the cache owned the buffer, and the length was checked.
        Some(unsafe { Frame::new(pool, Buffer(now), Pool::HEADROOM, len) })
    }

    /// Fills `burst` as [`allocate`](Self::allocate) would, and says how many frames it added.
    #[inline]
    pub fn allocate_burst(&mut self, burst: &mut Burst<'m>, len: usize) -> usize {
        let pool = self.pool;
        let mut buffers = self.take(if len <= pool.frame_size() { burst.room() } else { 0 });
        burst.fill_with(buffers.len(), || {
            // SAFETY: the cache owned the buffer, and the length was checked.
            buffers.next().map(|buffer| unsafe { Frame::new(pool, buffer, Pool::HEADROOM, len) })
        })
    }

    /// Frees a frame. One from another arena goes back to its own.
    #[inline]
    pub fn free(&mut self, frame: Frame<'m>) {
        if self.owns(&frame) {
            self.put(&[frame.into_offset()]);
        }
    }

    /// Frees every frame of `burst`.
    #[inline]
    pub fn free_burst(&mut self, burst: &mut Burst<'m>) {
        if !burst.iter().all(|frame| self.owns(frame)) {
            return burst.drain().for_each(|frame| self.free(frame));
        }
        self.make_room(burst.len());
        for (offset, frame) in self.offsets[self.len..].iter_mut().zip(burst.iter()) {
            *offset = frame.buffer_offset();
        }
        self.len += burst.len();
        burst.forget_front(burst.len());
    }

    /// Gives every buffer back to the pool.
    pub fn flush(&mut self) {
        self.spill(self.len);
    }

    /// Takes over buffers of this pool that the caller owns, at most [`Self::BATCH`].
    #[inline]
    pub(crate) fn put(&mut self, offsets: &[u32]) {
        self.make_room(offsets.len());
        self.offsets[self.len..][..offsets.len()].copy_from_slice(offsets);
        self.len += offsets.len();
    }

    /// The same, until `offsets` gives `None`. Says how many it took.
    #[inline(always)]
    pub(crate) fn put_each(
        &mut self,
        offsets: impl ExactSizeIterator<Item = Option<u32>>,
    ) -> usize {
        let (most, mut count) = (offsets.len().min(Self::BATCH), 0);
        self.make_room(most);
        for (place, offset) in self.offsets[self.len..][..most].iter_mut().zip(offsets) {
            let Some(offset) = offset else { break };
            *place = offset;
            count += 1;
        }
        self.len += count;
        count
    }

    #[inline]
    fn make_room(&mut self, count: usize) {
        if self.len + count > Self::CAPACITY {
            self.spill(Self::BATCH);
        }
    }

    /// Gives the `count` coldest buffers back to the pool.
    #[cold]
    fn spill(&mut self, count: usize) {
        self.pool.give_back(self.offsets[..count].iter().copied());
        self.offsets.copy_within(count..self.len, 0);
        self.len -= count;
    }

    #[cold]
    fn restock(&mut self, wanted: usize) {
        const { assert!(Self::BATCH + WORD_BITS <= Self::CAPACITY) };
        while self.len < wanted {
            let before = self.len;
            for offset in self.pool.take_some() {
                self.offsets[self.len] = offset;
                self.len += 1;
            }
            if self.len == before {
                return;
            }
        }
    }
}

impl Drop for Cache<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}
