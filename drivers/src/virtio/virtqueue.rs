//! A ring of single-descriptor buffers, in either format.
//!
//! Nearly every device finishes buffers in order, whether it promises to or not. While it does, each
//! buffer's id is its slot, and whole runs move in tight loops. The first buffer out of order puts
//! the ring on a general path, one buffer at a time, until it is reset.

use core::ops::RangeInclusive;

use barewire_dma::{Burst, Cache, Frame, Lease, Pool, Posted, Shadow};
use barewire_firmware_if::virtio::WRITE;
use barewire_firmware_if::virtio::net::HEADER_LEN;
use barewire_hal_core::{Iova, barrier};
use barewire_queues::{Cursor, Doorbell};

use super::Transport;
use super::format::{Descriptor, Format, Used};
use super::negotiate::Plan;
use crate::{Fault, SetupError};

pub(super) struct Virtqueue<'m, F> {
    pub format: F,
    pub cursor: Cursor,
    /// The buffer behind each id.
    pub shadow: Shadow<'m>,
    /// The id to use at each position. A device may finish buffers in any order, so the id that
    /// comes back at a position goes out there on the next lap.
    ids: &'m mut [u16],
    /// Whether ids and slots have parted.
    shuffled: bool,
    doorbell: Doorbell<'m, u16>,
    index: u16,
}

/// Where the header is, of a frame at `data`.
#[inline(always)]
fn header_of(data: Iova) -> Iova {
    Iova(data.0.wrapping_sub(HEADER_LEN as u64))
}

