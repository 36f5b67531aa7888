//! How a call ends: its error number, the reason in the log, and the barrier that stops a panic.

use std::ffi::{CString, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use barewire::ErrorKind;
use barewire::fabric::{Failure, Refused};

use crate::abi::*;
use crate::c;
use crate::domain::hold;
use crate::host::c_string;

/// One of libfabric's error numbers, which is positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T = ()> = std::result::Result<T, Errno>;

pub const AGAIN: Errno = Errno(libc::EAGAIN);

/// An [`Errno`], whose reason goes to libfabric's log as a warning.
macro_rules! refusal {
    ($errno:expr, $($reason:tt)*) => {{
        $crate::host::log($crate::abi::FI_LOG_WARN, format_args!($($reason)*));
        $crate::status::Errno($errno)
    }};
}

/// Returns a [`refusal!`] unless `condition` holds.
macro_rules! require {
    ($condition:expr, $($refusal:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(refusal!($($refusal)*));
        }
    };
}

/// What an entry returns: a count, or an error number negated. Only [`guard`] makes one.
#[repr(transparent)]
pub struct Status(isize);

/// What an entry can succeed with.
pub trait Success {
    fn count(self) -> usize;
}

impl Success for () {
    fn count(self) -> usize {
        0
    }
}

impl Success for usize {
    fn count(self) -> usize {
        self
    }
}

/// Runs the body of an entry.
#[inline(always)]
pub fn guard<T: Success>(body: impl FnOnce() -> Result<T>) -> Status {
    let code = || body().map_or_else(|errno| -errno.0 as isize, |it| it.count() as isize);
    Status(guard_or(-FI_EOTHER as isize, code))
}

/// Runs the body of an entry that returns no status. If it panics, the entry gives `fallback`.
#[inline(always)]
pub fn guard_or<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(fallback)
}

/// Refuses the bits of `flags` that are not `known`.
#[inline(always)]
pub fn only(flags: u64, known: u64) -> Result {
    #[cold]
    fn refuse(unknown: u64) -> Errno {
        refusal!(FI_EBADFLAGS, "the call does not support the flags {unknown:#x}")
    }
    if flags & !known == 0 { Ok(()) } else { Err(refuse(flags & !known)) }
}

impl From<Failure> for Errno {
    fn from(failure: Failure) -> Self {
        Self(match failure {
            Failure::Again => libc::EAGAIN,
            Failure::TooLong { .. } => libc::EMSGSIZE,
            Failure::Range | Failure::Stale | Failure::MustComplete => libc::EINVAL,
            Failure::Unsupported => libc::EOPNOTSUPP,
            Failure::Truncated => FI_ETRUNC,
            Failure::Cancelled | Failure::Withdrawn => libc::ECANCELED,
            Failure::Access | Failure::Prohibited => libc::EACCES,
            Failure::NotConnected => libc::ENOTCONN,
            Failure::KeyInUse => FI_ENOKEY,
            Failure::TooManyRegions { .. } => libc::ENOSPC,
            Failure::Closed | Failure::Reset => libc::ECONNRESET,
            Failure::NoEndpoint | Failure::NotAdmitted => libc::ECONNREFUSED,
            Failure::Silent => libc::ETIMEDOUT,
            Failure::NoArpReply | Failure::Unreachable => libc::EHOSTUNREACH,
            Failure::JobKey | Failure::Secret => libc::EKEYREJECTED,
            _ => libc::EIO,
        })
    }
}

impl From<Refused<'_>> for Errno {
    #[cold]
    fn from(refused: Refused<'_>) -> Self {
        match refused.failure() {
            Failure::Again => AGAIN,
            failure => refusal!(Self::from(failure).0, "{failure}"),
        }
    }
}

impl From<barewire::Error> for Errno {
    fn from(error: barewire::Error) -> Self {
        let errno = match error.kind() {
            ErrorKind::Invalid => libc::EINVAL,
            ErrorKind::NotFound => libc::ENODEV,
            ErrorKind::Unsupported => libc::EOPNOTSUPP,
            ErrorKind::Busy => libc::EADDRINUSE,
            ErrorKind::Permission => libc::EACCES,
            ErrorKind::Exhausted => libc::ENOSPC,
            ErrorKind::Operation(failure) => Self::from(failure).0,
            _ => libc::EIO,
        };
        refusal!(errno, "{error}")
    }
}

impl From<std::io::Error> for Errno {
    fn from(error: std::io::Error) -> Self {
        refusal!(error.raw_os_error().unwrap_or(libc::EIO), "{error}")
    }
}

/// Every reason that an error entry has given. An entry's `prov_errno` counts them from 1.
static REASONS: Mutex<Vec<CString>> = Mutex::new(Vec::new());

/// The `prov_errno` that [`explain`] turns into the text of `reason`.
pub fn number_of(reason: impl ToString) -> c_int {
    let (mut reasons, text) = (hold(&REASONS), c_string(reason.to_string()));
    let index = reasons.iter().position(|it| *it == text).unwrap_or(reasons.len());
    if index == reasons.len() {
        reasons.push(text);
    }
    index as c_int + 1
}

/// `fi_cq_strerror` and `fi_eq_strerror`.
pub unsafe extern "C" fn explain(
    _: usize,
    number: c_int,
    _: usize,
    to: *mut u8,
    room: usize,
) -> *const u8 {
    guard_or(std::ptr::null(), || {
        let reasons = hold(&REASONS);
        let known = reasons.get((number as usize).wrapping_sub(1));
        let text = known.map_or(c"the error number says all that is known", CString::as_c_str);
        // SAFETY: the buffer is the caller's to fill.
        unsafe { c::print(to, room, text.to_bytes()) };
        // No reason is ever dropped.
        if to.is_null() || room == 0 { text.as_ptr().cast() } else { to.cast_const() }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_number() {
        assert_eq!(guard(|| -> Result { panic!("on purpose") }).0, -256);
        assert_eq!(guard(|| Err::<(), _>(AGAIN)).0, -11);
        assert_eq!(guard(|| Ok(3)).0, 3);
    }
}
