//! A lock-free queue from one thread to another, in carved memory: the completion queue.
//!
//! Each end keeps its own copy of the other's position, and looks at the real one only when the
//! queue seems full or empty. So in a stream the two share no cache line but the entries'.

#[cfg(not(loom))]
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
#[cfg(not(loom))]
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_utils::CachePadded;
#[cfg(loom)]
use loom::{
    cell::UnsafeCell,
    sync::atomic::{AtomicBool, AtomicUsize},
};

use crate::Bump;

struct Positions {
    pushed: CachePadded<AtomicUsize>,
    popped: CachePadded<AtomicUsize>,
    has_consumer: AtomicBool,
    /// Set by the first end to be dropped, so that the second knows to drop the entries.
    one_end_left: AtomicBool,
}

type Entry<T> = UnsafeCell<MaybeUninit<T>>;

/// What both ends know.
struct Ring<'m, T> {
    shared: &'m Positions,
    entries: NonNull<Entry<T>>,
    mask: usize,
    values: PhantomData<&'m mut T>,
}

// SAFETY: the positions give each entry to one end at a time, so values only move between threads.
unsafe impl<T: Send> Send for Ring<'_, T> {}

impl<T> Ring<'_, T> {
    /// # Safety
    ///
    /// The entry at `position` is the caller's: free for the producer, or pushed for the consumer.
    #[inline(always)]
    unsafe fn with<R>(&self, position: usize, visit: impl FnOnce(&mut MaybeUninit<T>) -> R) -> R {
        // SAFETY: the masked position is inside the table.
        let entry = unsafe { self.entries.add(position & self.mask).as_ref() };
        #[cfg(not(loom))]
        let value = entry.get();
        #[cfg(loom)]
        let access = entry.get_mut();
        #[cfg(loom)]
        let value = access.with(|value| value);
        // SAFETY: the caller's promise.
        visit(unsafe { &mut *value })
    }

    /// Drops the entries that were never popped.
    ///
    /// # Safety
    ///
    /// The other end is gone, and all that it did happened before.
    unsafe fn clear(&self) {
        let pushed = self.shared.pushed.load(Relaxed);
        let mut position = self.shared.popped.load(Relaxed);
        self.shared.popped.store(pushed, Relaxed);
        while position != pushed {
            // SAFETY: the entry was pushed and not popped, and nobody else is left to pop it.
            unsafe { self.with(position, |value| value.assume_init_drop()) };
            position = position.wrapping_add(1);
        }
    }
}

/// The end that pushes. It owns the queue, and can give it to one [`Consumer`] after another.
pub struct Producer<'m, T> {
    ring: Ring<'m, T>,
    most: usize,
    capacity: usize,
    pushed: usize,
    /// The position at which the queue is full, as far as this end knows.
    limit: usize,
}

impl<'m, T> Producer<'m, T> {
    /// Carves a queue that can hold up to `most` entries, unless the memory has run out. It takes
    /// none until it is [opened](Self::open).
    pub fn new(bump: &mut Bump<'m>, most: usize) -> Option<Self> {
        let count = most.checked_next_power_of_two().unwrap_or(usize::MAX);
        let (shared, entries) = (bump.uninit(1), bump.uninit::<Entry<T>>(count));
        #[cfg(loom)]
        entries.fill_with(|| MaybeUninit::new(UnsafeCell::new(MaybeUninit::uninit())));
        let shared = shared.first_mut().filter(|_| entries.len() == count)?.write(Positions {
            pushed: CachePadded::new(AtomicUsize::new(0)),
            popped: CachePadded::new(AtomicUsize::new(0)),
            has_consumer: AtomicBool::new(false),
            one_end_left: AtomicBool::new(true),
        });
        let entries = NonNull::from(entries).cast();
        let ring = Ring { shared, entries, mask: 0, values: PhantomData };
        Some(Self { ring, most, capacity: 0, pushed: 0, limit: 0 })
    }

    /// Empties the queue, sets its capacity and makes its other end. It fails if the last consumer
    /// is still alive, or `capacity` is more than was carved.
    pub fn open(&mut self, capacity: usize) -> Option<Consumer<'m, T>> {
        let shared = self.ring.shared;
        if capacity > self.most || self.has_consumer() {
            return None;
        }
        // SAFETY: the last consumer released its work when it cleared `has_consumer`.
        unsafe { self.ring.clear() };
        shared.has_consumer.store(true, Relaxed);
        shared.one_end_left.store(false, Relaxed);
        // A small queue goes round a small part of the table, which stays in the cache.
        self.ring.mask = capacity.next_power_of_two() - 1;
        (self.capacity, self.limit) = (capacity, self.pushed.wrapping_add(capacity));
        Some(Consumer { ring: Ring { ..self.ring }, popped: self.pushed, limit: self.pushed })
    }

    /// Whether the consumer has yet to be dropped.
    pub fn has_consumer(&self) -> bool {
        self.ring.shared.has_consumer.load(Acquire)
    }

    /// Whether `consumer` is this queue's other end.
    pub fn feeds(&self, consumer: &Consumer<'_, T>) -> bool {
        core::ptr::eq(self.ring.shared, consumer.ring.shared)
    }

    /// Whether an entry would fit.
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        self.pushed != self.limit || {
            self.limit = self.ring.shared.popped.load(Acquire).wrapping_add(self.capacity);
            self.pushed != self.limit
        }
    }

    /// Pushes what `make` gives, which is built in place, unless the queue is full.
    #[inline(always)]
    pub fn push_with(&mut self, make: impl FnOnce() -> T) -> bool {
        self.has_room() && {
            // SAFETY: there is room, so the consumer has finished with this entry.
            unsafe { self.ring.with(self.pushed, |entry| _ = entry.write(make())) };
            self.pushed = self.pushed.wrapping_add(1);
            self.ring.shared.pushed.store(self.pushed, Release);
            true
        }
    }
}

