//! Completion queues.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;
use std::sync::{Arc, Mutex};

use barewire_progress::Polled;

use super::domain::Domain;
use super::wait::Wait;
use super::{Class, Object, close, head};
use crate::abi::*;
use crate::c::{self, Out, given};
use crate::domain::{DomainCore, Interest, State, hold};
use crate::status::{AGAIN, Result, Status, explain, guard, only};

/// Room for an address in any format.
const ERROR_DATA: usize = 256;

pub struct Cq {
    core: Arc<DomainCore>,
    pub queue: usize,
    wait: Wait,
    /// The data of the last error, for an application that gave no room for it.
    error_data: Mutex<[u8; ERROR_DATA]>,
    pub domain: Arc<Object<Domain>>,
}

impl Class for Cq {
    type Head = fid_cq;
    const CLASS: usize = FI_CLASS_CQ;
}

impl Drop for Cq {
    fn drop(&mut self) {
        let mut state = self.core.lock();
        self.wait.alarm().inspect(|it| state.clear_alarm(it));
        state.close_queue(self.queue);
    }
}

/// The table of a queue whose entries are `E`s. Each format is the start of the tagged one.
macro_rules! operations {
    ($entry:ty) => {
        table!(fi_ops_cq {
            read: read::<$entry>,
            readfrom: readfrom::<$entry>,
            readerr,
            sread: sread::<$entry>,
            sreadfrom: sreadfrom::<$entry>,
            signal,
            strerror: explain,
        })
    };
}

/// The size is not needed, since no queue overruns. A threshold is a hint, which a wait may ignore.
pub extern "C" fn open(
    domain: &Object<Domain>,
    attr: Option<&fi_cq_attr>,
    out: Out<*const Object<Cq>>,
    context: Context,
) -> Status {
    guard(|| {
        let attr = given(attr)?;
        only(attr.flags, FI_AFFINITY)?;
        let ops = match attr.format {
            FI_CQ_FORMAT_UNSPEC | FI_CQ_FORMAT_CONTEXT => operations!(fi_cq_entry),
            FI_CQ_FORMAT_MSG => operations!(fi_cq_msg_entry),
            FI_CQ_FORMAT_DATA => operations!(fi_cq_data_entry),
            FI_CQ_FORMAT_TAGGED => operations!(fi_cq_tagged_entry),
            format => return Err(refusal!(libc::ENOSYS, "there is no entry format {format}")),
        };
        let (wait, core) = (Wait::new(attr.wait_obj)?, domain.core.clone());
        let fid = head::<Cq>(context, table!(fi_ops { close: close::<Cq>, control }));
        Object::publish(out, fid_cq { fid, ops }, |_| {
            let (queue, error_data) = (core.with(State::open_queue)?, Mutex::new([0; _]));
            Ok(Cq { queue, core, wait, error_data, domain: domain.hold() })
        })
    })
}

impl Cq {
    pub fn arm(&self) -> Result {
        let (alarm, interest) = (self.wait.reset()?, Interest::Queue(self.queue));
        let mut state = self.core.lock();
        state.advance();
        if state.take_signal(self.queue) || state.is_met(interest) {
            return Err(AGAIN);
        }
        state.set_alarm(interest, alarm);
        Ok(())
    }

    /// # Safety
    ///
    /// `entries` has room for `count`, and so has `sources` unless it is null.
    #[inline(always)]
    unsafe fn read<E>(
        &self,
        state: &mut State,
        entries: *mut E,
        count: usize,
        sources: *mut fi_addr_t,
    ) -> Result<usize> {
        require!(count == 0 || !entries.is_null(), libc::EINVAL, "the buffer is null");
        // SAFETY: the caller's promise.
        state.read(self.queue, count, !sources.is_null(), move |index, entry| unsafe {
            entries.add(index).write_unaligned((&raw const entry.fields).cast::<E>().read());
            if !sources.is_null() {
                sources.add(index).write(entry.source);
            }
        })
    }
}

unsafe extern "C" fn read<E>(cq: &Object<Cq>, entries: *mut E, count: usize) -> Status {
    // SAFETY: the buffer has that room.
    guard(|| cq.core.with(|state| unsafe { cq.read(state, entries, count, ptr::null_mut()) }))
}

