//! Counters.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use barewire::fabric::{Count, Counter};

use super::domain::Domain;
use super::wait::Wait;
use super::{Class, Object, close, head};
use crate::abi::*;
use crate::c::{self, Out, given};
use crate::domain::{Interest, State, hold};
use crate::status::{AGAIN, Errno, Result, Status, guard, guard_or, only};

pub struct Cntr {
    pub counter: Counter,
    wait: Wait,
    /// Its value at the last `fi_trywait`.
    armed_at: Mutex<Count>,
    pub domain: Arc<Object<Domain>>,
}

impl Class for Cntr {
    type Head = fid_cntr;
    const CLASS: usize = FI_CLASS_CNTR;

    fn check_idle(&self) -> Result {
        let is_idle = !self.domain.core.with(|state| state.has_triggered(self.counter));
        require!(is_idle, libc::EBUSY, "a triggered operation waits for the counter");
        Ok(())
    }
}

impl Drop for Cntr {
    fn drop(&mut self) {
        let _ = self.domain.core.with(|state| state.worker.close_counter(self.counter));
    }
}

pub extern "C" fn open(
    domain: &Object<Domain>,
    attr: Option<&fi_cntr_attr>,
    out: Out<*const Object<Cntr>>,
    context: Context,
) -> Status {
    guard(|| {
        let attr = given(attr)?;
        only(attr.flags, 0)?;
        require!(
            attr.events == FI_CNTR_EVENTS_COMP,
            libc::ENOSYS,
            "a counter counts only completions"
        );
        let wait = Wait::new(attr.wait_obj)?;
        let head = fid_cntr {
            fid: head::<Cntr>(context, table!(fi_ops { close: close::<Cntr>, control })),
            ops: table!(fi_ops_cntr { read, readerr, add, set, wait: wait_for, adderr, seterr }),
        };
        Object::publish(out, head, |_| {
            let counter = domain.core.with(|state| state.worker.counter())?;
            Ok(Cntr { counter, wait, armed_at: Mutex::default(), domain: domain.hold() })
        })
    })
}

impl Cntr {
    pub fn arm(&self) -> Result {
        let (alarm, mut state) = (self.wait.reset()?, self.domain.core.lock());
        let count = self.poll(&mut state);
        if std::mem::replace(&mut *hold(&self.armed_at), count) != count {
            return Err(AGAIN);
        }
        state.set_alarm(Interest::Counter(self.counter, count), alarm);
        Ok(())
    }

    fn poll(&self, state: &mut State) -> Count {
        state.advance();
        state.worker.count(self.counter).unwrap_or_default()
    }

    fn get(&self) -> Count {
        guard_or(Count::default(), || self.domain.core.with(|state| self.poll(state)))
    }

    fn change(&self, change: impl FnOnce(&mut Count)) -> Status {
        guard(|| {
            self.domain.core.with(|state| {
                let mut count = state.worker.count(self.counter)?;
                change(&mut count);
                state.worker.set_count(self.counter, count)?;
                if state.has_triggered(self.counter) {
                    state.advance();
                }
                Ok(())
            })
        })
    }
}

extern "C" fn read(it: &Object<Cntr>) -> u64 {
    it.get().succeeded
}

extern "C" fn readerr(it: &Object<Cntr>) -> u64 {
    it.get().failed
}

extern "C" fn add(it: &Object<Cntr>, value: u64) -> Status {
    it.change(|count| count.succeeded = count.succeeded.wrapping_add(value))
}

extern "C" fn adderr(it: &Object<Cntr>, value: u64) -> Status {
    it.change(|count| count.failed = count.failed.wrapping_add(value))
}

extern "C" fn set(it: &Object<Cntr>, value: u64) -> Status {
    it.change(|count| count.succeeded = value)
}

extern "C" fn seterr(it: &Object<Cntr>, value: u64) -> Status {
    it.change(|count| count.failed = value)
}

/// Programs wait on counters that have no wait object, and a thread needs none here.
extern "C" fn wait_for(it: &Object<Cntr>, threshold: u64, timeout: c_int) -> Status {
    guard(|| {
        let core = &it.domain.core;
        let failed = core.with(|state| state.worker.count(it.counter))?.failed;
        let look = |state: &mut State| match it.poll(state) {
            count if count.succeeded >= threshold => Ok(Ok(())),
            count if count.failed != failed => Ok(Err(Errno(FI_EAVAIL))),
            count => Err(Interest::Counter(it.counter, count)),
        };
        core.wait(c::deadline(timeout), look).unwrap_or(Err(Errno(libc::ETIMEDOUT)))
    })
}

extern "C" fn control(it: &Object<Cntr>, command: c_int, answer: Out<c_int>) -> Status {
    guard(|| it.wait.control(command, answer))
}
