//! An operation that has records to send.

use barewire_buffers::UserBuffer;
use barewire_queues::{Bump, Slab, Vacancy};
use barewire_transport::link::Seq;

use super::conversation::{Outbox, REPLIES, REQUESTS, WITHDRAWALS};
use super::wire::{Header, Kind, WANTS_GRANT};
use crate::finder::Finder;
use crate::list::{Link, Queued, queued};
use crate::matching::{Backlog, Label};
use crate::reports::Slot;
use crate::{Atomic, ConnectionEvent, Failure, Limits, Operation};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Marks: u16 {
        /// It is in the request lane's outbox.
        const REQUESTING = 1 << 0;
        /// It is in the reply lane's outbox.
        const REPLYING = 1 << 1;
        /// The peer has yet to send its grant, or its result.
        const EXPECTING = 1 << 2;
        /// Some of it has been pulled.
        const STARTED = 1 << 3;
        /// It is a message that the peer has not kept, and is among the held ones.
        const HELD = 1 << 4;

        /// It may not start until all before it are complete.
        const FENCED = 1 << 5;
        const SILENT = 1 << 6;
        /// A completion or a counter tells of its end.
        const WATCHED = 1 << 7;
        /// What it sends is in its scratch, and not its buffer.
        const COPIED = 1 << 8;
        const TAGGED = 1 << 9;
        const HAS_DATA = 1 << 10;
        /// It is a message that completes only once it has matched.
        const MATCH = 1 << 11;
        /// It is for one life of its peer.
        const PINNED = 1 << 12;
        /// It has been cancelled, and stays only until the peer is done with its id.
        const CANCELLED = 1 << 13;
        /// Its `Withdraw` has been pulled.
        const WITHDRAWN = 1 << 14;

        const UNFINISHED = Self::REQUESTING.bits() | Self::REPLYING.bits() | Self::EXPECTING.bits();
    }
}

/// Whose operation it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The application's, and it completes as this.
    User(Operation),
    /// A step of a connection, which has no completion.
    Connection(Slot),
    /// A peer's: the answer to its read, or to its atomic.
    Peer,
    /// The application's until it was cancelled, or its endpoint closed. It has had its completion.
    Nobody,
}

