//! Messages that came before their receives: the unexpected store.
//!
//! Each is in up to three lists, all in order of arrival, so that only a receive with a wide mask has
//! to search. With many messages the cost is in cache misses, so a hash table is kept only once a receive
//! has needed it, and a very short message stays in its record.

use barewire_dma::borrowed::{Room, View};
use barewire_queues::{Carver, Slab};

use super::keys::Keys;
use super::{Envelope, Filter};
use crate::finder::Finder;
use crate::list::{Buckets, Chain, Chained, Fifo, Link, Neighbours, queued};
use crate::{Endpoint, Limits, Peer};

/// The unit in which bytes are stored.
const CELL: usize = 256;
/// The longest message that needs no cell.
const INLINE: usize = 16;

const BY_ENDPOINT: usize = 0;
const BY_TAG: usize = 1;
const BY_TAG_AND_SOURCE: usize = 2;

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
    bytes: Bytes,
    neighbours: [Neighbours; 3],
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
    /// Whether its sender has more of it to send.
    pub fn is_partial(&self) -> bool {
        u64::from(self.filled) < self.envelope.len
    }
}

impl Chained for Stored {
    #[inline(always)]
    fn neighbours(&self, chain: usize) -> Neighbours {
        self.neighbours[chain]
    }

    #[inline(always)]
    fn neighbours_mut(&mut self, chain: usize) -> &mut Neighbours {
        &mut self.neighbours[chain]
    }
}

struct Cell(Link);
queued!(Cell, 0, 0);

pub struct Store<'m> {
    pub slab: Slab<'m, Stored>,
    by_endpoint: &'m mut [Chain],
    keys: Keys,
    hashed: [Buckets<'m, Chain>; 2],
    /// Which of the lists are kept.
    is_kept: [bool; 3],
    by_sender: Finder<'m, Stored>,
    by_addressee: Finder<'m, Stored>,
    cells: Slab<'m, Cell>,
    bytes: &'m mut [[u8; CELL]],
    /// The cells that stored messages have, or will need for the rest of their eager bytes.
    reserved: usize,
    /// A message has left since this was last cleared.
    pub has_shrunk: bool,
}

impl<'m> Store<'m> {
    pub fn new(carver: &mut Carver<'m>, limits: &Limits) -> Self {
        let (cells, messages) = (limits.stored_bytes / CELL, limits.stored_messages);
        Self {
            slab: carver.slab(messages),
            by_endpoint: carver.zeroed(limits.endpoints),
            keys: Keys::default(),
            hashed: [(); 2].map(|()| Buckets::new(carver, messages)),
            is_kept: [true, false, false],
            by_sender: Finder::new(carver, messages, |it| it.envelope.peer.to_bits()),
            by_addressee: Finder::new(carver, messages, |it| it.envelope.endpoint.to_bits()),
            cells: carver.slab(cells),
            bytes: carver.zeroed(cells),
            reserved: 0,
            has_shrunk: false,
        }
    }

    pub const fn bytes_in_use(&self) -> usize {
        self.reserved * CELL
    }

    pub const fn is_half_empty(&self) -> bool {
        self.slab.len() <= self.slab.capacity() / 2 && self.reserved <= self.cells.capacity() / 2
    }

    /// Makes room for a message and its `eager` bytes, if there is that much.
    pub fn add(
        &mut self,
        endpoint: Endpoint,
        envelope: Envelope,
        id: u32,
        eager: usize,
    ) -> Option<u32> {
        let reserved = self.reserved + cells_for(eager);
        let vacancy = self.slab.vacancy().filter(|_| reserved <= self.cells.capacity())?;
        self.reserved = reserved;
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
            neighbours: Default::default(),
        };
        let index = vacancy.fill(stored).0.index();
        self.each_chain(index, Chain::push);
        self.by_sender.note(&self.slab, index);
        self.by_addressee.note(&self.slab, index);
        Some(index)
    }

    /// Appends to a message's bytes, which must stay within its eager ones.
    pub fn append(&mut self, index: u32, mut bytes: View) {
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
            Room::from(&mut room[..len]).copy_from(now);
            *filled += len as u32;
        }
    }

    /// The oldest message that `filter` accepts.
    #[inline(always)]
    pub fn find(&mut self, endpoint: Endpoint, filter: &Filter) -> Option<u32> {
        if self.slab.is_empty() { None } else { self.search(endpoint, filter) }
    }

    fn search(&mut self, endpoint: Endpoint, filter: &Filter) -> Option<u32> {
        let by = if filter.source.is_some() { BY_TAG_AND_SOURCE } else { BY_TAG };
        if let Some(keys) = self.keys.widened_for(filter) {
            [BY_TAG, BY_TAG_AND_SOURCE].into_iter().for_each(|by| self.keep(by, false));
            self.keys = keys;
        }
        let (chain, by) = match self.keys.of_filter(endpoint, filter) {
            Some(key) => {
                self.keep(by, true);
                (*self.hashed[by - BY_TAG].at(key), by)
            }
            None => (self.by_endpoint[endpoint.0.index() as usize], BY_ENDPOINT),
        };
        chain.iter(&self.slab, by).find(|&index| {
            self.slab.prefetch(index);
            let stored = &self.slab[index];
            stored.endpoint == endpoint && filter.accepts(&stored.envelope)
        })
    }

    #[inline(always)]
    fn keep(&mut self, by: usize, is_kept: bool) {
        if self.is_kept[by] != is_kept {
            self.is_kept[by] = is_kept;
            self.on_every_chain(by, if is_kept { Chain::push } else { Chain::unlink });
        }
    }

    #[cold]
    fn on_every_chain(&mut self, by: usize, act: Act) {
        for endpoint in 0..self.by_endpoint.len() {
            let mut next = self.by_endpoint[endpoint].first();
            while let Some(index) = next {
                self.on_chain(index, by, act);
                next = Chain::after(&self.slab, BY_ENDPOINT, index);
            }
        }
    }

    /// Hides a message from every filter.
    pub fn claim(&mut self, index: u32) {
        if !core::mem::replace(&mut self.slab[index].is_claimed, true) {
            self.each_chain(index, Chain::unlink);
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
    pub fn discard_partial(&mut self, peer: Peer) {
        let mut search = self.by_sender.search(&self.slab, peer.to_bits());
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

    #[inline(always)]
    fn each_chain(&mut self, index: u32, act: Act) {
        for by in [BY_ENDPOINT, BY_TAG, BY_TAG_AND_SOURCE] {
            if self.is_kept[by] {
                self.on_chain(index, by, act);
            }
        }
    }

    #[inline(always)]
    fn on_chain(&mut self, index: u32, by: usize, act: Act) {
        let Stored { endpoint, envelope: Envelope { tag, peer, .. }, .. } = self.slab[index];
        let chain = match by {
            BY_ENDPOINT => &mut self.by_endpoint[endpoint.0.index() as usize],
            BY_TAG => self.hashed[0].at_mut(self.keys.of(endpoint, tag, None)),
            _ => self.hashed[1].at_mut(self.keys.of(endpoint, tag, Some(peer))),
        };
        act(chain, &mut self.slab, by, index);
    }
}

/// [`Chain::push`] or [`Chain::unlink`].
type Act = fn(&mut Chain, &mut Slab<Stored>, usize, u32);
