//! Finding a waiting receive by its context, to cancel it.
//!
//! Few programs cancel among many receives, so this index is kept only once one has. An entry stays
//! when its receive ends, until a search meets it or its place is used again.

use barewire_queues::Carver;
use zerocopy::FromZeros;

use crate::Endpoint;
use crate::list::{Buckets, Link};

/// What the index has for one place in the slab of receives.
#[derive(Clone, Copy, FromZeros)]
struct Entry {
    key: u32,
    is_linked: bool,
    before: Link,
    after: Link,
}

pub struct Contexts<'m> {
    pub is_kept: bool,
    entries: &'m mut [Entry],
    buckets: Buckets<'m, Link>,
}

fn key(endpoint: Endpoint, context: u64) -> u32 {
    (context ^ context >> 32) as u32 ^ endpoint.0.index().reverse_bits()
}

impl<'m> Contexts<'m> {
    pub fn new(carver: &mut Carver<'m>, receives: usize) -> Self {
        let (entries, buckets) = (carver.zeroed(receives), Buckets::new(carver, receives));
        Self { is_kept: false, entries, buckets }
    }

    #[cold]
    pub fn add(&mut self, index: u32, endpoint: Endpoint, context: u64) {
        self.remove(index);
        let key = key(endpoint, context);
        let after = core::mem::replace(self.buckets.at_mut(key.into()), Link::to(index));
        self.entries[index as usize] = Entry { key, is_linked: true, before: Link::NONE, after };
        if let Some(after) = after.get() {
            self.entries[after as usize].before = Link::to(index);
        }
    }

    /// The first receive under these that `test` says yes to. It says nothing for one that has ended.
    pub fn find(
        &mut self,
        endpoint: Endpoint,
        context: u64,
        test: impl Fn(u32) -> Option<bool>,
    ) -> Option<u32> {
        let mut next = *self.buckets.at(key(endpoint, context).into());
        loop {
            let index = next.get()?;
            next = self.entries[index as usize].after;
            match test(index) {
                Some(true) => return Some(index),
                Some(false) => {}
                None => self.remove(index),
            }
        }
    }

    fn remove(&mut self, index: u32) {
        let Entry { key, is_linked: true, before, after } = self.entries[index as usize] else {
            return;
        };
        self.entries[index as usize].is_linked = false;
        match before.get() {
            Some(before) => self.entries[before as usize].after = after,
            None => *self.buckets.at_mut(key.into()) = after,
        }
        if let Some(after) = after.get() {
            self.entries[after as usize].before = before;
        }
    }
}
