//! Receives that wait for a message.
//!
//! One that has a [key](Keys) is in a hash table, under its source if it names one. Only those with a
//! wide mask are in a list that has to be searched. Each has a serial number, and the oldest match wins.

use barewire_dma::borrowed::Loan;
use barewire_queues::{Carver, Slab};

use super::keys::Keys;
use super::{Envelope, Filter};
use crate::finder::{FEW, Finder, Search};
use crate::list::{Buckets, Fifo, Link, Place, queued};
use crate::{Completion, Endpoint, Limits, Operation, Peer};

pub struct Posted<'m> {
    pub loan: Loan<'m>,
    pub context: u64,
    pub start: usize,
    pub room: usize,
    pub endpoint: Endpoint,
    pub filter: Filter,
    pub serial: u64,
    pub silent: bool,
    pub many: Option<Many>,
    pub next: Link,
    /// The one before it in its list. The first has any value here, so that taking it touches no other.
    pub before: Link,
}
queued!(Posted<'_>, 0, next);

/// What a multi-receive has beyond any other. It fills a region, and has no loan of its own.
#[derive(Clone, Copy)]
pub struct Many {
    pub region: u32,
    /// It takes no more messages once it has less room than this.
    pub least_room: usize,
    /// Messages that it has matched, and that have yet to complete.
    pub arriving: u32,
    /// It is in no list, and is released when they have.
    pub is_closed: bool,
    pub failure: Option<crate::Failure>,
}

impl Many {
    pub const fn new(region: u32, least_room: usize) -> Self {
        Self { region, least_room, arriving: 0, is_closed: false, failure: None }
    }
}

/// That with which a receive ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    /// The peer that it names.
    Peer(Peer),
    /// Its endpoint, if it names none.
    Endpoint(Endpoint),
}

impl Anchor {
    /// No handle is the complement of another, since their generations are odd.
    fn key(self) -> u64 {
        match self {
            Self::Peer(peer) => !peer.to_bits(),
            Self::Endpoint(endpoint) => endpoint.to_bits(),
        }
    }
}

impl<'m> Posted<'m> {
    fn anchor(&self) -> Anchor {
        self.filter.source.map_or(Anchor::Endpoint(self.endpoint), Anchor::Peer)
    }

    /// Whether it can still match a message.
    pub fn is_waiting(&self) -> bool {
        !self.many.is_some_and(|many| many.is_closed)
    }

    /// Whether it takes no more messages after one of `len` bytes.
    pub fn is_filled_by(&self, len: u64) -> bool {
        let left = (self.room as u64).saturating_sub(len);
        self.many.is_none_or(|many| left < many.least_room.max(1) as u64)
    }

    #[inline(always)]
    pub fn into_completion(self, operation: Operation, endpoint: Endpoint) -> Completion<'m> {
        Completion::new(operation, endpoint, self.context, self.loan)
    }
}

/// Where a receive is.
#[derive(Clone, Copy)]
pub struct Found {
    key: Option<u64>,
    place: Place,
    pub serial: u64,
}

impl Found {
    #[inline(always)]
    pub const fn index(&self) -> u32 {
        self.place.index
    }
}

#[inline(always)]
fn older(a: Option<Found>, b: Option<Found>) -> Option<Found> {
    match (a, b) {
        (Some(a), Some(b)) if a.serial < b.serial => Some(a),
        (_, None) => a,
        _ => b,
    }
}

pub struct Receives<'m> {
    pub slab: Slab<'m, Posted<'m>>,
    keys: Keys,
    hashed: Buckets<'m, Fifo>,
    /// For each endpoint, those with no key. A datagram endpoint's are all here.
    listed: &'m mut [Fifo],
    by_context: Finder<'m, Posted<'m>>,
    by_anchor: Finder<'m, Posted<'m>>,
    serial: u64,
}

impl<'m> Receives<'m> {
    pub fn new(carver: &mut Carver<'m>, limits: &Limits) -> Self {
        Self {
            slab: carver.slab(limits.receives),
            keys: Keys::default(),
            hashed: Buckets::new(carver, 2 * limits.receives),
            listed: carver.zeroed(limits.endpoints),
            by_context: Finder::new(carver, limits.receives, |it| tell(it.endpoint, it.context)),
            by_anchor: Finder::new(carver, limits.receives, |it| it.anchor().key()),
            serial: 0,
        }
    }

