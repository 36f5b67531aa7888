//! Bytes that another process may be writing, to which no reference can be formed.
//!
//! Bytes are copied out before they are looked at, so a value that has been checked cannot change.
//! Words are read by volatile accesses, which the compiler may neither repeat nor invent. Runs are
//! moved by a plain copy, from which nothing is inferred: a race changes only which bytes arrive.

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::copy::copy_bytes;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Word(u64);

const WORD: usize = size_of::<Word>();

/// Bytes that can only be copied out.
#[derive(Clone, Copy, Debug)]
pub struct VolatileSlice<'a> {
    // Invariant: `len` bytes are readable for `'a`, and no `&mut` to them exists.
    start: NonNull<u8>,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> VolatileSlice<'a> {
    /// # Safety
    ///
    /// The `len` bytes at `start` stay readable for `'a`, and this process writes none of them but
    /// through a [`VolatileSliceMut`].
    #[inline(always)]
    pub const unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    /// How many bytes it has.
    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its first `len` bytes, or all if it has fewer.
    #[inline(always)]
    pub fn prefix(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
    }

    /// All but its first `len` bytes, unless it has fewer.
    #[inline(always)]
    pub fn skip(self, len: usize) -> Option<Self> {
        let rest = self.len.checked_sub(len)?;
        // SAFETY: the offset is inside the run, or at its end.
        Some(Self { start: unsafe { self.start.add(len) }, len: rest, ..self })
    }

    /// Takes `len` bytes off its front, unless it has fewer.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Option<Self> {
        let front = Self { len, ..*self };
        *self = self.skip(len)?;
        Some(front)
    }

    /// Takes a little-endian word off its front, unless it has less than one.
    #[inline(always)]
    pub fn take_word(&mut self) -> Option<u64> {
        // SAFETY: the bytes are readable, and a `Word` needs no alignment.
        Some(u64::from_le(unsafe { self.take(WORD)?.start.cast::<Word>().read_volatile() }.0))
    }

    /// Fills `to`. It panics unless that is as long.
    #[inline(always)]
    pub fn copy_to(self, to: &mut [u8]) {
        VolatileSliceMut::from(&mut *to).copy_from(self);
        // Or the compiler might read the source again in place of the copy.
        core::hint::black_box(to);
    }

    /// A copy at the front of `buffer`, unless that is too short.
    #[inline]
    pub fn copy_into(self, buffer: &mut [u8]) -> Option<&[u8]> {
        let copy = buffer.get_mut(..self.len)?;
        self.copy_to(copy);
        Some(copy)
    }

    #[inline(always)]
    pub(super) const fn as_ptr(&self) -> *const u8 {
        self.start.as_ptr()
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for VolatileSlice<'a> {
    #[inline(always)]
    fn from(bytes: &'a T) -> Self {
        let bytes = bytes.as_ref();
        Self { len: bytes.len(), start: NonNull::from(bytes).cast(), memory: PhantomData }
    }
}

impl<'a> From<&'a mut [u8]> for VolatileSlice<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self::from(&*bytes)
    }
}

/// Bytes that can only be copied in.
#[derive(Debug)]
pub struct VolatileSliceMut<'a> {
    // Invariant: `len` bytes are writable for `'a`, and no reference to them exists.
    start: NonNull<u8>,
    len: usize,
    bypasses: bool,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> VolatileSliceMut<'a> {
    /// # Safety
    ///
    /// The `len` bytes at `start` stay writable for `'a`, and this thread reaches them in no other way.
    #[inline(always)]
    pub const unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, bypasses: false, memory: PhantomData }
    }

    /// Says whether long runs are to be written past the caches.
    #[inline(always)]
    pub(super) const fn bypassing(self, bypasses: bool) -> Self {
        Self { bypasses, ..self }
    }

    #[inline(always)]
    pub(super) const fn bypasses(&self) -> bool {
        self.bypasses
    }

    /// How many bytes it has.
    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its first `len` bytes, or all if it has fewer.
    #[inline(always)]
    pub fn prefix(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
    }

    /// Takes `len` bytes off its front. Like indexing, it panics if it has fewer.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Self {
        assert!(len <= self.len);
        let front = Self { len, ..*self };
        // SAFETY: the offset is inside the run, or at its end.
        (self.start, self.len) = (unsafe { self.start.add(len) }, self.len - len);
        front
    }

    /// Takes a word off its front, and writes `value` there, little-endian.
    #[inline(always)]
    pub fn put_word(&mut self, value: u64) {
        // SAFETY: the bytes are writable.
        unsafe { self.take(WORD).start.cast().write_unaligned(value.to_le()) };
    }

    /// Fills it from `from`. It panics unless that is as long.
    #[inline(always)]
    pub fn copy_from<'b>(self, from: impl Into<VolatileSlice<'b>>) {
        let from = from.into();
        assert!(from.len == self.len);
        // SAFETY: the lengths are equal, and nothing else reaches a room's bytes.
        unsafe { copy_bytes(from.as_ptr(), self.as_ptr(), self.len, self.bypasses) }
    }

    /// Fills it with `byte`.
    pub fn fill(self, byte: u8) {
        // SAFETY: the bytes are writable.
        unsafe { self.start.write_bytes(byte, self.len) }
    }

    #[inline(always)]
    pub(super) const fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl<'a, T: AsMut<[u8]> + ?Sized> From<&'a mut T> for VolatileSliceMut<'a> {
    #[inline(always)]
    fn from(bytes: &'a mut T) -> Self {
        let bytes = bytes.as_mut();
        Self {
            len: bytes.len(),
            start: NonNull::from(bytes).cast(),
            bypasses: false,
            memory: PhantomData,
        }
    }
}

/// `to.copy_from_slice(from)`, but faster for the few bytes of a small message.
#[inline(always)]
pub fn copy(from: &[u8], to: &mut [u8]) {
    VolatileSliceMut::from(to).copy_from(from);
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn what_is_put_in_a_room_is_taken_from_a_view_and_neither_passes_its_end() {
        let mut bytes = [0; 14];
        let mut room = VolatileSliceMut::from(&mut bytes).prefix(13);
        room.take(1).fill(7);
        room.put_word(0x0201);
        room.copy_from(b"tail");
        assert_eq!(&bytes, b"\x07\x01\x02\0\0\0\0\0\0tail\0");

        let mut view = VolatileSlice::from(&bytes).prefix(13).skip(1).unwrap();
        assert_eq!((view.take_word(), view.take_word()), (Some(0x0201), None));
        assert!(view.take(5).is_none() && view.copy_into(&mut [0; 3]).is_none());
        assert_eq!(view.copy_into(&mut [0; 9]), Some(&b"tail"[..]));
    }
}
