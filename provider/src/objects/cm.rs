//! An endpoint's address, and its connection.

use barewire::fabric::Address;

use super::{Ep, Object};
use crate::abi::*;
use crate::c::{self, given};
use crate::status::{Errno, Status, guard, only};

pub const OPERATIONS: &fi_ops_cm =
    table!(fi_ops_cm { setname, getname, getpeer, connect, accept, shutdown });

unsafe extern "C" fn setname(ep: &Object<Ep>, from: *const u8, len: usize) -> Status {
    guard(|| {
        // SAFETY: it has that length.
        let name = ep.domain.info.format().parse(unsafe { c::array(from, len) }?)?;
        ep.core.check_source(name)?;
        ep.core.with(|state| {
            let own = &mut state.eps[ep.index];
            require!(
                own.endpoint.is_none() && own.request == 0,
                FI_EOPBADSTATE,
                "the endpoint has its address"
            );
            own.name =
                (name.service() != 0).then(|| Address::new(ep.core.home.ip(), name.service()));
            Ok(())
        })
    })
}

unsafe extern "C" fn getname(ep: &Object<Ep>, to: *mut u8, len: Option<&mut usize>) -> Status {
    // SAFETY: the buffer has that length.
    guard(|| unsafe {
        ep.domain.info.format().write(ep.core.with(|state| state.name(ep.index))?, to, given(len)?)
    })
}

unsafe extern "C" fn getpeer(ep: &Object<Ep>, to: *mut u8, len: Option<&mut usize>) -> Status {
    guard(|| {
        let peer = ep.core.with(|state| state.worker.peer_address(state.eps[ep.index].connection?));
        // SAFETY: the buffer has that length.
        unsafe {
            ep.domain.info.format().write(peer.ok_or(Errno(libc::ENOTCONN))?, to, given(len)?)
        }
    })
}

unsafe extern "C" fn connect(
    ep: &Object<Ep>,
    to: *const u8,
    data: *const u8,
    len: usize,
) -> Status {
    guard(|| {
        // SAFETY: one is an address, and the other has that length.
        let (to, data) = unsafe { (ep.domain.info.format().decode(to)?, c::array(data, len)?) };
        ep.core.with(|state| state.connect(ep.index, to, data))
    })
}

unsafe extern "C" fn accept(ep: &Object<Ep>, data: *const u8, len: usize) -> Status {
    // SAFETY: the data has that length.
    guard(|| ep.core.with(|state| state.accept(ep.index, unsafe { c::array(data, len) }?)))
}

extern "C" fn shutdown(ep: &Object<Ep>, flags: u64) -> Status {
    guard(|| only(flags, 0).and_then(|()| ep.core.with(|state| state.shutdown(ep.index))))
}
