//! Reads and writes of a peer's memory.

use barewire::fabric::RemoteAddress;

use super::{Unused, memory, null, one, submit};
use crate::abi::*;
use crate::c;
use crate::domain::{Action, TxRequest};
use crate::objects::{Ep, Object};
use crate::status::{Status, guard};

pub const OPERATIONS: &fi_ops_rma = table!(fi_ops_rma {
    read,
    readv,
    readmsg,
    write,
    writev,
    writemsg,
    inject,
    writedata,
    injectdata
});

/// The arguments of any of the calls.
#[derive(Default)]
struct Call {
    to: fi_addr_t,
    offset: u64,
    key: u64,
    data: u64,
    context: Option<Context>,
    flags: u64,
}

impl Call {
    fn new(ep: &Ep, to: fi_addr_t, offset: u64, key: u64, context: Context) -> Self {
        Self { to, offset, key, data: 0, context: Some(context), flags: ep.transmit_flags() }
    }

    fn with_data(self, data: u64) -> Self {
        Self { data, flags: self.flags | FI_REMOTE_CQ_DATA, ..self }
    }

    /// # Safety
    ///
    /// `list` has `count` buffers, which are the operation's until it completes.
    unsafe fn start(self, ep: &Ep, reads: bool, list: *const iovec, count: usize) -> Status {
        let Self { to, offset, key, data, context, flags } = self;
        let at = RemoteAddress { key, offset };
        let (action, flags) =
            if reads { (Action::Read(at), flags & !FI_INJECT) } else { (Action::Write(at), flags) };
        // SAFETY: the caller's promise.
        guard(|| unsafe {
            submit(
                ep,
                TxRequest { action, memory: memory(list, count, flags)?, to, data, context, flags },
            )
        })
    }
}

/// # Safety
///
/// `it` is as libfabric's manual says.
unsafe fn start_message(ep: &Ep, reads: bool, it: Option<&fi_msg_rma>, flags: u64) -> Status {
    let Some(it) = it else { return null() };
    // SAFETY: the caller's promise.
    unsafe {
        let len = c::array(it.msg_iov, it.iov_count)
            .map(|parts| parts.iter().fold(0, |sum, it| it.iov_len.saturating_add(sum)));
        match (c::array(it.rma_iov, it.rma_iov_count), len) {
            (Ok(&[remote]), Ok(len)) if len <= remote.len => {
                let call = Call {
                    data: it.data,
                    flags,
                    ..Call::new(ep, it.addr, remote.addr, remote.key, it.context)
                };
                call.start(ep, reads, it.msg_iov, it.iov_count)
            }
            _ => guard(|| {
                Err::<(), _>(refusal!(
                    libc::EINVAL,
                    "the remote memory must be one run, no shorter than the local"
                ))
            }),
        }
    }
}

entries! {
    fn read(ep, start: *mut u8, len: usize, _: Unused, to: fi_addr_t, offset: u64, key: u64, context: Context) {
        Call::new(ep, to, offset, key, context).start(ep, true, &one(start, len), 1)
    }
    fn readv(ep, list: *const iovec, _: Unused, count: usize, to: fi_addr_t, offset: u64, key: u64, context: Context) {
        Call::new(ep, to, offset, key, context).start(ep, true, list, count)
    }
    fn readmsg(ep, it: Option<&fi_msg_rma>, flags: u64) {
        start_message(ep, true, it, flags)
    }
    fn write(ep, start: *mut u8, len: usize, _: Unused, to: fi_addr_t, offset: u64, key: u64, context: Context) {
        Call::new(ep, to, offset, key, context).start(ep, false, &one(start, len), 1)
    }
    fn writev(ep, list: *const iovec, _: Unused, count: usize, to: fi_addr_t, offset: u64, key: u64, context: Context) {
        Call::new(ep, to, offset, key, context).start(ep, false, list, count)
    }
    fn writemsg(ep, it: Option<&fi_msg_rma>, flags: u64) {
        start_message(ep, false, it, flags)
    }
    fn writedata(ep, start: *mut u8, len: usize, _: Unused, data: u64, to: fi_addr_t, offset: u64, key: u64, context: Context) {
        Call::new(ep, to, offset, key, context).with_data(data).start(ep, false, &one(start, len), 1)
    }
    fn inject(ep, start: *mut u8, len: usize, to: fi_addr_t, offset: u64, key: u64) {
        Call { to, offset, key, flags: FI_INJECT, ..Call::default() }.start(ep, false, &one(start, len), 1)
    }
    fn injectdata(ep, start: *mut u8, len: usize, data: u64, to: fi_addr_t, offset: u64, key: u64) {
        let call = Call { to, offset, key, flags: FI_INJECT, ..Call::default() };
        call.with_data(data).start(ep, false, &one(start, len), 1)
    }
}
