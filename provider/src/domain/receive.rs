//! Receives, peeks and cancels.

use barewire::fabric::{Access, Claim, Endpoint, Peer, RawBuffer, Receive};
use libc::{EINVAL, ENOMSG};

use super::contexts::{self, OpContext};
use super::{CqEntry, EpState, Memory, State};
use crate::abi::*;
use crate::status::Result;

/// Which message a receive is for, and how it reports.
#[derive(Clone, Copy)]
pub struct RxRequest {
    pub from: fi_addr_t,
    /// A tag, and the bits of it to ignore.
    pub tag: Option<(u64, u64)>,
    pub context: Context,
    pub flags: u64,
}

/// What the worker needs to know of a [`RxRequest`].
#[derive(Clone, Copy)]
struct Filter {
    endpoint: Endpoint,
    source: Option<Peer>,
    tag: Option<(u64, u64)>,
    is_silent: bool,
}

impl Filter {
    #[inline(always)]
    fn post(self, mut it: Receive<'_, 'static>, bits: u64) -> Result {
        if let Some((tag, ignore)) = self.tag {
            it = it.tag(tag).ignore(ignore);
        }
        if let Some(peer) = self.source {
            it = it.from(peer);
        }
        Ok(if self.is_silent { it.silent() } else { it }.context(bits).post()?)
    }
}

impl State {
    #[inline(always)]
    fn filter(&mut self, ep: usize, request: &RxRequest) -> Result<Filter> {
        let it @ EpState { caps, bound, .. } = &self.eps[ep];
        let is_silent = bound.picks_receives && request.flags & FI_COMPLETION == 0;
        let is_directed = caps & FI_DIRECTED_RECV != 0 && request.from != FI_ADDR_UNSPEC;
        let endpoint = it.endpoint()?;
        let source = if is_directed { Some(self.peer(ep, request.from)?) } else { None };
        Ok(Filter { endpoint, source, tag: request.tag, is_silent })
    }

    #[inline(always)]
    pub fn receive(&mut self, ep: usize, buffer: RawBuffer, request: &RxRequest) -> Result {
        let Some(bits) = contexts::pack(request.context) else {
            return self.receive_any(ep, Memory::One(buffer), &{ *request });
        };
        let filter = self.filter(ep, request)?;
        filter.post(self.worker.receive(filter.endpoint, buffer), bits)
    }

    /// A receive that needs an operation context, or that takes the message which its context has claimed.
    #[inline(never)]
    pub fn receive_any(&mut self, ep: usize, memory: Memory, request: &RxRequest) -> Result {
        let (context, claims) = (request.context, request.flags & FI_CLAIM != 0);
        let claim = self.eps[ep].claims.get(&context).copied().filter(|_| claims);
        require!(
            claims == claim.is_some(),
            EINVAL,
            "no peek has claimed a message with that context"
        );
        let from = if claims { FI_ADDR_UNSPEC } else { request.from };
        self.receive_into(ep, memory, &RxRequest { from, ..*request }, claim)?;
        claim.map(|_| self.eps[ep].claims.remove(&context));
        Ok(())
    }

    fn receive_into(
        &mut self,
        ep: usize,
        memory: Memory,
        request: &RxRequest,
        claim: Option<Claim>,
    ) -> Result {
        let discards = request.flags & FI_DISCARD != 0;
        let parts = match memory {
            Memory::One(buffer) => vec![buffer],
            Memory::Parts(parts) => parts,
            Memory::Copied(_) => Vec::new(),
        };
        self.with_op_context(
            ep,
            request,
            OpContext { parts, discards, ..Default::default() },
            |state, endpoint, parts| match claim {
                Some(claim) if discards => state.worker.discard(endpoint, claim),
                Some(claim) => state.worker.receive(endpoint, parts).claimed(claim),
                None => state.worker.receive(endpoint, parts),
            },
        )
    }

