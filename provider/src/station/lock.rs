//! A mutex that costs its busiest thread no atomic instruction.
//!
//! A locked instruction waits for earlier stores to drain, and on shared memory those are cache
//! misses. So one thread becomes the *favourite*, and while the *gate* is open it enters by setting a
//! flag and then reading the gate. Any other takes a real mutex, shuts the gate, and has the kernel
//! put a barrier in every thread of the process. After that either it sees the favourite's flag, or
//! the favourite sees the gate shut.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

/// How many turns in a row open the gate. They repay the barrier that will shut it.
const STREAK: u32 = 256;

pub struct Lock<T> {
    /// Set once, so that `is_inside` only ever has one writer.
    favourite: AtomicUsize,
    is_inside: AtomicBool,
    /// Changed only by the holder of `turn`.
    is_open: AtomicBool,
    turn: Mutex<Streak>,
    value: UnsafeCell<T>,
}

// SAFETY: one guard exists at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

/// The last thread to take the mutex, and how many times it has.
#[derive(Default)]
struct Streak {
    thread: usize,
    turns: u32,
    /// Whether the kernel offers the barrier, once it has been asked.
    has_barrier: Option<bool>,
}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    /// None for the favourite, if it came through the gate.
    turn: Option<MutexGuard<'a, Streak>>,
}

/// A number that no other living thread has. It is never 0.
#[inline(always)]
fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the thread pointer at this place, which never changes.
    unsafe {
        let pointer;
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
        pointer
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: it cannot fail.
    unsafe {
        libc::pthread_self() as usize
    }
}

/// Takes a mutex. A panic under it has already been reported, as an error number.
pub fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        let (favourite, is_inside, is_open, turn) = Default::default();
        Self { favourite, is_inside, is_open, turn, value: UnsafeCell::new(value) }
    }

    /// Goes through the gate, if this is the favourite and that is open.
    ///
    /// # Safety
    ///
    /// The thread holds no guard of this lock.
    #[inline(always)]
    pub unsafe fn slip_in(&self) -> Option<Guard<'_, T>> {
        if self.favourite.load(Relaxed) != this_thread() {
            return None;
        }
        self.is_inside.store(true, Relaxed);
        compiler_fence(SeqCst);
        let guard = Guard { lock: self, turn: None };
        self.is_open.load(Acquire).then_some(guard)
    }

    /// Takes the mutex. A thread that keeps doing so gets the gate opened.
    pub fn queue(&self) -> Guard<'_, T> {
        let (mut turn, thread) = (self.shut(), this_thread());
        turn.turns = if turn.thread == thread { turn.turns.saturating_add(1) } else { 0 };
        turn.thread = thread;
        let register = || membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        if turn.turns >= STREAK
            && [0, thread].contains(&self.favourite.load(Relaxed))
            && *turn.has_barrier.get_or_insert_with(register)
        {
            self.favourite.store(thread, Relaxed);
            // Only this thread can use the gate, so it may open before the mutex is released.
            self.is_open.store(true, Relaxed);
        }
        Guard { lock: self, turn: Some(turn) }
    }

    /// Takes the mutex, leaves the gate shut, and breaks no streak.
    pub fn visit(&self) -> Guard<'_, T> {
        Guard { lock: self, turn: Some(self.shut()) }
    }

    fn shut(&self) -> MutexGuard<'_, Streak> {
        let turn = hold(&self.turn);
        if self.is_open.load(Relaxed) {
            self.is_open.store(false, SeqCst);
            while membarrier(MembarrierCommand::PrivateExpedited).is_err() {
                // Once it is registered, only a lack of memory makes it fail.
                thread::yield_now();
            }
            let mut spins = 0..1000;
            while self.is_inside.load(Acquire) {
                match spins.next() {
                    Some(_) => std::hint::spin_loop(),
                    None => thread::sleep(Duration::from_micros(50)),
                }
            }
        }
        turn
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard, and it is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.turn.is_none() {
            self.lock.is_inside.store(false, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn no_update_is_lost_while_visitors_keep_shutting_the_gate() {
        let (lock, visits) = (Lock::new(0), 2000);
        let add = |mut guard: Guard<'_, u64>| *guard = black_box(*guard) + 1;
        let (mut entries, mut slips) = (0, 0);
        thread::scope(|scope| {
            let visitor = scope.spawn(|| {
                for _ in 0..visits {
                    add(lock.visit());
                    thread::sleep(Duration::from_micros(1));
                }
            });
            while !visitor.is_finished() || entries < 2 * u64::from(STREAK) {
                // SAFETY: `add` has dropped the last guard.
                add(unsafe { lock.slip_in() }
                    .inspect(|_| slips += 1)
                    .unwrap_or_else(|| lock.queue()));
                entries += 1;
            }
        });
        assert_eq!(*lock.visit(), entries + visits);
        assert_eq!(slips > 0, hold(&lock.turn).has_barrier == Some(true));
    }
}
