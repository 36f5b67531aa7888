//! Turning a post into an operation.

use core::mem;

use barewire_buffers::UserBuffer;
use barewire_transport::link::{Seq, VolatileSliceMut};

use super::connection::Connection;
use super::conversation::Sending;
use super::outbound::{Marks, Outbound, Owner};
use super::wire::{Header, Kind};
use crate::completion::Origin;
use crate::engine::Engine;
use crate::list::Link;
use crate::reports::Slot;
use crate::{Atomic, AtomicOp, Completion, Failure, Flags, Operation, Peer, Transmit};

const BATCH: u8 = 16;

/// When the link should hear of an operation that has been queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// It is the first for its peer since the last poll.
    Now,
    /// It ends a [`BATCH`], on which a peer could start while more are posted.
    Soon,
    NextPoll,
    /// It is behind one that the link has heard of.
    Told,
}

/// A post that has passed its checks, and has its slot.
pub struct Admitted {
    pub(super) talk: u32,
    pub(super) kind: Kind,
    pub(super) marks: Marks,
    pub(super) start: usize,
    pub(super) len: usize,
    eager: usize,
    is_lone: bool,
}

impl Admitted {
    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        self.marks.contains(Marks::WATCHED)
    }
}

impl<'m> Engine<'m> {
    /// Checks an operation for a reliable peer. Unless it refuses, it is to be [started](Self::start).
    #[inline(always)]
    pub fn admit_post(
        &mut self,
        handle: Peer,
        request: &Transmit<'_, 'm>,
    ) -> Result<Admitted, Failure> {
        let peer = handle.index();
        let (operation, state) = (request.operation, &self.peers.slab[peer]);
        if !state.connection.carries_traffic() {
            return Err(Failure::NotConnected);
        }
        let endpoint = &self.endpoints.slab[state.endpoint.0.index()];
        let range = request.range(self.limits.inject_size)?;
        let (kind, len) = classify(request, range.len())?;
        let silent =
            request.post.is_silent(endpoint.silent_transmits || request.injected.is_some())?;
        let is_watched = !silent || endpoint.outlet(operation).counter.get().is_some();
        self.take_send_slot(peer)?;

        let talk = self.talk(peer);
        let mut marks = Marks::REQUESTING;
        marks.set(Marks::SILENT, silent);
        marks.set(Marks::WATCHED, is_watched);
        marks.set(
            Marks::FENCED,
            request.post.flags.contains(Flags::FENCE) || operation == Operation::Flush,
        );
        marks.set(Marks::COPIED, request.injected.is_some() || request.atomic.is_some());
        marks.set(Marks::TAGGED, request.tag.is_some() || operation != Operation::Send);
        marks.set(Marks::HAS_DATA, request.data.is_some());
        marks.set(Marks::PINNED, handle.stamp() != 0);
        if kind == Kind::Message && request.post.flags.contains(Flags::MATCH) {
            marks |= Marks::MATCH | Marks::EXPECTING;
        }
        let conversation = &self.talks.slab[talk];
        let eager = match (operation, request.atomic) {
            (Operation::Send, _) => self.limits.eager_part(len),
            (Operation::Write, _) => len,
            (_, Some(atomic)) => len + atomic.compare.len(),
            _ => 0,
        };
        if eager < len || matches!(kind, Kind::Read | Kind::Fetch) {
            marks |= Marks::EXPECTING;
        }
        let is_lone =
            conversation.hurried_in != self.polls && !request.post.flags.contains(Flags::MORE);
        Ok(Admitted { talk, kind, marks, start: range.start, len, eager, is_lone })
    }

    /// Takes a slot of the limit on sends, or a spare one if `peer` holds few.
    #[inline(always)]
    pub(super) fn take_send_slot(&mut self, peer: u32) -> Result<(), Failure> {
        if self.reports.has(Slot::Send).is_err() {
            self.has_spare_send(peer)?;
        }
        self.reports.overdraw(Slot::Send);
        Ok(())
    }

    #[cold]
    fn has_spare_send(&self, peer: u32) -> Result<(), Failure> {
        let held = self.talk_with(peer).map_or(0, |talk| self.talks.slab[talk].sends);
        self.reports.has_spare_send(held, self.talks.senders)
    }

    /// Takes a post for a life that has ended, and fails it. A refusal would stop a server that only
    /// answers what it is asked. Gives the memory back if it does refuse.
    #[cold]
    pub fn fail_post(
        &mut self,
        peer: Peer,
        operation: Operation,
        context: u64,
        buffer: UserBuffer<'m>,
    ) -> Result<(), (Failure, UserBuffer<'m>)> {
        let (endpoint, loss) = match self.peers.entry(peer) {
            Ok(state) if state.connection == Connection::Implicit => (state.endpoint, state.loss),
            Ok(_) => return Err((Failure::NotConnected, buffer)),
            Err(why) => return Err((why, buffer)),
        };
        if let Err(why) =
            self.reports.has(Slot::Send).or_else(|_| self.reports.has_spare_send(0, 0))
        {
            return Err((why, buffer));
        }
        let why =
            loss.filter(|_| self.peers.is_current(peer)).map_or(Failure::Reset, Failure::from);
        let done = Completion::new(operation, endpoint, context, buffer)
            .from(Origin::peer(peer, None, None));
        let outlet = self.endpoints.slab[endpoint.0.index()].outlet(operation);
        self.reports.overdraw(Slot::Send);
        self.reports.finish(outlet, Slot::Send, false, done.unstarted(why));
        self.work += 1;
        Ok(())
    }

