//! Transmitting (5.1.6.2).

use barewire_dma::{Burst, Cache, DriverFrame, Frame};
use barewire_firmware_if::virtio::Features;
use barewire_firmware_if::virtio::net::{HEADER_LEN, Header};
use barewire_port::{Fault, TxQueue};
use barewire_wire::checksum::segment as offload;

use super::format::Format;
use super::negotiate::Plan;
use super::virtqueue::Virtqueue;

pub(super) struct Tx<'m, F> {
    queue: Virtqueue<'m, F>,
    checksums: bool,
}

impl<'m, F: Format<'m>> Tx<'m, F> {
    pub fn new(queue: Virtqueue<'m, F>, plan: &Plan) -> Self {
        Self { queue, checksums: plan.features.contains(Features::CSUM) }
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
            // SAFETY: the caller's promise.
            if unsafe { self.queue.release_run(cache) }? == 0 {
                cache.free(self.queue.claim(oldest, 0)?);
            }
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
