//! Messages that came before their receives: the unexpected store.
//!
//! With many messages the cost is in cache misses, so a very short one stays in its record.

use barewire_buffers::{VolatileSlice, VolatileSliceMut};
use barewire_queues::{Bump, Slab};

use super::{Backlog, Envelope, Filter, Label};
use crate::finder::Finder;
use crate::list::{Fifo, Link, queued};
use crate::{Endpoint, Limits};

/// The unit in which bytes are stored.
const CELL: usize = 256;
/// The longest message that needs no cell.
const INLINE: usize = 16;

pub struct Stored {
    pub endpoint: Endpoint,
    pub envelope: Envelope,
    /// What its sender calls it.
    pub id: u32,
    /// How many of its bytes are sent without a grant.
    pub eager: u32,
    /// How many of those have come.
    pub filled: u32,
    /// It is in no list, and waits for the receive that has its claim.
    pub is_claimed: bool,
    /// Its sender waits for a grant.
    pub needs_grant: bool,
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

impl Stored {
    /// Whether its sender has more of it to send, or waits for it to match.
    pub fn is_partial(&self) -> bool {
        self.needs_grant || u64::from(self.filled) < self.envelope.len
    }

    #[inline(always)]
    fn label(&self) -> Label {
        let Envelope { peer, tag, .. } = self.envelope;
        Label { scope: self.endpoint.0.index(), source: peer.index(), tag }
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

/// The key of the message that the peer with index `sender` calls `id`.
fn name(sender: u32, id: u32) -> u64 {
    u64::from(sender) << 32 | u64::from(id)
}

struct Cell(Link);
queued!(Cell, 0, 0);

pub struct Store<'m> {
    pub slab: Slab<'m, Stored>,
    /// Those that are not claimed, for each endpoint.
    backlog: Backlog<'m, 8>,
    by_sender: Finder<'m, Stored>,
    by_addressee: Finder<'m, Stored>,
    /// Those that need a grant. A sender reuses the ids of the rest.
    by_name: Finder<'m, Stored>,
    cells: Slab<'m, Cell>,
    bytes: &'m mut [[u8; CELL]],
    /// The cells that stored messages have, or will need for the rest of their eager bytes.
    reserved: usize,
    /// The room that is promised to peers which hold messages.
    lent: Credit,
    /// A message has left since this was last cleared.
    pub has_shrunk: bool,
}

impl<'m> Store<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        let (cells, messages) = (limits.stored_bytes / CELL, limits.stored_messages);
        Self {
            slab: bump.slab(messages),
            backlog: Backlog::new(bump, limits.endpoints, messages),
            by_sender: Finder::new(bump, messages, |it| it.envelope.peer.index().into()),
            by_name: Finder::new(bump, messages, |it| match it.needs_grant {
                true => name(it.envelope.peer.index(), it.id),
                false => u64::MAX,
            }),
            by_addressee: Finder::new(bump, messages, |it| it.envelope.endpoint.to_bits()),
            cells: bump.slab(cells),
            bytes: bump.zeroed(cells),
            reserved: 0,
            lent: Credit::default(),
            has_shrunk: false,
        }
    }

    pub const fn bytes_in_use(&self) -> usize {
        self.reserved * CELL
    }

    pub const fn is_half_empty(&self) -> bool {
        self.slab.len() <= self.slab.capacity() / 2 && self.reserved <= self.cells.capacity() / 2
    }

    fn room(&self) -> Credit {
        let cells = self.cells.capacity() - self.reserved - self.lent.cells as usize;
        Credit { messages: self.slab.room() as u32 - self.lent.messages, cells: cells as u32 }
    }

    /// Promises a peer `least` or more, if the store is half empty. The peer may never use it, so it
    /// gets a quarter of what is left.
    pub fn lend(&mut self, least: Credit) -> Option<Credit> {
        let room =
            Some(self.room()).filter(|it| self.is_half_empty() && it.less(least).is_some())?;
        let buffer =
            Credit { messages: room.messages.div_ceil(4), cells: least.cells.max(room.cells / 4) };
        self.lent.messages += buffer.messages;
        self.lent.cells += buffer.cells;
        Some(buffer)
    }

