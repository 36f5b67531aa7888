//! Cancelling sends, reads, writes and atomics.
//!
//! The completion comes at once, whatever the peer is doing. An operation that has not started simply
//! leaves its outbox. One that has stays behind without its memory, until the peer is done with its id:
//!
//! - A record of it that has to be sent again is *void*, and has zeros for its bytes.
//! - An `Abort` stands in for the rest of its bytes on the request lane.
//! - A message that waits for a grant, or is sending what was granted, ends with a `Withdraw`. Once the
//!   peer has confirmed that, no grant for it can be on its way.
//! - The result of a read is dropped as it comes.

use core::mem;

use barewire_transport::link::{Delivery, Lane, Seq};

use super::control::Control;
use super::conversation::{Inbound, Target};
use super::deliver::{Step, valid};
use super::outbound::{Marks, Outbound, Owner};
use super::wire::Kind;
use crate::engine::Engine;
use crate::reports::Slot;
use crate::{Endpoint, Failure};

/// The side that cancels.
impl Engine<'_> {
    /// Cancels an operation that `endpoint` has started with `context`, and says whether there was one.
    /// Silent ones that have context 0 were most likely given none, and are left alone.
    pub fn cancel_transmit(&mut self, endpoint: Endpoint, context: u64) -> bool {
        let (outbound, talks) = (&mut self.outbound, &self.talks.slab);
        let mut search = outbound.by_context.search(&outbound.slab, context);
        let found = core::iter::from_fn(|| outbound.by_context.next(&outbound.slab, &mut search))
            .find(|&it| {
                let Outbound { owner, talk, marks, .. } = outbound.slab[it];
                let is_named = context != 0 || !marks.contains(Marks::SILENT);
                matches!(owner, Owner::User(_)) && is_named && talks[talk].endpoint == endpoint
            });
        found.map(|index| self.cancel_outbound(index, Failure::Cancelled)).is_some()
    }

    /// Fails one of the application's operations, and leaves the rest of its conversation going.
    pub(super) fn cancel_outbound(&mut self, index: u32, why: Failure) {
        let op = &mut self.outbound.slab[index];
        let talk = op.talk;
        if op.marks.contains(Marks::STARTED) {
            op.marks |= Marks::CANCELLED;
            self.disown(index, Some(why));
            self.outbound.release(index);
            self.withdraw_if_due(index);
        } else {
            op.failure = Some(why);
            self.outbound.dequeue(&mut self.talks.slab[talk].requests, index);
            self.complete(index);
            self.end_flushes(talk);
        }
        self.wake(talk);
    }

    /// Takes an operation that is to stay from the application, which gets its memory back in a
    /// completion if there is a `failure`.
    pub(super) fn disown(&mut self, index: u32, failure: Option<Failure>) {
        let op = &mut self.outbound.slab[index];
        let Outbound { kind, owner, talk, context, start, len, marks, .. } = *op;
        let buffer = mem::take(&mut op.buffer);
        op.start = 0;
        // A context of its own keeps it out of the way of searches for the application's.
        (op.owner, op.context, op.marks) =
            (Owner::Nobody, !u64::from(index), marks | Marks::WATCHED);
        self.outbound.by_context.note(&self.outbound.slab, index);
        if let (Owner::User(operation), Some(_)) = (owner, failure) {
            // It is told as one that may have taken effect. Its completion needs a slot of its own.
            let marks = marks | Marks::STARTED;
            let told = Outbound {
                buffer,
                context,
                start,
                len,
                marks,
                failure,
                ..Outbound::new(kind, owner, talk)
            };
            self.reports.overdraw(Slot::Send);
            self.report(operation, told);
        }
    }

    /// Queues the `Withdraw` of a cancelled message whose header the peer has taken, and that it may
    /// yet grant.
    pub(super) fn withdraw_if_due(&mut self, index: u32) {
        let op = &mut self.outbound.slab[index];
        let is_busy = op.marks.intersects(Marks::REQUESTING | Marks::REPLYING | Marks::WITHDRAWN);
        if op.kind == Kind::Message
            && op.marks.contains(Marks::CANCELLED | Marks::EXPECTING)
            && !is_busy
        {
            op.marks |= Marks::REPLYING;
            let talk = op.talk;
            self.outbound.enqueue(&mut self.talks.slab[talk].replies, index);
        }
    }

    /// If the operation that is next on `lane` has been cancelled, the record that ends it there.
    #[inline(always)]
    pub(super) fn cut_short(&mut self, talk: u32, lane: Lane, seq: Seq) -> Option<Control> {
        let it = &mut self.talks.slab[talk];
        let (cursor, offset) = match lane {
            Lane::Request => (&mut it.requests.cursor, &mut it.requests.offset),
            Lane::Reply => (&mut it.replies.cursor, &mut it.replies.offset),
        };
        let index = cursor.get()?;
        let op = Some(&mut self.outbound.slab[index])
            .filter(|op| op.marks.contains(Marks::CANCELLED))?;
        core::hint::cold_path();
        (*cursor, *offset, op.seq[lane as usize]) = (op.next[lane as usize], 0, seq);
        if lane == Lane::Request {
            return Some(Control::new(Kind::Abort, index));
        }
        op.marks |= Marks::WITHDRAWN | Marks::EXPECTING;
        it.withdrawals.push(&mut self.outbound.slab, index);
        Some(Control::new(Kind::Withdraw, index))
    }

    /// The peer has taken `count` more of our `Withdraw`s.
    pub(super) fn take_withdrawn(&mut self, talk: u32, count: u32) -> Step {
        for _ in 0..count {
            let index = valid(self.talks.slab[talk].withdrawals.pop(&mut self.outbound.slab))?;
            self.settle(index, Marks::EXPECTING);
        }
        Ok(())
    }
}

