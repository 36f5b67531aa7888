//! Receiving: empty buffers go out on the fill ring, and frames come back on the receive ring.

use std::time::{Duration, Instant};

use barewire_dma::{Burst, Cache, Frame};
use barewire_hal_core::{Interrupt, barrier};
use barewire_port::{DropReason, Drops, Fault, RxQueue};
use barewire_wire::checksum::segment as offload;
use barewire_wire::ethernet::{HEADER_LEN, longest_frame};

use super::bell::Bell;
use super::posted::Posted;
use super::ring::{Descriptor, Ring};

/// Buffers go back in batches, so that the kernel's copy of the producer's line is seldom stale.
const BATCH: usize = 32;
/// In copy mode the kernel publishes each frame by itself, and each look at the ring takes a cache
/// line from under it. So a ring that was just emptied is left alone for this long.
const REST: Duration = Duration::from_micros(2);

/// No more buffers are out than a ring holds, so neither ring can overflow.
pub(super) struct Rx<'m> {
    fill: Ring<u64>,
    frames: Ring<Descriptor>,
    posted: Posted<'m>,
    bell: &'m Bell,
    longest: usize,
    /// How many buffers go back at a time: a power of two.
    batch: usize,
    /// The sender may be a kernel that left its checksums to a NIC that is not there.
    open_checksums: bool,
    emptied_at: Option<Instant>,
    /// A frame whose later pieces are copied into its first buffer as they come.
    partial: Option<Result<Frame<'m>, DropReason>>,
}

impl<'m> Rx<'m> {
    pub fn new(
        fill: Ring<u64>,
        frames: Ring<Descriptor>,
        posted: Posted<'m>,
        bell: &'m Bell,
        mtu: u16,
        open_checksums: bool,
    ) -> Self {
        let longest = longest_frame(mtu);
        let batch = BATCH.min(1 << (posted.capacity() / 2).max(1).ilog2());
        Self {
            fill,
            frames,
            posted,
            bell,
            longest,
            batch,
            open_checksums,
            emptied_at: None,
            partial: None,
        }
    }

    /// A driver that ran out of buffers waits to be told. If it says so late, the next call sees it.
    #[inline(always)]
    fn wake_driver(&self) {
        if self.fill.needs_wakeup() {
            self.bell.wake_driver();
        }
    }

    #[inline(always)]
    fn claim(&mut self, entry: Descriptor) -> Result<Frame<'m>, Fault> {
        // SAFETY: the entry is from the receive ring.
        let frame = unsafe { self.posted.take(entry.address, entry.len) }?;
        self.frames.advance();
        Ok(frame)
    }

    /// Takes up to `count` entries while they are whole frames of a good length.
    #[inline(always)]
    fn take_plain(&mut self, burst: &mut Burst<'m>, count: usize) -> usize {
        let lengths = HEADER_LEN..=self.longest;
        burst.fill_with(count, || {
            let entry = self.frames.peek();
            let plain = entry.options == 0 && lengths.contains(&(entry.len as usize));
            plain.then(|| self.claim(entry).ok())?
        })
    }

    /// Takes up to `count` entries of any kind.
    #[inline(never)]
    fn take_any(
        &mut self,
        burst: &mut Burst<'m>,
        count: usize,
        drops: &mut Drops,
    ) -> Result<(), Fault> {
        for _ in 0..count {
            if burst.room() == 0 {
                break;
            }
            let entry = self.frames.peek();
            let piece = self.claim(entry)?;
            let frame = match self.partial.take() {
                Some(front) => front.and_then(|mut front| {
                    front.extend_from_slice(&piece).map(|()| front).or(Err(DropReason::Oversize))
                }),
                None => Ok(piece),
            };
            match frame {
                _ if entry.options & Descriptor::CONTINUED != 0 => self.partial = Some(frame),
                Ok(frame) if frame.len() < HEADER_LEN => drops.add(DropReason::Runt, 1),
                Ok(frame) if frame.len() > self.longest => drops.add(DropReason::Oversize, 1),
                // There was room, so nothing comes back.
                Ok(frame) => _ = burst.push(frame),
                Err(reason) => drops.add(reason, 1),
            }
        }
        Ok(())
    }
}

/// Finishes a checksum that holds just the pseudo-header's sum, as Linux leaves it for a NIC. AF_XDP
/// does not say which frames those are, but a finished checksum with that value comes out the same.
#[inline]
fn finish_checksum(frame: &mut [u8]) {
    let Some(segment) = offload::locate(frame) else { return };
    let field = u16::from_be_bytes([frame[segment.field], frame[segment.field + 1]]);
    if field != 0 && field == segment.pseudo_header(frame) {
        offload::finish(&mut frame[..segment.end], segment.start, segment.field);
    }
}

impl<'m> RxQueue<'m> for Rx<'m> {
    fn receive(&mut self, burst: &mut Burst<'m>, drops: &mut Drops) -> Result<(), Fault> {
        self.emptied_at.take_if(|at| at.elapsed() >= REST);
        if self.emptied_at.is_some() {
            return Ok(());
        }
        let (before, waiting) = (burst.len(), self.frames.waiting());
        if waiting == 0 {
            return Ok(());
        } else if waiting > self.posted.count() {
            return Err(Fault::BadCount(waiting as u32));
        }
        let taken = if self.partial.is_none() { self.take_plain(burst, waiting) } else { 0 };
        let odd = taken < waiting && burst.room() > 0;
        let outcome = if odd { self.take_any(burst, waiting - taken, drops) } else { Ok(()) };
        self.frames.publish();
        if taken == waiting && !self.bell.zero_copy {
            self.emptied_at = Some(Instant::now());
        }
        if self.open_checksums {
            burst[before..].iter().for_each(Frame::prefetch);
            burst[before..].iter_mut().for_each(|frame| finish_checksum(frame));
        }
        outcome
    }

    unsafe fn refill(&mut self, cache: &mut Cache<'m>) -> bool {
        let size = self.posted.capacity();
        let (room, batch) = (size - self.posted.count(), self.batch);
        if room >= batch {
            for buffer in cache.take(room & !(batch - 1)) {
                // SAFETY: the caller says that the cache is of the ring's pool.
                self.fill.push(unsafe { self.posted.lend(buffer) });
            }
            self.fill.publish();
        }
        self.wake_driver();
        self.posted.count() >= size / 4 || !cache.is_dry()
    }

    fn interrupt(&self) -> Option<&'m dyn Interrupt> {
        Some(self.bell)
    }

    /// The socket is readable for as long as a frame waits. But a sleep in epoll would not wake a driver
    /// that has stopped for lack of buffers.
    fn arm(&mut self) -> bool {
        barrier::write_then_read();
        self.wake_driver();
        self.emptied_at = None;
        self.frames.waiting() != 0
    }

    fn disarm(&mut self) {}

    unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        self.partial = None;
        // SAFETY: the caller's promise.
        unsafe { self.posted.recall(cache) }
    }
}