impl<T> Drop for Producer<'_, T> {
    fn drop(&mut self) {
        if self.ring.shared.one_end_left.swap(true, AcqRel) {
            // SAFETY: the consumer, if there was one, released its work with the same swap.
            unsafe { self.ring.clear() };
        }
    }
}

/// The end that pops.
pub struct Consumer<'m, T> {
    ring: Ring<'m, T>,
    popped: usize,
    /// The position at which the queue is empty, as far as this end knows.
    limit: usize,
}

impl<T> Consumer<'_, T> {
    /// Whether there is nothing to pop.
    #[inline(always)]
    pub fn is_empty(&mut self) -> bool {
        self.popped == self.limit && {
            self.limit = self.ring.shared.pushed.load(Acquire);
            self.popped == self.limit
        }
    }

    /// Takes the oldest entry.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        // SAFETY: the entry was pushed, and moving `popped` past it means that it is read once.
        let value = unsafe { self.ring.with(self.popped, |entry| entry.assume_init_read()) };
        self.popped = self.popped.wrapping_add(1);
        self.ring.shared.popped.store(self.popped, Release);
        Some(value)
    }
}

impl<T> Drop for Consumer<'_, T> {
    fn drop(&mut self) {
        if self.ring.shared.one_end_left.swap(true, AcqRel) {
            // SAFETY: the producer released its work with the same swap.
            unsafe { self.ring.clear() };
        }
        self.ring.shared.has_consumer.store(false, Release);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::VecDeque;
    use std::rc::Rc;
    use std::vec;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_is_a_queue_of_exactly_its_capacity_and_drops_what_is_left(
            rounds in prop::collection::vec((0..=7usize, any::<[bool; 32]>()), 1..4),
        ) {
            let mut block = vec![MaybeUninit::uninit(); 4096];
            let alive = Rc::new(());
            let mut producer = Producer::new(&mut Bump::new(&mut block), 7).unwrap();
            prop_assert!(producer.open(8).is_none());
            for (capacity, pushes) in rounds {
                let (mut consumer, mut model) = (producer.open(capacity).unwrap(), VecDeque::new());
                prop_assert!(producer.feeds(&consumer) && producer.open(1).is_none());
                for (number, push) in pushes.into_iter().enumerate() {
                    if push {
                        let fits = model.len() < capacity;
                        prop_assert_eq!(producer.push_with(|| (number, alive.clone())), fits);
                        model.extend(fits.then_some(number));
                    } else {
                        prop_assert_eq!(consumer.pop().map(|entry| entry.0), model.pop_front());
                    }
                    prop_assert_eq!(Rc::strong_count(&alive), 1 + model.len());
                }
            }
            drop(producer);
            prop_assert_eq!(Rc::strong_count(&alive), 1);
        }
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use std::vec;
    use std::vec::Vec;

    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    fn queue<T>(capacity: usize) -> (Producer<'static, T>, Consumer<'static, T>) {
        let block = vec![MaybeUninit::uninit(); 1024].leak();
        let mut producer = Producer::new(&mut Bump::new(block), capacity).unwrap();
        let consumer = producer.open(capacity).unwrap();
        (producer, consumer)
    }

    #[test]
    fn entries_arrive_once_and_in_order_as_the_ring_wraps() {
        loom::model(|| {
            let (mut producer, mut consumer) = queue(2);
            let reader = thread::spawn(move || {
                let popped: Vec<_> = (0..3).filter_map(|_| consumer.pop()).collect();
                (consumer, popped)
            });
            let pushed: Vec<_> = (0..4).filter(|&number| producer.push_with(|| number)).collect();
            let (mut consumer, mut popped) = reader.join().unwrap();
            popped.extend(core::iter::from_fn(|| consumer.pop()));
            assert_eq!(popped, pushed);
        });
    }

    #[test]
    fn each_entry_is_dropped_once_as_ends_are_dropped_and_reopened() {
        loom::model(|| {
            let alive = Arc::new(());
            let (mut producer, mut consumer) = queue(2);
            producer.push_with(|| alive.clone());
            let reader = thread::spawn(move || drop(consumer.pop()));
            producer.push_with(|| alive.clone());
            drop(producer.open(1));
            drop(producer);
            reader.join().unwrap();
            assert_eq!(Arc::strong_count(&alive), 1);
        });
    }
}
