//! Endpoints, their aliases, and shared contexts.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use barewire::fabric::{Address, Operation};
use libc::{EINVAL, ENOSYS};

use super::av::Av;
use super::cq::Cq;
use super::domain::Domain;
use super::eq::Eq;
use super::{Class, Cntr, Hold, Object, close, cm, head, options};
use crate::abi::*;
use crate::c::{Out, given};
use crate::calls;
use crate::domain::{Bindings, DomainCore, EpState, hold};
use crate::info::{Info, RECEIVE_FLAGS, TRANSMIT_FLAGS};
use crate::status::{Result, Status, guard, only};

/// The default of `FI_OPT_MIN_MULTI_RECV`.
const MIN_ROOM: usize = 64;

pub struct Ep {
    pub core: Arc<DomainCore>,
    pub index: usize,
    /// The flags of transmits and of receives whose calls take none.
    defaults: [AtomicU64; 2],
    is_alias: bool,
    holds: Mutex<Vec<Hold>>,
    pub domain: Arc<Object<Domain>>,
}

impl Class for Ep {
    type Head = fid_ep;
    const CLASS: usize = FI_CLASS_EP;
}

impl Drop for Ep {
    fn drop(&mut self) {
        if !self.is_alias {
            self.core.with(|state| state.close_ep(self.index));
        }
    }
}

impl Ep {
    #[inline(always)]
    pub fn transmit_flags(&self) -> u64 {
        self.defaults[0].load(Relaxed)
    }

    #[inline(always)]
    pub fn receive_flags(&self) -> u64 {
        self.defaults[1].load(Relaxed)
    }

    fn new(
        domain: &Object<Domain>,
        index: usize,
        defaults: [u64; 2],
        original: Option<Hold>,
    ) -> Self {
        let (core, defaults, is_alias) =
            (domain.core.clone(), defaults.map(AtomicU64::new), original.is_some());
        Self {
            core,
            index,
            defaults,
            is_alias,
            holds: Mutex::new(Vec::from_iter(original)),
            domain: domain.hold(),
        }
    }
}

fn head_of(fclass: usize, context: Context) -> fid_ep {
    let fid = head::<Ep>(context, table!(fi_ops { close: close::<Ep>, bind, control }));
    fid_ep {
        fid: fid { fclass, ..fid },
        ops: options::OF_ENDPOINT,
        cm: cm::OPERATIONS,
        msg: calls::message::PLAIN,
        rma: calls::rma::OPERATIONS,
        tagged: calls::message::TAGGED,
        atomic: calls::atomic::OPERATIONS,
        collective: table!(fi_ops_collective {}),
    }
}

