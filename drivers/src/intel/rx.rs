//! Receiving.

use barewire_dma::{Burst, Cache, DriverFrame, Frame, Pool};
use barewire_firmware_if::intel::Register;
use barewire_firmware_if::intel::descriptor::rx::*;
use barewire_firmware_if::intel::descriptor::{ADDRESS, COMMAND};
use barewire_hal_core::{Interrupt, Mmio, barrier};
use barewire_port::{DropReason, Drops, Fault, RxQueue, vlan};
use barewire_wire::ethernet::{HEADER_LEN, longest_frame};

use super::bar::when;
use super::plan::Plan;
use super::ring::Ring;
use crate::registers::Registers;

/// Buffers go back in batches, to share a tail write and fill whole cache lines of descriptors.
const BATCH: usize = 32;

/// A receive queue's MSI-X vector.
pub(super) struct Vector<'m> {
    pub interrupt: Option<&'m dyn Interrupt>,
    pub registers: Mmio<'m>,
    pub unmask_and_mask: [Register; 2],
    pub cause: u32,
}

pub(super) struct Rx<'m> {
    ring: Ring<'m>,
    vector: Vector<'m>,
    buffer_len: usize,
    longest: usize,
    /// The status bits that speak of checksums, or none if they are not to be offloaded.
    checksum_bits: u32,
    on_vlan: bool,
    /// The last buffer did not end its frame.
    spanning: bool,
}

impl<'m> Rx<'m> {
    pub fn new(ring: Ring<'m>, plan: &Plan, vector: Vector<'m>) -> Self {
        Self {
            ring,
            vector,
            buffer_len: plan.buffer_len(),
            longest: longest_frame(plan.mtu).min(plan.buffer_len()),
            checksum_bits: when(plan.checksums, SEGMENT_CHECKED | BAD_CHECKSUM | IGNORE_CHECKSUM),
            on_vlan: plan.vlan.is_some(),
            spanning: false,
        }
    }

    /// The status of the oldest descriptor, if the device has finished with it.
    #[inline(always)]
    fn finished(&self) -> Option<u32> {
        let Ring { descriptors, cursor, .. } = &self.ring;
        let status = (cursor.in_flight() > 0).then(|| descriptors.read(cursor.tail(), STATUS));
        status.filter(|status| status & DONE != 0)
    }

