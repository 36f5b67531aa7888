//! Split rings (2.7).

use barewire_dma::{Exhausted, Lease, Ring};
use barewire_firmware_if::virtio::split::*;
use barewire_firmware_if::virtio::{NEXT, passed};
use barewire_hal_core::barrier;
use barewire_queues::Cursor;

use super::Areas;
use super::format::{APART, Descriptor, Format, Used};
use crate::Fault;

pub(super) struct Split<'m> {
    descriptors: Ring<'m, DESCRIPTOR_LEN>,
    available: Side<'m, WORD_LEN>,
    used: Side<'m, USED_LEN>,
    event_index: bool,
}

/// What one side writes.
struct Side<'m, const ENTRY: usize> {
    header: Ring<'m, HEADER_LEN>,
    entries: Ring<'m, ENTRY>,
    /// The position in the other side's ring at which this side wants to be notified.
    event: Ring<'m, WORD_LEN>,
}

impl<'m, const ENTRY: usize> Side<'m, ENTRY> {
    fn new(lease: &Lease<'m>, size: usize) -> Result<Self, Exhausted> {
        // The header ends a cache line, so the index, which changes most, shares none with entries.
        let block = lease.block(APART + size * ENTRY + WORD_LEN)?;
        Ok(Self {
            header: block.ring(APART - HEADER_LEN, 1),
            entries: block.ring(APART, size),
            event: block.ring(APART + size * ENTRY, 1),
        })
    }

    fn clear(&self) {
        self.header.clear();
        self.entries.clear();
        self.event.clear();
    }
}

impl Split<'_> {
    #[inline(always)]
    fn describe(&self, descriptor: Descriptor, next: u16) {
        let mut control = Control::default();
        control.set_length(descriptor.len);
        control.set_flags(descriptor.flags);
        control.set_next(next);
        self.descriptors.write(descriptor.id.into(), ADDRESS, descriptor.address.0);
        self.descriptors.write(descriptor.id.into(), CONTROL, control.0);
    }

    #[inline(always)]
    fn list(&self, position: usize, id: u16) {
        // While the device works in order the entry never changes, and its cached copy stays good.
        if self.available.entries.read(position, WORD) != id {
            self.available.entries.write(position, WORD, id);
        }
    }

    #[inline(always)]
    fn show(&self, end: usize) {
        barrier::before_publish();
        self.available.header.write(0, INDEX, end as u16);
    }

    #[inline(always)]
    fn used_index(&self) -> u16 {
        let index = self.used.header.read(0, INDEX);
        barrier::after_status();
        index
    }
}

impl<'m> Format<'m> for Split<'m> {
    fn new(lease: &Lease<'m>, size: u16, event_index: bool) -> Result<Self, Exhausted> {
        let size = usize::from(size);
        let ring = Self {
            descriptors: lease.block(size * DESCRIPTOR_LEN)?.ring(0, size),
            available: Side::new(lease, size)?,
            used: Side::new(lease, size)?,
            event_index,
        };
        ring.disarm(0);
        Ok(ring)
    }

    fn areas(&self) -> Areas {
        Areas {
            size: self.descriptors.size() as u16,
            descriptors: self.descriptors.iova(),
            driver: self.available.header.iova(),
            device: self.used.header.iova(),
        }
    }

    fn clear(&self) {
        self.available.clear();
        self.used.clear();
        self.disarm(0);
    }

    #[inline(always)]
    fn stage(&self, position: usize, descriptor: Descriptor) {
        self.describe(descriptor, 0);
        self.list(position, descriptor.id);
    }

    #[inline(always)]
    fn publish(&self, position: usize, descriptor: Descriptor, end: usize) {
        self.stage(position, descriptor);
        self.show(end);
    }

    #[inline(always)]
    fn wants_doorbell(&self, first: usize, end: usize) -> bool {
        if self.event_index {
            passed(self.used.event.read(0, WORD), first as u16, end as u16)
        } else {
            self.used.header.read(0, FLAGS) & QUIET == 0
        }
    }

    #[inline(always)]
    fn finished(&self, cursor: &Cursor) -> Result<usize, Fault> {
        let count = self.used_index().wrapping_sub(cursor.tail() as u16);
        if usize::from(count) > cursor.in_flight() {
            return Err(Fault::BadCount(count.into()));
        }
        Ok(count.into())
    }

    #[inline(always)]
    fn used(&self, position: usize) -> Option<Used> {
        let entries = &self.used.entries;
        Some(Used { id: entries.read(position, USED_ID), len: entries.read(position, USED_LENGTH) })
    }

    fn arm(&self, position: usize) {
        self.available.event.write(0, WORD, position as u16);
        self.available.header.write(0, FLAGS, 0);
    }

    fn disarm(&self, position: usize) {
        if self.event_index {
            // There is no "never". The position just passed comes again in 65,536 buffers, and that
            // one stray interrupt is cheaper than moving the event along.
            self.available.event.write(0, WORD, (position as u16).wrapping_sub(1));
        } else {
            self.available.header.write(0, FLAGS, QUIET);
        }
    }

    fn publish_command(&self, serial: usize, [request, answer]: [Descriptor; 2]) {
        // In-order devices need descriptors used in the table's order.
        let id = (serial * 2 % self.descriptors.size()) as u16;
        self.describe(Descriptor { id, flags: NEXT, ..request }, id + 1);
        self.describe(Descriptor { id: id + 1, ..answer }, 0);
        self.list(serial, id);
        self.show(serial + 1);
    }

    fn command_finished(&self, serial: usize) -> bool {
        self.used_index() != serial as u16
    }
}
