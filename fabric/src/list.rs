//! Lists that are threaded through the records of a slab, and so need no memory of their own.

use core::num::NonZeroU32;

use barewire_queues::Slab;
use zerocopy::FromZeros;

/// An index in a slab, or nothing, which is all zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromZeros)]
pub struct Link(Option<NonZeroU32>);

impl Link {
    pub const NONE: Self = Self(None);

    #[inline(always)]
    pub const fn to(index: u32) -> Self {
        Self(NonZeroU32::new(index.wrapping_add(1)))
    }

    #[inline(always)]
    pub fn get(self) -> Option<u32> {
        self.0.map(|it| it.get() - 1)
    }
}

/// A record that can be in one [`Fifo`] for each `N`.
pub trait Queued<const N: usize = 0> {
    fn next(&self) -> Link;
    fn next_mut(&mut self) -> &mut Link;
}

/// Makes a field of a record its link in the lists numbered `N`.
macro_rules! queued {
    ($type:ty, $n:expr, $($field:tt)+) => {
        impl $crate::list::Queued<{ $n }> for $type {
            #[inline(always)]
            fn next(&self) -> $crate::list::Link {
                self.$($field)+
            }

            #[inline(always)]
            fn next_mut(&mut self) -> &mut $crate::list::Link {
                &mut self.$($field)+
            }
        }
    };
}
pub(crate) use queued;

/// A singly linked list, oldest first.
#[derive(Clone, Copy, Debug, Default, FromZeros)]
pub struct Fifo<const N: usize = 0> {
    head: Link,
    tail: Link,
}

impl<const N: usize> Fifo<N> {
    #[inline(always)]
    pub fn first(&self) -> Option<u32> {
        self.head.get()
    }

    #[inline(always)]
    pub fn last(&self) -> Option<u32> {
        self.tail.get()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == Link::NONE
    }

    /// The records of `self`, and then those of `rest`.
    pub fn then<T: Queued<N>>(self, slab: &mut Slab<T>, rest: Self) -> Self {
        let Some(last) = self.last() else { return rest };
        *slab[last].next_mut() = rest.head;
        if rest.is_empty() { self } else { Self { head: self.head, tail: rest.tail } }
    }

    /// Adds a record, whose link must be empty.
    #[inline(always)]
    pub fn push<T: Queued<N>>(&mut self, slab: &mut Slab<T>, index: u32) {
        match core::mem::replace(&mut self.tail, Link::to(index)).get() {
            Some(last) => *slab[last].next_mut() = Link::to(index),
            None => self.head = Link::to(index),
        }
    }

    #[inline(always)]
    pub fn pop<T: Queued<N>>(&mut self, slab: &mut Slab<T>) -> Option<u32> {
        let index = self.first()?;
        self.unlink(slab, Place { before: Link::NONE, index });
        Some(index)
    }

    /// Where the oldest record is.
    #[inline(always)]
    pub fn front(&self) -> Option<Place> {
        Some(Place { before: Link::NONE, index: self.first()? })
    }

    /// Where the record `index` is, given the one that is `before` it unless it is the oldest.
    pub fn place_of(&self, index: u32, before: Link) -> Place {
        Place { before: if self.head == Link::to(index) { Link::NONE } else { before }, index }
    }

    /// Forgets the records before `first`, which have left their slab.
    #[inline(always)]
    pub fn skip_to(&mut self, first: Link) {
        self.head = first;
        if first == Link::NONE {
            self.tail = Link::NONE;
        }
    }

    /// Where the oldest record that satisfies `test` is.
    #[inline(always)]
    pub fn find<T: Queued<N>>(
        &self,
        slab: &Slab<T>,
        mut test: impl FnMut(u32, &T) -> bool,
    ) -> Option<Place> {
        let mut place = self.front()?;
        loop {
            let record = &slab[place.index];
            if test(place.index, record) {
                return Some(place);
            }
            place = place.then(record.next())?;
        }
    }