    /// Takes the buffer at `position`, whose descriptor has shown `status` with [`DONE`].
    #[inline(always)]
    fn claim(&mut self, position: usize, status: u32, len: usize) -> Option<Frame<'m>> {
        // SAFETY: the device has said that it is done with this buffer.
        let mut frame = unsafe { self.ring.shadow.take(position, Pool::HEADROOM, len) }?;
        if status & self.checksum_bits == SEGMENT_CHECKED {
            frame.set_checksum_verified();
        }
        Some(frame)
    }

    /// Takes buffers that are whole frames of a good length, and stops at any other or where the ring wraps.
    #[inline(always)]
    fn take_plain(&mut self, burst: &mut Burst<'m>) {
        const WHOLE: u32 = DONE | END_OF_PACKET;
        let Ring { descriptors, cursor, shadow, .. } = &mut self.ring;
        let run = descriptors.run(cursor.tail(), cursor.in_flight().min(burst.room()));
        let statuses =
            run.iter().map(|entry| entry.read(STATUS) & (WHOLE | TAG_STRIPPED | DAMAGED));
        let whole = statuses.take_while(|&status| status == WHOLE).count();
        barrier::after_status();
        let spread = self.longest - HEADER_LEN;
        let lengths = run[..whole].iter().map(|entry| {
            let len = usize::from(entry.read(LENGTH));
            (len.wrapping_sub(HEADER_LEN) <= spread).then_some(len)
        });
        let before = burst.len();
        // SAFETY: only a finished descriptor gives a length, which fits a buffer and so a frame.
        let taken = unsafe { shadow.take_run(cursor.tail(), burst, lengths) };
        if self.checksum_bits != 0 {
            for (frame, entry) in burst[before..].iter_mut().zip(run) {
                if entry.read(STATUS) & self.checksum_bits == SEGMENT_CHECKED {
                    frame.set_checksum_verified();
                }
            }
        }
        self.ring.cursor.retire(taken);
    }

    /// Takes buffers of any kind.
    #[inline(never)]
    fn take_any(&mut self, burst: &mut Burst<'m>, drops: &mut Drops) -> Result<(), Fault> {
        while let Some(status) = self.finished().filter(|_| burst.room() > 0) {
            barrier::after_status();
            let position = self.ring.cursor.tail();
            let len = self.ring.descriptors.read(position, LENGTH);
            let fits = usize::from(len) <= self.buffer_len;
            let frame = if fits { self.claim(position, status, len.into()) } else { None };
            let mut frame = frame.ok_or(Fault::BadLength(len.into()))?;
            self.ring.cursor.retire(1);

            // A buffer holds the MTU's longest frame, so every piece of a longer one is dropped.
            let spanned = core::mem::replace(&mut self.spanning, status & END_OF_PACKET == 0);
            if self.spanning {
                continue;
            } else if spanned || frame.len() > self.longest {
                drops.add(DropReason::Oversize, 1);
            } else if status & DAMAGED != 0 {
                drops.add(DropReason::Damaged, 1);
            } else if frame.len() < HEADER_LEN {
                drops.add(DropReason::Runt, 1);
            } else {
                // A virtual function cannot keep tags from being stripped. If its port is on no
                // VLAN, the tag is one that the host put it on, and stays hidden.
                if status & TAG_STRIPPED != 0 && self.on_vlan {
                    vlan::tag(&mut frame, self.ring.descriptors.read(position, TAG));
                }
                // There was room, so nothing comes back.
                _ = burst.push(frame);
            }
        }
        Ok(())
    }
}

impl<'m> RxQueue<'m> for Rx<'m> {
    fn receive(&mut self, burst: &mut Burst<'m>, drops: &mut Drops) -> Result<(), Fault> {
        if self.finished().is_none() {
            return Ok(());
        }
        if !self.spanning {
            self.take_plain(burst);
        }
        if burst.room() > 0 && self.finished().is_some() {
            return self.take_any(burst, drops);
        }
        Ok(())
    }

    unsafe fn refill(&mut self, cache: &mut Cache<'m>) -> bool {
        let (first, room) = (self.ring.cursor.head(), self.ring.cursor.room());
        let quarter = self.ring.size().div_ceil(4);
        let batch = BATCH.min(quarter);
        if room < batch {
            return true;
        }
        let Ring { descriptors, shadow, .. } = &mut self.ring;
        // SAFETY: the caller says that the cache is of the shadow's pool.
        let buffers = unsafe { shadow.lend_run(first, room & !(batch - 1), cache) };
        let count = buffers.len();
        for (entry, address) in descriptors.run(first, count).iter().zip(buffers) {
            entry.write(ADDRESS, address.0);
            entry.write(COMMAND, 0);
        }
        if count > 0 {
            self.ring.post(count);
        }
        self.ring.cursor.in_flight() >= quarter || !cache.is_dry()
    }

    fn interrupt(&self) -> Option<&'m dyn Interrupt> {
        self.vector.interrupt
    }

    fn arm(&mut self) -> bool {
        // A cause stays raised while it is masked, and only its message clears it. So however late
        // this write lands, a frame that the look below misses still interrupts.
        let Vector { registers, unmask_and_mask: [unmask, _], cause, .. } = self.vector;
        registers.set(unmask, cause);
        self.finished().is_some()
    }

    fn disarm(&mut self) {
        let Vector { registers, unmask_and_mask: [_, mask], cause, .. } = self.vector;
        registers.set(mask, cause);
    }

    unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        self.spanning = false;
        // SAFETY: the caller's promise.
        unsafe { self.ring.reset(cache) }
    }
}
