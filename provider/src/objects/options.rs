//! `fi_getopt`, `fi_setopt` and `fi_cancel`.

use std::ffi::c_int;

use barewire::fabric::{Atomic, ConnectionEvent};
use libc::{EINVAL, ENOPROTOOPT};

use super::{Ep, Object};
use crate::abi::*;
use crate::c::given;
use crate::domain::State;
use crate::info::MAX_MESSAGE;
use crate::status::{Errno, Result, Status, guard};

pub const OF_ENDPOINT: &fi_ops_ep = table!(fi_ops_ep { cancel, getopt, setopt });
pub const OF_LISTENER: &fi_ops_ep = table!(fi_ops_ep { getopt: getopt_of_listener });

extern "C" fn cancel(ep: &Object<Ep>, context: Context) -> Status {
    guard(|| ep.core.with(|state| state.cancel(ep.index, context)))
}

fn value(state: &State, index: usize, level: c_int, option: c_int) -> Result<usize> {
    let ep = &state.eps[index];
    let is_datagram = ep.kind == FI_EP_DGRAM;
    let longest = if is_datagram { state.worker.max_datagram() } else { MAX_MESSAGE };
    match option {
        _ if level != FI_OPT_ENDPOINT => None,
        FI_OPT_MIN_MULTI_RECV => Some(ep.min_room),
        FI_OPT_CM_DATA_SIZE if ep.kind == FI_EP_MSG => Some(ConnectionEvent::MOST_DATA),
        FI_OPT_MAX_MSG_SIZE => Some(longest),
        FI_OPT_INJECT_MSG_SIZE => Some(state.worker.max_inject().min(longest)),
        _ if is_datagram => None,
        FI_OPT_MAX_TAGGED_SIZE | FI_OPT_MAX_RMA_SIZE => Some(longest),
        FI_OPT_INJECT_TAGGED_SIZE | FI_OPT_INJECT_RMA_SIZE => Some(state.worker.max_inject()),
        FI_OPT_MAX_ATOMIC_SIZE | FI_OPT_INJECT_ATOMIC_SIZE => Some(Atomic::MOST_BYTES),
        _ => None,
    }
    .ok_or(Errno(ENOPROTOOPT))
}

/// # Safety
///
/// `to` is null, or has `len` bytes to write.
unsafe fn answer(value: usize, to: *mut u8, len: Option<&mut usize>) -> Result {
    let room = std::mem::replace(given(len)?, size_of::<usize>());
    require!(room >= size_of::<usize>() && !to.is_null(), FI_ETOOSMALL, "the option is a size_t");
    // SAFETY: the caller's promise.
    unsafe { to.cast::<usize>().write_unaligned(value) };
    Ok(())
}

unsafe extern "C" fn getopt(
    ep: &Object<Ep>,
    level: c_int,
    option: c_int,
    to: *mut u8,
    len: Option<&mut usize>,
) -> Status {
    // SAFETY: the buffer has that length.
    guard(|| unsafe {
        answer(ep.core.with(|state| value(state, ep.index, level, option))?, to, len)
    })
}

unsafe extern "C" fn getopt_of_listener(
    _: usize,
    level: c_int,
    option: c_int,
    to: *mut u8,
    len: Option<&mut usize>,
) -> Status {
    guard(|| match (level, option) {
        // SAFETY: the buffer has that length.
        (FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE) => unsafe {
            answer(ConnectionEvent::MOST_DATA, to, len)
        },
        _ => Err(Errno(ENOPROTOOPT)),
    })
}

/// A size may be set lower, which only promises that the application will keep to it.
unsafe extern "C" fn setopt(
    ep: &Object<Ep>,
    level: c_int,
    option: c_int,
    from: *const usize,
    len: usize,
) -> Status {
    guard(|| {
        ep.core.with(|state| {
            let most = value(state, ep.index, level, option)?;
            require!(
                len == size_of::<usize>() && !from.is_null(),
                EINVAL,
                "the option is a size_t"
            );
            // SAFETY: it has that length.
            match (option, unsafe { from.read_unaligned() }) {
                (FI_OPT_MIN_MULTI_RECV, asked) => state.eps[ep.index].min_room = asked,
                (FI_OPT_CM_DATA_SIZE, _) => {
                    return Err(refusal!(ENOPROTOOPT, "FI_OPT_CM_DATA_SIZE is read-only"));
                }
                (_, asked) if asked > most => {
                    return Err(refusal!(EINVAL, "option {option} can be at most {most}"));
                }
                _ => {}
            }
            Ok(())
        })
    })
}
