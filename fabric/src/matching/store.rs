//! Messages that came before their receives: the unexpected store.
//!
//! Each is in three lists, all in order of arrival, so that only a receive with a mask has to search.

use barewire_dma::borrowed::{Room, View};
use barewire_queues::{Carver, Slab};

use super::{Envelope, Filter, key};
use crate::list::{Buckets, Chain, Chained, Fifo, Link, Neighbours, queued};
use crate::{Endpoint, Limits};

/// The unit in which bytes are stored.
const CELL: usize = 256;

const BY_ENDPOINT: usize = 0;
const BY_TAG: usize = 1;
const BY_TAG_AND_SOURCE: usize = 2;

pub struct Stored {
    pub endpoint: Endpoint,
    pub envelope: Envelope,
    /// What its sender calls it.
    pub id: u32,
    /// How many of its bytes are sent without a grant.
    pub eager: usize,
    /// How many of those have come.
    pub filled: usize,
    /// It is in no list, and waits for the receive that has its claim.
    pub is_claimed: bool,
    cells: Fifo,
    neighbours: [Neighbours; 3],
}

impl Stored {
    /// Whether its sender has more of it to send.
    pub fn is_partial(&self) -> bool {
        (self.filled as u64) < self.envelope.len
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
    hashed: [Buckets<'m, Chain>; 2],
    cells: Slab<'m, Cell>,
    bytes: &'m mut [[u8; CELL]],
    /// The cells that stored messages have, or will need for the rest of their eager bytes.
    reserved: usize,
    /// A message has left since this was last cleared.
    pub has_shrunk: bool,
}

impl<'m> Store<'m> {
    pub fn new(carver: &mut Carver<'m>, limits: &Limits) -> Self {
        let cells = limits.stored_bytes / CELL;
        Self {
            slab: carver.slab(limits.stored_messages),
            by_endpoint: carver.zeroed(limits.endpoints),
            hashed: [(); 2].map(|()| Buckets::new(carver, limits.stored_messages)),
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
        let reserved = self.reserved + eager.div_ceil(CELL);
        let vacancy = self.slab.vacancy().filter(|_| reserved <= self.cells.capacity())?;
        self.reserved = reserved;
        let (cells, neighbours) = Default::default();
        let stored = Stored {
            endpoint,
            envelope,
            id,
            eager,
            filled: 0,
            is_claimed: false,
            cells,
            neighbours,
        };
        let index = vacancy.fill(stored).0.index();
        self.each_chain(index, Chain::push);
        Some(index)
    }

    /// Appends to a message's bytes, which must stay within its eager ones.
    pub fn append(&mut self, index: u32, mut bytes: View) {
        let stored = &mut self.slab[index];
        while !bytes.is_empty() {
            let offset = stored.filled % CELL;
            if offset == 0
                && let Ok(cell) = self.cells.insert(Cell(Link::NONE))
            {
                stored.cells.push(&mut self.cells, cell.index());
            }
            let Some(cell) = stored.cells.last() else { return };
            let Some(now) = bytes.take(bytes.len().min(CELL - offset)) else { return };
            Room::from(&mut self.bytes[cell as usize][offset..][..now.len()]).copy_from(now);
            stored.filled += now.len();
        }
    }

    /// The oldest message that `filter` accepts.
    #[inline(always)]
    pub fn find(&self, endpoint: Endpoint, filter: &Filter) -> Option<u32> {
        if self.slab.is_empty() { None } else { self.search(endpoint, filter) }
    }

    fn search(&self, endpoint: Endpoint, filter: &Filter) -> Option<u32> {
        let by = if filter.source.is_some() { BY_TAG_AND_SOURCE } else { BY_TAG };
        let (chain, by) = match filter.key(endpoint) {
            Some(key) => (*self.hashed[by - BY_TAG].at(key), by),
            None => (self.by_endpoint[endpoint.0.index() as usize], BY_ENDPOINT),
        };
        chain.iter(&self.slab, by).find(|&index| {
            let stored = &self.slab[index];
            stored.endpoint == endpoint && filter.accepts(&stored.envelope)
        })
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
        let Some(Stored { mut cells, filled, eager, .. }) = self.slab.remove(index) else { return };
        let mut offset = 0;
        while let Some(cell) = cells.pop(&mut self.cells) {
            take(offset, &self.bytes[cell as usize][..CELL.min(filled - offset)]);
            self.cells.remove(cell);
            offset += CELL;
        }
        self.reserved -= eager.div_ceil(CELL);
        self.has_shrunk = true;
    }

    /// Removes the messages that satisfy `test`.
    pub fn discard(&mut self, test: impl Fn(&Stored) -> bool) {
        for index in self.slab.indices() {
            if self.slab.at(index).is_some_and(&test) {
                self.remove(index, |_, _| {});
            }
        }
    }

    #[inline(always)]
    fn each_chain(&mut self, index: u32, act: impl Fn(&mut Chain, &mut Slab<Stored>, usize, u32)) {
        let Stored { endpoint, envelope: Envelope { tag, peer, .. }, .. } = self.slab[index];
        let ([by_tag, by_source], slab) = (&mut self.hashed, &mut self.slab);
        act(&mut self.by_endpoint[endpoint.0.index() as usize], slab, BY_ENDPOINT, index);
        act(by_tag.at_mut(key(endpoint, tag, None)), slab, BY_TAG, index);
        act(by_source.at_mut(key(endpoint, tag, Some(peer))), slab, BY_TAG_AND_SOURCE, index);
    }
}
