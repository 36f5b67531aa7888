//! Receives, peeks and cancels.

use barewire::fabric::{Access, Claim, Endpoint, Peer, RawBuffer, Receive};
use libc::{EINVAL, ENOMSG};

use super::tickets::{self, Ticket};
use super::{Memory, Report, Site, State};
use crate::abi::*;
use crate::status::Result;

/// Which message a receive is for, and how it reports.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub from: fi_addr_t,
    /// A tag, and the bits of it to ignore.
    pub tag: Option<(u64, u64)>,
    pub context: Context,
    pub flags: u64,
}

/// What the worker needs to know of a [`Wanted`].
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
    fn filter(&mut self, site: usize, wanted: &Wanted) -> Result<Filter> {
        let it @ Site { caps, bound, .. } = &self.sites[site];
        let is_silent = bound.picks_receives && wanted.flags & FI_COMPLETION == 0;
        let is_directed = caps & FI_DIRECTED_RECV != 0 && wanted.from != FI_ADDR_UNSPEC;
        let endpoint = it.endpoint()?;
        let source = if is_directed { Some(self.peer(site, wanted.from)?) } else { None };
        Ok(Filter { endpoint, source, tag: wanted.tag, is_silent })
    }

    #[inline(always)]
    pub fn receive(&mut self, site: usize, buffer: RawBuffer, wanted: &Wanted) -> Result {
        let Some(bits) = tickets::pack(wanted.context, wanted.tag.is_some()) else {
            return self.receive_any(site, Memory::One(buffer), &{ *wanted });
        };
        let filter = self.filter(site, wanted)?;
        filter.post(self.worker.receive(filter.endpoint, buffer), bits)
    }

    /// A receive that needs a ticket, or that takes the message which its context has claimed.
    #[inline(never)]
    pub fn receive_any(&mut self, site: usize, memory: Memory, wanted: &Wanted) -> Result {
        let (context, claims) = (wanted.context, wanted.flags & FI_CLAIM != 0);
        let claim = self.sites[site].claims.get(&context).copied().filter(|_| claims);
        require!(
            claims == claim.is_some(),
            EINVAL,
            "no peek has claimed a message with that context"
        );
        let from = if claims { FI_ADDR_UNSPEC } else { wanted.from };
        self.receive_into(site, memory, &Wanted { from, ..*wanted }, claim)?;
        claim.map(|_| self.sites[site].claims.remove(&context));
        Ok(())
    }

    fn receive_into(
        &mut self,
        site: usize,
        memory: Memory,
        wanted: &Wanted,
        claim: Option<Claim>,
    ) -> Result {
        let discards = wanted.flags & FI_DISCARD != 0;
        let parts = match memory {
            Memory::One(buffer) => vec![buffer],
            Memory::Parts(parts) => parts,
            Memory::Copied(_) => Vec::new(),
        };
        self.with_ticket(
            site,
            wanted,
            Ticket { parts, discards, ..Default::default() },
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
        site: usize,
        buffer: RawBuffer,
        start: usize,
        wanted: &Wanted,
    ) -> Result {
        let (region, least_room) =
            (self.worker.register(buffer, Access::Local).post()?, self.sites[site].least_room);
        let ticket = Ticket { many: Some((region, start)), ..Default::default() };
        self.with_ticket(site, wanted, ticket, |state, endpoint, _| {
            state.worker.receive_many(endpoint, region, least_room)
        })
        .inspect_err(|_| _ = self.worker.deregister(region))
    }

    fn with_ticket(
        &mut self,
        site: usize,
        wanted: &Wanted,
        ticket: Ticket,
        begin: impl for<'w> FnOnce(&'w mut Self, Endpoint, &'static [RawBuffer]) -> Receive<'w, 'static>,
    ) -> Result {
        let filter = self.filter(site, wanted)?;
        let (context, is_tagged, is_silent) =
            (wanted.context, wanted.tag.is_some(), filter.is_silent);
        // SAFETY: the ticket ends with the receive, or below if that is refused.
        let (bits, parts) =
            unsafe { self.tickets.issue(Ticket { context, is_tagged, is_silent, ..ticket }) };
        let posted =
            Filter { is_silent: false, ..filter }.post(begin(self, filter.endpoint, parts), bits);
        posted.inspect_err(|_| _ = self.tickets.end(bits))
    }

    /// Looks for a tagged message, and reports it or that there is none.
    pub fn peek(&mut self, site: usize, wanted: &Wanted) -> Result {
        let Filter { endpoint, source, tag, .. } = self.filter(site, wanted)?;
        let queue = self.sites[site].bound.receive_queue;
        let queue = queue.ok_or_else(|| refusal!(FI_ENOCQ, "a peek needs a queue for receives"))?;
        self.advance();
        let (tag, ignore) = tag.unwrap_or_default();
        let mut peek = self.worker.peek(endpoint).tag(tag).ignore(ignore);
        if let Some(peer) = source {
            peek = peek.from(peer);
        }
        let found = match wanted.flags & (FI_CLAIM | FI_DISCARD) {
            0 => peek.look()?.map(|message| (message, None)),
            _ => peek.claim()?.map(|(message, claim)| (message, Some(claim))),
        };
        let entry = fi_cq_tagged_entry {
            op_context: wanted.context,
            flags: FI_RECV | FI_TAGGED,
            tag,
            ..Default::default()
        };
        let report = match found {
            None => Report { errno: ENOMSG, ..Report::of(entry) },
            Some((_, claim)) if wanted.flags & FI_DISCARD != 0 => {
                let wanted = Wanted { flags: FI_DISCARD | FI_COMPLETION, ..*wanted };
                return self.receive_into(site, Memory::Parts(Vec::new()), &wanted, claim);
            }
            Some((message, claim)) => {
                self.sites[site].claims.extend(claim.map(|it| (wanted.context, it)));
                let entry = fi_cq_tagged_entry {
                    flags: entry.flags | message.data().map_or(0, |_| FI_REMOTE_CQ_DATA),
                    len: message.len() as usize,
                    data: message.data().unwrap_or(0),
                    tag: message.tag().unwrap_or(0),
                    ..entry
                };
                let source =
                    self.index_of(message.endpoint(), self.worker.peer_address(message.peer()));
                Report { source, ..Report::of(entry) }
            }
        };
        self.report(queue, report);
        Ok(())
    }

    /// Cancels a transmit, or a receive that has matched nothing.
    pub fn cancel(&mut self, site: usize, context: Context) -> Result {
        for site in self.sites[site].bound.inbox.into_iter().chain([site]) {
            let endpoint = self.sites[site].endpoint()?;
            if self.tickets.aliases(context).any(|bits| self.worker.cancel(endpoint, bits)) {
                break;
            }
        }
        Ok(())
    }
}
