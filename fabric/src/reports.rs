//! Telling the application: completion queues and counters.
//!
//! An operation holds a [`Slot`] from its post until its completion is in a queue. One that finishes
//! while its queue is full is parked, and keeps its slot. So no queue overruns, nothing is reserved
//! in a queue at post, and an application that reads no completions is in the end told to try again.
//!
//! A stalled peer may hold every slot of a limit. So that it holds up nobody else, there are *spare*
//! ones beyond the limits, which only peers that hold few can have.

use barewire_queues::{Bump, Consumer, Producer, Slab};

use crate::list::{Fifo, Link, queued};
use crate::{Completion, Counter, Failure, Limits, SetupError};

/// The end of a completion queue that the application reads.
pub type CompletionQueue<'m> = Consumer<'m, Completion<'m>>;

/// The value of a [`Counter`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Operations that succeeded, silent ones included.
    pub succeeded: u64,
    /// Operations that failed.
    pub failed: u64,
}

impl Count {
    #[inline(always)]
    fn add(&mut self, succeeded: bool) {
        let number = if succeeded { &mut self.succeeded } else { &mut self.failed };
        *number = number.wrapping_add(1);
    }
}

/// Which limit an operation counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Send,
    Receive,
    /// An answer that a peer has asked for. It has no completion.
    Reply,
    /// A completion that a peer causes: of a write with data, or of a message in a multi-receive.
    Notice,
}

/// Where an endpoint reports one kind of operation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlet {
    pub queue: u32,
    pub counter: Link,
}

struct Queue<'m> {
    producer: Producer<'m, Completion<'m>>,
    parked: Fifo,
    outlets: u32,
}

struct Parked<'m> {
    completion: Completion<'m>,
    slot: Slot,
    next: Link,
}
queued!(Parked<'_>, 0, next);

#[derive(Default)]
struct Tally {
    count: Count,
    outlets: u32,
}

/// An outlet that has been looked up.
pub struct Tap<'a, 'm> {
    producer: &'a mut Producer<'m, Completion<'m>>,
    count: Option<&'a mut Count>,
    free: &'a mut isize,
}

impl<'m> Tap<'_, 'm> {
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.producer.has_room()
    }

    /// Ends an operation, for whose completion there is room.
    #[inline(always)]
    pub fn finish(&mut self, silent: bool, completion: Completion<'m>) {
        let succeeded = completion.failure.is_none();
        if !(silent && succeeded) {
            self.producer.push_with(|| completion);
        }
        if let Some(count) = &mut self.count {
            count.add(succeeded);
        }
        *self.free += 1;
    }
}

pub struct Reports<'m> {
    queues: Slab<'m, Queue<'m>>,
    parked: Slab<'m, Parked<'m>>,
    counters: Slab<'m, Tally>,
    /// Below zero, it counts spare slots that are in use.
    free: [isize; 4],
    slots: [usize; 4],
    spare: usize,
    reserve: usize,
    spare_notices: usize,
    /// How many of the parked completions are of sends.
    parked_sends: usize,
    deepest: usize,
}

