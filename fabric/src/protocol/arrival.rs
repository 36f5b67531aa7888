//! A matched message that is not all here, and the rendezvous that fetches the rest.
//!
//! The first bytes of a message follow its header. If it is long, the sender waits for a grant, which
//! asks for as much as the receive has room for, and sends that on the reply lane.

use core::ops::Range;

use barewire_transport::link::View;

use super::conversation::Target;
use super::deliver::{Step, valid};
use super::message::Offer;
use super::outbound::Marks;
use super::wire::{Header, Kind};
use crate::engine::Engine;
use crate::list::{Link, queued};
use crate::regions::Regions;
use crate::reports::Slot;
use crate::{Completion, Failure, Operation};

pub struct Arrival<'m> {
    /// How it will end. This holds its memory, and says which part of that it fills.
    pub completion: Completion<'m>,
    pub silent: bool,
    /// The multi-receive that it is part of, and that one's region.
    pub parent: Option<(u32, u32)>,
    /// The conversation that owes it bytes.
    pub talk: Link,
    /// What its sender calls it.
    pub id: u32,
    pub awaits_eager: bool,
    pub awaits_granted: bool,
    /// The bytes that are to come by grant, and have not.
    pub granted: Range<u64>,
    /// Its grant has been pulled.
    pub is_granted: bool,
    next: Link,
}
queued!(Arrival<'_>, 0, next);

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
            is_granted: false,
            next: Link::NONE,
        }
    }

    /// Copies the bytes at `offset` of its message to their place, as far as they fit.
    #[inline]
    pub fn place(&mut self, regions: &mut Regions, offset: u64, bytes: View) {
        let Completion { loan, start, len, .. } = &mut self.completion;
        if offset < *len as u64 {
            let (at, bytes) = (*start + offset as usize, bytes.prefix(*len - offset as usize));
            match self.parent {
                Some((_, region)) => regions.slab[region].loan.write(at, bytes),
                None => loan.write(at, bytes),
            }
        }
    }
}

impl Engine<'_> {
    /// Says what an arrival that has `filled` bytes still needs from `talk`, and gives the place for
    /// the rest of its eager ones. If it needs nothing, it completes.
    pub(super) fn expect(
        &mut self,
        index: u32,
        talk: Option<u32>,
        offer: &Offer,
        filled: u64,
    ) -> Target {
        let arrival = &mut self.arrivals[index];
        let eager = offer.eager.unwrap_or(0);
        arrival.id = offer.id;
        arrival.awaits_eager = filled < eager;
        arrival.awaits_granted = offer.eager != Some(offer.envelope.len);
        arrival.granted = eager..eager.max(arrival.completion.len as u64);
        let (awaits_eager, awaits_granted) = (arrival.awaits_eager, arrival.awaits_granted);
        let Some(talk) = talk.filter(|_| awaits_eager || awaits_granted) else {
            self.arrive(index, None);
            return Target::Nowhere;
        };
        arrival.talk = Link::to(talk);
        self.talks.slab[talk].owed += 1;
        if awaits_granted {
            self.talks.slab[talk].grants.push(&mut self.arrivals, index);
            self.wake(talk);
        }
        if awaits_eager { Target::Arrival(index) } else { Target::Nowhere }
    }

    pub(super) fn fill_eagerly(&mut self, index: u32, offset: u64, bytes: View, is_last: bool) {
        let arrival = &mut self.arrivals[index];
        arrival.place(&mut self.regions, offset, bytes);
        arrival.awaits_eager = !is_last;
        if is_last && !arrival.awaits_granted {
            self.arrive(index, None);
        }
    }

    /// The peer has matched a message of ours, and wants its bytes.
    pub(super) fn take_grant(&mut self, talk: u32, grant: &Header) -> Step {
        let op = valid(self.outbound.named(talk, grant.id, Marks::EXPECTING))?;
        let (from, until, name) = (valid(grant.offset)?, valid(grant.total)?, valid(grant.extra)?);
        valid((op.kind == Kind::Message && from <= until && until <= op.len as u64).then_some(()))?;
        (op.offset, op.reach, op.extra) = (from, until as usize, name as u32);
        let was_held = op.marks.contains(Marks::HELD);
        op.marks = (op.marks - (Marks::EXPECTING | Marks::REFUSED | Marks::HELD)) | Marks::REPLYING;
        let it = &mut self.talks.slab[talk];
        if was_held {
            it.held.remove(&mut self.outbound.slab, |index, _| index == grant.id);
        }
        self.outbound.enqueue(&mut it.replies, grant.id);
        Ok(())
    }

    /// Takes bytes that we granted. There is one such record even if we granted none.
    pub(super) fn take_granted(&mut self, talk: u32, index: u32, bytes: View) -> Step {
        let arrival = valid(self.arrivals.at_mut(index).filter(|it| {
            let is_open = it.talk == Link::to(talk) && it.is_granted && it.awaits_granted;
            is_open && bytes.len() as u64 <= it.granted.end - it.granted.start
        }))?;
        arrival.place(&mut self.regions, arrival.granted.start, bytes);
        arrival.granted.start += bytes.len() as u64;
        arrival.awaits_granted = !arrival.granted.is_empty();
        if !arrival.awaits_granted && !arrival.awaits_eager {
            self.arrive(index, None);
        }
        Ok(())
    }

    /// Completes an arrival.
    pub(super) fn arrive(&mut self, index: u32, failure: Option<Failure>) {
        let Some(Arrival { completion, silent, parent, talk, .. }) = self.arrivals.remove(index)
        else {
            return;
        };
        if let Some(talk) = talk.get() {
            self.talks.slab[talk].owed -= 1;
        }
        let outlet = self.endpoints.slab[completion.endpoint.0.index()].outlet(Operation::Receive);
        let slot = if parent.is_some() { Slot::Notice } else { Slot::Receive };
        self.reports.finish(outlet, slot, silent, completion.unless(failure));
        if let Some((posted, _)) = parent {
            self.change_many(posted, |many| many.arriving -= 1);
        }
    }
}
