//! Receives that wait for a message.
//!
//! One for an exact tag is in a hash table, under its source if it names one. Only those with a mask
//! are in a list that has to be searched. Each has a serial number, and the oldest match wins.

use barewire_dma::borrowed::Loan;
use barewire_queues::{Carver, Slab};

use super::{Envelope, Filter, key};
use crate::list::{Buckets, Fifo, Link, Place, queued};
use crate::{Completion, Endpoint, Limits, Operation};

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

impl<'m> Posted<'m> {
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
    exact: Buckets<'m, Fifo>,
    /// For each endpoint, those with a mask. A datagram endpoint's are all here.
    listed: &'m mut [Fifo],
    serial: u64,
}

impl<'m> Receives<'m> {
    pub fn new(carver: &mut Carver<'m>, limits: &Limits) -> Self {
        Self {
            slab: carver.slab(limits.receives),
            exact: Buckets::new(carver, 2 * limits.receives),
            listed: carver.zeroed(limits.endpoints),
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
            Some(key) => self.exact.at_mut(key),
            None => &mut self.listed[endpoint.0.index() as usize],
        };
        (list, &mut self.slab)
    }

    /// Puts a receive of the slab behind the others.
    #[inline(always)]
    pub fn enlist(&mut self, index: u32, endpoint: Endpoint, filter: &Filter) {
        let (list, slab) = self.list(endpoint, filter.key(endpoint));
        list.push(slab, index);
    }

    /// Takes a receive out of its list, and leaves it in the slab.
    #[inline(always)]
    pub fn delist(&mut self, endpoint: Endpoint, found: Found) {
        let (list, slab) = self.list(endpoint, found.key);
        list.unlink(slab, found.place);
    }

    /// As [`delist`](Self::delist), when only the index is known.
    pub fn withdraw(&mut self, index: u32) {
        let Posted { endpoint, filter, .. } = self.slab[index];
        let (list, slab) = self.list(endpoint, filter.key(endpoint));
        list.remove(slab, |it, _| it == index);
    }

    /// Whether there are so many that most are out of the CPU's cache.
    #[inline(always)]
    pub fn are_cold(&self) -> bool {
        self.slab.len() > 2048
    }

    /// Starts fetching the receive that a message with `tag` is likely to match.
    #[inline(always)]
    pub fn prefetch(&self, endpoint: Endpoint, tag: u64) {
        if let Some(first) = self.exact.at(key(endpoint, Some(tag), None)).first() {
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
        let mut oldest = self.search(endpoint, message, Some(key(endpoint, message.tag, None)));
        if is_directed {
            let key = key(endpoint, message.tag, Some(message.peer));
            oldest = older(oldest, self.search(endpoint, message, Some(key)));
        }
        older(oldest, self.search(endpoint, message, None))
    }

    /// Whether `endpoint` has a receive with a mask.
    #[inline(always)]
    pub fn has_masks(&self, endpoint: Endpoint) -> bool {
        !self.listed[endpoint.0.index() as usize].is_empty()
    }

    /// Removes the first receive of its list, if that is for just `tag` from any peer, has room for `len`
    /// bytes and is no multi-receive.
    /// Where no receive has a mask or names the sender, it is the one for the message.
    #[inline(always)]
    pub fn take_first(&mut self, endpoint: Endpoint, tag: u64, len: usize) -> Option<Posted<'m>> {
        let list = self.exact.at_mut(key(endpoint, Some(tag), None));
        let index = list.first()?;
        let it = self.slab.at(index)?;
        let is_plain = it.many.is_none() && it.filter.source.is_none() && len <= it.room;
        (is_plain && it.endpoint == endpoint && it.filter.tag == Some(tag)).then_some(())?;
        let posted = self.slab.remove(index)?;
        list.skip_to(posted.next);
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
            Some(key) => self.exact.at(key),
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

    /// The oldest receive of those that wait and satisfy `test`.
    pub fn oldest(&self, test: impl Fn(&Posted) -> bool) -> Option<u32> {
        let waiting = self.slab.iter().filter(|(_, it)| it.is_waiting() && test(it));
        waiting.min_by_key(|(_, it)| it.serial).map(|(index, _)| index)
    }

    /// If the receive `index` waits and satisfies `test`, the first in its list that does.
    pub fn first_beside(&mut self, index: u32, test: impl Fn(&Posted) -> bool) -> Option<u32> {
        let &Posted { endpoint, filter, .. } =
            self.slab.at(index).filter(|it| it.is_waiting() && test(it))?;
        let (list, slab) = self.list(endpoint, filter.key(endpoint));
        Some(list.find(slab, |_, it| test(it))?.index)
    }
}
