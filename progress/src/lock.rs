//! A biased lock: a mutex that costs its busiest thread no atomic instruction.
//!
//! A locked instruction waits for earlier stores to drain, and on shared memory those are cache misses.
//! So a thread that takes the mutex many times in a row gets the *bias*. It then enters by setting a flag
//! of its own, and checking that it still has the bias. Any other thread takes the mutex, revokes the
//! bias, and has the kernel put a barrier in every thread of the process. After that, either the revoker
//! sees the flag or the flag's thread sees the revocation.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use self::system::{AtomicBool, AtomicUsize, Mutex, MutexGuard, STREAK};

/// One more than the number of threads that can ever have the bias of one lock.
const SEATS: usize = 32;
/// The seat that no thread has.
const NOBODY: usize = 0;

/// A thread's flag. A thread keeps its seat for good, since it may be about to write there at any time.
#[derive(Default)]
struct Seat {
    thread: AtomicUsize,
    is_inside: AtomicBool,
}

pub struct BiasedLock<T> {
    /// The seat that has the bias. Only the holder of the mutex changes it.
    bias: AtomicUsize,
    seats: [Seat; SEATS],
    /// The thread that holds the mutex, or 0.
    holder: AtomicUsize,
    mutex: Mutex<Turns>,
    value: UnsafeCell<T>,
}

// SAFETY: one guard exists at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

#[derive(Default)]
struct Turns {
    /// The last thread to take the mutex, and how many times in a row it has.
    thread: usize,
    streak: u32,
    /// The seat whose thread may not have seen yet that it has lost the bias.
    revoked: usize,
    /// Whether the kernel offers the barrier, once it has been asked.
    has_barrier: Option<bool>,
}

pub struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    /// The flag that is set, if the thread has the bias.
    seat: Option<&'a Seat>,
    /// Its drop is out of line, which keeps the guard of a thread that has the bias in registers.
    turns: ManuallyDrop<Option<MutexGuard<'a, Turns>>>,
    /// It may be shared between threads only if the value may.
    value: PhantomData<&'a mut T>,
}

impl<T> BiasedLock<T> {
    pub fn new(value: T) -> Self {
        let (bias, seats, holder, mutex) = Default::default();
        Self { bias, seats, holder, mutex, value: UnsafeCell::new(value) }
    }

    /// Takes the lock if this thread has the bias, and does not hold the lock.
    #[inline(always)]
    pub fn enter(&self) -> Option<Guard<'_, T>> {
        let bias = self.bias.load(Relaxed);
        let seat = &self.seats[bias % SEATS];
        if seat.thread.load(Relaxed) != system::this_thread() || seat.is_inside.load(Relaxed) {
            return None;
        }
        seat.is_inside.store(true, Relaxed);
        system::light_barrier();
        let guard = Guard {
            lock: self,
            seat: Some(seat),
            turns: ManuallyDrop::new(None),
            value: PhantomData,
        };
        (self.bias.load(Acquire) == bias).then_some(guard)
    }

    /// Takes the mutex. A thread that keeps doing so gets the bias.
    ///
    /// # Panics
    ///
    /// As [`visit`](Self::visit) does.
    pub fn lock(&self) -> Guard<'_, T> {
        let (mut guard, thread) = (self.visit(), system::this_thread());
        let turns = guard.turns.as_mut().expect("a visit takes the mutex");
        turns.streak = if turns.thread == thread { turns.streak.saturating_add(1) } else { 1 };
        turns.thread = thread;
        let is_free =
            |&index: &usize| [0, thread].contains(&self.seats[index].thread.load(Relaxed));
        if turns.streak >= STREAK
            && *turns.has_barrier.get_or_insert_with(system::register)
            && let Some(index) = (NOBODY + 1..SEATS).find(is_free)
        {
            let seat = guard.seat.insert(&self.seats[index]);
            seat.thread.store(thread, Relaxed);
            seat.is_inside.store(true, Relaxed);
            self.bias.store(index, Relaxed);
        }
        guard
    }

    /// Takes the mutex, leaves nobody with the bias, and breaks no streak.
    ///
    /// # Panics
    ///
    /// If this thread holds the lock, or the kernel has stopped giving the barrier and the thread that had
    /// the bias has not called since. Neither harms the lock.
    pub fn visit(&self) -> Guard<'_, T> {
        let thread = system::this_thread();
        let is_own = |seat: &Seat| seat.thread.load(Relaxed) == thread;
        let mut taken =
            self.seats[NOBODY + 1..].iter().take_while(|it| it.thread.load(Relaxed) != 0);
        let is_held = self.holder.load(Relaxed) == thread
            || taken.any(|seat| is_own(seat) && seat.is_inside.load(Relaxed));
        assert!(!is_held, "the worker's lock was taken again by the thread that holds it");

        // Whoever panicked under the lock has reported that.
        let mut turns = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        if self.bias.load(Relaxed) != NOBODY {
            turns.revoked = self.bias.load(Relaxed);
            self.bias.store(NOBODY, Relaxed);
        }
        if turns.revoked != NOBODY {
            let seat = &self.seats[turns.revoked];
            if !is_own(seat) && !system::heavy_barrier() {
                turns.has_barrier = Some(false);
                panic!("membarrier has begun to fail; allow it in the seccomp filter");
            }
            system::wait_while(|| seat.is_inside.load(Acquire));
            turns.revoked = NOBODY;
        }
        self.holder.store(thread, Relaxed);
        Guard { lock: self, seat: None, turns: ManuallyDrop::new(Some(turns)), value: PhantomData }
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
        if let Some(seat) = self.seat {
            seat.is_inside.store(false, Release);
        }
        if let Some(turns) = self.turns.take() {
            unlock(&self.lock.holder, turns);
        }
    }
}

