//! Messages that came before their receives: the unexpected store.
//!
//! With many messages the cost is in cache misses, so a very short one stays in its record.

use core::mem;

use barewire_buffers::{VolatileSlice, VolatileSliceMut};
use barewire_queues::list::{Fifo, Link};
use barewire_queues::{Bump, Key, Slab, queued};

use super::{Backlog, Envelope, Filter, Label, Offer};
use crate::ids::{PeerId, UnexpectedId};
use crate::lazy_index::LazyIndex;
use crate::{Endpoint, Limits};

/// The unit in which bytes are stored.
const CELL: usize = 256;
/// The longest message that needs no cell.
const INLINE: usize = 16;

pub struct Unexpected {
    /// The endpoint whose receives it can match.
    inbox: Endpoint,
    pub offer: Offer,
    /// How many of its eager bytes have come.
    filled: u32,
    /// It is in no list, and waits for the receive that has its claim.
    is_claimed: bool,
    bytes: Bytes,
}

enum Bytes {
    Inline([u8; INLINE]),
    Cells(Fifo),
}

/// How many cells hold `eager` bytes.
const fn cells_for(eager: usize) -> usize {
    if eager <= INLINE { 0 } else { eager.div_ceil(CELL) }
}

impl Unexpected {
    pub const fn filled(&self) -> u32 {
        self.filled
    }

    /// Whether its sender has more of it to send, or waits for it to match.
    pub fn is_partial(&self) -> bool {
        self.offer.needs_grant || u64::from(self.filled) < self.offer.envelope.len
    }

    #[inline(always)]
    fn label(&self) -> Label {
        let Envelope { peer, tag, .. } = self.offer.envelope;
        Label { scope: self.inbox.index(), source: peer.index(), tag }
    }
}

/// An amount of room in a store.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Credit {
    pub messages: u32,
    pub cells: u32,
}

impl Credit {
    /// What a message with `eager` bytes takes, in any peer's store.
    pub const fn of(eager: usize) -> Self {
        Self { messages: 1, cells: cells_for(eager) as u32 }
    }

    /// What is left after `cost`, if that fits.
    pub fn less(self, cost: Self) -> Option<Self> {
        let messages = self.messages.checked_sub(cost.messages)?;
        Some(Self { messages, cells: self.cells.checked_sub(cost.cells)? })
    }
}

fn name(sender: PeerId, wire_id: u32) -> u64 {
    u64::from(sender.0) << 32 | u64::from(wire_id)
}

struct Cell(Link);

queued!(Cell, u32, 0, 0);

pub struct UnexpectedStore<'m> {
    messages: Slab<'m, Unexpected, UnexpectedId>,
    /// Those that are not claimed, for each endpoint.
    backlog: Backlog<'m, UnexpectedId, 8>,
    by_sender: LazyIndex<'m, Unexpected>,
    by_addressee: LazyIndex<'m, Unexpected>,
    /// Those that need a grant. A sender reuses the ids of the rest.
    by_name: LazyIndex<'m, Unexpected>,
    cells: Slab<'m, Cell>,
    bytes: &'m mut [[u8; CELL]],
    /// The cells that messages have, or will need for the rest of their eager bytes.
    reserved: usize,
    /// The room that is promised to peers which hold messages.
    lent: Credit,
    /// Room has been freed since [`has_freed_room`](Self::has_freed_room) last said so.
    has_shrunk: bool,
}

