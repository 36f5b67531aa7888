//! Split rings (2.7).

use barewire_dma::{Entry, Exhausted, Lease, Ring};
use barewire_firmware_if::virtio::passed;
use barewire_firmware_if::virtio::split::*;
use barewire_hal_core::{Iova, barrier};
use barewire_port::Fault;
use barewire_queues::Cursor;

use super::Areas;
use super::format::{APART, Commands, Descriptor, Format, Used};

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

#[inline(always)]
fn describe(entry: &Entry<DESCRIPTOR_LEN>, descriptor: Descriptor, next: u16) {
    let mut control = Control::default();
    control.set_length(descriptor.len);
    control.set_flags(descriptor.flags);
    control.set_next(next);
    entry.write(ADDRESS, descriptor.address.0);
    entry.write(CONTROL, control.0);
}

impl Split<'_> {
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
        ring.clear();
        Ok(ring)
    }

    fn clear(&self) {
        self.available.clear();
        self.used.clear();
        (0..self.descriptors.size())
            .for_each(|slot| self.available.entries.write(slot, WORD, slot as u16));
        self.disarm(0);
    }

    #[inline(always)]
    fn offer_run(
        &self,
        position: usize,
        flags: u16,
        buffers: impl ExactSizeIterator<Item = (Iova, usize)>,
    ) {
        // The available ring has listed each slot since it was cleared, so the device's cached copy
        // of it stays good.
        let count = buffers.len();
        for (entry, (address, len)) in self.descriptors.run(position, count).iter().zip(buffers) {
            describe(entry, Descriptor { address, len: len as u32, id: 0, flags }, 0);
        }
        self.show(position.wrapping_add(count));
    }

    #[inline(always)]
    fn offer_each(&self, position: usize, descriptors: impl ExactSizeIterator<Item = Descriptor>) {
        let count = descriptors.len();
        for (entry, it) in self.available.entries.run(position, count).iter().zip(descriptors) {
            describe(self.descriptors.entry(it.id.into()), it, 0);
            entry.write(WORD, it.id);
        }
        self.show(position.wrapping_add(count));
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
    fn most_finished(&self, cursor: &Cursor) -> Result<usize, Fault> {
        let count = self.used_index().wrapping_sub(cursor.tail() as u16);
        if usize::from(count) > cursor.in_flight() {
            return Err(Fault::BadCount(count.into()));
        }
        Ok(count.into())
    }

    #[inline(always)]
    fn used(&self, position: usize) -> Option<Used> {
        let entry = UsedEntry(self.used.entries.read(position, USED));
        Some(Used { id: entry.id(), len: entry.length() })
    }

    #[inline(always)]
    fn entries(&self, position: usize, most: usize) -> impl ExactSizeIterator<Item = u64> {
        self.used.entries.run(position, most).iter().map(|entry| entry.read(USED).rotate_left(32))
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
}

impl Commands for Split<'_> {
    fn areas(&self) -> Areas {
        Areas {
            size: self.descriptors.size() as u16,
            descriptors: self.descriptors.iova(),
            driver: self.available.header.iova(),
            device: self.used.header.iova(),
        }
    }

    fn publish_command(&self, serial: usize, chain: [Descriptor; 3]) {
        // In-order devices need descriptors used in the table's order.
        let id = |step: usize| (serial * chain.len() + step) % self.descriptors.size();
        for (step, &descriptor) in chain.iter().enumerate() {
            describe(self.descriptors.entry(id(step)), descriptor, id(step + 1) as u16);
        }
        self.available.entries.write(serial, WORD, id(0) as u16);
        self.show(serial + 1);
    }

    fn command_finished(&self, serial: usize) -> bool {
        self.used_index() != serial as u16
    }
}
