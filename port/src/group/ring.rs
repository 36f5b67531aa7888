//! A receive ring that any queue of its port can poll, and the inbox of its own queue.

use core::mem;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, fence};

use barewire_dma::{Burst, Cache, Exhausted, Frame, Lease};
use barewire_hal_core::Interrupt;
use barewire_queues::{Mpmc, Slot};
use spin::Mutex;

use crate::{Drops, Fault, RxQueue};

pub(crate) struct SharedRing<'m> {
    /// The data path only ever tries this lock: whoever has it is doing the same work.
    pub(super) ring: Mutex<Held<'m>>,
    /// Rises each time that the queue's own member polls.
    pub(super) polls: AtomicU32,
    /// Frames for the queue's member that others took from a ring.
    pub(super) inbox: Mpmc<'m, Frame<'m>>,
    interrupt: Option<&'m dyn Interrupt>,
    /// The member may be asleep on `interrupt`.
    is_armed: AtomicBool,
}

/// What is behind a ring's lock.
pub(super) struct Held<'m> {
    /// The driver's ring; or, while the application has the queue for raw frames, its proxy.
    rx: Option<&'m mut dyn RxQueue<'m>>,
    pub is_shared: bool,
    /// What the ring gave to whoever polled it. It is final.
    pub fault: Option<Fault>,
}

impl<'m> Held<'m> {
    /// Exchanges what is held with `rx`.
    pub fn swap(&mut self, rx: &mut &'m mut dyn RxQueue<'m>) {
        self.rx.iter_mut().for_each(|held| mem::swap(held, rx));
    }
}

impl<'m> SharedRing<'m> {
    /// Takes the ring in `rx`, and leaves a proxy for it there.
    pub(super) fn take_over(
        lease: &Lease<'m>,
        rx: &mut &'m mut dyn RxQueue<'m>,
        inbox: usize,
    ) -> Result<&'m Self, Exhausted> {
        let shared = &*lease.place(Self {
            ring: Mutex::new(Held { rx: None, is_shared: false, fault: None }),
            polls: AtomicU32::new(0),
            inbox: Mpmc::new(lease.table(inbox, |_| Slot::default())?),
            interrupt: rx.interrupt(),
            is_armed: AtomicBool::new(false),
        })?;
        shared.ring.lock().rx = Some(lease.place(Proxy(shared))?);
        shared.set_shared(rx, true);
        Ok(shared)
    }

    /// Lets other queues poll the ring, or gives it to its own queue alone. `rx` is where that queue
    /// keeps the ring or its proxy.
    pub fn set_shared(&self, rx: &mut &'m mut dyn RxQueue<'m>, is_shared: bool) {
        let mut held = self.ring.lock();
        if mem::replace(&mut held.is_shared, is_shared) != is_shared {
            held.swap(rx);
        }
    }

    /// Wakes the member, if it is asleep. This follows a push to its inbox.
    pub(super) fn wake(&self) {
        // With the fence in `Proxy::arm`: either the member sees the frame, or this sees it armed.
        fence(SeqCst);
        if self.is_armed.load(Relaxed)
            && self.is_armed.swap(false, Relaxed)
            && let Some(interrupt) = self.interrupt
        {
            interrupt.raise();
        }
    }

    pub(super) fn empty_inbox(&self) {
        // Bounded, in case another member is still pushing.
        (0..self.inbox.capacity()).map_while(|_| self.inbox.pop()).for_each(drop);
    }
}

impl Drop for SharedRing<'_> {
    fn drop(&mut self) {
        self.empty_inbox();
    }
}

/// Stands for a shared ring in its own queue, for sleeping, stocking and resetting. Frames come
/// through [`Member::receive`](super::Member::receive) instead.
struct Proxy<'m>(&'m SharedRing<'m>);

impl<'m> RxQueue<'m> for Proxy<'m> {
    fn receive(&mut self, _: &mut Burst<'m>, _: &mut Drops) -> Result<(), Fault> {
        Ok(())
    }

    unsafe fn refill(&mut self, cache: &mut Cache<'m>) -> bool {
        // SAFETY: the caller's promise.
        self.0.ring.lock().rx.as_mut().is_none_or(|rx| unsafe { rx.refill(cache) })
    }

    fn interrupt(&self) -> Option<&'m dyn Interrupt> {
        self.0.interrupt
    }

    fn arm(&mut self) -> bool {
        let has_frames = self.0.ring.try_lock().and_then(|mut held| Some(held.rx.as_mut()?.arm()));
        self.0.is_armed.store(true, Relaxed);
        fence(SeqCst);
        has_frames != Some(false) || !self.0.inbox.is_empty()
    }

    fn disarm(&mut self) {
        self.0.is_armed.store(false, Relaxed);
        // If another queue has the ring just now, it interrupts for nothing until the next sleep.
        if let Some(mut held) = self.0.ring.try_lock() {
            held.rx.iter_mut().for_each(|rx| rx.disarm());
        }
    }

    unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        // SAFETY: the caller's promise.
        self.0.ring.lock().rx.iter_mut().for_each(|rx| unsafe { rx.reset(cache) });
    }
}