    /// Takes back room that was lent.
    pub fn repay(&mut self, credit: Credit) {
        self.lent = self.lent.less(credit).unwrap_or_default();
    }

    /// Makes room for a message and its `eager` bytes, if there is that much.
    pub fn add(
        &mut self,
        endpoint: Endpoint,
        envelope: Envelope,
        id: u32,
        eager: usize,
        needs_grant: bool,
    ) -> Option<u32> {
        self.room().less(Credit::of(eager))?;
        let vacancy = self.slab.vacancy()?;
        self.reserved += cells_for(eager);
        let stored = Stored {
            endpoint,
            envelope,
            id,
            eager: eager as u32,
            filled: 0,
            is_claimed: false,
            bytes: if eager <= INLINE {
                Bytes::Inline([0; _])
            } else {
                Bytes::Cells(Fifo::default())
            },
            needs_grant,
        };
        let index = vacancy.fill(stored).0.index();
        self.backlog.push(index, self.slab[index].label());
        self.by_name.note(&self.slab, index);
        self.by_sender.note(&self.slab, index);
        self.by_addressee.note(&self.slab, index);
        Some(index)
    }

    /// Appends to a message's bytes, which must stay within its eager ones.
    pub fn append(&mut self, index: u32, mut bytes: VolatileSlice) {
        let Stored { filled, bytes: place, .. } = &mut self.slab[index];
        while !bytes.is_empty() {
            let offset = *filled as usize % CELL;
            let room = match place {
                Bytes::Inline(inline) => &mut inline[offset..],
                Bytes::Cells(cells) => {
                    if offset == 0
                        && let Ok(cell) = self.cells.insert(Cell(Link::NONE))
                    {
                        cells.push(&mut self.cells, cell.index());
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

    /// The oldest message that `filter` accepts.
    #[inline(always)]
    pub fn find(&mut self, endpoint: Endpoint, filter: &Filter) -> Option<u32> {
        if self.slab.is_empty() { None } else { self.search(endpoint, filter) }
    }

    fn search(&mut self, endpoint: Endpoint, filter: &Filter) -> Option<u32> {
        let Self { backlog, slab, .. } = self;
        let label_of = |index| {
            slab.prefetch(index);
            slab[index].label()
        };
        backlog.find(endpoint.0.index(), filter, label_of, |it| filter.accepts(&slab[it].envelope))
    }

    /// The message that waits for a grant, and that the peer with index `sender` calls `id`.
    pub fn named(&mut self, sender: u32, id: u32) -> Option<u32> {
        let mut search = self.by_name.search(&self.slab, name(sender, id));
        self.by_name.next(&self.slab, &mut search)
    }

    /// Hides a message from every filter.
    pub fn claim(&mut self, index: u32) {
        if !core::mem::replace(&mut self.slab[index].is_claimed, true) {
            self.backlog.remove(index, self.slab[index].label());
        }
    }

    /// Removes a message, and gives `take` each run of its bytes, with its offset.
    pub fn remove(&mut self, index: u32, mut take: impl FnMut(usize, &[u8])) {
        self.claim(index);
        let Some(Stored { bytes, filled, eager, .. }) = self.slab.remove(index) else { return };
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
        self.reserved -= cells_for(eager as usize);
        self.has_shrunk = true;
    }

    /// Removes the messages that `peer` has not sent in full.
    pub fn discard_partial(&mut self, peer: u32) {
        let mut search = self.by_sender.search(&self.slab, peer.into());
        while let Some(index) = self.by_sender.next(&self.slab, &mut search) {
            if self.slab[index].is_partial() {
                self.remove(index, |_, _| {});
            }
        }
    }

    /// Removes the messages that were sent to `endpoint`.
    pub fn discard_all(&mut self, endpoint: Endpoint) {
        let mut search = self.by_addressee.search(&self.slab, endpoint.to_bits());
        while let Some(index) = self.by_addressee.next(&self.slab, &mut search) {
            self.remove(index, |_, _| {});
        }
    }
}
