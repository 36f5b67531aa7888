//! One of a socket's four rings. Each has a single producer and a single consumer, of which the
//! kernel is one.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::net::xdp::{XdpRingFlags, XdpRingOffset};

/// An entry of the receive and transmit rings. Those of the other two are bare addresses.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Descriptor {
    pub address: u64,
    pub len: u32,
    pub options: u32,
}

impl Descriptor {
    /// In `options`: the frame goes on in the next descriptor.
    pub const CONTINUED: u32 = 1;
}

/// Which end of a ring is ours.
pub(super) enum End {
    Producer,
    Consumer,
}

pub(super) struct Ring<T> {
    ours: NonNull<AtomicU32>,
    kernels: NonNull<AtomicU32>,
    flags: NonNull<AtomicU32>,
    entries: NonNull<T>,
    mask: u32,
    /// Our position, of which `ours` is only a copy for the kernel.
    position: u32,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl<T> Send for Ring<T> {}

impl<T: Copy> Ring<T> {
    /// # Safety
    ///
    /// `map` must be a fresh ring of `size` entries, a power of two, laid out as `layout` says. It
    /// must be mapped whenever a method is called. Any bits must be a valid `T`.
    pub unsafe fn new(map: NonNull<u8>, layout: XdpRingOffset, size: u16, end: End) -> Self {
        // SAFETY: the caller's promise.
        let at = |offset: u64| unsafe { map.add(offset as usize) };
        let (ours, kernels) = match end {
            End::Producer => (layout.producer, layout.consumer),
            End::Consumer => (layout.consumer, layout.producer),
        };
        Self {
            ours: at(ours).cast(),
            kernels: at(kernels).cast(),
            // Only kernels that are too old to bind the socket have no flags.
            flags: at(layout.flags.unwrap_or(kernels)).cast(),
            entries: at(layout.desc).cast(),
            mask: u32::from(size) - 1,
            position: 0,
        }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.mask as usize + 1
    }

    /// For a consumer: how many entries the kernel says that it has added.
    #[inline(always)]
    pub fn waiting(&self) -> usize {
        self.word(self.kernels).load(Ordering::Acquire).wrapping_sub(self.position) as usize
    }

    /// For a consumer: a copy of the oldest entry.
    #[inline(always)]
    pub fn peek(&self) -> T {
        // SAFETY: the entry is in the ring, and any bits are valid.
        unsafe { self.entry().read_volatile() }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.position = self.position.wrapping_add(1);
    }

    /// For a producer, who must know that there is room.
    #[inline(always)]
    pub fn push(&mut self, entry: T) {
        // SAFETY: the entry is in the ring.
        unsafe { self.entry().write_volatile(entry) };
        self.advance();
    }

    /// For a producer: whether the kernel has taken every entry.
    #[inline(always)]
    pub fn is_drained(&self) -> bool {
        self.waiting() == 0
    }

    /// For a producer: whether the kernel has stopped looking at the ring.
    #[inline(always)]
    pub fn needs_wakeup(&self) -> bool {
        self.word(self.flags).load(Ordering::Relaxed) & XdpRingFlags::XDP_RING_NEED_WAKEUP.bits()
            != 0
    }

    /// Tells the kernel of the entries that were pushed or passed.
    #[inline(always)]
    pub fn publish(&self) {
        self.word(self.ours).store(self.position, Ordering::Release);
    }

    #[inline(always)]
    fn entry(&self) -> NonNull<T> {
        // SAFETY: the masked position is in the ring.
        unsafe { self.entries.add((self.position & self.mask) as usize) }
    }

    #[inline(always)]
    fn word(&self, word: NonNull<AtomicU32>) -> &AtomicU32 {
        // SAFETY: it is one of the ring's own words, which are mapped.
        unsafe { word.as_ref() }
    }
}
