//! A domain: a worker, and the choices that its objects share.

use std::sync::Arc;

use super::fabric::Fabric;
use super::{Class, Object, av, close, counter, cq, endpoint, head, mr};
use crate::abi::*;
use crate::c::{Out, given};
use crate::calls::atomic;
use crate::domain::{self, DomainCore};
use crate::info::Info;
use crate::status::{Result, Status, guard};

pub struct Domain {
    pub core: Arc<DomainCore>,
    pub info: Info,
    pub fabric: Arc<Object<Fabric>>,
}

impl Class for Domain {
    type Head = fid_domain;
    const CLASS: usize = FI_CLASS_DOMAIN;
}

impl Object<Domain> {
    /// Refuses an object of `other`.
    pub fn check_owns(&self, other: &Self) -> Result {
        require!(self.fid() == other.fid(), FI_EDOMAIN, "the objects are of different domains");
        Ok(())
    }
}

pub unsafe extern "C" fn open(
    fabric: &Object<Fabric>,
    info: Option<&fi_info>,
    out: Out<*const Object<Domain>>,
    context: Context,
) -> Status {
    guard(|| {
        // SAFETY: it is an `fi_info`.
        let info = unsafe { Info::read(given(info)?) }?;
        let core = domain::open(&info, (info.ep.r#type == FI_EP_MSG).then(|| fabric.fid()))?;
        let head = fid_domain {
            fid: head::<Domain>(context, table!(fi_ops { close: close::<Domain>, bind })),
            ops: table!(fi_ops_domain {
                av_open: av::open,
                cq_open: cq::open,
                endpoint: endpoint::open,
                cntr_open: counter::open,
                stx_ctx: endpoint::open_shared_transmit,
                srx_ctx: endpoint::open_shared_receive,
                query_atomic: atomic::query,
            }),
            mr: mr::OPERATIONS,
        };
        Object::publish(out, head, |_| Ok(Domain { core, info, fabric: fabric.hold() }))
    })
}

/// A domain has no events of its own, so an event queue is accepted and has nothing to do.
unsafe extern "C" fn bind(_: &Object<Domain>, other: Option<&fid>, flags: u64) -> Status {
    guard(|| {
        require!(
            given(other)?.fclass == FI_CLASS_EQ,
            libc::EINVAL,
            "only an event queue can be bound to a domain"
        );
        require!(flags == 0, libc::ENOSYS, "registration is not asynchronous");
        Ok(())
    })
}
