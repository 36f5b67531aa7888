//! What an operation's 64 bits of context say.
//!
//! As a rule they are the application's own pointer, with a spare bit for whether the operation is
//! tagged. An operation that needs more to be kept for it has a *ticket*, and they hold its number.

use barewire::fabric::{RawBuffer, Region};
use slab::Slab;

use crate::abi::*;

const HAS_TICKET: u64 = 1 << 63;
const IS_TAGGED: u64 = 1 << 62;
/// Stands in for the context of an inject, so that no cancel finds one.
pub const INJECTED: Context = (IS_TAGGED - 1) as Context;

/// The bits for `context`, unless it needs the spare ones itself.
#[inline(always)]
pub fn pack(context: Context, is_tagged: bool) -> Option<u64> {
    let bits = context as u64;
    (bits < IS_TAGGED).then_some(bits | if is_tagged { IS_TAGGED } else { 0 })
}

/// The inverse of [`pack`], unless the bits are a ticket's.
#[inline(always)]
pub fn unpack(bits: u64) -> Option<(Context, bool)> {
    (bits < HAS_TICKET).then_some(((bits & !IS_TAGGED) as Context, bits >= IS_TAGGED))
}

/// An operation that has one always completes in the worker, so that the ticket is freed.
#[derive(Default)]
pub struct Ticket {
    pub context: Context,
    pub is_tagged: bool,
    /// The application is not to be told of its success.
    pub is_silent: bool,
    /// It takes a message into no room, on purpose.
    pub discards: bool,
    /// Its scatter-gather list, which the worker borrows.
    pub parts: Vec<RawBuffer>,
    /// The region of a multi-receive, and the address of that.
    pub many: Option<(Region, usize)>,
}

#[derive(Default)]
pub struct Tickets {
    slab: Slab<Ticket>,
    silent: usize,
}

impl Tickets {
    /// Keeps `ticket`, and gives its bits and its list.
    ///
    /// # Safety
    ///
    /// The list is not used after the ticket is [ended](Self::end).
    pub unsafe fn issue(&mut self, ticket: Ticket) -> (u64, &'static [RawBuffer]) {
        let parts = &raw const *ticket.parts.as_slice();
        self.silent += usize::from(ticket.is_silent);
        // SAFETY: the list is on the heap, where it stays unchanged until then.
        (self.slab.insert(ticket) as u64 | HAS_TICKET, unsafe { &*parts })
    }

    pub fn get(&self, bits: u64) -> Option<&Ticket> {
        self.slab.get(bits.checked_sub(HAS_TICKET)? as usize)
    }

    pub fn end(&mut self, bits: u64) -> Option<Ticket> {
        let ticket = self.slab.try_remove(bits.checked_sub(HAS_TICKET)? as usize)?;
        self.silent -= usize::from(ticket.is_silent);
        Some(ticket)
    }

    /// Whether any will end in a completion that the application has no reason to read.
    #[inline(always)]
    pub fn has_unread(&self) -> bool {
        self.silent > 0
    }

    /// All the bits that an operation with `context` may have.
    pub fn aliases(&self, context: Context) -> impl Iterator<Item = u64> {
        let tickets = self.slab.iter().filter(move |(_, it)| it.context == context);
        let packed = [true, false].into_iter().filter_map(move |it| pack(context, it));
        packed.chain(tickets.map(|(index, _)| index as u64 | HAS_TICKET))
    }
}
