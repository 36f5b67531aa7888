//! Messages that wait, in order, and the indexes that find the oldest for a filter.
//!
//! Each message is in the list of its scope, and a search starts there. Once searches have passed over
//! as many messages as there are, the *shape* of the current filter gets a hash table: its mask, and
//! whether it names a source. So any few shapes cost a constant each, and any number of them cost no
//! more than three times a plain search.

use barewire_queues::list::{Buckets, Chain, Neighbours};
use barewire_queues::{Bump, Id};

use super::{Filter, key};
use crate::lazy_index::FEW;

/// What a message is found by.
#[derive(Clone, Copy)]
pub struct Label {
    /// Messages of different scopes have nothing to do with each other.
    pub scope: u32,
    pub source: u32,
    pub tag: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    ignore: u64,
    has_source: bool,
}

impl Shape {
    #[inline(always)]
    fn key(self, Label { scope, source, tag }: Label) -> u64 {
        key(scope, self.has_source.then_some(source), tag, self.ignore)
    }
}

struct Table<'m, I> {
    shape: Shape,
    buckets: Buckets<'m, Chain<I>>,
    links: &'m mut [Neighbours<I>],
    /// The number of the search that last used it.
    used_by: u64,
}

/// The order of some records of a slab, with up to `N` hash tables.
pub struct Backlog<'m, I, const N: usize> {
    lists: &'m mut [Chain<I>],
    links: &'m mut [Neighbours<I>],
    /// No scope from this one up has had a message.
    scopes: u32,
    len: usize,
    /// The first `built` are kept up. A small backlog has none.
    tables: heapless::Vec<Table<'m, I>, N>,
    built: usize,
    searches: u64,
    /// How many messages have been passed over since a table was last built.
    passed: usize,
}

impl<'m, I: Id, const N: usize> Backlog<'m, I, N> {
    pub fn new(bump: &mut Bump<'m>, scopes: usize, capacity: usize) -> Self {
        let (lists, links) = (bump.zeroed(scopes), bump.zeroed(capacity));
        let table = |_| Table {
            shape: Shape { ignore: 0, has_source: false },
            buckets: Buckets::new(bump, capacity / 2),
            links: bump.zeroed(capacity),
            used_by: 0,
        };
        let count = if crate::HAS_RELIABLE && capacity > 2 * FEW { N } else { 0 };
        let tables = (0..count).map(table).collect();
        Self { lists, links, scopes: 0, len: 0, tables, built: 0, searches: 0, passed: 0 }
    }

    /// The oldest message of `scope`.
    pub fn first(&self, scope: u32) -> Option<I> {
        self.lists[scope as usize].first()
    }

    #[inline]
    pub fn push(&mut self, id: I, label: Label) {
        self.lists[label.scope as usize].push(self.links, id);
        (self.scopes, self.len) = (self.scopes.max(label.scope + 1), self.len + 1);
        for Table { shape, buckets, links, .. } in &mut self.tables[..self.built] {
            buckets.at_mut(shape.key(label)).push(links, id);
        }
    }

    #[inline]
    pub fn remove(&mut self, id: I, label: Label) {
        self.lists[label.scope as usize].unlink(self.links, id);
        self.len -= 1;
        for Table { shape, buckets, links, .. } in &mut self.tables[..self.built] {
            buckets.at_mut(shape.key(label)).unlink(links, id);
        }
    }

    /// The oldest message of `scope` that `filter` accepts, which is for `accepts` to say.
    #[inline]
    pub fn find(
        &mut self,
        scope: u32,
        filter: &Filter,
        label_of: impl Fn(I) -> Label,
        accepts: impl Fn(I) -> bool,
    ) -> Option<I> {
        let shape = Shape { ignore: filter.ignore, has_source: filter.source.is_some() };
        self.searches += 1;
        if let Some(table) = self.tables[..self.built].iter_mut().find(|it| it.shape == shape) {
            table.used_by = self.searches;
            let source = filter.source.map_or(0, |it| it.index());
            let bucket = table.buckets.at(shape.key(Label { scope, source, tag: filter.tag }));
            return bucket.iter(table.links).find(|&it| label_of(it).scope == scope && accepts(it));
        }
        let mut list = self.lists[scope as usize].iter(self.links);
        let found = list.find(|&it| {
            let is_it = accepts(it);
            self.passed += usize::from(!is_it);
            is_it
        });
        drop(list);
        if self.passed > self.len + self.scopes as usize {
            self.passed = 0;
            self.build(shape, &label_of);
        }
        found
    }

    /// Gives `shape` a table that is free, or else the one that has gone unused for longest.
    #[cold]
    fn build(&mut self, shape: Shape, label_of: &dyn Fn(I) -> Label) {
        let stalest = || (0..self.built).min_by_key(|&it| self.tables[it].used_by);
        let free = Some(self.built).filter(|&it| it < self.tables.len());
        let Some(table) = free.or_else(stalest).map(|it| &mut self.tables[it]) else { return };
        let all = || self.lists[..self.scopes as usize].iter().flat_map(|it| it.iter(self.links));
        if free.is_none() {
            all().for_each(|it| {
                *table.buckets.at_mut(table.shape.key(label_of(it))) = Chain::default()
            });
        }
        all().for_each(|it| table.buckets.at_mut(shape.key(label_of(it))).push(table.links, it));
        (table.shape, table.used_by) = (shape, self.searches);
        self.built += usize::from(free.is_some());
    }
}

#[cfg(all(test, feature = "reliable"))]
mod tests {
    use core::cell::Cell;
    use core::mem::MaybeUninit;
    use std::vec::Vec;

    use super::*;
    use crate::Peer;

    /// Takes each of `count` messages, last first, by a filter with one of `masks`. Checks every answer
    /// against a plain search, and says how many messages the backlog looked at.
    fn drain(count: u32, masks: &[u64]) -> u32 {
        let mut block = std::vec![MaybeUninit::uninit(); 1 << 20];
        let mut backlog = Backlog::<u32, 4>::new(&mut Bump::new(&mut block), 2, count as usize);
        let label =
            |it: u32| Label { scope: it % 2, source: it % 5, tag: Some(u64::from(it) << 4) };
        let (mut left, looks) = (Vec::from_iter(0..count), Cell::new(0));
        left.iter().for_each(|&it| backlog.push(it, label(it)));
        for &ignore in masks.iter().cycle() {
            let Some(Label { scope, source, tag }) = left.last().map(|&it| label(it)) else {
                break;
            };
            let filter =
                Filter { tag, ignore, source: Some(Peer::from_bits(1 << 32 | u64::from(source))) };
            let fits = |it| label(it).source == source && filter.accepts_tag(label(it).tag);
            let place = left.iter().position(|&it| label(it).scope == scope && fits(it)).unwrap();
            let found = backlog.find(scope, &filter, label, |it| {
                looks.update(|looks| looks + 1);
                fits(it)
            });
            assert_eq!(found, Some(left.remove(place)));
            backlog.remove(found.unwrap(), label(found.unwrap()));
        }
        looks.get()
    }

    #[test]
    fn a_few_masks_cost_a_few_looks_a_message() {
        assert!(drain(4000, &[0, 0xf0, 0xffff_0000, u64::MAX]) < 10 * 4000);
    }

    #[test]
    fn more_masks_than_tables_still_find_the_oldest() {
        assert!(drain(1000, &[0, 1, 2, 3, 0x70, 0x700, u64::MAX]) >= 1000);
    }
}
