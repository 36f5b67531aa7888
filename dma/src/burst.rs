use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::slice;

use crate::Frame;

/// A few frames that move together, so that they share the cost of a call and a doorbell.
///
/// It derefs to a slice of frames, and needs no allocation.
#[derive(Debug)]
pub struct Burst<'m> {
    frames: heapless::Vec<Frame<'m>, { Burst::CAPACITY }>,
    limit: usize,
}

impl<'m> Burst<'m> {
    /// The largest limit.
    pub const CAPACITY: usize = 64;

    /// An empty burst that holds up to 32 frames.
    pub const fn new() -> Self {
        Self::with_limit(32)
    }

    /// An empty burst that holds up to `limit` frames, or [`CAPACITY`](Self::CAPACITY) if that is less.
    pub const fn with_limit(limit: usize) -> Self {
        let limit = if limit < Self::CAPACITY { limit } else { Self::CAPACITY };
        Self { frames: heapless::Vec::new(), limit }
    }

    /// How many more frames fit.
    #[inline]
    pub fn room(&self) -> usize {
        self.limit - self.frames.len()
    }

    /// Adds a frame at the back, or hands it back if the burst is full.
    #[inline]
    pub fn push(&mut self, frame: Frame<'m>) -> Result<(), Frame<'m>> {
        if self.room() == 0 { Err(frame) } else { self.frames.push(frame) }
    }

    /// Adds frames from `next` until it gives `None`, the burst is full, or `most` were added.
    #[inline(always)]
    pub fn fill_with(&mut self, most: usize, mut next: impl FnMut() -> Option<Frame<'m>>) -> usize {
        let mut added = 0;
        for place in self.vacancies(most) {
            let Some(frame) = next() else { break };
            place.write(frame);
            added += 1;
        }
        // SAFETY: the loop wrote that many.
        unsafe { self.adopt(added) };
        added
    }

    /// Removes the frame at the back.
    #[inline]
    pub fn pop(&mut self) -> Option<Frame<'m>> {
        self.frames.pop()
    }

    /// Removes all the frames, in order.
    #[inline]
    pub fn drain(&mut self) -> impl ExactSizeIterator<Item = Frame<'m>> + '_ {
        self.take_front(usize::MAX)
    }

    /// Removes the first `count` frames, or all if there are fewer.
    #[inline]
    pub fn take_front(&mut self, count: usize) -> impl ExactSizeIterator<Item = Frame<'m>> + '_ {
        self.frames.drain(..count.min(self.frames.len()))
    }

    /// Keeps, in order, the frames for which `keep` is true, and drops the rest.
    #[inline]
    pub fn retain(&mut self, keep: impl FnMut(&mut Frame<'m>) -> bool) {
        self.frames.retain_mut(keep);
    }
}

impl<'m> Burst<'m> {
    /// The places for up to `most` more frames. See [`adopt`](Self::adopt).
    #[inline(always)]
    pub(crate) fn vacancies(&mut self, most: usize) -> &mut [MaybeUninit<Frame<'m>>] {
        let room = self.room().min(most);
        &mut self.frames.spare_capacity_mut()[..room]
    }

    /// # Safety
    ///
    /// The first `count` [`vacancies`](Self::vacancies) must have been written.
    #[inline(always)]
    pub(crate) unsafe fn adopt(&mut self, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.frames.set_len(self.frames.len() + count) }
    }

    /// Removes the first `count` frames without freeing them, for a caller that has noted where
    /// their buffers are.
    #[inline(always)]
    pub(crate) fn forget_front(&mut self, count: usize) {
        let rest = self.frames.len().saturating_sub(count);
        // SAFETY: the last `rest` frames move to the front, and are all that the burst then owns.
        unsafe {
            if rest > 0 {
                let first = self.frames.as_mut_ptr();
                first.copy_from(first.add(count), rest);
            }
            self.frames.set_len(rest);
        }
    }
}

impl Default for Burst<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'m> Deref for Burst<'m> {
    type Target = [Frame<'m>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.frames
    }
}

impl DerefMut for Burst<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.frames
    }
}

impl<'a, 'm> IntoIterator for &'a Burst<'m> {
    type Item = &'a Frame<'m>;
    type IntoIter = slice::Iter<'a, Frame<'m>>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, 'm> IntoIterator for &'a mut Burst<'m> {
    type Item = &'a mut Frame<'m>;
    type IntoIter = slice::IterMut<'a, Frame<'m>>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}
