//! A matched message that is not all here, and the rendezvous that fetches the rest.
//!
//! The first bytes of a message follow its header. If it is long, the sender waits for a grant, which
//! asks for as much as the receive has room for, and sends that on the reply lane.

use core::ops::Range;

use barewire_queues::{Bump, Slab};
use barewire_transport::link::VolatileSlice;

use super::conversation::{Closing, Target};
use super::deliver::{Step, valid};
use super::message::Offer;
use super::outbound::Marks;
use super::wire::{Header, Kind, VOID};
use crate::engine::Engine;
use crate::finder::Finder;
use crate::list::{Chain, Link, Neighbours};
use crate::regions::Regions;
use crate::reports::Slot;
use crate::{Completion, Failure, Limits, Operation};

pub struct Arrival<'m> {
    /// How it will end. This holds its memory, and says which part of that it fills.
    pub completion: Completion<'m>,
    pub silent: bool,
    /// The multi-receive that it is part of, and that one's region.
    pub parent: Option<(u32, u32)>,
    /// The conversation that owes it bytes.
    talk: Link,
    /// What its sender calls it.
    id: u32,
    awaits_eager: bool,
    awaits_granted: bool,
    /// The bytes that are to come by grant, and have not.
    pub granted: Range<u64>,
    /// Its grant has yet to be pulled.
    owes_grant: bool,
}

impl<'m> Arrival<'m> {
    pub fn new(completion: Completion<'m>, silent: bool, parent: Option<(u32, u32)>) -> Self {
        Self {
            completion,
            silent,
            parent,
            talk: Link::NONE,
            id: 0,
            awaits_eager: false,
            awaits_granted: false,
            granted: 0..0,
            owes_grant: false,
        }
    }

    /// Copies the bytes at `offset` of its message to their place, as far as they fit.
    #[inline]
    pub fn place(&mut self, regions: &mut Regions, offset: u64, bytes: VolatileSlice) {
        let Completion { buffer, start, len, .. } = &mut self.completion;
        if offset < *len as u64 {
            let (at, bytes) = (*start + offset as usize, bytes.prefix(*len - offset as usize));
            match self.parent {
                Some((_, region)) => regions.slab[region].buffer.write(at, bytes),
                None => buffer.write(at, bytes),
            }
        }
    }

    /// Has it fail when it ends, and take no more bytes, since its sender has cancelled it.
    fn spoil(&mut self) {
        let Completion { len, overflow, failure, .. } = &mut self.completion;
        (*len, *overflow, *failure) = (0, 0, Some(Failure::Withdrawn));
    }
}

fn name(talk: Link, id: u32) -> u64 {
    talk.get().map_or(u64::MAX, |talk| u64::from(talk) << 32 | u64::from(id))
}

pub struct Arrivals<'m> {
    pub slab: Slab<'m, Arrival<'m>>,
    /// The links of each conversation's arrivals, and of those whose grants have yet to be pulled.
    links: &'m mut [Neighbours],
    grant_links: &'m mut [Neighbours],
    by_name: Finder<'m, Arrival<'m>>,
}

impl<'m> Arrivals<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        let capacity = limits.receives + limits.replies + limits.spare_notices();
        Self {
            slab: bump.slab(capacity),
            links: bump.zeroed(capacity),
            grant_links: bump.zeroed(capacity),
            by_name: Finder::new(bump, capacity, |it| name(it.talk, it.id)),
        }
    }

    /// Takes an arrival out of the `grants` that are owed, if it is there, and gives its sender's id.
    pub(super) fn grant(&mut self, grants: &mut Chain, index: u32) -> u32 {
        if core::mem::take(&mut self.slab[index].owes_grant) {
            grants.unlink(self.grant_links, index);
        }
        self.slab[index].id
    }
}