    /// The length of a post's record, if it is a whole message that is to leave at once, with nothing
    /// before it. Such a one need not wait to be pulled.
    #[inline(always)]
    pub fn express_len(&self, post: &Admitted, request: &Transmit) -> Option<usize> {
        let it = &self.talks.slab[post.talk];
        let is_express = post.kind == Kind::Message
            && post.is_lone
            && !post.marks.intersects(Marks::FENCED | Marks::EXPECTING)
            && it.requests.cursor == Link::NONE
            && it.sending == Sending::Freely;
        is_express.then_some(Header::message(0, request.tag, request.data).len() + post.len)
    }

    /// Writes that record.
    #[inline(always)]
    pub fn write_express(
        &mut self,
        post: &Admitted,
        request: &Transmit,
        mut room: VolatileSliceMut,
    ) {
        let header = Header::message(self.outbound.vacancy().index(), request.tag, request.data);
        let payload = header.write(&mut room, post.len);
        match request.injected {
            Some(bytes) => payload.copy_from(&bytes[post.start..][..post.len]),
            None => request.post.buffer.read(post.start, payload),
        }
    }

    /// Queues an operation, and takes the request's memory. If it has gone express, `sent_as` is its
    /// fragment.
    #[inline(always)]
    pub fn start(
        &mut self,
        Admitted { talk, kind, marks, start, len, eager, is_lone }: Admitted,
        request: &mut Transmit<'_, 'm>,
        sent_as: Option<Seq>,
    ) -> Urgency {
        let operation = request.operation;
        let index = self.outbound.add(|| Outbound {
            buffer: mem::take(&mut request.post.buffer),
            context: request.post.context,
            start,
            len,
            eager,
            tag: request.tag.unwrap_or(request.remote.key),
            data: request.data.unwrap_or(0),
            offset: request.remote.offset,
            extra: request.atomic.map_or(0, |atomic| atomic.code() as u32),
            marks: if sent_as.is_some() { marks | Marks::STARTED } else { marks },
            seq: [sent_as.unwrap_or_default(), Seq(0)],
            ..Outbound::new(kind, Owner::User(operation), talk)
        });
        if let Some(bytes) = request.injected {
            barewire_buffers::copy(
                &bytes[start..][..len],
                &mut self.outbound.scratch_mut(index)[..len],
            );
        } else if let Some(Atomic { operands, compare, .. }) = request.atomic {
            let (first, second) = self.outbound.scratch_mut(index)[..eager].split_at_mut(len);
            barewire_buffers::copy(operands, first);
            second.copy_from_slice(compare);
        }

        let conversation = self.talks.add_send(talk);
        if is_lone {
            conversation.hurried_in = self.polls;
        }
        if sent_as.is_some() {
            conversation.requests.queue.push(&mut self.outbound.slab, index);
            return Urgency::Told;
        }
        let was_dry = self.outbound.enqueue(&mut conversation.requests, index);
        conversation.queued = conversation.queued.wrapping_add(1);
        let ends_batch = conversation.queued.is_multiple_of(BATCH);
        if operation == Operation::Flush {
            self.end_flushes(talk);
        }
        match (is_lone, was_dry) {
            (true, _) => Urgency::Now,
            _ if ends_batch => Urgency::Soon,
            (false, true) => Urgency::NextPoll,
            (false, false) => Urgency::Told,
        }
    }
}

/// Checks a request whose buffer has `room`, and gives the kind of its record and its length.
#[inline(always)]
fn classify(request: &Transmit, room: usize) -> Result<(Kind, usize), Failure> {
    let (has_tag, has_data) = (request.tag.is_some(), request.data.is_some());
    let is_writable = request.post.buffer.is_writable();
    match (request.operation, request.atomic) {
        (Operation::Send, None) => Ok((Kind::Message, room)),
        _ if has_tag => Err(Failure::Unsupported),
        (Operation::Write, None) => Ok((Kind::Write, room)),
        (Operation::Read, None) if is_writable && !has_data => Ok((Kind::Read, room)),
        // A flush sends nothing, so its kind is never seen.
        (Operation::Flush, None) if !has_data => Ok((Kind::More, 0)),
        (operation, Some(atomic)) if atomic.is_valid() => {
            match (operation, atomic.operands.len()) {
                (_, len) if len > Atomic::MOST_BYTES => {
                    Err(Failure::TooLong { most: Atomic::MOST_BYTES as u32 })
                }
                (Operation::Atomic, len) if atomic.op != AtomicOp::Read => Ok((Kind::Atomic, len)),
                (Operation::FetchAtomic, len) if len > room => Err(Failure::Range),
                (Operation::FetchAtomic, len) if is_writable => Ok((Kind::Fetch, len)),
                _ => Err(Failure::Unsupported),
            }
        }
        _ => Err(Failure::Unsupported),
    }
}
