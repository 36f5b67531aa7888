//! Transmitting (5.1.6.2).

use barewire_dma::{Burst, Cache, DriverFrame, Frame, Pool, Shadow};
use barewire_firmware_if::virtio::Features;
use barewire_firmware_if::virtio::net::{HEADER_LEN, Header};
use barewire_hal_core::Iova;

use super::format::Format;
use super::negotiate::Plan;
use super::virtqueue::Virtqueue;
use crate::{Fault, TxQueue, offload};

pub(super) struct Tx<'m, F> {
    queue: Virtqueue<'m, F>,
    in_order: bool,
}

impl<'m, F: Format<'m>> Tx<'m, F> {
    pub fn new(queue: Virtqueue<'m, F>, plan: &Plan) -> Self {
        Self { queue, in_order: plan.features.contains(Features::IN_ORDER) }
    }

    /// An in-order device may write one entry for a batch, naming its last buffer (2.7.9, 2.8.8).
    ///
    /// # Safety
    ///
    /// As for [`TxQueue::reclaim`].
    #[inline(always)]
    unsafe fn reclaim_batches(
        &mut self,
        finished: usize,
        cache: &mut Cache<'m>,
    ) -> Result<(), Fault> {
        let (first, mask) = (self.queue.cursor.tail(), self.queue.size() - 1);
        let mut count = 0;
        while count < finished {
            let position = first.wrapping_add(count);
            let Some(used) = self.queue.format.used(position) else { break };
            count += (self.queue.slot_of(used)?.wrapping_sub(position) & mask) + 1;
            if count > finished {
                return Err(Fault::BadId(used.id));
            }
        }
        // SAFETY: the device is done with these, whose ids are their positions; and the caller's promise.
        unsafe { self.queue.shadow.release(first & mask, count, cache) };
        self.queue.cursor.retire(count);
        Ok(())
    }

    #[inline(always)]
    fn reclaim_singly(&mut self, finished: usize, cache: &mut Cache<'m>) -> Result<(), Fault> {
        for _ in 0..finished {
            let Some(used) = self.queue.format.used(self.queue.cursor.tail()) else { break };
            let slot = self.queue.slot_of(used)?;
            // SAFETY: the device has said that it is done with this buffer.
            let frame = unsafe { self.queue.shadow.take(slot, Pool::HEADROOM, 0) };
            cache.free(frame.ok_or(Fault::BadId(used.id))?);
            self.queue.retire(slot);
        }
        Ok(())
    }
}

#[inline(always)]
fn write_header(frame: &mut Frame<'_>) {
    if frame.checksum_requested() {
        *frame.prefix() = offload_header(frame).to_bytes();
    } else if *frame.prefix() != [0; HEADER_LEN] {
        // It is nearly always zero already. Writing would take the cache line from the device.
        *frame.prefix() = [0; HEADER_LEN];
    }
}

#[inline(never)]
fn offload_header(frame: &[u8]) -> Header {
    offload::locate(frame).map_or_else(Header::default, |segment| Header {
        flags: Header::NEEDS_CSUM,
        csum_start: segment.start as u16,
        csum_offset: (segment.field - segment.start) as u16,
        num_buffers: 0,
    })
}

impl<'m, F: Format<'m>> TxQueue<'m> for Tx<'m, F> {
    unsafe fn send(&mut self, burst: &mut Burst<'m>, cache: &mut Cache<'m>) -> Result<(), Fault> {
        // Reclaiming reads what the device is writing, so wait until there is plenty to reclaim.
        if self.queue.cursor.room() < burst.len() + self.queue.size() / 2 {
            // SAFETY: the caller's promise.
            unsafe { self.reclaim(cache) }?;
        }
        let frames = burst.take_front(self.queue.cursor.room());
        self.queue.offer(frames, 0, |shadow: &mut Shadow<'m>, id, mut frame| {
            write_header(&mut frame);
            let len = HEADER_LEN + frame.len();
            // SAFETY: the caller says that the frames are of the shadow's pool.
            let data = unsafe { shadow.post(id, frame) };
            (Iova(data.0 - HEADER_LEN as u64), len)
        });
        Ok(())
    }

    unsafe fn reclaim(&mut self, cache: &mut Cache<'m>) -> Result<(), Fault> {
        let finished = self.queue.format.finished(&self.queue.cursor)?;
        if self.in_order {
            // SAFETY: the caller's promise.
            unsafe { self.reclaim_batches(finished, cache) }
        } else {
            self.reclaim_singly(finished, cache)
        }
    }

    fn in_flight(&self) -> usize {
        self.queue.cursor.in_flight()
    }

    unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        // SAFETY: the caller's promise.
        unsafe { self.queue.reset(cache) }
    }
}
