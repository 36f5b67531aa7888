//! Event queues.

use std::ffi::c_int;
use std::ptr;
use std::sync::{Arc, Mutex, Weak};

use barewire_progress::Alarm;

use super::fabric::Fabric;
use super::wait::Wait;
use super::{Class, Object, close, head};
use crate::abi::*;
use crate::c::{self, Out, given};
use crate::domain::{DomainCore, Event, Events, State, hold};
use crate::status::{AGAIN, Errno, Result, Status, explain, guard, only};

pub struct Eq {
    events: Arc<Events>,
    /// The workers that add to it, which a read polls.
    cores: Mutex<Vec<Weak<DomainCore>>>,
    /// The data of the last error, for an application that gave no room for it.
    error_data: Mutex<Vec<u8>>,
    wait: Wait,
    is_writable: bool,
    fabric: Arc<Object<Fabric>>,
}

impl Class for Eq {
    type Head = fid_eq;
    const CLASS: usize = FI_CLASS_EQ;
}

pub extern "C" fn open(
    fabric: &Object<Fabric>,
    attr: Option<&fi_eq_attr>,
    out: Out<*const Object<Eq>>,
    context: Context,
) -> Status {
    guard(|| {
        let attr = given(attr)?;
        only(attr.flags, FI_WRITE | FI_AFFINITY)?;
        let (wait, is_writable) = (Wait::new(attr.wait_obj)?, attr.flags & FI_WRITE != 0);
        let head = fid_eq {
            fid: head::<Eq>(context, table!(fi_ops { close: close::<Eq>, control })),
            ops: table!(fi_ops_eq { read, readerr, write, sread, strerror: explain }),
        };
        let (events, cores, error_data) = Default::default();
        Object::publish(out, head, |_| {
            Ok(Eq { events, cores, error_data, wait, is_writable, fabric: fabric.hold() })
        })
    })
}

impl Eq {
    /// Where `worker` is to put its events.
    pub fn attach(&self, core: &Arc<DomainCore>) -> Arc<Events> {
        let mut cores = hold(&self.cores);
        cores.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(core));
        cores.push(Arc::downgrade(core));
        self.events.clone()
    }

    pub fn arm(&self) -> Result {
        let alarm = self.wait.reset()?;
        self.poll();
        if self.events.set_alarm(alarm) { Ok(()) } else { Err(AGAIN) }
    }

    fn poll(&self) {
        for core in hold(&self.cores).iter().filter_map(Weak::upgrade) {
            core.with(State::advance);
        }
    }

    /// # Safety
    ///
    /// `to` has `room` bytes to write.
    unsafe fn read(&self, number: &mut u32, to: *mut u8, room: usize, flags: u64) -> Result<usize> {
        only(flags, FI_PEEK)?;
        self.poll();
        self.events.with(|events| {
            let event = events.front().ok_or(AGAIN)?;
            let least = if event.fid == 0 { event.data.len() } else { size_of::<fi_eq_cm_entry>() };
            if event.errno != 0 {
                return Err(Errno(FI_EAVAIL));
            }
            require!(
                room >= least && !to.is_null(),
                FI_ETOOSMALL,
                "the event has {least} bytes, and there is room for {room}"
            );
            let mut bytes = Vec::new();
            if event.fid != 0 {
                // SAFETY: there is no list.
                let info = event
                    .info
                    .as_ref()
                    .map(|it| unsafe { it.prepend_to(ptr::null_mut()) })
                    .transpose()?;
                bytes.extend(
                    [event.fid, info.map_or(0, |it| it.expose_provenance())]
                        .map(usize::to_ne_bytes)
                        .as_flattened(),
                );
            }
            bytes.extend(&event.data);
            *number = event.number;
            events.pop_front_if(|_| flags & FI_PEEK == 0);
            // SAFETY: the caller's promise.
            Ok(unsafe { c::fill(to, room, &bytes) })
        })
    }
}

unsafe extern "C" fn read(
    eq: &Object<Eq>,
    number: Option<&mut u32>,
    to: *mut u8,
    room: usize,
    flags: u64,
) -> Status {
    // SAFETY: the buffer has that room.
    guard(|| unsafe { eq.read(given(number)?, to, room, flags) })
}

/// While this sleeps, each worker's progress thread polls.
unsafe extern "C" fn sread(
    eq: &Object<Eq>,
    number: Option<&mut u32>,
    to: *mut u8,
    room: usize,
    timeout: c_int,
    flags: u64,
) -> Status {
    guard(|| {
        eq.wait.check()?;
        let (number, deadline) = (given(number)?, c::deadline(timeout));
        loop {
            // SAFETY: the buffer has that room.
            let outcome = unsafe { eq.read(number, to, room, flags) };
            if outcome != Err(AGAIN)
                || eq.events.set_alarm(Alarm::this_thread()) && Alarm::sleep_until(deadline)
            {
                return outcome;
            }
        }
    })
}

unsafe extern "C" fn readerr(
    eq: &Object<Eq>,
    to: Option<&mut fi_eq_err_entry>,
    flags: u64,
) -> Status {
    guard(|| {
        only(flags, FI_PEEK)?;
        let to = given(to)?;
        eq.events.with(|events| {
            let event = events.front().filter(|it| it.errno != 0).ok_or(AGAIN)?;
            (to.fid, to.context, to.data) = (event.fid, event.context, 0);
            (to.err, to.prov_errno) = (event.errno, event.reason);
            if eq.fabric.api_version() >= version(1, 5) && to.err_data_size > 0 {
                // SAFETY: the application has given that room.
                to.err_data_size = unsafe { c::fill(to.err_data, to.err_data_size, &event.data) };
            } else {
                let mut kept = hold(&eq.error_data);
                kept.clone_from(&event.data);
                to.err_data = if kept.is_empty() { ptr::null_mut() } else { kept.as_mut_ptr() };
                to.err_data_size = kept.len();
            }
            events.pop_front_if(|_| flags & FI_PEEK == 0);
            Ok(size_of::<fi_eq_err_entry>())
        })
    })
}

unsafe extern "C" fn write(
    eq: &Object<Eq>,
    number: u32,
    from: *const u8,
    len: usize,
    flags: u64,
) -> Status {
    guard(|| {
        only(flags, 0)?;
        require!(eq.is_writable, libc::EINVAL, "the event queue was opened without FI_WRITE");
        // SAFETY: the event has that length.
        let data = unsafe { c::array(from, len) }?.into();
        eq.events.push(Event { number, data, ..Default::default() });
        Ok(len)
    })
}

extern "C" fn control(eq: &Object<Eq>, command: c_int, answer: Out<c_int>) -> Status {
    guard(|| eq.wait.control(command, answer))
}
