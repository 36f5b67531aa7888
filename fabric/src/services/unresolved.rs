//! Datagrams that wait for ARP.

use core::mem;

use barewire_net::datagram::Route;
use barewire_queues::list::{Fifo, Link};
use barewire_queues::{Bump, Slab, queued};

use super::{Binding, CompletionQueues, Slot};
use crate::{Completion, Endpoint, Failure, Limits};

pub struct Waiting<'m> {
    pub route: Route,
    /// How it will end if it is sent. This holds its memory.
    pub completion: Completion<'m>,
    pub binding: Binding,
    pub silent: bool,
}

/// Says how a datagram has ended, if it has, given its injected bytes.
type Outcome<'a, 'm> =
    dyn FnMut(&mut Waiting<'m>, Option<&[u8]>) -> Option<Result<(), Failure>> + 'a;

struct Entry<'m> {
    waiting: Waiting<'m>,
    is_injected: bool,
    next: Link,
}

queued!(Entry<'_>, u32, 0, next);

pub struct Unresolved<'m> {
    entries: Slab<'m, Entry<'m>>,
    order: Fifo,
    /// Room for each one's injected bytes.
    copies: &'m mut [u8],
    inject_size: usize,
}

impl<'m> Unresolved<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        // A host that never answers must leave sends for the others.
        let (capacity, inject_size) = (limits.sends.div_ceil(2).min(256), limits.inject_size);
        let (entries, copies) = (bump.slab(capacity), bump.zeroed(capacity * inject_size));
        Self { entries, order: Fifo::default(), copies, inject_size }
    }

    #[inline(always)]
    pub const fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn has_from(&self, test: impl Fn(Endpoint) -> bool) -> bool {
        self.entries.iter().any(|(_, it)| test(it.waiting.completion.endpoint))
    }

    /// Keeps what `make` gives, and a copy of any `injected` bytes, unless there is no room.
    pub fn add(
        &mut self,
        injected: Option<&[u8]>,
        make: impl FnOnce() -> Waiting<'m>,
    ) -> Result<(), Failure> {
        let vacancy = self.entries.vacancy().ok_or(Failure::Again)?;
        let (index, is_injected) = (vacancy.id(), injected.is_some());
        let (_, entry) = vacancy.fill(Entry { waiting: make(), is_injected, next: Link::NONE });
        if let Some(bytes) = injected {
            self.copies[index as usize * self.inject_size..][..bytes.len()].copy_from_slice(bytes);
            entry.waiting.completion.start = 0;
        }
        self.order.push(&mut self.entries, index);
        Ok(())
    }

    /// Shows `outcome` each datagram in turn, completes those that have ended, and says how many.
    pub fn resolve(
        &mut self,
        cq: &mut CompletionQueues<'m>,
        outcome: &mut Outcome<'_, 'm>,
    ) -> usize {
        let (before, mut untried) = (self.len(), mem::take(&mut self.order));
        while let Some(index) = untried.pop(&mut self.entries) {
            let Entry { waiting, is_injected, .. } = &mut self.entries[index];
            let copy = &self.copies[index as usize * self.inject_size..];
            let Some(result) = outcome(waiting, is_injected.then_some(copy)) else {
                self.order.push(&mut self.entries, index);
                continue;
            };
            if let Some(Entry { waiting, .. }) = self.entries.remove(index) {
                let done = match result {
                    Ok(()) => waiting.completion,
                    Err(why) => waiting.completion.unstarted(why),
                };
                cq.finish(waiting.binding, Slot::Send, waiting.silent, done);
            }
        }
        before - self.len()
    }
}
