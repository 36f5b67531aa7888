//! Receives that wait for a message.
//!
//! Each is in a hash table, under its [class](Class), and its source if it names one. Only those whose
//! mask got no class are in a list that has to be searched. Each has a serial number, and the oldest
//! match wins.

use barewire_buffers::UserBuffer;
use barewire_queues::{Bump, Slab};

use super::masks::{Class, Masks};
use super::{Envelope, Filter, key};
use crate::finder::{Finder, Search};
use crate::list::{Buckets, Fifo, Link, Place, queued};
use crate::{Completion, Endpoint, Limits, Operation, Peer};

pub struct Posted<'m> {
    pub buffer: UserBuffer<'m>,
    pub context: u64,
    pub start: usize,
    pub room: usize,
    pub endpoint: Endpoint,
    pub filter: Filter,
    pub serial: u64,
    pub silent: bool,
    /// While it waits.
    pub class: Class,
    pub many: Option<Many>,
    pub next: Link,
    /// The one before it in its list. The first has any value here, so that taking it touches no other.
    pub before: Link,
}
queued!(Posted<'_>, 0, next);

/// What a multi-receive has beyond any other. It fills a region, and has no buffer of its own.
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

/// The object whose end fails a receive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    /// The index of the peer that it names.
    Peer(u32),
    /// Its endpoint, if it names none.
    Endpoint(Endpoint),
}

impl Anchor {
    /// No handle is as small as an index.
    fn key(self) -> u64 {
        match self {
            Self::Peer(peer) => peer.into(),
            Self::Endpoint(endpoint) => endpoint.to_bits(),
        }
    }
}

impl<'m> Posted<'m> {
    fn anchor(&self) -> Anchor {
        self.filter.source.map_or(Anchor::Endpoint(self.endpoint), |it| Anchor::Peer(it.index()))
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
        Completion::new(operation, endpoint, self.context, self.buffer)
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
    masks: Masks,
    hashed: Buckets<'m, Fifo>,
    /// For each endpoint, those that are not hashed. A datagram endpoint's are all here.
    listed: &'m mut [Fifo],
    by_context: Finder<'m, Posted<'m>>,
    by_anchor: Finder<'m, Posted<'m>>,
    serial: u64,
}

impl<'m> Receives<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        Self {
            slab: bump.slab(limits.receives),
            masks: Masks::new(),
            hashed: Buckets::new(bump, 2 * limits.receives),
            listed: bump.zeroed(limits.endpoints),
            by_context: Finder::new(bump, limits.receives, |it| {
                context_key(it.endpoint, it.context)
            }),
            by_anchor: Finder::new(bump, limits.receives, |it| it.anchor().key()),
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

    /// The key of the receives of `class` for `tag` and `source`, unless they are listed.
    #[inline(always)]
    fn key(
        &self,
        class: Class,
        endpoint: Endpoint,
        tag: Option<u64>,
        source: Option<Peer>,
    ) -> Option<u64> {
        let (scope, mask) = (class.scope(endpoint.0.index()), self.masks.mask(class));
        (class != Class::LISTED).then_some(key(scope, source.map(Peer::index), tag, mask))
    }

    /// Puts a receive of the slab behind the others.
    #[inline(always)]
    pub fn enlist(&mut self, index: u32, endpoint: Endpoint, filter: &Filter) {
        let class = self.masks.add(filter);
        let (list, slab) =
            self.list(endpoint, self.key(class, endpoint, filter.tag, filter.source));
        let posted = &mut slab[index];
        (posted.class, posted.before) = (class, list.last().map_or(Link::NONE, Link::to));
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
        self.masks.remove(self.slab[place.index].class);
    }

    /// As [`delist`](Self::delist), when only the index is known.
    pub fn withdraw(&mut self, index: u32) {
        let Posted { endpoint, filter, before, serial, class, .. } = self.slab[index];
        let key = self.key(class, endpoint, filter.tag, filter.source);
        let place = self.list(endpoint, key).0.place_of(index, before);
        self.delist(endpoint, Found { key, place, serial });
    }