    /// A number above those of all the receives so far.
    #[inline(always)]
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    #[inline(always)]
    fn list(
        &mut self,
        endpoint: Endpoint,
        key: Option<u64>,
    ) -> (&mut Fifo, &mut Slab<'m, Posted<'m>>) {
        let list = match key {
            Some(key) => self.hashed.at_mut(key),
            None => &mut self.listed[endpoint.0.index() as usize],
        };
        (list, &mut self.slab)
    }

    /// Gets ready for a receive with `filter`, which is not in the slab yet.
    #[inline(always)]
    pub fn expect(&mut self, filter: &Filter) {
        if let Some(keys) = self.keys.widened_for(filter).filter(|_| self.slab.len() <= FEW) {
            self.change_keys(keys);
        }
    }

    #[cold]
    fn change_keys(&mut self, keys: Keys) {
        let mut left: heapless::Vec<u32, FEW> =
            self.slab.iter().filter(|(_, it)| it.is_waiting()).map(|(index, _)| index).collect();
        left.iter().for_each(|&index| self.withdraw(index));
        self.keys = keys;
        while let Some(oldest) = (0..left.len()).min_by_key(|&at| self.slab[left[at]].serial) {
            let index = left.swap_remove(oldest);
            let Posted { endpoint, filter, .. } = self.slab[index];
            self.enlist(index, endpoint, &filter);
        }
    }

    /// Puts a receive of the slab behind the others.
    #[inline(always)]
    pub fn enlist(&mut self, index: u32, endpoint: Endpoint, filter: &Filter) {
        let (list, slab) = self.list(endpoint, self.keys.of_filter(endpoint, filter));
        if let Some(last) = list.last() {
            slab[index].before = Link::to(last);
        }
        list.push(slab, index);
        self.by_context.note(&self.slab, index);
        self.by_anchor.note(&self.slab, index);
    }

    /// Takes a receive out of its list, and leaves it in the slab.
    #[inline(always)]
    pub fn delist(&mut self, endpoint: Endpoint, Found { key, place, .. }: Found) {
        let (list, slab) = self.list(endpoint, key);
        if place.before != Link::NONE
            && let Some(after) = slab[place.index].next.get()
        {
            slab[after].before = place.before;
        }
        list.unlink(slab, place);
    }

    /// As [`delist`](Self::delist), when only the index is known.
    pub fn withdraw(&mut self, index: u32) {
        let Posted { endpoint, filter, before, serial, .. } = self.slab[index];
        let key = self.keys.of_filter(endpoint, &filter);
        let place = self.list(endpoint, key).0.place_of(index, before);
        self.delist(endpoint, Found { key, place, serial });
    }

    /// Whether there are so many that most are out of the CPU's cache.
    #[inline(always)]
    pub fn are_cold(&self) -> bool {
        self.slab.len() > 2048
    }

    /// Starts fetching the receive that a message with `tag` is likely to match.
    #[inline(always)]
    pub fn prefetch(&self, endpoint: Endpoint, tag: u64, source: Option<Peer>) {
        if let Some(first) = self.hashed.at(self.keys.of(endpoint, Some(tag), source)).first() {
            self.slab.prefetch(first);
        }
    }

