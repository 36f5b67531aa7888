//! Memory regions. Only memory that peers may reach needs one, and nothing is pinned.

use std::ffi::c_int;
use std::mem::offset_of;
use std::sync::{Arc, Mutex};

use barewire::fabric::{Access, Counter, RawBuffer, Region, Worker};
use libc::{EINVAL, ENOSYS};

use super::domain::Domain;
use super::{Class, Cntr, Hold, Object, close, head};
use crate::abi::*;
use crate::c::{self, Out, given};
use crate::domain::hold;
use crate::status::{Result, Status, guard, only};

pub const OPERATIONS: &fi_ops_mr = table!(fi_ops_mr { reg, regv, regattr });

pub struct Mr {
    window: Option<Window>,
    /// The worker's region, and the counter that is bound to it.
    made: Mutex<(Option<Region>, Option<Hold>)>,
    domain: Arc<Object<Domain>>,
}

/// What peers may reach.
#[derive(Clone, Copy)]
struct Window {
    buffer: RawBuffer,
    access: Access,
    base: u64,
    key: Option<u64>,
}

impl Window {
    fn register(self, worker: &mut Worker<'static>, counter: Option<Counter>) -> Result<Region> {
        let mut it = worker.register(self.buffer, self.access).base(self.base);
        if let Some(key) = self.key {
            it = it.key(key);
        }
        if let Some(counter) = counter {
            it = it.count(counter);
        }
        Ok(it.post()?)
    }
}

impl Class for Mr {
    type Head = fid_mr;
    const CLASS: usize = FI_CLASS_MR;
}

impl Drop for Mr {
    fn drop(&mut self) {
        hold(&self.made)
            .0
            .map(|region| self.domain.core.with(|state| state.worker.deregister(region).is_ok()));
    }
}

type Made<'a> = Out<'a, *const Object<Mr>>;

unsafe extern "C" fn reg(
    domain: &Object<Domain>,
    start: *mut u8,
    len: usize,
    access: u64,
    offset: u64,
    key: u64,
    flags: u64,
    out: Made,
    context: Context,
) -> Status {
    // SAFETY: the arguments mean the same there.
    unsafe {
        regv(
            domain,
            &iovec { iov_base: start, iov_len: len },
            1,
            access,
            offset,
            key,
            flags,
            out,
            context,
        )
    }
}

unsafe extern "C" fn regv(
    domain: &Object<Domain>,
    mr_iov: *const iovec,
    iov_count: usize,
    access: u64,
    offset: u64,
    requested_key: u64,
    flags: u64,
    out: Made,
    context: Context,
) -> Status {
    let attr = fi_mr_attr {
        mr_iov,
        iov_count,
        access,
        offset,
        requested_key,
        context,
        ..Default::default()
    };
    // SAFETY: the arguments mean the same there.
    unsafe { regattr(domain, &attr, flags, out) }
}

unsafe extern "C" fn regattr(
    domain: &Object<Domain>,
    attr: *const fi_mr_attr,
    flags: u64,
    out: Made,
) -> Status {
    guard(|| {
        only(flags, FI_RMA_EVENT)?;
        require!(!attr.is_null() && out.is_some(), EINVAL, "an argument that is needed is null");
        // SAFETY: every release has the fields before this one, and the list has that many parts.
        let (attr, parts) = unsafe {
            let attr = c::read_start(attr, offset_of!(fi_mr_attr, hmem_data));
            (attr, c::array(attr.mr_iov, attr.iov_count)?)
        };
        require!(
            parts.len() <= 1 && attr.offset == 0,
            EINVAL,
            "a region is one run of bytes, at offset 0"
        );
        require!(
            attr.iface == FI_HMEM_SYSTEM && attr.auth_key_size == 0,
            ENOSYS,
            "a region is in host memory, and has no authorization key"
        );
        let access = match (attr.access & FI_REMOTE_READ != 0, attr.access & FI_REMOTE_WRITE != 0) {
            (true, true) => Some(Access::ReadWrite),
            (true, false) => Some(Access::Read),
            (false, true) => Some(Access::Write),
            (false, false) => None,
        };
        let mode = domain.info.domain.mr_mode;
        let has = |bit: c_int| mode == FI_MR_BASIC || mode & bit != 0;
        let iovec { iov_base, iov_len } = parts.first().copied().unwrap_or_default();
        // MPICH registers all of memory, from address 0, for a dynamic window.
        let skip = usize::from(iov_base.is_null() && iov_len > 0);
        let mut window = access.map(|access| Window {
            // SAFETY: the application answers for what it lets peers reach, until it closes the region.
            buffer: unsafe {
                RawBuffer::new(iov_base.wrapping_add(skip), (iov_len - skip).min(1 << 55))
            },
            access,
            base: (skip + if has(FI_MR_VIRT_ADDR) { iov_base.addr() } else { 0 }) as u64,
            key: (!has(FI_MR_PROV_KEY)).then_some(attr.requested_key),
        });
        let mut region = None;
        if let Some(window) = &mut window {
            domain.core.with(|state| -> Result {
                let made = *region.insert(window.register(&mut state.worker, None)?);
                window.key = Some(state.worker.key(made)?);
                Ok(())
            })?;
        }
        let fid = head::<Mr>(attr.context, table!(fi_ops { close: close::<Mr>, bind, control }));
        let key = window.and_then(|it| it.key).unwrap_or(attr.requested_key);
        // Some programs take a null descriptor for a failure.
        let head = fid_mr { fid, mem_desc: domain.fid(), key };
        Object::publish(out, head, |_| {
            Ok(Mr { window, made: (region, None).into(), domain: domain.hold() })
        })
    })
}

/// Binds a counter of peers' writes. Every endpoint of the domain serves a region, bound or not.
unsafe extern "C" fn bind(mr: &Object<Mr>, other: *const fid, flags: u64) -> Status {
    guard(|| {
        // SAFETY: it is an open object.
        let Some(counter) = (unsafe { Object::<Cntr>::from(other) }) else {
            // SAFETY: it is null, or an open object.
            let class = given(unsafe { other.as_ref() })?.fclass;
            require!(
                class == FI_CLASS_EP,
                EINVAL,
                "only a counter or an endpoint can be bound to a region"
            );
            return Ok(());
        };
        only(flags, FI_REMOTE_WRITE)?;
        mr.domain.check_owns(&counter.domain)?;
        let (region, bound) = &mut *hold(&mr.made);
        require!(bound.is_none(), EINVAL, "the region has a counter");
        if let Some((window, old)) = mr.window.zip(region.take()) {
            *region = Some(mr.domain.core.with(|state| {
                state.worker.deregister(old)?;
                window.register(&mut state.worker, Some(counter.counter))
            })?);
        }
        *bound = Some(counter.hold());
        Ok(())
    })
}

/// A region is enabled from the start.
extern "C" fn control(_: &Object<Mr>, command: c_int) -> Status {
    guard(|| {
        require!(command == FI_ENABLE, ENOSYS, "command {command} is not supported");
        Ok(())
    })
}
