//! The endpoints that are open in this process, and the threads that poll them.
//!
//! A thread that waits for a peer to take something must know if that peer is waiting for the thread.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::vec::Vec;

use barewire_hal_linux::{is_thread_alive, thread_id};

use super::{Address, Endpoint};

static WORKERS: Mutex<Vec<Weak<Entry>>> = Mutex::new(Vec::new());

/// How many of the endpoints that it closed by dropping their workers a thread remembers.
const REMEMBERED: usize = 1024;

std::thread_local! {
    /// The kernel's number for this thread, or 0 until it is needed.
    static THREAD: Cell<u32> = const { Cell::new(0) };
    static DROPPED: RefCell<VecDeque<Address>> = const { RefCell::new(VecDeque::new()) };
}

struct Entry {
    /// The thread that last polled the worker.
    thread: AtomicU32,
    /// The address of each endpoint, by its index.
    addresses: Mutex<Vec<Option<Address>>>,
}

/// Lists a worker for as long as it lasts.
pub(super) struct Presence(Arc<Entry>);

impl Presence {
    pub fn new(endpoints: usize) -> Self {
        // A forked child starts with its parent's number.
        THREAD.set(0);
        let addresses = Vec::with_capacity(endpoints).into();
        let entry = Arc::new(Entry { thread: this_thread().into(), addresses });
        let mut workers = lock(&WORKERS);
        if workers.len() == workers.capacity() {
            workers.retain(|it| it.strong_count() > 0);
        }
        workers.push(Arc::downgrade(&entry));
        Self(entry)
    }

    #[inline(always)]
    pub fn note_thread(&self) {
        self.0.thread.store(this_thread(), Relaxed);
    }

    /// Notes that `endpoint` has opened at `address`, or has closed.
    pub fn set(&self, endpoint: Endpoint, address: Option<Address>) {
        let (mut addresses, index) = (lock(&self.0.addresses), endpoint.index() as usize);
        let len = addresses.len().max(index + 1);
        addresses.resize(len, None);
        addresses[index] = address;
    }

    /// Notes that this thread is dropping the worker. A NIC does not tell callers that it has gone.
    pub fn note_drop(&self) {
        let _ = DROPPED.try_with(|dropped| {
            let mut dropped = dropped.borrow_mut();
            dropped.extend(lock(&self.0.addresses).iter().flatten());
            let excess = dropped.len().saturating_sub(REMEMBERED);
            dropped.drain(..excess);
        });
    }
}

/// Whether this thread has lately dropped a worker that had `address` open.
pub(super) fn was_dropped_here(address: Address) -> bool {
    DROPPED.try_with(|dropped| dropped.borrow().contains(&address)) == Ok(true)
}

/// If a worker of this process has `address` open, whether no other thread can be polling it:
/// the last to do so was this one, or has ended.
pub(super) fn is_polled_here(address: Address) -> Option<bool> {
    // An endpoint that is on every interface is listed under one of them.
    let is_it = |it: &Address| {
        *it == address || (it.service() == address.service() && address.ip().is_loopback())
    };
    let workers = lock(&WORKERS);
    let mut entries = workers.iter().filter_map(Weak::upgrade);
    let entry = entries.find(|it| lock(&it.addresses).iter().flatten().any(is_it))?;
    let poller = entry.thread.load(Relaxed);
    Some(poller == this_thread() || !is_thread_alive(poller))
}

#[inline(always)]
fn this_thread() -> u32 {
    if THREAD.get() == 0 {
        THREAD.set(thread_id());
    }
    THREAD.get()
}

/// No panic leaves what these locks hold half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
