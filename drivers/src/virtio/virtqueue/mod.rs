//! A ring of single-descriptor buffers, in either format.
//!
//! Nearly every device finishes buffers in order, whether it promises to or not. While it does, each
//! buffer's id is its slot, and whole runs move in tight loops. The first buffer out of order puts
//! the ring on a path that looks each id up, until it is reset.

mod shuffled;

use core::ops::RangeInclusive;

use barewire_dma::{Burst, Cache, Frame, Lease, Pool, Posted, Shadow};
use barewire_firmware_if::virtio::net::HEADER_LEN;
use barewire_firmware_if::virtio::{Features, WRITE};
use barewire_hal_core::{Iova, barrier};
use barewire_port::{Fault, SetupError};
use barewire_queues::{Cursor, Doorbell};

use super::Transport;
use super::format::{Descriptor, Format, Used};
use super::negotiate::Plan;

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
    /// Whether the device has promised that they never will.
    in_order: bool,
    doorbell: Doorbell<'m, u16>,
    index: u16,
}

/// Where the header is, of a frame at `data`.
#[inline(always)]
fn header_of(data: Iova) -> Iova {
    Iova(data.0.wrapping_sub(HEADER_LEN as u64))
}

/// For each of [`Format::entries`] from `slot`: the length written, if it is finished and has its slot
/// for an id, and otherwise something over `u32::MAX`. So a single comparison checks all three.
#[inline(always)]
fn lengths<'m>(
    format: &impl Format<'m>,
    position: usize,
    slot: usize,
    most: usize,
) -> impl ExactSizeIterator<Item = u64> {
    let first = (slot as u64) << 32;
    let entries = format.entries(position, most).enumerate();
    entries.map(move |(index, entry)| entry.wrapping_sub(first + index as u64 * (1 << 32)))
}

/// The length of the frame in a buffer to which so much was `written`, if that is `good`.
#[inline(always)]
fn frame_len(written: u64, good: &RangeInclusive<usize>) -> Option<usize> {
    let excess = written.wrapping_sub((HEADER_LEN + good.start()) as u64);
    (excess <= (good.end() - good.start()) as u64).then(|| good.start() + excess as usize)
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
            in_order: plan.features.contains(Features::IN_ORDER),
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
            // SAFETY: the caller's promise.
            unsafe { self.lend_shuffled(count, len, cache) };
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
            // SAFETY: the caller's promise.
            unsafe { self.post_shuffled(burst) };
        }
        self.notify(first);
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
        if self.shuffled {
            // SAFETY: the caller's promise.
            return unsafe { self.take_shuffled(burst, good) };
        }
        let (tail, most) = (self.cursor.tail(), self.format.most_finished(&self.cursor)?);
        let lengths =
            lengths(&self.format, tail, self.slot(tail), most).map(|it| frame_len(it, &good));
        // SAFETY: only a finished entry has a good length, and the caller says that those fit.
        let taken = unsafe { self.shadow.take_run(tail, burst, lengths) };
        barrier::after_status();
        self.cursor.retire(taken);
        Ok(taken)
    }

    /// Frees a run of finished buffers, and says how many.
    ///
    /// # Safety
    ///
    /// The cache must be of the shadow's pool.
    #[inline(always)]
    pub unsafe fn release_run(&mut self, cache: &mut Cache<'m>) -> Result<usize, Fault> {
        if self.shuffled {
            // SAFETY: the caller's promise.
            return unsafe { self.release_shuffled(cache) };
        }
        let (tail, most) = (self.cursor.tail(), self.format.most_finished(&self.cursor)?);
        let mut count = 0;
        if self.in_order {
            while count < most
                && let Some(used) = self.format.used(tail.wrapping_add(count))
            {
                count += self.batch_len(tail.wrapping_add(count), used, most - count)?;
            }
        } else {
            let lengths = lengths(&self.format, tail, self.slot(tail), most);
            count = lengths.take_while(|&written| written <= u32::MAX.into()).count();
            barrier::after_status();
        }
        // SAFETY: the device is done with these, whose ids are their slots; and the caller's promise.
        unsafe { self.shadow.release(self.slot(tail), count, cache) };
        self.cursor.retire(count);
        Ok(count)
    }

    /// How many buffers, of `most`, the entry at `position` stands for. An in-order device may write one
    /// entry for a whole batch, which names the batch's last buffer (2.7.9, 2.8.8).
    #[inline(always)]
    fn batch_len(&self, position: usize, used: Used, most: usize) -> Result<usize, Fault> {
        let (id, len) =
            (used.id as usize, self.slot((used.id as usize).wrapping_sub(position)) + 1);
        if len <= most && id < self.size() { Ok(len) } else { Err(Fault::BadId(used.id)) }
    }

    /// Frees the buffers that the [`oldest`](Self::oldest) entry skips, and says how many. The device
    /// has filled each to its end.
    pub fn discard_skipped(&mut self, used: Used) -> Result<u64, Fault> {
        if !self.in_order {
            return Ok(0);
        }
        let most = self.format.most_finished(&self.cursor)?;
        let skipped = self.batch_len(self.cursor.tail(), used, most)? - 1;
        for _ in 0..skipped {
            self.claim(Used { id: self.slot(self.cursor.tail()) as u32, len: 0 }, 0)?;
        }
        Ok(skipped as u64)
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
