//! C's arguments: pointers that may be null, arrays, strings, and buffers to fill.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use crate::status::{Errno, Result};

/// A pointer to where a result goes.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// An argument that must not be null.
#[inline(always)]
pub fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or_else(null)
}

#[cold]
fn null() -> Errno {
    refusal!(libc::EINVAL, "an argument that is needed is null")
}

/// # Safety
///
/// `start` is null, or points to `count` values that stay as they are for `'a`.
#[inline(always)]
pub unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(null()),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// # Safety
///
/// `start` is null, or points to a string.
pub unsafe fn text(start: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

/// Copies as much of `bytes` as fits, and says how much that was.
///
/// # Safety
///
/// `to` is null, or has `room` bytes to write.
pub unsafe fn fill(to: *mut u8, room: usize, bytes: &[u8]) -> usize {
    if to.is_null() {
        return 0;
    }
    let len = bytes.len().min(room);
    // SAFETY: the caller's promise.
    unsafe { to.copy_from(bytes.as_ptr(), len) };
    len
}

/// As [`fill`], for a string, which is terminated even if it is cut short.
///
/// # Safety
///
/// As for [`fill`].
pub unsafe fn print(to: *mut u8, room: usize, text: &[u8]) {
    let text = [&text[..text.len().min(room.saturating_sub(1))], &[0]].concat();
    // SAFETY: the caller's promise.
    unsafe { fill(to, room, &text) };
}

/// Reads a struct of which an older libfabric has only `len` bytes. The rest, or all of it if `from`
/// is null, has its default.
///
/// # Safety
///
/// `from` is null, or has `len` bytes to read. Any bytes are a valid `T`.
pub unsafe fn read_start<T: Default>(from: *const T, len: usize) -> T {
    let mut value = T::default();
    if !from.is_null() {
        // SAFETY: the caller's promise.
        unsafe { (&raw mut value).cast::<u8>().copy_from(from.cast(), len.min(size_of::<T>())) };
    }
    value
}

/// The inverse of [`read_start`].
///
/// # Safety
///
/// `to` has `len` bytes to write.
pub unsafe fn write_start<T>(to: *mut T, len: usize, value: &T) {
    // SAFETY: the caller's promise.
    unsafe { to.cast::<u8>().copy_from((&raw const *value).cast(), len.min(size_of::<T>())) };
}

/// When a wait of so many milliseconds ends. A negative one never does.
pub fn deadline(timeout: c_int) -> Option<Instant> {
    Some(Instant::now() + Duration::from_millis(timeout.try_into().ok()?))
}