    /// Removes the oldest receive of a datagram endpoint.
    #[inline(always)]
    pub fn pop(&mut self, endpoint: Endpoint) -> Option<Posted<'m>> {
        let (list, slab) = self.list(endpoint, None);
        list.pop(slab).and_then(|index| slab.remove(index))
    }

    /// The oldest receive that accepts `message`. `is_directed` says whether any names its sender.
    #[inline(always)]
    pub fn find(&self, endpoint: Endpoint, message: &Envelope, is_directed: bool) -> Option<Found> {
        let key = |source| Some(self.keys.of(endpoint, message.tag, source));
        let mut oldest = self.search(endpoint, message, key(None));
        if is_directed {
            oldest = older(oldest, self.search(endpoint, message, key(Some(message.peer))));
        }
        older(oldest, self.search(endpoint, message, None))
    }

    /// Whether `endpoint` has a receive with no key.
    #[inline(always)]
    pub fn has_listed(&self, endpoint: Endpoint) -> bool {
        !self.listed[endpoint.0.index() as usize].is_empty()
    }

    /// What [`take`](Self::take) does for a message of `len` bytes with `tag`, if none is
    /// [listed](Self::has_listed), there is no choice between lists, and the first receive will do.
    #[inline(always)]
    pub fn take_first(
        &mut self,
        endpoint: Endpoint,
        (peer, tag, len): (Peer, u64, usize),
        directed: &mut u32,
    ) -> Option<Posted<'m>> {
        let mut list = self.hashed.at_mut(self.keys.of(endpoint, Some(tag), None));
        let mut source = None;
        if *directed > 0 {
            list.is_empty().then_some(())?;
            source = Some(peer);
            list = self.hashed.at_mut(self.keys.of(endpoint, Some(tag), source));
        }
        let index = list.first()?;
        let it = self.slab.at(index)?;
        let is_plain = it.many.is_none() && it.filter.source == source && len <= it.room;
        let has_tag = it.filter.tag.is_some_and(|wanted| (wanted ^ tag) & !it.filter.ignore == 0);
        (is_plain && has_tag && it.endpoint == endpoint).then_some(())?;
        let posted = self.slab.remove(index)?;
        list.skip_to(posted.next);
        *directed -= u32::from(source.is_some());
        Some(posted)
    }

    /// Removes the receive that [`find`](Self::find) gives, unless that is a multi-receive. `directed`
    /// counts those that name the message's sender.
    #[inline(always)]
    pub fn take(
        &mut self,
        endpoint: Endpoint,
        message: &Envelope,
        directed: &mut u32,
    ) -> Option<Posted<'m>> {
        let found = self.find(endpoint, message, *directed > 0)?;
        let it = &self.slab[found.index()];
        it.many.is_none().then_some(())?;
        *directed -= u32::from(it.filter.source.is_some());
        self.delist(endpoint, found);
        self.slab.remove(found.index())
    }

    /// The oldest that accepts `message` in the list that `key` leads to.
    #[inline(always)]
    fn search(&self, endpoint: Endpoint, message: &Envelope, key: Option<u64>) -> Option<Found> {
        let list = match key {
            Some(key) => self.hashed.at(key),
            None => &self.listed[endpoint.0.index() as usize],
        };
        let mut place = list.front()?;
        loop {
            let it = &self.slab[place.index];
            if it.endpoint == endpoint && it.filter.accepts(message) {
                return Some(Found { key, place, serial: it.serial });
            }
            place = place.then(it.next)?;
        }
    }

    /// A receive that waits on `endpoint` with `context`. Of a few, it is the oldest.
    pub fn with_context(&mut self, endpoint: Endpoint, context: u64) -> Option<u32> {
        let Self { slab, by_context, .. } = self;
        let mut search = by_context.search(slab, tell(endpoint, context));
        let are_few = search.is_scan;
        let mut found = core::iter::from_fn(|| by_context.next(slab, &mut search))
            .filter(|&it| slab[it].is_waiting() && slab[it].endpoint == endpoint);
        if are_few { found.min_by_key(|&it| slab[it].serial) } else { found.next() }
    }

    /// Starts a search for the receives of `anchor`, or for all.
    pub fn anchored_to(&mut self, anchor: Option<Anchor>) -> Search {
        anchor.map_or(Search::ALL, |it| self.by_anchor.search(&self.slab, it.key()))
    }

    /// The next receive of that search that waits.
    pub fn next_anchored(&mut self, search: &mut Search) -> Option<u32> {
        let Self { slab, by_anchor, .. } = self;
        core::iter::from_fn(|| by_anchor.next(slab, search)).find(|&it| slab[it].is_waiting())
    }

    /// If the receive `index` waits, the first in its list that has the same anchor.
    pub fn first_beside(&mut self, index: u32) -> Option<u32> {
        let posted = self.slab.at(index).filter(|it| it.is_waiting())?;
        let (endpoint, filter, anchor) = (posted.endpoint, posted.filter, posted.anchor());
        let (list, slab) = self.list(endpoint, self.keys.of_filter(endpoint, &filter));
        Some(list.find(slab, |_, it| it.anchor() == anchor)?.index)
    }
}

/// A key that tells apart the contexts of one endpoint.
fn tell(endpoint: Endpoint, context: u64) -> u64 {
    context ^ endpoint.to_bits().reverse_bits()
}
