//! Memory that peers may reach, and the keys that let them.

use barewire_buffers::UserBuffer;
use barewire_queues::{Bump, Slab};

use crate::list::{Buckets, Fifo, Link, queued};
use crate::reports::Reports;
use crate::{Counter, Failure, Limits, Region, SetupError, derive};

/// What peers may do to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Nothing: it is for a multi-receive.
    Local,
    /// Read it.
    Read,
    /// Write it, and apply atomics that fetch nothing.
    Write,
    /// All of those, and atomics that fetch.
    ReadWrite,
}

impl Access {
    pub(crate) fn allows(self, wanted: Self) -> bool {
        self == wanted || self == Self::ReadWrite
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RemoteAddress {
    /// The key of a region.
    pub key: u64,
    /// How far into the region it is, plus the region's base if it was given one.
    pub offset: u64,
}

/// How to register memory.
#[derive(Debug)]
pub struct Registration<'m> {
    /// The memory.
    pub buffer: UserBuffer<'m>,
    /// What peers may do to it.
    pub access: Access,
    /// Its key, or none for one that cannot be guessed.
    pub key: Option<u64>,
    /// The offset by which peers name its first byte.
    pub base: u64,
    /// What counts their writes.
    pub counter: Option<Counter>,
    /// Other processes apply atomics to it too.
    pub is_shared: bool,
}

pub struct Window<'m> {
    pub buffer: UserBuffer<'m>,
    pub key: u64,
    pub counter: Link,
    /// How many multi-receives are filling it.
    pub receives: u32,
    pub is_shared: bool,
    access: Access,
    base: u64,
    next: Link,
}
queued!(Window<'_>, 0, next);

pub struct Regions<'m> {
    pub slab: Slab<'m, Window<'m>>,
    by_key: Buckets<'m, Fifo>,
    seed: u128,
    keys_drawn: u64,
}

impl<'m> Regions<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits, seed: u128) -> Self {
        let (slab, by_key) = (bump.slab(limits.regions), Buckets::new(bump, limits.regions));
        Self { slab, by_key, seed, keys_drawn: 0 }
    }

    /// It takes the request's memory unless it refuses.
    pub fn register(
        &mut self,
        request: &mut Registration<'m>,
        reports: &mut Reports,
    ) -> Result<Region, Failure> {
        let Registration { access, base, .. } = *request;
        if !request.buffer.is_contiguous()
            || (access != Access::Read && !request.buffer.is_writable())
        {
            return Err(Failure::Unsupported);
        }
        base.checked_add(request.buffer.len() as u64).ok_or(Failure::Range)?;
        let counter = reports.link(request.counter)?;
        let key = match request.key {
            Some(key) if self.find(key).is_some() => return Err(Failure::KeyInUse),
            Some(key) => key,
            None => self.draw_key(),
        };
        let most = self.slab.capacity() as u32;
        let vacancy = self.slab.vacancy().ok_or(Failure::TooManyRegions { most })?;
        let buffer = core::mem::take(&mut request.buffer);
        let (region, _) = vacancy.fill(Window {
            buffer,
            key,
            counter,
            receives: 0,
            is_shared: request.is_shared,
            access,
            base,
            next: Link::NONE,
        });
        self.by_key.at_mut(key).push(&mut self.slab, region.index());
        reports.bind_counter(counter, 1);
        Ok(Region(region))
    }

    pub fn deregister(
        &mut self,
        region: Region,
        reports: &mut Reports,
    ) -> Result<UserBuffer<'m>, SetupError> {
        let Window { key, counter, receives: 0, .. } = *self.get(region)? else {
            return Err(SetupError::InUse(
                "the region has a multi-receive; cancel it, and await its release",
            ));
        };
        reports.bind_counter(counter, -1);
        let index = self.by_key.at_mut(key).remove(&mut self.slab, |_, it| it.key == key);
        Ok(index.and_then(|index| self.slab.remove(index)).ok_or(Failure::Stale)?.buffer)
    }

    #[inline]
    pub fn get(&self, region: Region) -> Result<&Window<'m>, Failure> {
        self.slab.get(region.0).ok_or(Failure::Stale)
    }

    #[inline]
    pub fn get_mut(&mut self, region: Region) -> Result<&mut Window<'m>, Failure> {
        self.slab.get_mut(region.0).ok_or(Failure::Stale)
    }

    /// The region and the offset in it that `address` names, if a peer may do `wanted` to `len` bytes
    /// there.
    #[inline]
    pub fn admit(
        &self,
        address: RemoteAddress,
        len: u64,
        wanted: Access,
    ) -> Option<(Region, usize)> {
        let index = self.find(address.key)?;
        let window = &self.slab[index];
        let offset = address.offset.checked_sub(window.base)?;
        let is_inside = offset.checked_add(len)? <= window.buffer.len() as u64;
        (is_inside && window.access.allows(wanted))
            .then(|| (Region(self.slab.key(index)), offset as usize))
    }

    #[inline]
    fn find(&self, key: u64) -> Option<u32> {
        Some(self.by_key.at(key).find(&self.slab, |_, it| it.key == key)?.index)
    }

    fn draw_key(&mut self) -> u64 {
        loop {
            self.keys_drawn += 1;
            let key = derive(self.seed, b"keys    ", self.keys_drawn);
            if self.find(key).is_none() {
                return key;
            }
        }
    }
}
