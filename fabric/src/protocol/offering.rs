//! The sender's side of a full store: it holds the messages that its peer has refused, and offers them
//! as the peer asks. [`holding`](super::holding) has the whole exchange.

use super::control::Control;
use super::conversation::{REQUESTS, Sending};
use super::deliver::{Step, valid};
use super::holding::Head;
use super::outbound::{Marks, Outbounds};
use super::wire::{Header, Kind};
use crate::engine::Engine;
use crate::list::{Fifo, Link};
use crate::matching::{Credit, Filter};

/// The bits of a `Found`'s `extra`. It always has every field, so that its length never changes.
pub const FOUND: u64 = 1 << 0;
pub const FOUND_TAG: u64 = 1 << 1;
pub const FOUND_DATA: u64 = 1 << 2;

impl Engine<'_> {
    /// The peer has not kept the message `id`, nor will it any that is behind it.
    pub(super) fn take_refusal(&mut self, talk: u32, id: u32) -> Step {
        let sent = Marks::REQUESTING | Marks::STARTED;
        valid(self.outbound.named(talk, id, sent).filter(|op| op.kind == Kind::Message))?;
        let it = &mut self.talks.slab[talk];
        valid((it.sending == Sending::Freely).then_some(()))?;
        it.sending = Sending::Headers;
        let mut next = Link::to(id);
        while let Some(index) = next.get()
            && let op = &self.outbound.slab[index]
            && op.marks.contains(Marks::STARTED)
        {
            next = op.next[REQUESTS];
            if op.kind == Kind::Message && !op.marks.intersects(Marks::REPLYING | Marks::HELD) {
                self.outbound.hold(index);
            }
        }
        Ok(())
    }

    pub(super) fn take_seek(&mut self, talk: u32, seek: &Header) -> Step {
        let (tag, ignore) = (valid(seek.tag)?, valid(seek.offset)?);
        let filter = Filter { tag: (seek.id != 0).then_some(tag), ignore, source: None };
        let (Outbounds { held, slab, .. }, it) = (&mut self.outbound, &mut self.talks.slab[talk]);
        valid((it.sending == Sending::Headers).then_some(()))?;
        let label = |index| slab[index].label();
        let found = held.find(talk, &filter, label, |index| filter.accepts_tag(label(index).tag));
        it.sending = Sending::Answering(found.map_or(Link::NONE, Link::to));
        Ok(())
    }

    /// The `Found` that tells of the message `found`, or that there is none.
    pub(super) fn found_header(&self, found: Link) -> Header {
        let (id, op) =
            (found.get().unwrap_or(0), found.get().and_then(|it| self.outbound.slab.at(it)));
        let [tag, data, total, extra] = op
            .map_or([0; 4], |op| {
                let bit = |mark, bit| if op.marks.contains(mark) { bit } else { 0 };
                let has = FOUND | bit(Marks::TAGGED, FOUND_TAG) | bit(Marks::HAS_DATA, FOUND_DATA);
                [op.tag, op.data, op.len as u64, has]
            })
            .map(Some);
        Header { tag, data, total, extra, ..Header::new(Kind::Found, id) }
    }

    /// The peer has claimed the held message `id`, and needs no more offers of it.
    pub(super) fn take_keep(&mut self, talk: u32, id: u32) -> Step {
        valid(self.outbound.named(talk, id, Marks::EXPECTING))?;
        self.outbound.release(id);
        Ok(())
    }

    pub(super) fn take_sweep(&mut self, talk: u32, sweep: &Header) -> Step {
        let cells = valid(sweep.extra.and_then(|it| it.try_into().ok()))?;
        let it = &mut self.talks.slab[talk];
        valid((it.sending == Sending::Headers).then_some(()))?;
        it.sending = Sending::Draining(Credit { messages: sweep.id, cells });
        self.resume_if_drained(talk);
        Ok(())
    }

    /// Puts the oldest held messages back at the front of the outbox, if that is wanted and can be done.
    #[inline]
    pub(super) fn resume_if_drained(&mut self, talk: u32) {
        let it = &self.talks.slab[talk];
        if let Sending::Draining(credit) = it.sending
            && it.requests.oldest_sent().is_none()
            && it.requests.offset == 0
        {
            self.resume(talk, credit);
        }
    }

    fn resume(&mut self, talk: u32, mut credit: Credit) {
        let (mut batch, mut count) = (Fifo::<REQUESTS>::default(), 0);
        while let Some((index, left)) =
            self.head(talk).and_then(|it| Some((it.id, credit.less(it.cost)?)))
        {
            self.outbound.release(index);
            let op = &mut self.outbound.slab[index];
            op.eager = self.limits.eager_part(op.len);
            op.marks |= Marks::REQUESTING;
            op.marks.set(Marks::EXPECTING, op.eager < op.len || op.marks.contains(Marks::MATCH));
            batch.push(&mut self.outbound.slab, index);
            (credit, count) = (left, count + 1);
        }
        let (it, slab) = (&mut self.talks.slab[talk], &mut self.outbound.slab);
        if let Some((last, next)) = batch.last().zip(it.requests.queue.first()) {
            slab[next].before = Link::to(last);
        }
        it.requests.queue = batch.then(slab, it.requests.queue);
        it.requests.cursor = it.requests.queue.first().map_or(Link::NONE, Link::to);
        it.lingering -= count;
        it.sending = Sending::Resuming(count);
    }

    /// The oldest message that is held.
    fn head(&self, talk: u32) -> Option<Head> {
        let id = self.outbound.held.first(talk)?;
        Some(Head { id, cost: Credit::of(self.limits.eager_part(self.outbound.slab[id].len)) })
    }

    /// The answer to the peer's question, if it is ready and no record is half sent.
    pub(super) fn next_offer(&mut self, talk: u32) -> Option<Control> {
        let (head, it) = (self.head(talk), &mut self.talks.slab[talk]);
        match it.sending {
            Sending::Answering(found) if it.requests.offset == 0 => {
                it.sending = Sending::Headers;
                let (id, detail) = found.get().map_or((0, 0), |id| (id, 1));
                Some(Control { kind: Kind::Found, id, detail })
            }
            Sending::Resuming(count) => {
                it.sending = if head.is_some() { Sending::Headers } else { Sending::Freely };
                Some(Control { kind: Kind::Resume, id: count, detail: Head::encode(head) })
            }
            _ => None,
        }
    }
}