pub unsafe extern "C" fn open(
    domain: &Object<Domain>,
    info: Option<&fi_info>,
    out: Out<*const Object<Ep>>,
    context: Context,
) -> Status {
    guard(|| {
        // SAFETY: it is an `fi_info`.
        let info = unsafe { Info::read(given(info)?) }?;
        let (Info { caps, source, handle, tx, rx, ep, .. }, job_key) =
            (info.clone(), info.job_key(&domain.info)?);
        let (kind, core) = (ep.r#type, &domain.core);
        require!(
            [FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM].contains(&kind),
            EINVAL,
            "there is no type {kind} of endpoint"
        );
        require!(
            kind != FI_EP_DGRAM || info.endpoint_key.is_empty(),
            EINVAL,
            "FI_EP_DGRAM is plain UDP, and has no authorization key"
        );
        only(tx.op_flags, TRANSMIT_FLAGS).and(only(rx.op_flags, RECEIVE_FLAGS))?;
        source.map_or(Ok(()), |it| core.check_source(it))?;
        let name = source
            .filter(|it| it.service() != 0)
            .map(|it| Address::new(core.home.ip(), it.service()));
        Object::publish(out, head_of(FI_CLASS_EP, context), |fid| {
            let mut new = EpState::default();
            (new.kind, new.caps, new.name, new.min_room) = (kind, caps, name, MIN_ROOM);
            (new.fid, new.context, new.job_key) = (fid, context, job_key);
            let index = core.with(|state| -> Result<usize> {
                if handle != 0 && kind == FI_EP_MSG {
                    state.inherit(&mut new, handle)?;
                }
                Ok(state.eps.insert(new))
            })?;
            Ok(Ep::new(domain, index, [tx.op_flags, rx.op_flags], None))
        })
    })
}

/// A shared receive context. It has no address vector, so its receives are for any source.
pub extern "C" fn open_shared_receive(
    domain: &Object<Domain>,
    attr: Option<&fi_rx_attr>,
    out: Out<*const Object<Ep>>,
    context: Context,
) -> Status {
    guard(|| {
        let flags = attr.unwrap_or(&domain.info.rx).op_flags;
        only(flags, RECEIVE_FLAGS)?;
        Object::publish(out, head_of(FI_CLASS_SRX_CTX, context), |_| {
            let mut new = EpState::default();
            (new.kind, new.min_room) = (domain.info.ep.r#type, MIN_ROOM);
            Ok(Ep::new(domain, domain.core.with(|state| state.open_inbox(new))?, [0, flags], None))
        })
    })
}

/// A shared transmit context. All endpoints of a domain share one pool of transmits anyway.
pub struct Stx(Arc<Object<Domain>>);

impl Class for Stx {
    type Head = fid_stx;
    const CLASS: usize = FI_CLASS_STX_CTX;
}

pub extern "C" fn open_shared_transmit(
    domain: &Object<Domain>,
    _attr: usize,
    out: Out<*const Object<Stx>>,
    context: Context,
) -> Status {
    let fid = head::<Stx>(context, table!(fi_ops { close: close::<Stx> }));
    guard(|| {
        Object::publish(out, fid_stx { fid, ops: table!(fi_ops_ep {}) }, |_| Ok(Stx(domain.hold())))
    })
}

unsafe extern "C" fn bind(ep: &Object<Ep>, other: *const fid, flags: u64) -> Status {
    guard(|| {
        let (mut bound, is_enabled, is_inbox) = ep.core.with(|state| {
            let own = &state.eps[ep.index];
            (own.bound.clone(), own.endpoint.is_some(), own.fid == 0)
        });
        // SAFETY: it is an open object.
        let held = unsafe { add(ep, &mut bound, other, flags) }?;
        ep.core.with(|state| {
            match bound.receive_queue {
                // SAFETY: as above.
                Some(queue) if is_inbox && unsafe { (*other).fclass } == FI_CLASS_CQ => {
                    state.serve_inbox(ep.index, queue, bound.picks_receives)?
                }
                _ if is_enabled => {
                    return Err(refusal!(
                        FI_EOPBADSTATE,
                        "the endpoint is enabled, so nothing more can be bound"
                    ));
                }
                _ => state.eps[ep.index].bound = bound,
            }
            Ok(())
        })?;
        hold(&ep.holds).push(held);
        Ok(())
    })
}

/// Adds `other` to `bound`.
///
/// # Safety
///
/// `other` is null, or an open object.
unsafe fn add(ep: &Ep, bound: &mut Bindings, other: *const fid, flags: u64) -> Result<Hold> {
    fn once<T>(place: &mut Option<T>, value: T, what: &str) -> Result {
        require!(place.replace(value).is_none(), EINVAL, "the endpoint already has {what}");
        Ok(())
    }
    // SAFETY: the caller's promise. A shared receive context is an `Ep` under another class.
    unsafe {
        if let Some(cq) = Object::<Cq>::from(other) {
            only(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION)
                .and(ep.domain.check_owns(&cq.domain))?;
            require!(
                flags & (FI_SEND | FI_RECV) != 0,
                FI_EBADFLAGS,
                "a queue is bound with FI_TRANSMIT, FI_RECV or both"
            );
            if flags & FI_SEND != 0 {
                once(&mut bound.transmit_queue, cq.queue, "a queue for its transmits")?;
                bound.picks_transmits = flags & FI_SELECTIVE_COMPLETION != 0;
            }
            if flags & FI_RECV != 0 {
                once(&mut bound.receive_queue, cq.queue, "a queue for its receives")?;
                bound.picks_receives = flags & FI_SELECTIVE_COMPLETION != 0;
            }
            Ok(cq.hold())
        } else if let Some(it) = Object::<Cntr>::from(other) {
            only(flags, COUNTED.iter().fold(0, |all, it| all | it.0))
                .and(ep.domain.check_owns(&it.domain))?;
            for &(_, operation) in COUNTED.iter().filter(|it| it.0 & flags != 0) {
                require!(
                    bound.counters.iter().all(|it| it.0 != operation),
                    EINVAL,
                    "the endpoint already counts each {operation:?}"
                );
                bound.counters.push((operation, it.counter));
            }
            Ok(it.hold())
        } else if let Some(av) = Object::<Av>::from(other) {
            ep.domain.check_owns(&av.domain)?;
            once(&mut bound.av, av.av, "an address vector").map(|()| av.hold() as Hold)
        } else if let Some(eq) = Object::<Eq>::from(other) {
            once(&mut bound.events, eq.attach(&ep.core), "an event queue")
                .map(|()| eq.hold() as Hold)
        } else if let Some(stx) = Object::<Stx>::from(other) {
            ep.domain.check_owns(&stx.0).map(|()| stx.hold() as Hold)
        } else {
            require!(
                given(other.as_ref())?.fclass == FI_CLASS_SRX_CTX,
                EINVAL,
                "that object cannot be bound to an endpoint"
            );
            let srx = &*other.cast::<Object<Ep>>();
            ep.domain.check_owns(&srx.domain)?;
            once(&mut bound.inbox, srx.index, "a shared receive context")
                .map(|()| srx.hold() as Hold)
        }
    }
}

/// What a counter counts for each flag that it is bound with.
const COUNTED: [(u64, Operation); 8] = [
    (FI_SEND, Operation::Send),
    (FI_RECV, Operation::Receive),
    (FI_WRITE, Operation::Write),
    (FI_WRITE, Operation::Atomic),
    (FI_READ, Operation::Read),
    (FI_READ, Operation::FetchAtomic),
    (FI_REMOTE_WRITE, Operation::RemoteWrite),
    (FI_REMOTE_READ, Operation::RemoteRead),
];

unsafe extern "C" fn control(ep: &Object<Ep>, command: c_int, argument: *mut c_void) -> Status {
    /// Which defaults `flags` is about, and its other bits.
    fn split(flags: u64) -> Result<(usize, u64)> {
        match flags & (FI_SEND | FI_RECV) {
            FI_SEND => {
                only(flags, FI_SEND | FI_TRIGGER | TRANSMIT_FLAGS).map(|()| (0, flags & !FI_SEND))
            }
            FI_RECV => only(flags, FI_RECV | RECEIVE_FLAGS).map(|()| (1, flags & !FI_RECV)),
            _ => Err(refusal!(EINVAL, "the flags need one of FI_TRANSMIT and FI_RECV")),
        }
    }
    // SAFETY: the command says what the argument points to.
    guard(|| unsafe {
        let flags = || given(argument.cast::<u64>().as_mut());
        match command {
            FI_ENABLE => return ep.core.with(|state| state.enable(ep.index)),
            FI_GETOPSFLAG => {
                *flags()? = ep.defaults[split(*flags()? & (FI_SEND | FI_RECV))?.0].load(Relaxed)
            }
            FI_SETOPSFLAG => {
                split(*flags()?).map(|(which, flags)| ep.defaults[which].store(flags, Relaxed))?
            }
            FI_ALIAS => {
                let alias = given(argument.cast::<fi_alias>().as_ref())?;
                let (mut defaults, (which, flags)) =
                    ([ep.transmit_flags(), ep.receive_flags()], split(alias.flags)?);
                defaults[which] = flags;
                let out = alias.fid.cast::<MaybeUninit<_>>().as_mut();
                return Object::publish(out, *ep.head.get(), |_| {
                    Ok(Ep::new(&ep.domain, ep.index, defaults, Some(ep.hold())))
                });
            }
            _ => return Err(refusal!(ENOSYS, "command {command} is not supported")),
        }
        Ok(())
    })
}