impl<'m> Reports<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        let mut queues = bump.slab(limits.completion_queues);
        for _ in 0..limits.completion_queues {
            if let Some(producer) = Producer::new(bump, limits.completions) {
                let _ = queues.insert(Queue { producer, parked: Fifo::default(), outlets: 0 });
            }
        }
        let slots = [limits.sends, limits.receives, limits.replies, limits.replies];
        Self {
            queues,
            parked: bump.slab(
                limits.sends
                    + limits.spare()
                    + limits.receives
                    + limits.replies
                    + limits.spare_notices(),
            ),
            counters: bump.slab(limits.counters),
            free: slots.map(usize::cast_signed),
            slots,
            spare: limits.spare(),
            reserve: limits.reserve(),
            spare_notices: limits.spare_notices(),
            parked_sends: 0,
            deepest: limits.completions,
        }
    }

    pub fn open_queue(&mut self, capacity: usize) -> Result<CompletionQueue<'m>, SetupError> {
        SetupError::bound("a completion queue's capacity", capacity, (1, self.deepest))?;
        self.retry();
        let (limit, mut indices) = (self.queues.len(), self.queues.indices());
        let open = |index| {
            let queue = &mut self.queues[index];
            let is_unused = queue.outlets == 0 && queue.parked.is_empty();
            is_unused.then(|| queue.producer.open(capacity))?
        };
        indices.find_map(open).ok_or(SetupError::Limit("completion queues", limit))
    }

    pub fn open_counter(&mut self) -> Result<Counter, SetupError> {
        let limit = SetupError::Limit("counters", self.counters.capacity());
        self.counters.insert(Tally::default()).map(Counter).map_err(|_| limit)
    }

    pub fn close_counter(&mut self, counter: Counter) -> Result<(), SetupError> {
        if self.counters.get(counter.0).ok_or(Failure::Stale)?.outlets > 0 {
            return Err(SetupError::InUse(
                "the counter is in use; close its endpoints and regions first",
            ));
        }
        self.counters.remove(counter.0.index());
        Ok(())
    }

    pub fn count(&self, counter: Counter) -> Result<Count, Failure> {
        Ok(self.counters.get(counter.0).ok_or(Failure::Stale)?.count)
    }

    pub fn set_count(&mut self, counter: Counter, count: Count) -> Result<(), Failure> {
        self.counters.get_mut(counter.0).ok_or(Failure::Stale)?.count = count;
        Ok(())
    }

    /// An outlet, which is to be [bound](Self::bind) before it is used.
    pub fn outlet(
        &self,
        queue: &CompletionQueue<'m>,
        counter: Option<Counter>,
    ) -> Result<Outlet, SetupError> {
        let found = self.queues.iter().find(|(_, it)| it.producer.feeds(queue));
        let (queue, _) = found.ok_or(SetupError::Invalid("the queue is another worker's"))?;
        Ok(Outlet { queue, counter: self.link(counter)? })
    }

    /// Where an open counter is.
    pub fn link(&self, counter: Option<Counter>) -> Result<Link, Failure> {
        counter.map_or(Ok(Link::NONE), |it| self.count(it).map(|_| Link::to(it.0.index())))
    }

    /// Adds `change` to the number of outlets that use a queue and a counter.
    pub fn bind(&mut self, outlet: Outlet, change: i32) {
        let outlets = &mut self.queues[outlet.queue].outlets;
        *outlets = outlets.wrapping_add_signed(change);
        self.bind_counter(outlet.counter, change);
    }

    pub fn bind_counter(&mut self, counter: Link, change: i32) {
        if let Some(counter) = counter.get() {
            let outlets = &mut self.counters[counter].outlets;
            *outlets = outlets.wrapping_add_signed(change);
        }
    }

    pub const fn in_use(&self, slot: Slot) -> usize {
        self.slots[slot as usize].wrapping_sub_signed(self.free[slot as usize])
    }

    /// How many of a limit's own slots are free.
    pub fn room(&self, slot: Slot) -> usize {
        self.free[slot as usize].max(0).cast_unsigned()
    }

    fn overdraft(&self, slot: Slot) -> usize {
        self.free[slot as usize].min(0).unsigned_abs()
    }

    /// Whether any spare slot is free.
    pub fn has_spare(&self) -> bool {
        self.overdraft(Slot::Send) + self.overdraft(Slot::Reply) < self.spare
    }

    /// Whether a peer that has `held` sends may have a spare slot for another, when `holders` peers
    /// have any. Each can have one, and then a fifth of what is left of the reserve.
    #[cold]
    pub fn has_spare_send(&self, held: u32, holders: usize) -> Result<(), Failure> {
        let left = (self.reserve + holders).saturating_sub(self.overdraft(Slot::Send));
        let has_share = held as usize <= left.min(self.reserve).saturating_sub(1) / 4;
        // It is no peer's doing if the application does not read its completions.
        (has_share && self.has_spare() && self.parked_sends == 0)
            .then_some(())
            .ok_or(Failure::Again)
    }

    /// Whether there is a slot for a completion that a peer causes. It may be a spare one if the others
    /// wait for peers' bytes, and not for the application.
    pub fn has_notice(&self) -> bool {
        self.has(Slot::Notice).is_ok()
            || (self.overdraft(Slot::Notice) < self.spare_notices && self.parked.is_empty())
    }

    /// Takes a slot that is free, or else a spare one that the caller has a right to.
    #[inline(always)]
    pub fn overdraw(&mut self, slot: Slot) {
        self.free[slot as usize] -= 1;
    }

    #[inline(always)]
    pub fn has(&self, slot: Slot) -> Result<(), Failure> {
        if self.free[slot as usize] > 0 { Ok(()) } else { Err(Failure::Again) }
    }

    #[inline(always)]
    pub fn take(&mut self, slot: Slot) -> Result<(), Failure> {
        self.has(slot).map(|()| self.free[slot as usize] -= 1)
    }

    /// Ends an operation that holds a `slot`, and that nobody is to be told of.
    #[inline(always)]
    pub fn release(&mut self, slot: Slot) {
        self.release_many(slot, 1);
    }

    #[inline(always)]
    pub fn release_many(&mut self, slot: Slot, count: usize) {
        self.free[slot as usize] += count.cast_signed();
    }

    /// Ends an operation that holds a `slot`.
    #[inline(always)]
    pub fn finish(&mut self, outlet: Outlet, slot: Slot, silent: bool, completion: Completion<'m>) {
        let succeeded = completion.failure.is_none();
        self.tally(outlet.counter, succeeded);
        if !(silent && succeeded) {
            let queue = &mut self.queues[outlet.queue];
            if !(queue.parked.is_empty() && queue.producer.has_room()) {
                return self.park(outlet.queue, Parked { completion, slot, next: Link::NONE });
            }
            queue.producer.push_with(|| completion);
        }
        self.release(slot);
    }

    /// The way to end a run of operations that hold a `slot` each, unless completions are parked.
    #[inline(always)]
    pub fn tap(&mut self, outlet: Outlet, slot: Slot) -> Option<Tap<'_, 'm>> {
        let Queue { producer, parked, .. } = &mut self.queues[outlet.queue];
        let count = outlet.counter.get().map(|counter| &mut self.counters[counter].count);
        parked.is_empty().then_some(Tap { producer, count, free: &mut self.free[slot as usize] })
    }

    #[inline(always)]
    pub fn tally(&mut self, counter: Link, succeeded: bool) {
        if let Some(counter) = counter.get() {
            self.counters[counter].count.add(succeeded);
        }
    }

    #[cold]
    fn park(&mut self, queue: u32, parked: Parked<'m>) {
        self.parked_sends += usize::from(parked.slot == Slot::Send);
        // There is a place here for every slot.
        if let Ok(key) = self.parked.insert(parked) {
            self.queues[queue].parked.push(&mut self.parked, key.index());
        }
    }

    /// Moves parked completions to queues that now have room, and says how many.
    #[inline(always)]
    pub fn retry(&mut self) -> usize {
        if self.parked.is_empty() { 0 } else { self.unpark() }
    }

    fn unpark(&mut self) -> usize {
        let before = self.parked.len();
        for index in self.queues.indices() {
            let Queue { producer, parked, .. } = &mut self.queues[index];
            // What nobody is left to read is dropped.
            while !parked.is_empty() && (producer.has_room() || !producer.has_consumer()) {
                if let Some(it) = parked.pop(&mut self.parked).and_then(|it| self.parked.remove(it))
                {
                    producer.push_with(|| it.completion);
                    self.free[it.slot as usize] += 1;
                    self.parked_sends -= usize::from(it.slot == Slot::Send);
                }
            }
        }
        before - self.parked.len()
    }

    /// Whether a completion waits for room, which a reader on another thread can make at any time.
    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }
}