/// Its peer.
impl Engine<'_> {
    /// Drops the message or write that is coming in, and has the rest of its bytes go nowhere.
    pub(super) fn spoil_inbound(&mut self, talk: u32) {
        match mem::take(&mut self.talks.slab[talk].inbound.target) {
            Target::Arrival(arrival) => self.spoil_eager(arrival),
            Target::Stored(stored) => self.discard_stored(talk, stored),
            Target::Nowhere | Target::Region { .. } => {}
        }
    }

    pub(super) fn take_abort(&mut self, talk: u32, id: u32) -> Step {
        let it = &self.talks.slab[talk];
        if it.inbound.offset != it.inbound.end {
            self.spoil_inbound(talk);
            self.talks.slab[talk].inbound = Inbound::default();
        } else if self.is_resumed(talk, 0)? {
            self.probes.forget(it.peer.index(), id);
            self.count_resumed(talk);
        } else {
            return Err(Delivery::Malformed);
        }
        Ok(())
    }

    pub(super) fn take_withdraw(&mut self, talk: u32, id: u32) -> Step {
        let it = &mut self.talks.slab[talk];
        it.withdrawn = valid(it.withdrawn.checked_add(1))?;
        let (peer, inbound) = (it.peer.index(), it.inbound);
        if let Some(stored) = self.store.named(peer, id) {
            let is_coming = matches!(inbound.target, Target::Stored(it) if it == stored);
            valid((!is_coming || inbound.offset == inbound.end).then_some(()))?;
            self.discard_stored(talk, stored);
        } else if !self.spoil_granted(talk, id) {
            self.talks.slab[talk].holding.keeps -= self.probes.withdraw(peer, id);
            self.lose_held(talk, id);
        }
        self.wake(talk);
        Ok(())
    }

    fn discard_stored(&mut self, talk: u32, stored: u32) {
        self.store.remove(stored, |_, _| {});
        self.talks.slab[talk].owed -= 1;
    }
}
