//! Starting transmits: sends, RMA and atomics, now or when a counter says so.

use std::borrow::Cow;

use barewire::fabric::{
    Atomic, AtomicOp, Counter, Datatype, Peer, RawBuffer, RemoteAddress, Sink, Transmit, Worker,
};

use super::contexts::{self, OpContext};
use super::{CqEntry, State};
use crate::abi::*;
use crate::status::{AGAIN, Errno, Result};

/// The bytes that an operation sends or fills.
#[derive(Clone)]
pub enum Memory<'a> {
    One(RawBuffer),
    Parts(Vec<RawBuffer>),
    /// They are the caller's again when the call returns.
    Copied(Cow<'a, [u8]>),
}

#[derive(Clone)]
pub enum Action {
    Send {
        tag: Option<u64>,
    },
    Write(RemoteAddress),
    Read(RemoteAddress),
    /// `values` has `len` bytes of operands, then as many to compare with if `op` needs them.
    Atomic {
        at: RemoteAddress,
        op: AtomicOp,
        datatype: Datatype,
        fetches: bool,
        len: usize,
        values: Box<[u8]>,
    },
}

/// Where a send goes, and what it says.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub to: fi_addr_t,
    pub tag: Option<u64>,
    pub data: Option<u64>,
}

impl Envelope {
    #[inline(always)]
    fn post(self, send: Transmit<'_, 'static>) -> Result {
        let send = tagged(send, self.tag);
        Ok(if let Some(data) = self.data { send.data(data) } else { send }.post()?)
    }
}

/// One transmit.
#[derive(Clone)]
pub struct TxRequest<'a> {
    pub action: Action,
    pub memory: Memory<'a>,
    pub to: fi_addr_t,
    pub data: u64,
    /// None for an inject, whose success is never reported.
    pub context: Option<Context>,
    pub flags: u64,
}

/// A transmit that waits for a counter to reach a threshold.
pub struct Triggered {
    pub ep: usize,
    pub counter: Counter,
    pub threshold: u64,
    pub request: TxRequest<'static>,
}

impl TxRequest<'_> {
    pub fn into_owned(self) -> TxRequest<'static> {
        let memory = match self.memory {
            Memory::One(it) => Memory::One(it),
            Memory::Parts(it) => Memory::Parts(it),
            Memory::Copied(it) => Memory::Copied(it.into_owned().into()),
        };
        let Self { action, to, data, context, flags, .. } = self;
        TxRequest { action, memory, to, data, context, flags }
    }
}

/// The options that every transmit has.
#[inline(always)]
fn post(
    mut it: Transmit<'_, 'static>,
    bits: u64,
    is_silent: bool,
    flags: u64,
    data: u64,
) -> Result {
    it = if is_silent { it.silent() } else { it.signalled() };
    if flags & FI_REMOTE_CQ_DATA != 0 {
        it = it.data(data);
    }
    if flags & FI_FENCE != 0 {
        it = it.fence();
    }
    if flags & FI_MATCH_COMPLETE != 0 {
        it = it.until_matched();
    }
    if flags & FI_MORE != 0 {
        it = it.more();
    }
    Ok(it.context(bits).post()?)
}

#[inline(always)]
fn tagged<'w>(it: Transmit<'w, 'static>, tag: Option<u64>) -> Transmit<'w, 'static> {
    if let Some(tag) = tag { it.tag(tag) } else { it }
}

fn begin<'w>(
    worker: &'w mut Worker<'static>,
    peer: Peer,
    action: &'w Action,
    memory: impl Sink<'static>,
) -> Transmit<'w, 'static> {
    match *action {
        Action::Send { tag } => tagged(worker.send(peer, memory), tag),
        Action::Write(at) => worker.write(peer, memory, at),
        Action::Read(at) => worker.read(peer, memory, at),
        Action::Atomic { at, op, datatype, fetches, len, ref values } => {
            let atomic = Atomic::from_bytes(op, datatype, &values[..len], &values[len..]);
            if fetches {
                worker.fetch_atomic(peer, atomic, memory, at)
            } else {
                worker.atomic(peer, atomic, at)
            }
        }
    }
}

impl State {
    /// An inject of a message: what [`transmit`](Self::transmit) does for one, and no more.
    #[inline(always)]
    pub fn inject(&mut self, ep: usize, bytes: &[u8], envelope: Envelope) -> Result {
        let peer = self.peer(ep, envelope.to)?;
        let posted = envelope.post(self.worker.inject(peer, bytes));
        self.pace(posted)
    }

