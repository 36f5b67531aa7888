//! Sends and receives, plain and tagged.

use super::{Unused, buffer, memory, null, one, submit};
use crate::abi::*;
use crate::c;
use crate::domain::{Action, Envelope, Memory, RxRequest, TxRequest, contexts};
use crate::objects::{Ep, Object};
use crate::status::{Result, Status, guard, only};

pub const PLAIN: &fi_ops_msg =
    table!(fi_ops_msg { recv, recvv, recvmsg, send, sendv, sendmsg, inject, senddata, injectdata });
pub const TAGGED: &fi_ops_tagged = table!(fi_ops_tagged {
    recv: trecv,
    recvv: trecvv,
    recvmsg: trecvmsg,
    send: tsend,
    sendv: tsendv,
    sendmsg: tsendmsg,
    inject: tinject,
    senddata: tsenddata,
    injectdata: tinjectdata,
});

/// The flags that ask nothing of a send but what it does anyway, or a completion.
const USUAL_FLAGS: u64 =
    FI_COMPLETION | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

/// # Safety
///
/// `list` has `count` buffers, which are the send's until it completes.
#[inline(never)]
unsafe fn transmit(
    ep: &Ep,
    list: *const iovec,
    count: usize,
    envelope: Envelope,
    context: Context,
    flags: u64,
) -> Status {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let (action, memory) = (Action::Send { tag: envelope.tag }, memory(list, count, flags)?);
        let flags = flags | envelope.data.map_or(0, |_| FI_REMOTE_CQ_DATA);
        submit(
            ep,
            TxRequest {
                action,
                memory,
                to: envelope.to,
                data: envelope.data.unwrap_or(0),
                context: Some(context),
                flags,
            },
        )
    })
}

/// [`transmit`], for one buffer and the endpoint's own flags.
///
/// # Safety
///
/// `start` has `len` bytes, which are the send's until it completes.
#[inline(always)]
unsafe fn send_one(
    ep: &Ep,
    start: *mut u8,
    len: usize,
    envelope: Envelope,
    context: Context,
) -> Status {
    let flags = ep.transmit_flags();
    // SAFETY: the caller's promise.
    unsafe {
        let Some(bits) = contexts::pack(context).filter(|_| flags & !USUAL_FLAGS == 0) else {
            return transmit(ep, &one(start, len), 1, envelope, context, flags);
        };
        guard(
            #[inline(always)]
            move || {
                let (buffer, is_picked) = (buffer(start, len)?, flags & FI_COMPLETION != 0);
                ep.core.with(
                    #[inline(always)]
                    move |state| state.send(ep.index, buffer, envelope, (bits, is_picked)),
                )
            },
        )
    }
}

/// # Safety
///
/// `start` has `len` bytes.
#[inline(always)]
unsafe fn copy(ep: &Ep, start: *const u8, len: usize, envelope: Envelope) -> Result {
    // SAFETY: the caller's promise.
    let bytes = unsafe { c::array(start, len) }?;
    ep.core.with(
        #[inline(always)]
        |state| state.inject(ep.index, bytes, envelope),
    )
}

/// # Safety
///
/// `list` has `count` buffers, which are the receive's until it completes.
#[inline(never)]
unsafe fn receive(ep: &Ep, list: *const iovec, count: usize, request: &RxRequest) -> Status {
    // SAFETY: the caller's promise.
    guard(|| unsafe { receive_inline(ep, c::array(list, count)?, *request) })
}

/// # Safety
///
/// As for [`receive`].
#[inline(always)]
unsafe fn receive_inline(ep: &Ep, parts: &[iovec], request: RxRequest) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        match *parts {
            [it] if request.flags & !(FI_COMPLETION | FI_MORE) == 0 => {
                // Programs that expect only empty messages post a null buffer with any length.
                let buffer =
                    buffer(it.iov_base, if it.iov_base.is_null() { 0 } else { it.iov_len })?;
                ep.core.with(
                    #[inline(always)]
                    |state| state.receive(ep.index, buffer, &request),
                )
            }
            _ => receive_otherwise(ep, parts, &{ request }),
        }
    }
}

/// # Safety
///
/// As for [`receive`].
#[inline(never)]
unsafe fn receive_otherwise(ep: &Ep, parts: &[iovec], request: &RxRequest) -> Result {
    let has = |flag| request.flags & flag != 0;
    let special = if request.tag.is_some() { FI_PEEK | FI_CLAIM | FI_DISCARD } else { 0 };
    // Programs pass FI_REMOTE_CQ_DATA to say that they expect some, and it is always given.
    only(request.flags, FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA | FI_MULTI_RECV | special)?;
    require!(
        !has(FI_DISCARD) || has(FI_PEEK) != has(FI_CLAIM),
        FI_EBADFLAGS,
        "FI_DISCARD needs one of FI_PEEK and FI_CLAIM"
    );
    // SAFETY: the caller's promise.
    ep.core.with(|state| unsafe {
        match parts {
            _ if has(FI_PEEK) => state.peek(ep.index, request),
            _ if has(FI_DISCARD) => state.receive_any(ep.index, Memory::Parts(Vec::new()), request),
            [it] if has(FI_MULTI_RECV) => state.receive_many(
                ep.index,
                buffer(it.iov_base, it.iov_len)?,
                it.iov_base.expose_provenance(),
                request,
            ),
            _ if has(FI_MULTI_RECV) => {
                Err(refusal!(libc::EINVAL, "a multi-receive has one buffer"))
            }
            [it] if !has(FI_CLAIM) => {
                state.receive(ep.index, buffer(it.iov_base, it.iov_len)?, request)
            }
            _ => state.receive_any(ep.index, memory(parts.as_ptr(), parts.len(), 0)?, request),
        }
    })
}

