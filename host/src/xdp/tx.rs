//! Transmitting: frames go out on the transmit ring, and their addresses return on the completion ring.

use std::sync::atomic::Ordering;

use barewire_dma::{Burst, Cache, Frame, Pool};
use barewire_hal_core::barrier;
use barewire_port::{Fault, TxQueue};
use rustix::io::Errno;

use super::bell::Bell;
use super::posted::Posted;
use super::ring::{Descriptor, Ring};
use super::socket::{CHUNK, KERNEL_HEADROOM};

/// How many frames the kernel copies in one call.
const KERNEL_BATCH: usize = 32;

pub(super) struct Tx<'m> {
    frames: Ring<Descriptor>,
    completions: Ring<u64>,
    posted: Posted<'m>,
    bell: &'m Bell,
    /// Descriptors that are not yet complete. They never outnumber a ring, so neither can overflow.
    pieces: usize,
}

/// How many chunks a frame touches. The arena starts on a page, so its pointers tell.
#[inline(always)]
fn chunks(frame: &Frame<'_>) -> usize {
    (frame.as_ptr().addr() % CHUNK + frame.len()).div_ceil(CHUNK)
}

/// Moves a frame that was trimmed back towards the start of its buffer. Then only a jumbo frame
/// needs pieces, and its headers are all in the first.
fn slide_to_front(frame: &mut Frame<'_>) {
    let (len, distance) = (frame.len(), frame.headroom().saturating_sub(Pool::HEADROOM));
    let needless = len > CHUNK - KERNEL_HEADROOM && distance < KERNEL_HEADROOM;
    if !needless && frame.grow_front(distance).is_ok() {
        frame.copy_within(distance.., 0);
        // It shrinks, so this cannot fail.
        let _ = frame.set_len(len);
    }
}

impl<'m> Tx<'m> {
    pub fn new(
        frames: Ring<Descriptor>,
        completions: Ring<u64>,
        posted: Posted<'m>,
        bell: &'m Bell,
    ) -> Self {
        Self { frames, completions, posted, bell, pieces: 0 }
    }

    #[inline(always)]
    fn room(&self) -> usize {
        self.frames.size() - self.pieces
    }

    #[inline(always)]
    fn push(&mut self, address: u64, len: usize, options: u32) {
        self.frames.push(Descriptor { address, len: len as u32, options });
        self.pieces += 1;
    }

    /// Posts the frames that fit, with a descriptor for each chunk that one touches.
    ///
    /// # Safety
    ///
    /// As for [`TxQueue::send`].
    #[inline(never)]
    unsafe fn post_in_pieces(&mut self, burst: &mut Burst<'m>) {
        burst.iter_mut().filter(|frame| chunks(frame) > 1).for_each(slide_to_front);
        let left = burst.iter().scan(self.room(), |room, frame| {
            room.checked_sub(chunks(frame)).map(|left| *room = left)
        });
        let count = left.count();
        for frame in burst.take_front(count) {
            let len = frame.len();
            // SAFETY: the caller says that the frames are of the ring's pool.
            let mut at = unsafe { self.posted.post(frame) } as usize;
            let end = at + len;
            while at < end {
                let next = (at + 1).next_multiple_of(CHUNK).min(end);
                self.push(at as u64, next - at, if next < end { Descriptor::CONTINUED } else { 0 });
                at = next;
            }
        }
    }

    /// Has the kernel take what is in the ring, if it would not by itself. What it cannot take now
    /// stays there for the next call.
    fn flush(&mut self) -> Result<(), Fault> {
        let mut batches = self.pieces.div_ceil(KERNEL_BATCH);
        for _ in 0..self.pieces {
            if batches == 0 || !self.frames.needs_wakeup() || self.frames.is_drained() {
                break;
            }
            match (self.bell.ring(), self.bell.zero_copy) {
                (Err(Errno::AGAIN), false) => batches -= 1,
                (Err(Errno::BUSY), false) => {
                    _ = self.bell.tx_dropped.fetch_add(1, Ordering::Relaxed)
                }
                (Err(Errno::NXIO), false) => return Err(Fault::Gone),
                // A driver refuses in many ways while it resets. The control path finds if it is gone.
                (Ok(()) | Err(Errno::NETDOWN | Errno::NOBUFS | Errno::NOMEM | Errno::INTR), _)
                | (Err(_), true) => break,
                (Err(errno), false) => return Err(Fault::Os(errno.raw_os_error())),
            }
        }
        Ok(())
    }

    #[inline]
    fn collect(&mut self, cache: &mut Cache<'m>) -> Result<(), Fault> {
        let waiting = self.completions.waiting();
        if waiting == 0 {
            return Ok(());
        }
        self.pieces = self.pieces.checked_sub(waiting).ok_or(Fault::BadCount(waiting as u32))?;
        for _ in 0..waiting {
            // SAFETY: the address is from the completion ring.
            unsafe { self.posted.complete(self.completions.peek(), cache) }?;
            self.completions.advance();
        }
        self.completions.publish();
        Ok(())
    }
}

impl<'m> TxQueue<'m> for Tx<'m> {
    unsafe fn send(&mut self, burst: &mut Burst<'m>, cache: &mut Cache<'m>) -> Result<(), Fault> {
        if burst.iter().all(|frame| chunks(frame) == 1) {
            for frame in burst.take_front(self.room()) {
                let len = frame.len();
                // SAFETY: the caller says that the frames are of the ring's pool.
                let address = unsafe { self.posted.post(frame) };
                self.push(address, len, 0);
            }
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.post_in_pieces(burst) };
        }
        self.frames.publish();
        // A driver sets its flag and then looks at the ring once more, so one of us sees the other.
        barrier::write_then_read();
        // SAFETY: the caller's promise.
        unsafe { self.reclaim(cache) }
    }

    /// In copy mode most frames are complete once flushed, so the next burst reuses warm buffers.
    unsafe fn reclaim(&mut self, cache: &mut Cache<'m>) -> Result<(), Fault> {
        self.flush()?;
        self.collect(cache)
    }

    fn in_flight(&self) -> usize {
        self.posted.count()
    }

    unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        self.pieces = 0;
        // SAFETY: the caller's promise.
        unsafe { self.posted.recall(cache) }
    }
}
