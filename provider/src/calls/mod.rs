//! The data path's entries. Each turns its arguments into one operation, for the worker to start.

/// Declares entries of an endpoint's tables. Each body hands its arguments on to an unsafe function,
/// which needs of them only what libfabric's manual promises.
macro_rules! entries {
    ($(fn $name:ident($ep:ident $(, $argument:tt: $type:ty)*) $body:block)*) => {$(
        unsafe extern "C" fn $name($ep: &Object<Ep> $(, $argument: $type)*) -> Status {
            // SAFETY: see above.
            unsafe { $body }
        }
    )*};
}

pub mod atomic;
pub mod message;
pub mod rma;

use barewire::fabric::RawBuffer;

use crate::abi::*;
use crate::c::{self, given};
use crate::domain::{Memory, Triggered, TxRequest};
use crate::info::{IOV_LIMIT, MAX_MESSAGE, TRANSMIT_FLAGS};
use crate::objects::{Cntr, Ep, Object};
use crate::status::{Errno, Result, Status, guard, only};

/// The flags that a transmit's `msg` call may have.
const CALL_FLAGS: u64 = TRANSMIT_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE | FI_TRIGGER;

/// A pointer that C passes, and that is never needed: a memory descriptor.
type Unused = usize;

const fn one(iov_base: *mut u8, iov_len: usize) -> iovec {
    iovec { iov_base, iov_len }
}

/// How a call ends whose `msg` is null.
fn null() -> Status {
    guard(|| given::<()>(None))
}

/// # Safety
///
/// `start` is null, or has `len` bytes that are the operation's until it completes.
#[inline(always)]
unsafe fn buffer(start: *mut u8, len: usize) -> Result<RawBuffer> {
    if start.is_null() && len > 0 {
        return given(None);
    } else if len > MAX_MESSAGE {
        return Err(Errno(libc::EMSGSIZE));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { RawBuffer::new(start, len) })
}

/// The memory of a list. If `flags` has `FI_INJECT`, its bytes are to be copied.
///
/// # Safety
///
/// `list` has `count` parts, each as [`buffer`] needs. Bytes to be copied need last only for `'a`.
#[inline(always)]
unsafe fn memory<'a>(list: *const iovec, count: usize, flags: u64) -> Result<Memory<'a>> {
    // SAFETY: the caller's promise.
    unsafe {
        match c::array(list, count)? {
            [it] if flags & FI_INJECT == 0 => Ok(Memory::One(buffer(it.iov_base, it.iov_len)?)),
            [it] => Ok(Memory::Copied(c::array(it.iov_base, it.iov_len)?.into())),
            parts => scattered(parts, flags),
        }
    }
}

/// # Safety
///
/// As for [`memory`].
#[inline(never)]
unsafe fn scattered<'a>(parts: &[iovec], flags: u64) -> Result<Memory<'a>> {
    require!(
        parts.len() <= IOV_LIMIT,
        libc::EINVAL,
        "{} parts are more than {IOV_LIMIT}",
        parts.len()
    );
    // SAFETY: the caller's promise.
    unsafe {
        if flags & FI_INJECT != 0 {
            let runs: Result<Vec<_>> =
                parts.iter().map(|it| c::array(it.iov_base, it.iov_len)).collect();
            return Ok(Memory::Copied(runs?.concat().into()));
        }
        parts
            .iter()
            .map(|it| buffer(it.iov_base, it.iov_len))
            .collect::<Result<_>>()
            .map(Memory::Parts)
    }
}

/// Starts `request`, or with `FI_TRIGGER` keeps it for later.
///
/// # Safety
///
/// With that flag, its context is an `fi_triggered_context`.
#[inline(always)]
unsafe fn submit(ep: &Ep, request: TxRequest) -> Result {
    only(request.flags, CALL_FLAGS)?;
    if request.flags & FI_TRIGGER != 0 {
        // SAFETY: the caller's promise.
        return unsafe { defer(ep, request.into_owned()) };
    }
    ep.core.with(|state| state.transmit(ep.index, &request))
}

/// # Safety
///
/// As for [`submit`].
#[cold]
unsafe fn defer(ep: &Ep, request: TxRequest<'static>) -> Result {
    let context =
        std::ptr::with_exposed_provenance::<fi_triggered_context>(request.context.unwrap_or(0));
    // SAFETY: the caller's promise, and the type of event says what the trigger is.
    let (counter, threshold) = unsafe {
        let context = given(context.as_ref())?;
        require!(
            context.event_type == FI_TRIGGER_THRESHOLD,
            libc::ENOSYS,
            "only a threshold can be a trigger"
        );
        let trigger = context.trigger.as_ptr().cast::<fi_trigger_threshold>().read();
        (given(Object::<Cntr>::from(trigger.cntr))?, trigger.threshold as u64)
    };
    ep.domain.check_owns(&counter.domain)?;
    ep.core.with(|state| {
        state.defer(Triggered { ep: ep.index, counter: counter.counter, threshold, request })
    })
}