    /// Takes a record out, and leaves its link empty.
    #[inline(always)]
    pub fn unlink<T: Queued<N>>(&mut self, slab: &mut Slab<T>, place: Place) {
        let after = core::mem::take(slab[place.index].next_mut());
        match place.before.get() {
            Some(before) => *slab[before].next_mut() = after,
            None => self.head = after,
        }
        if after == Link::NONE {
            self.tail = place.before;
        }
    }

    /// Takes out the oldest record that satisfies `test`.
    pub fn remove<T: Queued<N>>(
        &mut self,
        slab: &mut Slab<T>,
        test: impl FnMut(u32, &T) -> bool,
    ) -> Option<u32> {
        let place = self.find(slab, test)?;
        self.unlink(slab, place);
        Some(place.index)
    }
}

/// Where a record is in a [`Fifo`].
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub before: Link,
    pub index: u32,
}

impl Place {
    /// The place after it, given its record's link.
    #[inline(always)]
    pub fn then(self, next: Link) -> Option<Self> {
        Some(Self { before: Link::to(self.index), index: next.get()? })
    }
}

/// The buckets of a hash table, which are all empty when they are zero.
pub struct Buckets<'m, T> {
    table: &'m mut [T],
    shift: u32,
}

impl<'m, T: FromZeros> Buckets<'m, T> {
    /// Buckets for about `capacity` records. Hashing touches every page of them in time, so a very large
    /// table gets longer chains instead.
    pub fn new(bump: &mut barewire_queues::Bump<'m>, capacity: usize) -> Self {
        let bits = capacity.clamp(2, 1 << 17).ilog2();
        Self { table: bump.zeroed(1 << bits), shift: 64 - bits }
    }

    #[inline(always)]
    pub fn at(&self, key: u64) -> &T {
        &self.table[self.index(key)]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, key: u64) -> &mut T {
        &mut self.table[self.index(key)]
    }

    #[inline(always)]
    fn index(&self, key: u64) -> usize {
        spread(key, self.shift)
    }
}

/// Fibonacci hashing, which spreads consecutive keys evenly, over all but `shift` of 64 bits.
#[inline(always)]
pub const fn spread(key: u64, shift: u32) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize
}

/// A record's neighbours in a [`Chain`].
#[derive(Clone, Copy, Debug, Default, FromZeros)]
pub struct Neighbours {
    before: Link,
    after: Link,
}

/// A doubly linked list, oldest first, from which any record can be taken in one step. Its links are
/// in a table beside the records, by their indices.
#[derive(Clone, Copy, Debug, Default, FromZeros)]
pub struct Chain {
    head: Link,
    tail: Link,
}

impl Chain {
    #[inline(always)]
    pub fn first(&self) -> Option<u32> {
        self.head.get()
    }

    #[inline(always)]
    pub fn after(links: &[Neighbours], index: u32) -> Option<u32> {
        links[index as usize].after.get()
    }

    #[inline(always)]
    pub fn iter(self, links: &[Neighbours]) -> impl Iterator<Item = u32> {
        core::iter::successors(self.first(), move |&index| Self::after(links, index))
    }

    #[inline]
    pub fn push(&mut self, links: &mut [Neighbours], index: u32) {
        let before = core::mem::replace(&mut self.tail, Link::to(index));
        links[index as usize] = Neighbours { before, after: Link::NONE };
        match before.get() {
            Some(before) => links[before as usize].after = Link::to(index),
            None => self.head = Link::to(index),
        }
    }

    #[inline]
    pub fn unlink(&mut self, links: &mut [Neighbours], index: u32) {
        let Neighbours { before, after } = links[index as usize];
        match before.get() {
            Some(before) => links[before as usize].after = after,
            None => self.head = after,
        }
        match after.get() {
            Some(after) => links[after as usize].before = before,
            None => self.tail = before,
        }
    }
}