    /// The same for a send of one buffer, whose context has `bits`. It `is_picked` by `FI_COMPLETION`.
    #[inline(always)]
    pub fn send(
        &mut self,
        ep: usize,
        buffer: RawBuffer,
        envelope: Envelope,
        (bits, is_picked): (u64, bool),
    ) -> Result {
        let peer = self.peer(ep, envelope.to)?;
        let is_silent = self.eps[ep].bound.picks_transmits && !is_picked;
        let send = self.worker.send(peer, buffer).context(bits);
        let posted = envelope.post(if is_silent { send.silent() } else { send.signalled() });
        self.pace(posted)
    }

    #[inline(always)]
    pub fn transmit(&mut self, ep: usize, request: &TxRequest) -> Result {
        let posted = self.start(ep, request);
        self.pace(posted)
    }

    #[inline(always)]
    fn start(&mut self, ep: usize, request: &TxRequest) -> Result {
        let &TxRequest { ref action, ref memory, to, data, context, flags } = request;
        let peer = self.peer(ep, to)?;
        let is_unpicked = self.eps[ep].bound.picks_transmits && flags & FI_COMPLETION == 0;
        let is_silent = context.is_none() || is_unpicked;
        if let (&Action::Send { tag }, &Memory::One(buffer)) = (action, memory)
            && let Some(bits) = contexts::pack(context.unwrap_or(0))
        {
            return post(tagged(self.worker.send(peer, buffer), tag), bits, is_silent, flags, data);
        }
        self.start_any(peer, request, is_silent)
    }

    #[inline(never)]
    fn start_any(&mut self, peer: Peer, request: &TxRequest, is_silent: bool) -> Result {
        let &TxRequest { ref action, ref memory, data, context, flags, .. } = request;
        let context = context.unwrap_or(0);
        let parts = if let Memory::Parts(parts) = memory { parts.clone() } else { Vec::new() };
        let (bits, parts, is_silent) = match contexts::pack(context) {
            Some(bits) if parts.is_empty() => (bits, &[][..], is_silent),
            _ => {
                let kept = OpContext { context, is_silent, parts, ..Default::default() };
                // SAFETY: the operation context ends with the operation, or below if that is refused.
                let (bits, parts) = unsafe { self.contexts.issue(kept) };
                (bits, parts, false)
            }
        };
        let worker = &mut self.worker;
        let transmit = match (memory, action) {
            (&Memory::One(buffer), _) => begin(worker, peer, action, buffer),
            (Memory::Copied(bytes), &Action::Send { tag }) => {
                tagged(worker.inject(peer, bytes), tag)
            }
            (Memory::Copied(bytes), &Action::Write(at)) => worker.inject_write(peer, bytes, at),
            _ => begin(worker, peer, action, parts),
        };
        post(transmit, bits, is_silent, flags, data).inspect_err(|_| _ = self.contexts.end(bits))
    }

    /// Keeps a transmit until its counter says so. Those of one counter start in the order of their
    /// thresholds.
    pub fn defer(&mut self, it: Triggered) -> Result {
        self.peer(it.ep, it.request.to)?;
        self.triggered
            .insert(self.triggered.partition_point(|other| other.threshold <= it.threshold), it);
        self.advance();
        Ok(())
    }

    /// Whether a transmit waits for `counter`.
    pub fn has_triggered(&self, counter: Counter) -> bool {
        self.triggered.iter().any(|it| it.counter == counter)
    }

    #[inline(never)]
    pub(super) fn fire_triggered(&mut self) {
        let (mut triggered, mut is_full) = (std::mem::take(&mut self.triggered), false);
        triggered.retain(|it| {
            let count = self.worker.count(it.counter).unwrap_or_default();
            if is_full || count.succeeded.saturating_add(count.failed) < it.threshold {
                return true;
            }
            match self.start(it.ep, &it.request) {
                Ok(()) => {}
                Err(AGAIN) => is_full = true,
                Err(errno) => self.report_refusal(it, errno),
            }
            is_full
        });
        self.triggered = triggered;
    }

    fn report_refusal(&mut self, it: &Triggered, Errno(errno): Errno) {
        let entry = fi_cq_tagged_entry {
            op_context: it.request.context.unwrap_or(0),
            ..Default::default()
        };
        if let Some(queue) = self.eps[it.ep].bound.transmit_queue {
            self.add_entry(queue, CqEntry { errno, ..CqEntry::of(entry) });
        }
    }
}
