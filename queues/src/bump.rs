//! A bump allocator, for tables that last as long as their block of memory.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::slice;

use zerocopy::FromZeros;

use crate::{Id, Slab};

/// The most alignment that a table has.
const ALIGN: usize = 128;
const LINE: usize = 64;
/// A table of this many bytes starts on a cache line. Shorter ones are packed.
const LONG: usize = 16 << 10;

/// Cuts tables from one block of the caller's memory, touching none that it need not.
///
/// Allocating does not fail. When the block runs out the tables are empty, and
/// [`finish`](Self::finish) says how long it had to be. So the code that makes a set of tables also
/// measures them, when it is given [`Bump::empty`].
pub struct Bump<'m> {
    start: NonNull<u8>,
    len: usize,
    /// Goes past `len` when the block is too short.
    used: usize,
    is_zeroed: bool,
    memory: PhantomData<&'m mut [u8]>,
}

impl<'m> Bump<'m> {
    /// Carves `memory`, whatever it holds.
    pub fn new(memory: &'m mut [MaybeUninit<u8>]) -> Self {
        let len = memory.len();
        Self { start: NonNull::from(memory).cast(), len, ..Self::empty() }
    }

    /// Carves memory that is known to be zero, such as a fresh mapping, so that a table costs
    /// nothing until it is used.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `start` are zero, and are this bump's alone for `'m`.
    pub const unsafe fn from_zeroed(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, is_zeroed: true, ..Self::empty() }
    }

    /// Has no memory, and only measures.
    pub const fn empty() -> Self {
        Self { start: NonNull::dangling(), len: 0, used: 0, is_zeroed: false, memory: PhantomData }
    }

    /// Where `bytes` more start, if they fit. Every table's code calls this one copy.
    #[inline(never)]
    fn cut(&mut self, bytes: usize, align: usize, is_zero: bool) -> Option<NonNull<u8>> {
        let align = if bytes < LONG { align } else { align.max(LINE) };
        let padded = self.used.checked_next_multiple_of(align).unwrap_or(usize::MAX);
        let offset = padded.saturating_add(self.start.addr().get().wrapping_neg() % ALIGN);
        self.used = padded.saturating_add(bytes);
        if offset.saturating_add(bytes) > self.len {
            return None;
        }
        // SAFETY: the run is inside the block, and `used` has moved past it for good.
        unsafe {
            let run = self.start.add(offset);
            if is_zero && !self.is_zeroed {
                run.write_bytes(0, bytes);
            }
            Some(run)
        }
    }

    fn table<T>(&mut self, count: usize, is_zero: bool) -> &'m mut [MaybeUninit<T>] {
        const { assert!(align_of::<T>() <= ALIGN) };
        match self.cut(size_of::<T>().saturating_mul(count), align_of::<T>(), is_zero) {
            // SAFETY: the run is aligned, long enough, and given out only this once.
            Some(run) => unsafe { slice::from_raw_parts_mut(run.cast().as_ptr(), count) },
            None => &mut [],
        }
    }

    /// Room for `count` values.
    pub fn uninit<T>(&mut self, count: usize) -> &'m mut [MaybeUninit<T>] {
        self.table(count, false)
    }

    /// A table of `count` zeros. Its values are never dropped.
    pub fn zeroed<T: FromZeros>(&mut self, count: usize) -> &'m mut [T] {
        // SAFETY: the bytes are zero, which `FromZeros` says is a `T`.
        unsafe { self.table(count, true).assume_init_mut() }
    }

    /// A slab with room for `capacity` values.
    pub fn slab<T, I: Id>(&mut self, capacity: usize) -> Slab<'m, T, I> {
        Slab::new(self.uninit(capacity))
    }

    /// How long a block, at any alignment, holds all that has been asked for.
    pub const fn needed(&self) -> usize {
        self.used.saturating_add(ALIGN)
    }

    /// Fails, with the length [`needed`](Self::needed), if the block was shorter than that. The
    /// tables must not be used then.
    pub const fn finish(self) -> Result<(), usize> {
        if self.needed() <= self.len { Ok(()) } else { Err(self.needed()) }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::vec;
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    fn carve<'m>(bump: &mut Bump<'m>, counts: &[usize]) -> Vec<(&'m mut [u8], &'m mut [u64])> {
        counts.iter().map(|&count| (bump.zeroed(count), bump.zeroed(count))).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_measured_length_holds_disjoint_zeroed_tables(
            counts in prop::collection::vec(0..3000usize, 0..8),
            skew in 0..ALIGN,
        ) {
            let mut measure = Bump::empty();
            carve(&mut measure, &counts);
            let needed = measure.needed();
            let mut block = vec![MaybeUninit::new(0xaa); skew + needed];

            let mut short = Bump::new(&mut block[skew + 1..]);
            carve(&mut short, &counts);
            prop_assert_eq!(short.finish(), Err(needed));

            let mut bump = Bump::new(&mut block[skew..]);
            let tables = carve(&mut bump, &counts);
            prop_assert_eq!(bump.finish(), Ok(()));
            for ((bytes, words), &count) in tables.into_iter().zip(&counts) {
                prop_assert_eq!((&*bytes, &*words), (&vec![0; count][..], &vec![0; count][..]));
                bytes.fill(!0);
                words.fill(!0);
            }
        }
    }

    #[test]
    fn a_table_too_large_to_count_is_refused() {
        let mut block = [MaybeUninit::uninit(); 1024];
        let mut bump = Bump::new(&mut block);
        assert!(bump.zeroed::<u64>(usize::MAX).is_empty() && bump.zeroed::<u8>(1).is_empty());
        assert_eq!(bump.finish(), Err(usize::MAX));
    }
}
