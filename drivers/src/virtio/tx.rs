//! Transmitting (5.1.6.2).

use barewire_dma::{Burst, Cache, DriverFrame, Frame};
use barewire_firmware_if::virtio::Features;
use barewire_firmware_if::virtio::net::{HEADER_LEN, Header};

use super::format::Format;
use super::negotiate::Plan;
use super::virtqueue::Virtqueue;
use crate::{Fault, TxQueue, offload};

pub(super) struct Tx<'m, F> {
    queue: Virtqueue<'m, F>,
    in_order: bool,
    checksums: bool,
}

impl<'m, F: Format<'m>> Tx<'m, F> {
    pub fn new(queue: Virtqueue<'m, F>, plan: &Plan) -> Self {
        let has = |feature| plan.features.contains(feature);
        Self { queue, in_order: has(Features::IN_ORDER), checksums: has(Features::CSUM) }
    }

    /// How many frames an in-order device has sent. It may write one entry for a whole batch, which
    /// names the batch's last buffer (2.7.9, 2.8.8).
    #[inline(always)]
    fn finished_batches(&self) -> Result<usize, Fault> {
        let most = self.queue.format.most_finished(&self.queue.cursor)?;
        let mut count = 0;
        while count < most {
            let position = self.queue.cursor.tail().wrapping_add(count);
            let Some(used) = self.queue.format.used(position) else { break };
            count += self.queue.slot((used.id as usize).wrapping_sub(position)) + 1;
            if count > most || used.id as usize >= self.queue.size() {
                return Err(Fault::BadId(used.id));
            }
        }
        Ok(count)
    }
}

#[inline(always)]
fn clear_header(frame: &mut Frame<'_>) {
    // It is nearly always zero already. Writing would take the cache line from the device.
    if *frame.prefix() != [0; HEADER_LEN] {
        *frame.prefix() = [0; HEADER_LEN];
    }
}

#[inline(never)]
fn request_checksums(frames: &mut [Frame<'_>]) {
    for frame in frames.iter_mut().filter(|frame| frame.checksum_requested()) {
        let Some(segment) = offload::locate(frame) else { continue };
        let header = Header {
            flags: Header::NEEDS_CSUM,
            csum_start: segment.start as u16,
            csum_offset: (segment.field - segment.start) as u16,
            num_buffers: 0,
        };
        *frame.prefix() = header.to_bytes();
    }
}

impl<'m, F: Format<'m>> TxQueue<'m> for Tx<'m, F> {
    unsafe fn send(&mut self, burst: &mut Burst<'m>, cache: &mut Cache<'m>) -> Result<(), Fault> {
        // Reclaiming reads what the device is writing, so wait until there is plenty to reclaim.
        if self.queue.cursor.room() < burst.len() + self.queue.size() / 2 {
            // SAFETY: the caller's promise.
            unsafe { self.reclaim(cache) }?;
        }
        burst.iter_mut().for_each(clear_header);
        if self.checksums {
            request_checksums(burst);
        }
        // SAFETY: the caller's promise.
        unsafe { self.queue.post(burst) };
        Ok(())
    }

    unsafe fn reclaim(&mut self, cache: &mut Cache<'m>) -> Result<(), Fault> {
        while let Some(oldest) = self.queue.oldest()? {
            let count =
                if self.in_order { self.finished_batches()? } else { self.queue.finished_run()? };
            if count == 0 {
                cache.free(self.queue.claim(oldest, 0)?);
                continue;
            }
            let first = self.queue.slot(self.queue.cursor.tail());
            // SAFETY: the device is done with these, whose ids are their slots; and the caller's promise.
            unsafe { self.queue.shadow.release(first, count, cache) };
            self.queue.cursor.retire(count);
        }
        Ok(())
    }

    fn remind(&self) {
        self.queue.ring();
    }

    fn in_flight(&self) -> usize {
        self.queue.cursor.in_flight()
    }

    unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        // SAFETY: the caller's promise.
        unsafe { self.queue.reset(cache) }
    }
}