impl<'m, F: Format<'m>> Virtqueue<'m, F> {
    /// Makes an empty ring, and gives it to the device.
    pub fn new(
        transport: &mut impl Transport<'m>,
        lease: &Lease<'m>,
        plan: &Plan,
        index: u16,
    ) -> Result<Self, SetupError> {
        let format = F::new(lease, plan.ring, plan.event_index())?;
        Ok(Self {
            cursor: Cursor::new(plan.ring),
            shadow: Shadow::new(lease, plan.ring.into())?,
            ids: lease.table(plan.ring.into(), |id| id as u16)?,
            shuffled: false,
            doorbell: transport.add_ring(index, &format.areas())?,
            format,
            index,
        })
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.ids.len()
    }

    #[inline(always)]
    pub fn slot(&self, position: usize) -> usize {
        position & (self.size() - 1)
    }

    /// Offers up to `count` empty buffers of `len` bytes, header included, for which there is room.
    ///
    /// # Safety
    ///
    /// The cache must be of the shadow's pool.
    #[inline(always)]
    pub unsafe fn lend(&mut self, mut count: usize, len: usize, cache: &mut Cache<'m>) {
        let first = self.cursor.head();
        while count > 0 && !self.shuffled {
            let head = self.cursor.head();
            // SAFETY: the caller's promise.
            let buffers = unsafe { self.shadow.lend_run(head, count, cache) };
            let lent = buffers.len();
            self.format.offer_run(head, WRITE, buffers.map(|data| (header_of(data), len)));
            self.cursor.post(lent);
            count = if lent == 0 { 0 } else { count - lent };
        }
        if self.shuffled {
            for buffer in cache.take(count) {
                // SAFETY: the caller's promise.
                self.offer(WRITE, len, |shadow, id| unsafe { shadow.lend(id, buffer) });
            }
        }
        self.notify(first);
    }

    /// Offers frames, each with the header before it, for as long as there is room.
    ///
    /// # Safety
    ///
    /// The frames must be of the shadow's pool.
    #[inline(always)]
    pub unsafe fn post(&mut self, burst: &mut Burst<'m>) {
        let first = self.cursor.head();
        while !burst.is_empty() && self.cursor.room() > 0 && !self.shuffled {
            let (head, format) = (self.cursor.head(), &self.format);
            let describe = |frames: Posted<'_, 'm>| {
                let spans = frames.spans().map(|(data, len)| (header_of(data), HEADER_LEN + len));
                format.offer_run(head, 0, spans);
            };
            // SAFETY: the caller's promise.
            self.cursor
                .post(unsafe { self.shadow.post_run(head, self.cursor.room(), burst, describe) });
        }
        if self.shuffled {
            for frame in burst.take_front(self.cursor.room()) {
                // SAFETY: the caller's promise.
                self.offer(0, HEADER_LEN + frame.len(), |shadow, id| unsafe {
                    shadow.post(id, frame)
                });
            }
        }
        self.notify(first);
    }

    /// Offers one buffer, which `record` puts in the shadow under its id.
    #[inline(never)]
    fn offer(
        &mut self,
        flags: u16,
        len: usize,
        record: impl FnOnce(&mut Shadow<'m>, usize) -> Iova,
    ) {
        let id = self.ids[self.slot(self.cursor.head())];
        let address = header_of(record(&mut self.shadow, id.into()));
        self.format.offer(self.cursor.head(), Descriptor { address, len: len as u32, id, flags });
        self.cursor.post(1);
    }

    /// Rings once for everything offered since `first`, if the device wants that.
    #[inline(always)]
    fn notify(&self, first: usize) {
        let end = self.cursor.head();
        if end != first {
            // The device asks for doorbells and then looks at the ring; this is the mirror image.
            barrier::write_then_read();
            if self.format.wants_doorbell(first, end) {
                self.ring();
            }
        }
    }

    #[inline(always)]
    pub fn ring(&self) {
        self.doorbell.ring(self.index);
    }

    /// Takes a run of finished buffers whose frames have good lengths, and says how many.
    ///
    /// # Safety
    ///
    /// The pool's frames must hold the longest good length.
    #[inline(always)]
    pub unsafe fn take_run(
        &mut self,
        burst: &mut Burst<'m>,
        good: RangeInclusive<usize>,
    ) -> Result<usize, Fault> {
        let (tail, most) = (self.cursor.tail(), self.run_limit()?);
        let (shortest, spread) = (*good.start(), (good.end() - good.start()) as u64);
        let lengths = self.format.lengths(tail, most).map(|written| {
            let excess = written.wrapping_sub((HEADER_LEN + shortest) as u64);
            (excess <= spread).then(|| shortest + excess as usize)
        });
        // SAFETY: only a finished entry has a good length, and the caller says that those fit.
        let taken = unsafe { self.shadow.take_run(tail, burst, lengths) };
        barrier::after_status();
        self.cursor.retire(taken);
        Ok(taken)
    }

    /// How many buffers are finished in a run, each with an entry of its own.
    #[inline(always)]
    pub fn finished_run(&self) -> Result<usize, Fault> {
        let lengths = self.format.lengths(self.cursor.tail(), self.run_limit()?);
        let count = lengths.take_while(|&written| written <= u32::MAX.into()).count();
        barrier::after_status();
        Ok(count)
    }

    #[inline(always)]
    fn run_limit(&self) -> Result<usize, Fault> {
        if self.shuffled { Ok(0) } else { self.format.most_finished(&self.cursor) }
    }

    /// The oldest entry, if it is finished.
    #[inline(always)]
    pub fn oldest(&self) -> Result<Option<Used>, Fault> {
        let any = self.format.most_finished(&self.cursor)? > 0;
        Ok(if any { self.format.used(self.cursor.tail()) } else { None })
    }

    /// Takes the buffer of the [`oldest`](Self::oldest) entry, as a frame of `len` bytes.
    pub fn claim(&mut self, used: Used, len: usize) -> Result<Frame<'m>, Fault> {
        let id = Some(used.id as usize).filter(|&id| id < self.size());
        // SAFETY: the device has said that it is done with this buffer.
        let frame = id.and_then(|id| unsafe { self.shadow.take(id, Pool::HEADROOM, len) });
        let frame = frame.ok_or(Fault::BadId(used.id))?;
        let slot = self.slot(self.cursor.tail());
        self.ids[slot] = used.id as u16;
        self.shuffled |= id != Some(slot);
        self.cursor.retire(1);
        Ok(frame)
    }

    /// # Safety
    ///
    /// As for [`RxQueue::reset`](crate::RxQueue::reset).
    pub unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        // SAFETY: the caller's promise.
        unsafe { self.shadow.release_all(cache) };
        self.ids.iter_mut().enumerate().for_each(|(position, id)| *id = position as u16);
        self.shuffled = false;
        self.cursor.rewind();
        self.format.clear();
    }
}
