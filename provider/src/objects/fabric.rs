//! The fabric, which holds no port.

use std::ffi::c_int;

use super::cq::Cq;
use super::eq::Eq;
use super::{Class, Cntr, Object, close, domain, eq, head, passive};
use crate::abi::*;
use crate::c::{self, Out, given};
use crate::info::{FABRIC, domain_of_fabric};
use crate::status::{Status, guard};

pub struct Fabric;

impl Class for Fabric {
    type Head = fid_fabric;
    const CLASS: usize = FI_CLASS_FABRIC;
}

impl Object<Fabric> {
    /// The version of the interface that the application was written for.
    pub fn api_version(&self) -> u32 {
        // SAFETY: libfabric sets it before the application has the fabric, and never again.
        unsafe { (*self.head.get()).api_version }
    }
}

pub unsafe extern "C" fn open(
    attr: Option<&fi_fabric_attr>,
    out: Out<*const Object<Fabric>>,
    context: Context,
) -> Status {
    guard(|| {
        // SAFETY: it is null, or a string.
        let name = unsafe { c::text(given(attr)?.name) }.unwrap_or(FABRIC.into());
        domain_of_fabric(&name).map_err(|why| refusal!(libc::ENODATA, "{why}"))?;
        let head = fid_fabric {
            fid: head::<Fabric>(context, table!(fi_ops { close: close::<Fabric> })),
            ops: table!(fi_ops_fabric {
                domain: domain::open,
                passive_ep: passive::open,
                eq_open: eq::open,
                trywait
            }),
            api_version: given(attr)?.api_version,
        };
        Object::publish(out, head, |_| Ok(Fabric))
    })
}

/// Arms the descriptor of each object, unless one has something to read.
unsafe extern "C" fn trywait(_: &Object<Fabric>, fids: *const *const fid, count: c_int) -> Status {
    // SAFETY: there are that many open objects.
    guard(|| unsafe {
        c::array(fids, count.max(0) as usize)?.iter().try_for_each(|&fid| {
            let armed = (Object::<Cq>::from(fid).map(|it| it.arm()))
                .or_else(|| Object::<Eq>::from(fid).map(|it| it.arm()))
                .or_else(|| Object::<Cntr>::from(fid).map(|it| it.arm()));
            armed.unwrap_or_else(|| {
                Err(refusal!(libc::EINVAL, "only queues and counters can be waited for"))
            })
        })
    })
}
