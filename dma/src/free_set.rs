//! Which buffers are free, shared by every thread: one bit each.
//!
//! Giving back is one OR and taking is one swap, so both are wait-free, and there is no pointer to
//! suffer from ABA.

#[cfg(not(loom))]
pub(crate) use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(loom)]
pub(crate) use loom::sync::atomic::AtomicUsize;

/// How many buffers one word stands for.
pub(crate) const WORD_BITS: usize = usize::BITS as usize;

#[derive(Clone, Copy)]
pub(crate) struct FreeSet<'a>(pub &'a [AtomicUsize]);

impl FreeSet<'_> {
    /// Marks buffers free, with one operation for each run of them that shares a word.
    pub fn insert(self, indices: impl Iterator<Item = usize>) {
        let mut indices = indices.peekable();
        while let Some(first) = indices.next() {
            let word = first / WORD_BITS;
            let mut bits = 1 << (first % WORD_BITS);
            while let Some(index) = indices.next_if(|index| index / WORD_BITS == word) {
                bits |= 1 << (index % WORD_BITS);
            }
            // Release: the next owner must see the last writes to these buffers.
            let before = self.0[word].fetch_or(bits, Release);
            debug_assert_eq!(before & bits, 0, "a buffer was freed twice");
        }
    }

    /// Takes the free buffers of the first word that has any, highest first. Always starting at the
    /// front keeps the working set small.
    pub fn take_word(self) -> impl Iterator<Item = usize> {
        let claim = |(at, word): (usize, &AtomicUsize)| {
            let bits = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Acquire) };
            (bits != 0).then_some((at * WORD_BITS, bits))
        };
        let (base, mut bits) = self.0.iter().enumerate().find_map(claim).unwrap_or((0, 0));
        core::iter::from_fn(move || {
            let bit = bits.checked_ilog2()?;
            bits ^= 1 << bit;
            Some(base + bit as usize)
        })
    }

    pub fn count(self) -> usize {
        self.0.iter().map(|word| word.load(Relaxed).count_ones() as usize).sum()
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use std::vec::Vec;

    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    struct Shared {
        words: [AtomicUsize; 2],
        contents: UnsafeCell<u32>,
    }

    // SAFETY: the claim under test. Loom fails the model if two threads race on `contents`.
    unsafe impl Sync for Shared {}

    #[test]
    fn each_buffer_has_one_taker_who_sees_its_contents() {
        loom::model(|| {
            let words = [AtomicUsize::new(0b10), AtomicUsize::new(0)];
            let shared = Arc::new(Shared { words, contents: UnsafeCell::new(0) });
            let take = |shared: &Shared| {
                let taken: Vec<_> = FreeSet(&shared.words).take_word().collect();
                if taken.contains(&0) {
                    // SAFETY: taking buffer 0 makes this thread the owner of `contents`.
                    assert_eq!(shared.contents.with(|contents| unsafe { *contents }), 7);
                }
                taken
            };
            let takers =
                [shared.clone(), shared.clone()].map(|it| thread::spawn(move || take(&it)));
            // SAFETY: buffer 0 is not free yet, so this thread owns `contents`.
            shared.contents.with_mut(|contents| unsafe { *contents = 7 });
            FreeSet(&shared.words).insert([0, WORD_BITS].into_iter());

            let mut all: Vec<_> = takers.into_iter().flat_map(|it| it.join().unwrap()).collect();
            all.extend([take(&shared), take(&shared)].concat());
            all.sort_unstable();
            assert_eq!(all, [0, 1, WORD_BITS]);
        });
    }
}