impl<'m> UnexpectedStore<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        let (cells, messages) = (limits.stored_bytes / CELL, limits.stored_messages);
        Self {
            messages: bump.slab(messages),
            backlog: Backlog::new(bump, limits.endpoints, messages),
            by_sender: LazyIndex::new(bump, messages, |it| it.offer.envelope.peer.index().into()),
            by_name: LazyIndex::new(bump, messages, |Unexpected { offer, .. }| {
                if offer.needs_grant { name(offer.envelope.peer.id(), offer.wire_id) } else { !0 }
            }),
            by_addressee: LazyIndex::new(bump, messages, |it| it.offer.envelope.endpoint.to_bits()),
            cells: bump.slab(cells),
            bytes: bump.zeroed(cells),
            reserved: 0,
            lent: Credit::default(),
            has_shrunk: false,
        }
    }

    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.messages.len()
    }

    pub const fn bytes_in_use(&self) -> usize {
        self.reserved * CELL
    }

    pub const fn is_half_empty(&self) -> bool {
        self.len() <= self.messages.capacity() / 2 && self.reserved <= self.cells.capacity() / 2
    }

    /// Whether it is half empty, and has more room than when this last said so.
    pub fn has_freed_room(&mut self) -> bool {
        self.is_half_empty() && mem::take(&mut self.has_shrunk)
    }

    fn room(&self) -> Credit {
        let cells = self.cells.capacity() - self.reserved - self.lent.cells as usize;
        Credit { messages: self.messages.room() as u32 - self.lent.messages, cells: cells as u32 }
    }

    /// Promises a peer `least` or more, if the store is half empty. The peer may never use it, so it
    /// gets a quarter of what is left.
    pub fn lend(&mut self, least: Credit) -> Option<Credit> {
        let room =
            Some(self.room()).filter(|it| self.is_half_empty() && it.less(least).is_some())?;
        let credit =
            Credit { messages: room.messages.div_ceil(4), cells: least.cells.max(room.cells / 4) };
        self.lent.messages += credit.messages;
        self.lent.cells += credit.cells;
        Some(credit)
    }

    /// Takes back room that was lent, for a message that is about to use it.
    pub fn redeem(&mut self, credit: Credit) {
        self.lent = self.lent.less(credit).unwrap_or_default();
    }

    /// Takes back room that was lent and not used. Another peer may have gone without.
    pub fn repay(&mut self, credit: Credit) {
        self.redeem(credit);
        self.has_shrunk |= credit != Credit::default();
    }

    /// Makes room for a message and its eager bytes, if there is that much.
    pub fn add(&mut self, inbox: Endpoint, offer: &Offer) -> Option<UnexpectedId> {
        let eager = offer.eager as usize;
        self.room().less(Credit::of(eager))?;
        let bytes =
            if eager <= INLINE { Bytes::Inline([0; _]) } else { Bytes::Cells(Fifo::default()) };
        let id = self.messages.add(Unexpected {
            inbox,
            offer: *offer,
            filled: 0,
            is_claimed: false,
            bytes,
        })?;
        self.reserved += cells_for(eager);
        self.backlog.push(id, self.messages[id].label());
        self.by_name.note(&self.messages, id);
        self.by_sender.note(&self.messages, id);
        self.by_addressee.note(&self.messages, id);
        Some(id)
    }

    /// Appends to a message's bytes, which must stay within its eager ones.
    pub fn append(&mut self, id: UnexpectedId, mut bytes: VolatileSlice) {
        let Unexpected { filled, bytes: place, .. } = &mut self.messages[id];
        while !bytes.is_empty() {
            let offset = *filled as usize % CELL;
            let room = match place {
                Bytes::Inline(inline) => &mut inline[offset..],
                Bytes::Cells(cells) => {
                    if offset == 0
                        && let Some(cell) = self.cells.add(Cell(Link::NONE))
                    {
                        cells.push(&mut self.cells, cell);
                    }
                    let Some(cell) = cells.last() else { return };
                    &mut self.bytes[cell as usize][offset..]
                }
            };
            let len = bytes.len().min(room.len());
            let Some(now) = bytes.take(len).filter(|_| len > 0) else { return };
            VolatileSliceMut::from(&mut room[..len]).copy_from(now);
            *filled += len as u32;
        }
    }

    /// The oldest message of `inbox` that `filter` accepts.
    pub fn find(&mut self, inbox: Endpoint, filter: &Filter) -> Option<UnexpectedId> {
        let Self { backlog, messages, .. } = self;
        let label_of = |id| {
            messages.prefetch(id);
            messages[id].label()
        };
        backlog.find(inbox.index(), filter, label_of, |id| {
            let envelope = &messages[id].offer.envelope;
            filter.accepts(envelope.tag, envelope.peer)
        })
    }

    /// The message that waits for a grant, and that `sender` calls `wire_id`.
    pub fn named(&mut self, sender: PeerId, wire_id: u32) -> Option<UnexpectedId> {
        self.by_name.find(&self.messages, name(sender, wire_id), |_| true)
    }

    pub fn key(&self, id: UnexpectedId) -> Key {
        self.messages.key(id)
    }

    /// Hides a message from every filter.
    pub fn claim(&mut self, id: UnexpectedId) {
        if !mem::replace(&mut self.messages[id].is_claimed, true) {
            self.backlog.remove(id, self.messages[id].label());
        }
    }

    /// The endpoint of the message that `key` names, if it has been claimed.
    pub fn claimant(&self, key: Key) -> Option<Endpoint> {
        self.messages.get(key).filter(|it| it.is_claimed).map(|it| it.inbox)
    }

    /// Removes a message, and gives `take` each run of its bytes, with its offset.
    pub fn remove(&mut self, id: UnexpectedId, mut take: impl FnMut(usize, &[u8])) {
        self.claim(id);
        let Some(Unexpected { bytes, filled, offer, .. }) = self.messages.remove(id) else {
            return;
        };
        let (mut offset, filled) = (0, filled as usize);
        match bytes {
            Bytes::Inline(inline) => take(0, &inline[..filled]),
            Bytes::Cells(mut cells) => {
                while let Some(cell) = cells.pop(&mut self.cells) {
                    take(offset, &self.bytes[cell as usize][..CELL.min(filled - offset)]);
                    self.cells.remove(cell);
                    offset += CELL;
                }
            }
        }
        self.reserved -= cells_for(offer.eager as usize);
        self.has_shrunk = true;
    }

    pub fn discard(&mut self, id: UnexpectedId) {
        self.remove(id, |_, _| {});
    }

    /// Removes the messages that `peer` has not sent in full.
    pub fn discard_partial(&mut self, peer: PeerId) {
        let mut search = self.by_sender.search(&self.messages, peer.0.into());
        while let Some(id) = self.by_sender.next(&self.messages, &mut search) {
            if self.messages[id].is_partial() {
                self.discard(id);
            }
        }
    }

    /// Removes the messages that were sent to `endpoint`.
    pub fn discard_all(&mut self, endpoint: Endpoint) {
        let mut search = self.by_addressee.search(&self.messages, endpoint.to_bits());
        while let Some(id) = self.by_addressee.next(&self.messages, &mut search) {
            self.discard(id);
        }
    }
}

crate::index_by!(UnexpectedStore: UnexpectedId => Unexpected, messages);
