//! Finding the records of a slab by a key that only rare calls need, such as a cancel or a close.
//!
//! One such call may pass over the slab, but thousands in a row may not. So a search builds a hash table,
//! which is kept until as many records have been added as it took to build. Otherwise it costs an
//! insertion one test, and a removal nothing: an entry stays until a search meets it or its place is used.

use core::mem;

use barewire_queues::list::{Link, spread};
use barewire_queues::{Bump, Id, Slab};

use crate::HAS_RELIABLE;

/// So many records are quickly searched, or moved.
pub const FEW: usize = 64;

pub struct LazyIndex<'m, T> {
    key_of: fn(&T) -> u64,
    /// The entry after each in its bucket, and then the first of each bucket.
    links: &'m mut [Link],
    /// For each entry, which of the `links` leads to it.
    referrers: &'m mut [Link],
    /// How many more records will be noted.
    credit: u32,
}

/// How far a search has got. Records may be removed while it goes on, but not added.
pub struct Search {
    key: Option<u64>,
    next: Option<u32>,
    /// It goes through the slab, and not through a bucket.
    pub is_scan: bool,
}

impl Search {
    /// For every record.
    pub const ALL: Self = Self { key: None, next: Some(0), is_scan: true };
}

impl<'m, T> LazyIndex<'m, T> {
    /// For a slab of `capacity` records, whose keys change only if they are noted again.
    pub fn new(bump: &mut Bump<'m>, capacity: usize, key_of: fn(&T) -> u64) -> Self {
        let entries = if HAS_RELIABLE && capacity > FEW { capacity } else { 0 };
        let buckets = entries.checked_ilog2().map_or(0, |bits| 1 << bits);
        let (links, referrers) = (bump.zeroed(entries + buckets), bump.zeroed(entries));
        Self { key_of, links, referrers, credit: 0 }
    }

    /// To be told of each record that is added.
    #[inline(always)]
    pub fn note<I: Id>(&mut self, slab: &Slab<T, I>, id: I) {
        if HAS_RELIABLE && self.credit > 0 {
            self.credit -= 1;
            self.link(&slab[id], id.index());
        }
    }

    /// Starts a search for the records that have `key`.
    pub fn search<I: Id>(&mut self, slab: &Slab<T, I>, key: u64) -> Search {
        let size = slab.indices().end;
        if !HAS_RELIABLE || size as usize <= FEW {
            return Search { key: Some(key), ..Search::ALL };
        }
        if mem::replace(&mut self.credit, size) == 0 {
            slab.iter().for_each(|(id, record)| self.link(record, id.index()));
        }
        Search { key: Some(key), next: self.links[self.bucket(key)].get(), is_scan: false }
    }

    /// The next record that `search` is for.
    pub fn next<I: Id>(&mut self, slab: &Slab<T, I>, search: &mut Search) -> Option<I> {
        loop {
            let index = search.next.filter(|&it| it < slab.indices().end)?;
            let record = slab.at(I::from_index(index));
            search.next = Some(index + 1);
            if HAS_RELIABLE && !search.is_scan {
                search.next = self.links[index as usize].get();
                if record.is_none() {
                    self.unlink(index);
                }
            }
            if record.is_some_and(|it| search.key.is_none_or(|key| key == (self.key_of)(it))) {
                return Some(I::from_index(index));
            }
        }
    }

    /// The first record that has `key`, and satisfies `test`.
    pub fn find<I: Id>(
        &mut self,
        slab: &Slab<T, I>,
        key: u64,
        test: impl Fn(&T) -> bool,
    ) -> Option<I> {
        let mut search = self.search(slab, key);
        core::iter::from_fn(|| self.next(slab, &mut search)).find(|&it| test(&slab[it]))
    }

    /// Where in `links` the bucket of `key` is.
    fn bucket(&self, key: u64) -> usize {
        self.referrers.len() + spread(key, 64 - self.referrers.len().ilog2())
    }

    #[cold]
    fn link(&mut self, record: &T, index: u32) {
        self.unlink(index);
        let bucket = self.bucket((self.key_of)(record));
        self.join(index as usize, self.links[bucket]);
        self.join(bucket, Link::to(index));
    }

    fn unlink(&mut self, index: u32) {
        if let Some(referrer) = mem::take(&mut self.referrers[index as usize]).get() {
            self.join(referrer as usize, self.links[index as usize]);
        }
    }

    fn join(&mut self, referrer: usize, to: Link) {
        self.links[referrer] = to;
        if let Some(entry) = to.get() {
            self.referrers[entry as usize] = Link::to(referrer as u32);
        }
    }
}

#[cfg(all(test, feature = "reliable"))]
mod tests {
    use core::cell::Cell;
    use core::mem::MaybeUninit;
    use std::vec::Vec;

    use super::*;

    const CAPACITY: usize = 1000;

    /// A key, and how often it has been read.
    type Record = (u64, Cell<u32>);

    fn with_table(test: impl FnOnce(&mut Slab<Record>, &mut LazyIndex<Record>)) {
        let mut block = std::vec![MaybeUninit::uninit(); 1 << 17];
        let bump = &mut Bump::new(&mut block);
        let key_of = |it: &Record| {
            it.1.update(|reads| reads + 1);
            it.0
        };
        test(&mut bump.slab(CAPACITY), &mut LazyIndex::new(bump, CAPACITY, key_of));
    }

    fn add(slab: &mut Slab<Record>, lazy: &mut LazyIndex<Record>, key: u64) {
        if let Ok(added) = slab.insert((key, Cell::new(0))) {
            lazy.note(slab, added.index());
        }
    }

    /// Removes the records that have `key`, and says where they were.
    fn take(slab: &mut Slab<Record>, lazy: &mut LazyIndex<Record>, key: u64) -> Vec<u32> {
        let (mut search, mut taken) = (lazy.search(slab, key), Vec::new());
        while let Some(index) = lazy.next(slab, &mut search) {
            slab.remove(index);
            taken.push(index);
        }
        taken.sort_unstable();
        taken
    }

    #[test]
    fn a_search_finds_what_a_scan_does_whether_or_not_the_table_was_kept() {
        with_table(|slab, lazy| {
            let mut count = 0;
            let mut below = |end: u64| {
                count += 1;
                crate::derive(0, b"a test  ", count) % end
            };
            for round in 0..400 {
                // Some rounds outlast the credit.
                for _ in 0..below(if round % 10 == 9 { 4000 } else { 30 }) {
                    slab.remove(below(CAPACITY as u64) as u32);
                    add(slab, lazy, below(50));
                }
                let key = below(50);
                let wanted: Vec<_> =
                    slab.iter().filter(|it| it.1.0 == key).map(|it| it.0).collect();
                assert_eq!(take(slab, lazy, key), wanted);
            }
        });
    }

    #[test]
    fn a_search_for_each_record_reads_each_only_a_few_times() {
        with_table(|slab, lazy| {
            (0..CAPACITY as u64).for_each(|key| add(slab, lazy, key));
            for key in 0..CAPACITY as u64 {
                let mut search = lazy.search(slab, key);
                assert_eq!(lazy.next(slab, &mut search), Some(key as u32));
                assert_eq!(lazy.next(slab, &mut search), None);
            }
            assert!(slab.iter().all(|(_, it)| it.1.get() <= 8));
        });
    }
}