/// A tagged receive is for many messages only if its own call says so.
fn tagged_flags(ep: &Ep) -> u64 {
    ep.receive_flags() & !FI_MULTI_RECV
}

entries! {
    fn recv(ep, start: *mut u8, len: usize, _: Unused, from: fi_addr_t, context: Context) {
        receive(ep, &one(start, len), 1, &RxRequest { from, tag: None, context, flags: ep.receive_flags() })
    }
    fn recvv(ep, list: *const iovec, _: Unused, count: usize, from: fi_addr_t, context: Context) {
        receive(ep, list, count, &RxRequest { from, tag: None, context, flags: ep.receive_flags() })
    }
    fn recvmsg(ep, it: Option<&fi_msg>, flags: u64) {
        let Some(it) = it else { return null() };
        receive(ep, it.msg_iov, it.iov_count, &RxRequest { from: it.addr, tag: None, context: it.context, flags })
    }
    fn trecv(ep, start: *mut u8, len: usize, _: Unused, from: fi_addr_t, tag: u64, ignore: u64, context: Context) {
        let request = RxRequest { from, tag: Some((tag, ignore)), context, flags: tagged_flags(ep) };
        guard(move || receive_inline(ep, &[one(start, len)], request))
    }
    fn trecvv(ep, list: *const iovec, _: Unused, count: usize, from: fi_addr_t, tag: u64, ignore: u64, context: Context) {
        receive(ep, list, count, &RxRequest { from, tag: Some((tag, ignore)), context, flags: tagged_flags(ep) })
    }
    fn trecvmsg(ep, it: Option<&fi_msg_tagged>, flags: u64) {
        let Some(it) = it else { return null() };
        let request = RxRequest { from: it.addr, tag: Some((it.tag, it.ignore)), context: it.context, flags };
        // The list of a peek, or of a discard, need not be one.
        let count = if flags & (FI_PEEK | FI_DISCARD) == 0 { it.iov_count } else { 0 };
        receive(ep, it.msg_iov, count, &request)
    }

    fn send(ep, start: *mut u8, len: usize, _: Unused, to: fi_addr_t, context: Context) {
        send_one(ep, start, len, Envelope { to, tag: None, data: None }, context)
    }
    fn sendv(ep, list: *const iovec, _: Unused, count: usize, to: fi_addr_t, context: Context) {
        transmit(ep, list, count, Envelope { to, tag: None, data: None }, context, ep.transmit_flags())
    }
    fn senddata(ep, start: *mut u8, len: usize, _: Unused, data: u64, to: fi_addr_t, context: Context) {
        let envelope = Envelope { to, tag: None, data: Some(data) };
        transmit(ep, &one(start, len), 1, envelope, context, ep.transmit_flags())
    }
    fn sendmsg(ep, it: Option<&fi_msg>, flags: u64) {
        let Some(it) = it else { return null() };
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(it.data);
        transmit(ep, it.msg_iov, it.iov_count, Envelope { to: it.addr, tag: None, data }, it.context, flags)
    }
    fn inject(ep, start: *const u8, len: usize, to: fi_addr_t) {
        guard(move || copy(ep, start, len, Envelope { to, tag: None, data: None }))
    }
    fn injectdata(ep, start: *const u8, len: usize, data: u64, to: fi_addr_t) {
        guard(move || copy(ep, start, len, Envelope { to, tag: None, data: Some(data) }))
    }

    fn tsend(ep, start: *mut u8, len: usize, _: Unused, to: fi_addr_t, tag: u64, context: Context) {
        send_one(ep, start, len, Envelope { to, tag: Some(tag), data: None }, context)
    }
    fn tsendv(ep, list: *const iovec, _: Unused, count: usize, to: fi_addr_t, tag: u64, context: Context) {
        transmit(ep, list, count, Envelope { to, tag: Some(tag), data: None }, context, ep.transmit_flags())
    }
    fn tsenddata(ep, start: *mut u8, len: usize, _: Unused, data: u64, to: fi_addr_t, tag: u64, context: Context) {
        send_one(ep, start, len, Envelope { to, tag: Some(tag), data: Some(data) }, context)
    }
    fn tsendmsg(ep, it: Option<&fi_msg_tagged>, flags: u64) {
        let Some(it) = it else { return null() };
        let data = (flags & FI_REMOTE_CQ_DATA != 0).then_some(it.data);
        transmit(ep, it.msg_iov, it.iov_count, Envelope { to: it.addr, tag: Some(it.tag), data }, it.context, flags)
    }
    fn tinject(ep, start: *const u8, len: usize, to: fi_addr_t, tag: u64) {
        guard(move || copy(ep, start, len, Envelope { to, tag: Some(tag), data: None }))
    }
    fn tinjectdata(ep, start: *const u8, len: usize, data: u64, to: fi_addr_t, tag: u64) {
        guard(move || copy(ep, start, len, Envelope { to, tag: Some(tag), data: Some(data) }))
    }
}
