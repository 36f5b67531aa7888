//! Ending operations: by acknowledgement, or by the peer's result or denial.

use barewire_transport::link::{Lane, Seq, VolatileSlice};

use super::conversation::{REPLIES, REQUESTS};
use super::deliver::{Step, valid};
use super::outbound::{Marks, Outbound, Owner};
use super::wire::{Header, Kind};
use crate::completion::Origin;
use crate::engine::Engine;
use crate::list::Link;
use crate::reports::Slot;
use crate::{Completion, Failure, Operation};

impl<'m> Engine<'m> {
    /// The peer has taken every fragment of `lane` before `end`.
    pub(super) fn retire(&mut self, talk: u32, lane: Lane, end: Seq) {
        match lane {
            Lane::Request => self.retire_requests(talk, end),
            Lane::Reply => self.retire_replies(talk, end),
        }
    }

    fn retire_requests(&mut self, talk: u32, end: Seq) {
        loop {
            self.retire_unwatched(talk, end);
            let (it, slab) = (&mut self.talks.slab[talk], &mut self.outbound.slab);
            let Some(index) = it.requests.oldest_sent().filter(|&op| slab[op].seq[REQUESTS] < end)
            else {
                break;
            };
            it.requests.queue.pop(slab);
            let marks = &mut slab[index].marks;
            marks.remove(Marks::REQUESTING | Marks::FENCED);
            if !marks.intersects(Marks::UNFINISHED) {
                self.complete(index);
                continue;
            }
            it.lingering += 1;
            self.withdraw_if_due(index);
        }
        self.resume_if_drained(talk);
        self.end_flushes(talk);
    }

    /// Frees the oldest requests for as long as they are done, and nobody is to be told.
    #[inline(always)]
    fn retire_unwatched(&mut self, talk: u32, end: Seq) {
        let (outbox, slab) = (&mut self.talks.slab[talk].requests, &mut self.outbound.slab);
        let (mut first, mut count) = (outbox.queue.first().map_or(Link::NONE, Link::to), 0);
        while first != outbox.cursor
            && let Some(index) = first.get()
            && let op = &slab[index]
            && op.seq[REQUESTS] < end
            && !op.marks.intersects(Marks::WATCHED | Marks::REPLYING | Marks::EXPECTING)
            && op.failure.is_none()
        {
            (first, count) = (op.next[REQUESTS], count + 1);
            slab.remove(index);
        }
        if count > 0 {
            outbox.queue.skip_to(first);
            self.reports.release_many(Slot::Send, count as usize);
            self.talks.end_sends(talk, count);
        }
    }

    fn retire_replies(&mut self, talk: u32, end: Seq) {
        self.talks.slab[talk].objection.take_if(|it| it.sent_as.is_some_and(|seq| seq < end));
        while let Some(index) = self.talks.slab[talk].replies.oldest_sent()
            && self.outbound.slab[index].seq[REPLIES] < end
        {
            self.talks.slab[talk].replies.queue.pop(&mut self.outbound.slab);
            self.settle(index, Marks::REPLYING);
        }
    }

    /// Takes bytes that answer our read, or our fetching atomic.
    pub(super) fn take_result(
        &mut self,
        talk: u32,
        header: &Header,
        payload: VolatileSlice,
    ) -> Step {
        let op = valid(self.outbound.named(talk, header.id, Marks::EXPECTING))?;
        valid((op.kind != Kind::Message && payload.len() <= op.len - op.reach).then_some(()))?;
        if header.kind == Kind::Revoked {
            op.failure = Some(Failure::Access);
        } else if op.owner != Owner::Nobody {
            op.buffer.write(op.start + op.reach, payload);
        }
        op.reach += payload.len();
        if op.reach == op.len {
            self.settle(header.id, Marks::EXPECTING);
        }
        Ok(())
    }

    /// The peer did not allow our write, read or atomic. It ends when it is acknowledged.
    pub(super) fn take_denial(&mut self, talk: u32, id: u32) -> Step {
        let op = valid(
            self.outbound.named(talk, id, Marks::REQUESTING).filter(|op| op.kind != Kind::Message),
        )?;
        op.marks.remove(Marks::EXPECTING);
        op.failure = Some(Failure::Access);
        Ok(())
    }

    /// Clears one reason for an operation to be unfinished, and completes it if that was the last.
    pub(super) fn settle(&mut self, index: u32, reason: Marks) {
        let op = &mut self.outbound.slab[index];
        op.marks.remove(reason);
        if !op.marks.intersects(Marks::UNFINISHED) {
            let talk = op.talk;
            self.talks.slab[talk].lingering -= u32::from(op.owner != Owner::Peer);
            self.complete(index);
            self.end_flushes(talk);
        }
    }

    /// Completes each flush that has nothing left before it.
    #[inline]
    pub(super) fn end_flushes(&mut self, talk: u32) {
        while let it = &mut self.talks.slab[talk]
            && let Some(first) = it.requests.queue.first()
            && self.outbound.slab[first].is_flush()
            && it.lingering == 0
        {
            it.requests.cursor = self.outbound.slab[first].next[REQUESTS];
            it.requests.queue.pop(&mut self.outbound.slab);
            self.complete(first);
        }
    }

    /// Frees an operation that is in no list, and reports it.
    #[inline(always)]
    pub(super) fn complete(&mut self, index: u32) {
        let Some(op) = self.outbound.slab.remove(index) else { return };
        let Outbound { owner, marks, failure, talk, .. } = op;
        if !matches!(owner, Owner::Peer | Owner::Connection(Slot::Reply)) {
            self.talks.end_sends(talk, 1);
        }
        match owner {
            Owner::User(_) if !marks.contains(Marks::WATCHED) && failure.is_none() => {
                self.reports.release(Slot::Send);
            }
            Owner::User(operation) => self.report(operation, op),
            Owner::Connection(slot) => self.reports.release(slot),
            Owner::Nobody => {
                self.reports.release(Slot::Send);
                if !marks.contains(Marks::CANCELLED) {
                    self.count_delivered(talk);
                }
            }
            Owner::Peer => {
                let it = &mut self.talks.slab[talk];
                it.answers -= 1;
                let outlet =
                    self.endpoints.slab[it.endpoint.0.index()].outlet(Operation::RemoteRead);
                self.reports.tally(outlet.counter, failure.is_none());
                self.reports.release(Slot::Reply);
            }
        }
    }

    /// Tells the application how `op` ended, and frees a slot once it has been.
    #[inline(always)]
    pub(super) fn report(&mut self, operation: Operation, op: Outbound<'m>) {
        let Outbound { buffer, context, start, len, marks, failure, talk, .. } = op;
        let it = &self.talks.slab[talk];
        let origin = Origin::peer(it.peer_of(marks), None, None);
        let done = Completion::new(operation, it.endpoint, context, buffer).from(origin);
        let done = match (done.moved(start, len, len as u64), failure) {
            (done, Some(why)) if !marks.contains(Marks::STARTED) => done.unstarted(why),
            (done, _) => done.unless(failure),
        };
        let outlet = self.endpoints.slab[it.endpoint.0.index()].outlet(operation);
        self.reports.finish(outlet, Slot::Send, marks.contains(Marks::SILENT), done);
    }
}
