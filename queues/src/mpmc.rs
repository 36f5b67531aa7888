//! A bounded queue between any number of threads of one process: the ring that hands frames over.
//!
//! Each slot says whose turn it is. No call waits for another thread: one that is descheduled in the
//! middle of a push only makes the queue seem empty from its entry on, until it runs again.

#[cfg(not(loom))]
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
#[cfg(not(loom))]
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;
#[cfg(loom)]
use loom::{cell::UnsafeCell, sync::atomic::AtomicUsize};

/// Room for one entry of an [`Mpmc`].
pub struct Slot<T> {
    /// The position that may be pushed here, or one more than the position that may be popped.
    turn: AtomicUsize,
    value: UnsafeCell<MaybeUninit<T>>,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { turn: AtomicUsize::new(0), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }
}

impl<T> Slot<T> {
    /// # Safety
    ///
    /// The caller has claimed the slot.
    unsafe fn with<R>(&self, visit: impl FnOnce(&mut MaybeUninit<T>) -> R) -> R {
        #[cfg(not(loom))]
        let value = self.value.get();
        #[cfg(loom)]
        let access = self.value.get_mut();
        #[cfg(loom)]
        let value = access.with(|value| value);
        // SAFETY: the caller's promise.
        visit(unsafe { &mut *value })
    }
}

/// The queue. Entries that are still in it when it is dropped are leaked.
pub struct Mpmc<'m, T> {
    slots: &'m [Slot<T>],
    pushed: CachePadded<AtomicUsize>,
    popped: CachePadded<AtomicUsize>,
}

// SAFETY: a slot's turn gives its value to one thread at a time, so values only move between threads.
unsafe impl<T: Send> Send for Mpmc<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send> Sync for Mpmc<'_, T> {}

impl<'m, T> Mpmc<'m, T> {
    /// An empty queue in `slots`, whose number must be a power of two from 2 up.
    pub fn new(slots: &'m mut [Slot<T>]) -> Self {
        assert!(slots.len().is_power_of_two() && slots.len() > 1);
        slots.iter().enumerate().for_each(|(position, slot)| slot.turn.store(position, Relaxed));
        Self { slots, pushed: CachePadded::default(), popped: CachePadded::default() }
    }

    /// How many entries it holds.
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// Moves `cursor` past its slot, if the slot's turn is `lead` ahead of it. Gives both.
    fn claim(&self, cursor: &AtomicUsize, lead: usize) -> Option<(&Slot<T>, usize)> {
        let mut position = cursor.load(Relaxed);
        loop {
            let slot = &self.slots[position & (self.slots.len() - 1)];
            if slot.turn.load(Acquire).wrapping_sub(position.wrapping_add(lead)).cast_signed() < 0 {
                return None;
            }
            // If the turn is further ahead, another thread has moved the cursor, and this fails.
            match cursor.compare_exchange(position, position.wrapping_add(1), Relaxed, Relaxed) {
                Ok(_) => return Some((slot, position)),
                Err(moved) => position = moved,
            }
        }
    }

    /// Adds `value` at the back, or hands it back if the queue is full.
    pub fn push(&self, value: T) -> Result<(), T> {
        let Some((slot, position)) = self.claim(&self.pushed, 0) else { return Err(value) };
        // SAFETY: the slot was claimed on a pusher's turn, so it is empty and this thread's.
        unsafe { slot.with(|place| _ = place.write(value)) };
        slot.turn.store(position.wrapping_add(1), Release);
        Ok(())
    }

    /// Takes the oldest entry.
    pub fn pop(&self) -> Option<T> {
        let (slot, position) = self.claim(&self.popped, 1)?;
        // SAFETY: the slot was claimed on a popper's turn, so it is full and this thread's.
        let value = unsafe { slot.with(|place| place.assume_init_read()) };
        slot.turn.store(position.wrapping_add(self.slots.len()), Release);
        Some(value)
    }

    /// Whether every push that has begun has been popped.
    pub fn is_empty(&self) -> bool {
        self.pushed.load(Relaxed) == self.popped.load(Relaxed)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::VecDeque;
    use std::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_is_a_queue_of_exactly_its_capacity(bits in 1..4u32, pushes in any::<Vec<bool>>()) {
            let mut slots: Vec<_> = (0..1 << bits).map(|_| Slot::default()).collect();
            let (queue, mut model) = (Mpmc::new(&mut slots), VecDeque::new());
            for (number, push) in pushes.into_iter().enumerate() {
                if push {
                    let fits = model.len() < 1 << bits;
                    prop_assert_eq!(queue.push(number), if fits { Ok(()) } else { Err(number) });
                    model.extend(fits.then_some(number));
                } else {
                    prop_assert_eq!(queue.pop(), model.pop_front());
                }
                prop_assert_eq!(queue.is_empty(), model.is_empty());
            }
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

    #[test]
    fn each_entry_of_two_pushers_arrives_once_and_in_its_order() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let queue = Arc::new(Mpmc::new(vec![Slot::default(), Slot::default()].leak()));
            let pushers = [0..2, 2..3].map(|numbers| {
                let queue = queue.clone();
                thread::spawn(move || numbers.filter(|&it| queue.push(it).is_ok()).collect())
            });
            let mut popped = Vec::from_iter(queue.pop());
            let pushed: [Vec<u8>; 2] = pushers.map(|pusher| pusher.join().unwrap());
            popped.extend(core::iter::from_fn(|| queue.pop()));
            popped.sort_by_key(|&number| number / 2);
            assert_eq!(popped, pushed.concat());
        });
    }
}
