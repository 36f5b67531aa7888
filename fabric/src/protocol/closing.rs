//! Delivering what an endpoint had accepted, after the application has closed it.
//!
//! Its operations become *orphans*, which have copies of their bytes and no completions. It takes no
//! more requests, and tells its peers so. A peer is let go once it has every orphan, or is closing too,
//! and the endpoint is freed with its last peer.

use core::ops::Range;
use core::time::Duration;
use core::{fmt, mem};

use barewire_buffers::UserBuffer;
use barewire_hal_core::Instant;

use super::connection::Connection;
use super::conversation::Closing;
use super::deliver::Step;
use super::outbound::{Marks, Outbound, Owner};
use super::wire::Kind;
use crate::engine::Engine;
use crate::peers::Status;
use crate::reports::Slot;
use crate::{Address, Failure, Operation};

/// Operations that a closed endpoint has given up on.
pub struct Undelivered {
    operations: u32,
    to: Address,
    why: Failure,
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operations, to, why } = self;
        write!(f, "{operations} operations from a closed endpoint may not have reached {to}: {why}")
    }
}

/// Gives a copy of some bytes of a buffer, if there is memory for one. If not, the orphan keeps the buffer.
pub type Copier<'m> = fn(&UserBuffer<'_>, Range<usize>) -> Option<UserBuffer<'m>>;

/// How it stands with the endpoints that are closing.
pub struct Closings {
    pub endpoints: u32,
    /// A peer may be ready to be let go.
    pub has_news: bool,
    /// When they give up, if no more is sent than the runs that had been pulled then.
    pub deadline: Option<(Instant, u32)>,
    pub silence_limit: Duration,
    /// An orphan may have the application's own memory.
    pub has_borrowed: bool,
    /// Tells the user, who has no queue to read any more.
    pub tell: fn(&Undelivered),
}

impl Closings {
    pub const fn new(silence_limit: Duration) -> Self {
        let (has_news, has_borrowed) = (false, false);
        Self { endpoints: 0, has_news, deadline: None, silence_limit, has_borrowed, tell: |_| {} }
    }
}

impl Outbound<'_> {
    /// Whether closing its endpoint leaves it to be delivered.
    fn outlives_endpoint(&self) -> bool {
        match self.owner {
            Owner::User(operation) => !matches!(operation, Operation::Read | Operation::Flush),
            Owner::Connection(slot) => slot == Slot::Send && self.kind != Kind::Connect,
            Owner::Peer | Owner::Nobody => false,
        }
    }
}

impl<'m> Engine<'m> {
    /// How many bytes the operations of `endpoint` would have to copy, to outlive it.
    pub fn bytes_to_copy(&self, endpoint: crate::Endpoint) -> usize {
        let is_lent = |op: &&Outbound| {
            let is_ours = self.talks.slab[op.talk].endpoint == endpoint;
            is_ours && op.outlives_endpoint() && !op.marks.contains(Marks::COPIED)
        };
        self.outbound
            .slab
            .iter()
            .map(|it| it.1)
            .filter(is_lent)
            .fold(0, |sum, op| sum.saturating_add(op.len))
    }

    /// Whether anything is under way that the application was told nothing more would be heard of: an
    /// orphan, or an inject.
    pub fn owes_deliveries(&self) -> bool {
        self.outbound.slab.iter().any(|(_, op)| match op.owner {
            Owner::User(_) => {
                op.marks.contains(Marks::COPIED | Marks::SILENT) && op.outlives_endpoint()
            }
            owner => owner == Owner::Nobody && !op.marks.contains(Marks::CANCELLED),
        })
    }

    /// Has the application done with `peer`, whose endpoint is closing.
    pub fn orphan(&mut self, peer: u32, copy: Copier<'m>) {
        self.end_expectations(peer, Failure::Cancelled);
        self.set_connection(peer, Connection::None);
        self.discard_ending(peer);
        self.probes.forget_peer(peer);
        self.peers.slab[peer].takes_traffic = false;
        let Some(talk) = self.talk_with(peer) else { return };
        self.stop_receiving(talk, Failure::Cancelled);
        let mut search = self.outbound.by_talk.search(&self.outbound.slab, talk.into());
        while let Some(index) = self.outbound.by_talk.next(&self.outbound.slab, &mut search) {
            let op = &mut self.outbound.slab[index];
            if op.outlives_endpoint() {
                let copied = match op.marks.contains(Marks::COPIED) {
                    true => Some(UserBuffer::EMPTY),
                    false => copy(&op.buffer, op.start..op.start + op.len),
                };
                self.closings.has_borrowed |= copied.is_none();
                let kept =
                    copied.map_or_else(|| (mem::take(&mut op.buffer), op.start), |it| (it, 0));
                let failure = (!op.marks.contains(Marks::SILENT)).then_some(Failure::Cancelled);
                self.disown(index, failure);
                let op = &mut self.outbound.slab[index];
                (op.buffer, op.start) = kept;
                self.talks.slab[talk].orphans += 1;
            } else if matches!(op.owner, Owner::User(_)) {
                self.cancel_outbound(index, Failure::Cancelled);
            }
        }
        self.talks.slab[talk].closing = Closing::Untold;
        self.wake(talk);
    }

    /// Whether a peer of a closing endpoint is to be let go.
    pub fn is_done_with(&self, peer: u32) -> bool {
        self.peers.slab[peer].status.contains(Status::CLOSING)
            || self.talk_with(peer).is_none_or(|talk| self.talks.slab[talk].orphans == 0)
    }

    pub(super) fn take_closing(&mut self, talk: u32) -> Step {
        self.peers.slab[self.talks.slab[talk].peer.index()].status.insert(Status::CLOSING);
        self.closings.has_news = true;
        Ok(())
    }

    /// Notes that an orphan has ended.
    #[cold]
    pub(super) fn count_delivered(&mut self, talk: u32) {
        let orphans = &mut self.talks.slab[talk].orphans;
        *orphans -= 1;
        self.closings.has_news |= *orphans == 0;
    }

    /// Tells the user of the orphans of `talk`, which are about to fail.
    pub(super) fn tell_of_undelivered(&self, talk: u32, why: Failure) {
        let it = &self.talks.slab[talk];
        if it.orphans > 0 {
            let to = self.peers.address(it.peer.index());
            (self.closings.tell)(&Undelivered { operations: it.orphans, to, why });
        }
    }
}