    /// A multi-receive into `buffer`, which starts at the address `start`.
    pub fn receive_many(
        &mut self,
        ep: usize,
        buffer: RawBuffer,
        start: usize,
        request: &RxRequest,
    ) -> Result {
        let (region, min_room) =
            (self.worker.register(buffer, Access::Local).post()?, self.eps[ep].min_room);
        let kept = OpContext { many: Some((region, start)), ..Default::default() };
        self.with_op_context(ep, request, kept, |state, endpoint, _| {
            state.worker.receive_many(endpoint, region, min_room)
        })
        .inspect_err(|_| _ = self.worker.deregister(region))
    }

    fn with_op_context(
        &mut self,
        ep: usize,
        request: &RxRequest,
        kept: OpContext,
        begin: impl for<'w> FnOnce(&'w mut Self, Endpoint, &'static [RawBuffer]) -> Receive<'w, 'static>,
    ) -> Result {
        let filter = self.filter(ep, request)?;
        let (context, is_silent) = (request.context, filter.is_silent);
        // SAFETY: the operation context ends with the receive, or below if that is refused.
        let (bits, parts) =
            unsafe { self.contexts.issue(OpContext { context, is_silent, ..kept }) };
        let posted =
            Filter { is_silent: false, ..filter }.post(begin(self, filter.endpoint, parts), bits);
        posted.inspect_err(|_| _ = self.contexts.end(bits))
    }

    /// Looks for a tagged message, and reports it or that there is none.
    pub fn peek(&mut self, ep: usize, request: &RxRequest) -> Result {
        let Filter { endpoint, source, tag, .. } = self.filter(ep, request)?;
        let queue = self.eps[ep].bound.receive_queue;
        let queue = queue.ok_or_else(|| refusal!(FI_ENOCQ, "a peek needs a queue for receives"))?;
        self.advance();
        let (tag, ignore) = tag.unwrap_or_default();
        let mut peek = self.worker.peek(endpoint).tag(tag).ignore(ignore);
        if let Some(peer) = source {
            peek = peek.from(peer);
        }
        let found = match request.flags & (FI_CLAIM | FI_DISCARD) {
            0 => peek.look()?.map(|message| (message, None)),
            _ => peek.claim()?.map(|(message, claim)| (message, Some(claim))),
        };
        let entry = fi_cq_tagged_entry {
            op_context: request.context,
            flags: FI_RECV | FI_TAGGED,
            tag,
            ..Default::default()
        };
        let entry = match found {
            None => CqEntry { errno: ENOMSG, ..CqEntry::of(entry) },
            Some((_, claim)) if request.flags & FI_DISCARD != 0 => {
                let request = RxRequest { flags: FI_DISCARD | FI_COMPLETION, ..*request };
                return self.receive_into(ep, Memory::Parts(Vec::new()), &request, claim);
            }
            Some((message, claim)) => {
                self.eps[ep].claims.extend(claim.map(|it| (request.context, it)));
                let entry = fi_cq_tagged_entry {
                    flags: entry.flags | message.data().map_or(0, |_| FI_REMOTE_CQ_DATA),
                    len: message.len() as usize,
                    data: message.data().unwrap_or(0),
                    tag: message.tag().unwrap_or(0),
                    ..entry
                };
                let source =
                    self.index_of(message.endpoint(), self.worker.peer_address(message.peer()));
                CqEntry { source, ..CqEntry::of(entry) }
            }
        };
        self.add_entry(queue, entry);
        Ok(())
    }

    /// Cancels a transmit, or a receive that has matched nothing.
    pub fn cancel(&mut self, ep: usize, context: Context) -> Result {
        for ep in self.eps[ep].bound.inbox.into_iter().chain([ep]) {
            let endpoint = self.eps[ep].endpoint()?;
            if self.contexts.aliases(context).any(|bits| self.worker.cancel(endpoint, bits)) {
                break;
            }
        }
        Ok(())
    }
}
