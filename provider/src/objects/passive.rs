//! Passive endpoints. One takes its port and service when its address is first needed, since
//! `fi_setname` may change both.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use libc::{EINVAL, ENOSYS};

use super::eq::Eq;
use super::fabric::Fabric;
use super::{Class, Object, close, head, options};
use crate::abi::*;
use crate::c::{self, Out, given};
use crate::domain::{self, DomainCore, hold};
use crate::info::Info;
use crate::status::{Result, Status, guard};

pub struct Pep {
    fid: usize,
    inner: Mutex<Inner>,
    fabric: Arc<Object<Fabric>>,
}

struct Inner {
    info: Info,
    core: Option<Arc<DomainCore>>,
    eq: Option<Arc<Object<Eq>>>,
    backlog: usize,
    is_listening: bool,
}

impl Class for Pep {
    type Head = fid_pep;
    const CLASS: usize = FI_CLASS_PEP;
}

impl Drop for Pep {
    fn drop(&mut self) {
        hold(&self.inner).core.as_ref().map(|it| it.with(|state| state.close_listener(self.fid)));
    }
}

pub unsafe extern "C" fn open(
    fabric: &Object<Fabric>,
    info: Option<&fi_info>,
    out: Out<*const Object<Pep>>,
    context: Context,
) -> Status {
    guard(|| {
        // SAFETY: it is an `fi_info`.
        let info = unsafe { Info::read(given(info)?) }?;
        require!(info.ep.r#type == FI_EP_MSG, EINVAL, "only FI_EP_MSG has passive endpoints");
        let head = fid_pep {
            fid: head::<Pep>(context, table!(fi_ops { close: close::<Pep>, bind, control })),
            ops: options::OF_LISTENER,
            cm: table!(fi_ops_cm { setname, getname, listen, reject }),
        };
        let inner = Inner { info, core: None, eq: None, backlog: 1024, is_listening: false }.into();
        Object::publish(out, head, |fid| Ok(Pep { fid, inner, fabric: fabric.hold() }))
    })
}

impl Pep {
    fn core(&self, inner: &mut Inner) -> Result<Arc<DomainCore>> {
        if let Some(core) = &inner.core {
            return Ok(core.clone());
        }
        let core = domain::open(&inner.info, Some(self.fabric.fid()))?;
        core.with(|state| state.open_listener(self.fid, inner.info.clone()))?;
        Ok(inner.core.insert(core).clone())
    }

    fn listen(&self, inner: &mut Inner) -> Result {
        let eq = inner
            .eq
            .clone()
            .ok_or_else(|| refusal!(FI_ENOEQ, "the listener has no event queue"))?;
        let core = self.core(inner)?;
        let events = eq.attach(&core);
        inner.is_listening = true;
        core.with(|state| {
            let listener = state.listener(self.fid)?;
            listener.events = Some(events);
            let endpoint = listener.endpoint;
            Ok(state.worker.listen(endpoint, inner.backlog)?)
        })
    }
}

unsafe extern "C" fn bind(pep: &Object<Pep>, other: *const fid, _flags: u64) -> Status {
    guard(|| {
        // SAFETY: it is an open object.
        let (eq, mut inner) = (unsafe { Object::<Eq>::from(other) }, hold(&pep.inner));
        require!(
            eq.is_some() && inner.eq.is_none(),
            EINVAL,
            "a listener is bound to one event queue, and nothing else"
        );
        inner.eq = eq.map(Object::hold);
        Ok(())
    })
}

unsafe extern "C" fn control(pep: &Object<Pep>, command: c_int, argument: *const c_int) -> Status {
    guard(|| {
        require!(command == FI_BACKLOG, ENOSYS, "command {command} is not supported");
        // SAFETY: that command's argument is an `int`.
        let (backlog, mut inner) = (*given(unsafe { argument.as_ref() })?, hold(&pep.inner));
        inner.backlog = backlog.max(1) as usize;
        if inner.is_listening { pep.listen(&mut inner) } else { Ok(()) }
    })
}

unsafe extern "C" fn setname(pep: &Object<Pep>, from: *const u8, len: usize) -> Status {
    guard(|| {
        let mut inner = hold(&pep.inner);
        require!(inner.core.is_none(), FI_EOPBADSTATE, "the listener has its address");
        // SAFETY: it has that length.
        inner.info.source = Some(inner.info.format().parse(unsafe { c::array(from, len) }?)?);
        pep.core(&mut inner).map(drop)
    })
}

unsafe extern "C" fn getname(pep: &Object<Pep>, to: *mut u8, len: Option<&mut usize>) -> Status {
    guard(|| {
        let mut inner = hold(&pep.inner);
        let name = pep.core(&mut inner)?.with(|state| -> Result<_> {
            let endpoint = state.listener(pep.fid)?.endpoint;
            Ok(state.worker.address(endpoint)?)
        })?;
        // SAFETY: the buffer has that length.
        unsafe { inner.info.format().write(name, to, given(len)?) }
    })
}

extern "C" fn listen(pep: &Object<Pep>) -> Status {
    guard(|| pep.listen(&mut hold(&pep.inner)))
}

unsafe extern "C" fn reject(
    pep: &Object<Pep>,
    handle: usize,
    data: *const u8,
    len: usize,
) -> Status {
    guard(|| {
        // SAFETY: the data has that length.
        let data = unsafe { c::array(data, len) }?;
        pep.core(&mut hold(&pep.inner))?.with(|state| state.reject(handle, data))
    })
}