pub struct Outbound<'m> {
    pub buffer: UserBuffer<'m>,
    pub context: u64,
    /// Where its bytes start in its buffer, or in the region that an answer reads.
    pub start: usize,
    pub len: usize,
    /// How many bytes follow its header on the request lane.
    pub eager: usize,
    /// A message's tag, the key of the peer's region, or the handle of an answer's.
    pub tag: u64,
    pub data: u64,
    /// Where in the peer's region; or in its own bytes, where its reply lane starts or a result has
    /// got to.
    pub offset: u64,
    /// Where in its own bytes its reply lane ends; or how much of a result has come.
    pub reach: usize,
    /// The peer's name for what the reply lane carries, or an atomic's code.
    pub extra: u32,
    pub talk: u32,
    /// On each lane, the last fragment that has any of it.
    pub seq: [Seq; 2],
    pub next: [Link; 3],
    /// The one before it on the request lane, unless it is the first.
    pub before: Link,
    pub kind: Kind,
    pub owner: Owner,
    pub marks: Marks,
    pub failure: Option<Failure>,
}
queued!(Outbound<'_>, REQUESTS, next[REQUESTS]);
queued!(Outbound<'_>, REPLIES, next[REPLIES]);
queued!(Outbound<'_>, WITHDRAWALS, next[WITHDRAWALS]);

impl Outbound<'_> {
    /// One with no bytes and no options.
    #[inline(always)]
    pub const fn new(kind: Kind, owner: Owner, talk: u32) -> Self {
        Self {
            buffer: UserBuffer::EMPTY,
            context: 0,
            start: 0,
            len: 0,
            eager: 0,
            tag: 0,
            data: 0,
            offset: 0,
            reach: 0,
            extra: 0,
            talk,
            seq: [Seq(0); 2],
            next: [Link::NONE; 3],
            before: Link::NONE,
            kind,
            owner,
            marks: Marks::empty(),
            failure: None,
        }
    }

    /// The first header on the request lane. `is_split` says that its eager bytes are not all there.
    #[inline(always)]
    pub fn header(&self, id: u32, is_split: bool) -> Header {
        let mut header = Header::new(self.kind, id);
        header.tag = self.marks.contains(Marks::TAGGED).then_some(self.tag);
        header.data = self.marks.contains(Marks::HAS_DATA).then_some(self.data);
        header.flags = if self.marks.contains(Marks::MATCH) { WANTS_GRANT } else { 0 };
        let total = Some(self.len as u64);
        match self.kind {
            Kind::Message if is_split || self.eager < self.len => {
                (header.total, header.extra) = (total, Some(self.eager as u64));
            }
            Kind::Write | Kind::Read => {
                header.offset = Some(self.offset);
                header.total = total.filter(|_| is_split || self.kind == Kind::Read);
            }
            Kind::Atomic | Kind::Fetch => {
                (header.offset, header.extra) = (Some(self.offset), Some(self.extra.into()));
            }
            _ => {}
        }
        header
    }

    /// What it is found by, if it is a held message.
    pub fn label(&self) -> Label {
        Label {
            scope: self.talk,
            source: 0,
            tag: self.marks.contains(Marks::TAGGED).then_some(self.tag),
        }
    }

    pub fn is_flush(&self) -> bool {
        self.owner == Owner::User(Operation::Flush)
    }
}

pub struct Outbounds<'m> {
    pub slab: Slab<'m, Outbound<'m>>,
    pub by_talk: Finder<'m, Outbound<'m>>,
    pub by_context: Finder<'m, Outbound<'m>>,
    /// The messages that peers have refused, for each conversation.
    pub held: Backlog<'m, 4>,
    /// Each one's room for bytes that are copied: an inject, operands, a result, connection data.
    scratch: &'m mut [u8],
    stride: usize,
}

impl<'m> Outbounds<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        let capacity = limits.sends + limits.replies + limits.spare();
        let stride = limits.inject_size.max(2 * Atomic::MOST_BYTES).max(ConnectionEvent::MOST_DATA);
        Self {
            slab: bump.slab(capacity),
            by_talk: Finder::new(bump, capacity, |it| it.talk.into()),
            by_context: Finder::new(bump, capacity, |it| it.context),
            held: Backlog::new(bump, limits.peers, capacity),
            scratch: bump.zeroed(capacity.saturating_mul(stride)),
            stride,
        }
    }

    #[inline(always)]
    pub fn scratch(&self, index: u32) -> &[u8] {
        &self.scratch[index as usize * self.stride..]
    }

    #[inline(always)]
    pub fn scratch_mut(&mut self, index: u32) -> &mut [u8] {
        &mut self.scratch[index as usize * self.stride..]
    }

    #[inline(always)]
    pub fn with_scratch(&mut self, index: u32) -> (&mut Outbound<'m>, &[u8]) {
        (&mut self.slab[index], &self.scratch[index as usize * self.stride..])
    }

    /// The place for an operation that has taken its slot.
    #[inline(always)]
    pub fn vacancy(&mut self) -> Vacancy<'_, 'm, Outbound<'m>> {
        self.slab.vacancy().expect("there is one for each slot")
    }

    /// Stores one.
    #[inline(always)]
    pub fn add(&mut self, make: impl FnOnce() -> Outbound<'m>) -> u32 {
        let index = self.vacancy().fill(make()).0.index();
        self.by_talk.note(&self.slab, index);
        self.by_context.note(&self.slab, index);
        index
    }

    /// Puts an operation at the back of `outbox`, and says whether that had nothing to pull.
    #[inline(always)]
    pub fn enqueue<const LANE: usize>(&mut self, outbox: &mut Outbox<LANE>, index: u32) -> bool
    where
        Outbound<'m>: Queued<LANE>,
    {
        if LANE == REQUESTS {
            self.slab[index].before = outbox.queue.last().map_or(Link::NONE, Link::to);
        }
        outbox.queue.push(&mut self.slab, index);
        let was_dry = outbox.cursor == Link::NONE;
        if was_dry {
            outbox.cursor = Link::to(index);
        }
        was_dry
    }

    /// Takes an operation that has not started out of `outbox`.
    pub fn dequeue(&mut self, outbox: &mut Outbox<REQUESTS>, index: u32) {
        let Outbound { before, next: [after, ..], .. } = self.slab[index];
        outbox.queue.unlink(&mut self.slab, outbox.queue.place_of(index, before));
        if let Some(after) = after.get() {
            self.slab[after].before = before;
        }
        if outbox.cursor == Link::to(index) {
            outbox.cursor = after;
        }
    }

    /// Notes that the peer has not kept a message, which now waits for a grant.
    pub fn hold(&mut self, index: u32) {
        let op = &mut self.slab[index];
        op.marks |= Marks::EXPECTING;
        if !op.marks.contains(Marks::CANCELLED) {
            op.marks |= Marks::HELD;
            self.held.push(index, op.label());
        }
    }

    /// Takes a message out of the held ones, if it is one.
    #[inline]
    pub fn release(&mut self, index: u32) {
        let op = &mut self.slab[index];
        if op.marks.contains(Marks::HELD) {
            op.marks.remove(Marks::HELD);
            self.held.remove(index, op.label());
        }
    }

    /// The operation that a peer calls `id`, if that is one of this conversation and has `marks`.
    #[inline]
    pub fn named(&mut self, talk: u32, id: u32, marks: Marks) -> Option<&mut Outbound<'m>> {
        self.slab.at_mut(id).filter(|op| op.talk == talk && op.marks.contains(marks))
    }
}