#[inline(never)]
unsafe fn read_from<E>(
    cq: &Cq,
    state: &mut State,
    entries: *mut E,
    count: usize,
    sources: *mut fi_addr_t,
) -> Result<usize> {
    // SAFETY: the caller makes the same promise.
    unsafe { cq.read(state, entries, count, sources) }
}

unsafe extern "C" fn readfrom<E>(
    cq: &Object<Cq>,
    entries: *mut E,
    count: usize,
    sources: *mut fi_addr_t,
) -> Status {
    // SAFETY: the buffers have that room.
    guard(|| cq.core.with(|state| unsafe { read_from(cq, state, entries, count, sources) }))
}

unsafe extern "C" fn sread<E>(
    cq: &Object<Cq>,
    entries: *mut E,
    count: usize,
    condition: usize,
    timeout: c_int,
) -> Status {
    // SAFETY: the arguments mean the same there.
    unsafe { sreadfrom(cq, entries, count, ptr::null_mut(), condition, timeout) }
}

unsafe extern "C" fn sreadfrom<E>(
    cq: &Object<Cq>,
    entries: *mut E,
    count: usize,
    sources: *mut fi_addr_t,
    _condition: usize,
    timeout: c_int,
) -> Status {
    guard(|| {
        cq.wait.check()?;
        // SAFETY: the buffers have that room.
        let look =
            |state: &mut State| match unsafe { read_from(cq, state, entries, count, sources) } {
                Err(AGAIN) if !state.take_signal(cq.queue) => Err(Interest::Queue(cq.queue)),
                outcome => Ok(outcome),
            };
        cq.core.wait(c::deadline(timeout), look).unwrap_or(Err(AGAIN))
    })
}

unsafe extern "C" fn readerr(cq: &Object<Cq>, to: *mut fi_cq_err_entry, _flags: u64) -> Status {
    guard(|| {
        let to = given(ptr::NonNull::new(to))?.as_ptr();
        let entry = cq.core.with(|state| state.read_error(cq.queue)).ok_or(AGAIN)?;
        let fi_cq_tagged_entry { op_context, flags, len, buf, data, tag } = entry.fields;
        let api = cq.domain.fabric.api_version();
        let size = match api {
            _ if api >= version(1, 20) => size_of::<fi_cq_err_entry>(),
            _ if api >= version(1, 5) => offset_of!(fi_cq_err_entry, src_addr),
            _ => offset_of!(fi_cq_err_entry, err_data_size),
        };
        let mut kept = hold(&cq.error_data);
        let address = entry.unknown_source.map(|it| cq.domain.info.format().encode(it));
        let address = address.unwrap_or_default();
        // SAFETY: the entry is of the size that the application's version has, and `err_data` has the
        // room that it states.
        unsafe {
            let before = c::read_start(to, size);
            // An entry that is used again still points at the queue's own buffer.
            let is_given = before.err_data_size > 0 && before.err_data != kept.as_mut_ptr();
            let (err_data, room) = match (is_given, address.is_empty()) {
                (true, _) => (before.err_data, before.err_data_size),
                (false, true) => (ptr::null_mut(), 0),
                (false, false) => (kept.as_mut_ptr(), kept.len()),
            };
            let err_data_size = c::fill(err_data, room, &address);
            let (olen, err, prov_errno, src_addr) =
                (entry.overflow, entry.errno, entry.reason, entry.source);
            let entry = fi_cq_err_entry {
                op_context,
                flags,
                len,
                buf,
                data,
                tag,
                olen,
                err,
                prov_errno,
                err_data,
                err_data_size,
                src_addr,
            };
            c::write_start(to, size, &entry);
        }
        Ok(1)
    })
}

extern "C" fn signal(cq: &Object<Cq>) -> Status {
    guard(|| cq.wait.check().map(|()| cq.core.with(|state| state.signal(cq.queue))))
}

extern "C" fn control(cq: &Object<Cq>, command: c_int, answer: Out<c_int>) -> Status {
    guard(|| cq.wait.control(command, answer))
}