#[cold]
#[inline(never)]
fn unlock(holder: &AtomicUsize, turns: MutexGuard<'_, Turns>) {
    holder.store(0, Relaxed);
    drop(turns);
}

/// What the lock needs of Linux.
#[cfg(not(loom))]
mod system {
    pub use std::sync::atomic::{AtomicBool, AtomicUsize};
    use std::sync::atomic::{Ordering, compiler_fence};
    pub use std::sync::{Mutex, MutexGuard};
    use std::thread::sleep;
    use std::time::Duration;

    use rustix::io::Errno;
    use rustix::thread::{MembarrierCommand, membarrier};

    /// How many turns in a row earn the bias. They repay the barrier that will revoke it.
    pub const STREAK: u32 = 256;

    /// A number that no other living thread has. It is never 0.
    #[inline(always)]
    pub fn this_thread() -> usize {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the ABI keeps the thread pointer at this place, which never changes.
        unsafe {
            let pointer;
            std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
            pointer
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            thread_local!(static PLACE: u8 = const { 0 });
            PLACE.with(|it| std::ptr::from_ref(it).addr())
        }
    }

    pub fn register() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
    }

    #[inline(always)]
    pub fn light_barrier() {
        compiler_fence(Ordering::SeqCst);
    }

    /// Makes every other thread's light barriers full ones. Says whether it did.
    pub fn heavy_barrier() -> bool {
        for _ in 0..1000 {
            match membarrier(MembarrierCommand::PrivateExpedited) {
                Err(Errno::NOMEM) => sleep(Duration::from_millis(1)),
                outcome => return outcome.is_ok(),
            }
        }
        false
    }

    pub fn wait_while(holds: impl Fn() -> bool) {
        let mut spins = 0..1000;
        while holds() {
            spins
                .next()
                .map_or_else(|| sleep(Duration::from_micros(50)), |_| std::hint::spin_loop());
        }
    }
}

/// loom's model of the same, in which a light barrier and a heavy one are two fences.
#[cfg(loom)]
mod system {
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
    use loom::sync::atomic::{Ordering, fence};
    pub use loom::sync::{Mutex, MutexGuard};

    pub const STREAK: u32 = 1;

    pub fn this_thread() -> usize {
        static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(1);
        loom::thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed));
        NUMBER.with(|it| *it)
    }

    pub fn register() -> bool {
        true
    }

    pub fn light_barrier() {
        fence(Ordering::SeqCst);
    }

    pub fn heavy_barrier() -> bool {
        fence(Ordering::SeqCst);
        true
    }

    pub fn wait_while(holds: impl Fn() -> bool) {
        while holds() {
            loom::thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take<T>(lock: &BiasedLock<T>) -> Guard<'_, T> {
        lock.enter().unwrap_or_else(|| lock.lock())
    }

    /// loom fails a run in which two accesses to the cell are not ordered.
    #[cfg(loom)]
    #[test]
    fn loom_the_bias_passes_between_two_threads_and_never_lets_both_in() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let lock = loom::sync::Arc::new(BiasedLock::new(loom::cell::Cell::new(0)));
            let add_twice = |lock: &BiasedLock<loom::cell::Cell<u32>>| {
                for _ in 0..2 {
                    let count = take(lock);
                    count.set(count.get() + 1);
                }
            };
            drop(lock.lock());
            let theirs = lock.clone();
            let other = loom::thread::spawn(move || add_twice(&theirs));
            add_twice(&lock);
            other.join().unwrap();
            assert_eq!(lock.visit().get(), 4);
        });
    }

    #[cfg(not(loom))]
    #[test]
    fn no_update_is_lost_while_visitors_keep_revoking_the_bias() {
        let (lock, visits, mut entries) = (BiasedLock::new(0), 2000, 0);
        let add = |mut guard: Guard<'_, u64>| *guard = std::hint::black_box(*guard) + 1;
        std::thread::scope(|scope| {
            let visitor = scope.spawn(|| {
                for _ in 0..visits {
                    add(lock.visit());
                    std::thread::sleep(std::time::Duration::from_micros(1));
                }
            });
            while !visitor.is_finished() {
                add(take(&lock));
                entries += 1;
            }
        });
        assert_eq!(*lock.visit(), entries + visits);
    }

    #[cfg(not(loom))]
    #[test]
    fn the_bias_follows_the_busiest_thread() {
        let lock = BiasedLock::new(());
        let earn = || {
            (0..STREAK).for_each(|_| drop(take(&lock)));
            lock.enter().is_some()
        };
        let other = || std::thread::scope(|scope| scope.spawn(earn).join().unwrap());
        assert_eq!([earn(), other(), earn()], [system::register(); 3]);
    }

    #[cfg(not(loom))]
    #[test]
    fn a_thread_that_holds_the_lock_cannot_take_it_again_however_it_came_in() {
        let lock = BiasedLock::new(());
        for _ in 0..2 * STREAK {
            let _held = take(&lock);
            let again = std::panic::AssertUnwindSafe(|| drop(take(&lock)));
            assert!(std::panic::catch_unwind(again).is_err());
        }
    }
}