impl Engine<'_> {
    /// Says what an arrival that has `filled` bytes still needs from `talk`, and gives the place for
    /// the rest of its eager ones. If it needs nothing, it completes.
    pub(super) fn expect(
        &mut self,
        index: u32,
        talk: Option<u32>,
        &Offer { id, eager, needs_grant, .. }: &Offer,
        filled: u64,
    ) -> Target {
        let awaits_eager = filled < eager;
        let Some(talk) = talk.filter(|_| awaits_eager || needs_grant) else {
            self.arrive(index, None);
            return Target::Nowhere;
        };
        let (Arrivals { slab, links, grant_links, by_name }, it) =
            (&mut self.arrivals, &mut self.talks.slab[talk]);
        let arrival = &mut slab[index];
        (arrival.talk, arrival.id, arrival.awaits_eager) = (Link::to(talk), id, awaits_eager);
        (arrival.awaits_granted, arrival.owes_grant) = (needs_grant, needs_grant);
        arrival.granted = eager..eager.max(arrival.completion.len as u64);
        (it.owed, it.notices) = (it.owed + 1, it.notices + u32::from(arrival.parent.is_some()));
        it.arrivals.push(links, index);
        by_name.note(slab, index);
        if needs_grant {
            it.grants.push(grant_links, index);
            self.wake(talk);
        }
        if awaits_eager { Target::Arrival(index) } else { Target::Nowhere }
    }

    pub(super) fn fill_eagerly(
        &mut self,
        index: u32,
        offset: u64,
        bytes: VolatileSlice,
        is_last: bool,
    ) {
        let arrival = &mut self.arrivals.slab[index];
        arrival.place(&mut self.regions, offset, bytes);
        arrival.awaits_eager = !is_last;
        if is_last && !arrival.awaits_granted {
            self.arrive(index, None);
        }
    }

    /// The sender has cancelled a message whose eager bytes are coming in.
    pub(super) fn spoil_eager(&mut self, index: u32) {
        self.arrivals.slab[index].spoil();
        self.fill_eagerly(index, 0, VolatileSlice::from(&[][..]), true);
    }

    /// The sender has cancelled the message `id`. Says whether that had matched.
    pub(super) fn spoil_granted(&mut self, talk: u32, id: u32) -> bool {
        let Arrivals { slab, by_name, .. } = &mut self.arrivals;
        let mut search = by_name.search(slab, name(Link::to(talk), id));
        let Some(index) = by_name.next(slab, &mut search) else { return false };
        self.arrivals.grant(&mut self.talks.slab[talk].grants, index);
        let arrival = &mut self.arrivals.slab[index];
        arrival.spoil();
        arrival.awaits_granted = false;
        if !arrival.awaits_eager {
            self.arrive(index, None);
        }
        true
    }

    /// The peer has matched a message of ours, and wants its bytes.
    pub(super) fn take_grant(&mut self, talk: u32, grant: &Header) -> Step {
        let op = valid(self.outbound.named(talk, grant.id, Marks::EXPECTING))?;
        if op.marks.contains(Marks::CANCELLED) {
            // Its `Withdraw` answers this.
            return Ok(());
        }
        let (from, until, name) = (valid(grant.offset)?, valid(grant.total)?, valid(grant.extra)?);
        let is_sent = op.kind == Kind::Message && op.marks.contains(Marks::STARTED);
        valid((is_sent && from <= until && until <= op.len as u64).then_some(()))?;
        (op.offset, op.reach, op.extra) = (from, until as usize, name as u32);
        op.marks = (op.marks - Marks::EXPECTING) | Marks::REPLYING;
        self.outbound.release(grant.id);
        self.outbound.enqueue(&mut self.talks.slab[talk].replies, grant.id);
        Ok(())
    }

    /// Takes bytes that we granted. There is one such record even if we granted none.
    pub(super) fn take_granted(
        &mut self,
        talk: u32,
        header: &Header,
        bytes: VolatileSlice,
    ) -> Step {
        let arrival = self.arrivals.slab.at_mut(header.id).filter(|it| {
            let is_open = it.talk == Link::to(talk) && !it.owes_grant && it.awaits_granted;
            is_open && bytes.len() as u64 <= it.granted.end - it.granted.start
        });
        let Some(arrival) = arrival else {
            // Closing has cancelled the receive.
            return valid((self.talks.slab[talk].closing != Closing::No).then_some(()));
        };
        if header.flags & VOID != 0 {
            arrival.spoil();
        }
        arrival.place(&mut self.regions, arrival.granted.start, bytes);
        arrival.granted.start += bytes.len() as u64;
        arrival.awaits_granted = !arrival.granted.is_empty();
        if !arrival.awaits_granted && !arrival.awaits_eager {
            self.arrive(header.id, None);
        }
        Ok(())
    }

    /// Completes an arrival.
    pub(super) fn arrive(&mut self, index: u32, failure: Option<Failure>) {
        if let Arrival { talk, parent, .. } = self.arrivals.slab[index]
            && let Some(it) = talk.get().map(|talk| &mut self.talks.slab[talk])
        {
            (it.owed, it.notices) = (it.owed - 1, it.notices - u32::from(parent.is_some()));
            it.arrivals.unlink(self.arrivals.links, index);
            self.arrivals.grant(&mut it.grants, index);
        }
        let Some(Arrival { completion, silent, parent, .. }) = self.arrivals.slab.remove(index)
        else {
            return;
        };
        let outlet = self.endpoints.slab[completion.endpoint.0.index()].outlet(Operation::Receive);
        let slot = if parent.is_some() { Slot::Notice } else { Slot::Receive };
        self.reports.finish(outlet, slot, silent, completion.unless(failure));
        if let Some((posted, _)) = parent {
            self.change_many(posted, |many| many.arriving -= 1);
        }
    }
}