    /// Whether there are so many that most are out of the CPU's cache.
    #[inline(always)]
    pub fn are_cold(&self) -> bool {
        self.slab.len() > 2048
    }

    /// Starts fetching the receive of `class` that a message with `tag` is likely to match.
    #[inline(always)]
    pub fn prefetch(&self, class: Class, endpoint: Endpoint, tag: u64, source: Option<Peer>) {
        let key = self.key(class, endpoint, Some(tag), source);
        if let Some(first) = key.and_then(|key| self.hashed.at(key).first()) {
            self.slab.prefetch(first);
        }
    }

    /// Removes the oldest receive of a datagram endpoint.
    #[inline(always)]
    pub fn pop(&mut self, endpoint: Endpoint) -> Option<Posted<'m>> {
        let (list, slab) = self.list(endpoint, None);
        let posted = list.pop(slab).and_then(|index| slab.remove(index))?;
        self.masks.remove(Class::LISTED);
        Some(posted)
    }

    /// The oldest receive that accepts `message`. `is_directed` says whether any names its sender.
    #[inline(always)]
    pub fn find(&self, endpoint: Endpoint, message: &Envelope, is_directed: bool) -> Option<Found> {
        let search = |class, source| {
            self.search(endpoint, message, self.key(class, endpoint, message.tag, source))
        };
        let oldest_of = |class| {
            let directed = if is_directed { search(class, Some(message.peer)) } else { None };
            older(search(class, None), directed)
        };
        match message.tag {
            None => oldest_of(Class::PLAIN),
            Some(_) => self.masks.tagged().map(oldest_of).fold(search(Class::LISTED, None), older),
        }
    }

    /// The class of every receive that a tagged message to `endpoint` can match, if that is one.
    #[inline(always)]
    pub fn sole_class(&mut self, endpoint: Endpoint) -> Option<Class> {
        self.masks.sole().filter(|_| self.listed[endpoint.0.index() as usize].is_empty())
    }

    /// What [`take`](Self::take) does for a message of `len` bytes with `tag`, if `class` is the
    /// [sole](Self::sole_class) one, there is no choice between lists, and the first receive will do.
    #[inline(always)]
    pub fn take_first(
        &mut self,
        class: Class,
        endpoint: Endpoint,
        (peer, tag, len): (Peer, u64, usize),
        directed: &mut u32,
    ) -> Option<Posted<'m>> {
        let (scope, mask) = (class.scope(endpoint.0.index()), self.masks.mask(class));
        let mut list = self.hashed.at_mut(key(scope, None, Some(tag), mask));
        let mut source = None;
        if *directed > 0 {
            list.is_empty().then_some(())?;
            source = Some(peer);
            list = self.hashed.at_mut(key(scope, Some(peer.index()), Some(tag), mask));
        }
        let index = list.first()?;
        let it = self.slab.at(index)?;
        let is_plain = it.many.is_none() && it.filter.source == source && len <= it.room;
        let has_tag = it.filter.tag.is_some_and(|wanted| (wanted ^ tag) & !mask == 0);
        (is_plain && has_tag && it.endpoint == endpoint).then_some(())?;
        let posted = self.slab.remove(index)?;
        list.skip_to(posted.next);
        self.masks.remove(class);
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
        let mut search = by_context.search(slab, context_key(endpoint, context));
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

    /// If the receive `index` waits, the first in its list that has the same source and anchor.
    pub fn first_beside(&mut self, index: u32) -> Option<u32> {
        let posted = self.slab.at(index).filter(|it| it.is_waiting())?;
        let Posted { endpoint, filter, class, .. } = *posted;
        let kin = |it: &Posted| (it.anchor(), it.filter.source.map(Peer::stamp));
        let own = kin(posted);
        let (list, slab) =
            self.list(endpoint, self.key(class, endpoint, filter.tag, filter.source));
        Some(list.find(slab, |_, it| kin(it) == own)?.index)
    }
}

/// A key that tells apart the contexts of one endpoint.
fn context_key(endpoint: Endpoint, context: u64) -> u64 {
    context ^ endpoint.to_bits().reverse_bits()
}
