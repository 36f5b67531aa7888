//! What happens when the unexpected store is full. It must not block a message that is expected.
//!
//! The receiver *refuses* the first message that does not fit, and notes which receives are posted.
//! From then on it stores none of that peer's messages, and matches them with those receives alone,
//! which no earlier message wanted: so order holds. The sender *holds* each one, sending only its
//! header, until it is granted.
//!
//! A new receive, a peek or room in the store asks for a *sweep*. The receiver ignores what is in
//! flight; the sender waits until nothing is, says that it *resumes*, and sends what it holds again,
//! in order and as if it were new. A sweep runs to its end before the next is asked for, or a busy
//! receiver would never hear of the last message.

use core::mem;

use super::conversation::{REQUESTS, Sending, Taking};
use super::deliver::{Step, valid};
use super::outbound::Marks;
use super::wire::Kind;
use crate::Endpoint;
use crate::engine::Engine;
use crate::list::{Chain, Link};
use crate::matching::Filter;

/// The receiver's side.
impl Engine<'_> {
    /// Declines to keep the message `id`, and gives the serial number that matches must be below.
    pub(super) fn refuse(&mut self, talk: u32, id: u32) -> u64 {
        self.statistics.messages_refused += 1;
        if let Taking::Matches(mark) = self.talks.slab[talk].taking {
            return mark;
        }
        if !self.talks.slab[talk].is_holding() {
            self.talks.holding.push(&mut self.talks.slab, 0, talk);
        }
        let mark = self.receives.next_serial();
        let it = &mut self.talks.slab[talk];
        (it.taking, it.sweep_again) = (Taking::Matches(mark), false);
        self.object(talk, Kind::Refuse, id);
        mark
    }

    /// Notes that a message has been dealt with.
    pub(super) fn count_swept(&mut self, talk: u32) {
        let it = &mut self.talks.slab[talk];
        if it.sweep_left > 0 {
            it.sweep_left -= 1;
            self.end_sweep_if_done(talk);
        }
    }

    fn end_sweep_if_done(&mut self, talk: u32) {
        let it = &self.talks.slab[talk];
        if !it.is_holding() {
            self.talks.holding.unlink(&mut self.talks.slab, 0, talk);
        } else if it.sweep_again {
            self.sweep(talk);
        }
    }

    /// Asks a peer for the messages that it holds, now or when its sweep ends.
    pub(super) fn sweep(&mut self, talk: u32) {
        let it = &mut self.talks.slab[talk];
        if let Taking::Matches(_) = it.taking {
            it.sweep_again = it.sweep_left > 0;
            if it.sweep_left == 0 {
                it.taking = Taking::None { has_asked: false };
                self.wake(talk);
            }
        }
    }

    /// Sweeps the peers that may hold a message for `filter`.
    pub(super) fn sweep_for(&mut self, endpoint: Endpoint, filter: &Filter) {
        match filter.source {
            Some(source) => {
                self.talk_with(source.0.index()).into_iter().for_each(|it| self.sweep(it))
            }
            None => self.sweep_all(Some(endpoint)),
        }
    }

    /// Sweeps every peer once the store has a good deal of room again.
    #[inline]
    pub fn refill_store(&mut self) {
        if self.talks.holding.first().is_some()
            && self.store.is_half_empty()
            && mem::take(&mut self.store.has_shrunk)
        {
            self.sweep_all(None);
        }
    }

    fn sweep_all(&mut self, endpoint: Option<Endpoint>) {
        let mut next = self.talks.holding.first();
        while let Some(talk) = next {
            next = Chain::after(&self.talks.slab, 0, talk);
            if endpoint.is_none_or(|endpoint| endpoint == self.talks.slab[talk].inbox) {
                self.sweep(talk);
            }
        }
    }

    pub(super) fn take_resume(&mut self, talk: u32, count: u32) -> Step {
        let it = &mut self.talks.slab[talk];
        valid((it.taking == Taking::None { has_asked: true }).then_some(()))?;
        (it.taking, it.sweep_left) = (Taking::All, count);
        self.end_sweep_if_done(talk);
        Ok(())
    }
}

/// The sender's side.
impl Engine<'_> {
    pub(super) fn take_refusal(&mut self, talk: u32, id: u32) -> Step {
        valid(
            self.outbound.named(talk, id, Marks::REQUESTING).filter(|op| op.kind == Kind::Message),
        )?;
        let it = &mut self.talks.slab[talk];
        valid((it.sending == Sending::Freely).then_some(()))?;
        it.sending = Sending::Headers;
        let (mut next, mut is_unsent) = (Link::to(id), false);
        while let Some(index) = next.get() {
            let op = &mut self.outbound.slab[index];
            let is_at_cursor = next == it.requests.cursor;
            if op.kind == Kind::Message && !op.marks.contains(Marks::REPLYING) {
                op.marks |= Marks::REFUSED | Marks::EXPECTING;
                // What has been pulled must stay as it is, to be pulled again.
                if is_unsent || (is_at_cursor && it.requests.offset == 0) {
                    op.eager = 0;
                }
            }
            (next, is_unsent) = (op.next[REQUESTS], is_unsent || is_at_cursor);
        }
        Ok(())
    }

    pub(super) fn take_sweep(&mut self, talk: u32) -> Step {
        let it = &mut self.talks.slab[talk];
        valid((it.sending == Sending::Headers).then_some(()))?;
        it.sending = Sending::Draining;
        self.resume_if_drained(talk);
        Ok(())
    }

    /// Puts the held messages back at the front of the outbox, if that is wanted and can be done.
    #[inline]
    pub(super) fn resume_if_drained(&mut self, talk: u32) {
        let it = &self.talks.slab[talk];
        if it.sending == Sending::Draining
            && it.requests.oldest_sent().is_none()
            && it.requests.offset == 0
        {
            self.resume(talk);
        }
    }

    fn resume(&mut self, talk: u32) {
        let (it, slab) = (&mut self.talks.slab[talk], &mut self.outbound.slab);
        it.requests.queue = mem::take(&mut it.held).then(slab, it.requests.queue);
        it.requests.cursor = it.requests.queue.first().map_or(Link::NONE, Link::to);
        let (mut next, mut count) = (it.requests.cursor, 0);
        while let Some(op) = next.get().map(|index| &mut slab[index]) {
            count += u32::from(op.marks.contains(Marks::HELD));
            if op.marks.contains(Marks::REFUSED) {
                op.eager = self.limits.eager_part(op.len);
                op.marks = (op.marks - (Marks::REFUSED | Marks::HELD)) | Marks::REQUESTING;
                op.marks.set(Marks::EXPECTING, op.eager < op.len);
            }
            next = op.next[REQUESTS];
        }
        it.lingering -= count;
        it.sending = Sending::Resuming(count);
    }
}
