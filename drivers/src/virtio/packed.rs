//! Packed rings (2.8).

use barewire_dma::{Entry, Exhausted, Lease, Ring};
use barewire_firmware_if::virtio::packed::*;
use barewire_firmware_if::virtio::passed;
use barewire_hal_core::{Iova, barrier};
use barewire_port::Fault;
use barewire_queues::Cursor;

use super::Areas;
use super::format::{APART, Commands, Descriptor, Format, Used};

pub(super) struct Packed<'m> {
    descriptors: Ring<'m, DESCRIPTOR_LEN>,
    driver_event: Ring<'m, EVENT_LEN>,
    device_event: Ring<'m, EVENT_LEN>,
    event_index: bool,
}

/// Reads a control word whose length and id are no older than its flags.
#[inline(always)]
fn read_control(entry: &Entry<DESCRIPTOR_LEN>) -> u64 {
    if cfg!(target_pointer_width = "64") {
        return entry.read(CONTROL);
    }
    let flags = entry.read(FLAGS);
    barrier::after_status();
    Control::new(entry.read(LENGTH), entry.read(ID), flags).0
}

/// Writes a descriptor, so that a device which fetches it early never sees its flags without the rest.
#[inline(always)]
fn describe(entry: &Entry<DESCRIPTOR_LEN>, address: Iova, control: Control) {
    entry.write(ADDRESS, address.0);
    if cfg!(target_pointer_width = "64") {
        barrier::between_writes();
        return entry.write(CONTROL, control.0);
    }
    entry.write(LENGTH, control.0 as u32);
    entry.write(ID, (control.0 >> 32) as u16);
    barrier::between_writes();
    entry.write(FLAGS, (control.0 >> 48) as u16);
}

impl Packed<'_> {
    #[inline(always)]
    fn slot(&self, position: usize) -> usize {
        position & (self.descriptors.size() - 1)
    }

    /// The wrap counter of the lap that `position` is in. It starts set.
    #[inline(always)]
    fn wrap(&self, position: usize) -> bool {
        position & self.descriptors.size() == 0
    }

    #[inline(always)]
    fn available(&self, position: usize) -> u16 {
        if self.wrap(position) { AVAIL } else { USED }
    }

    #[inline(always)]
    fn done(&self, position: usize) -> u16 {
        if self.wrap(position) { AVAIL | USED } else { 0 }
    }

    /// Offers one buffer, after all that has been written.
    #[inline(always)]
    fn offer(&self, position: usize, Descriptor { address, len, id, flags }: Descriptor) {
        let control = Control::new(len, id, flags | self.available(position));
        barrier::before_publish();
        describe(self.descriptors.entry(position), address, control);
    }

    fn set_event(&self, mode: u8) {
        let mut event = Event::default();
        event.set_mode(mode);
        self.driver_event.write(0, EVENT, event.0);
    }
}

impl<'m> Format<'m> for Packed<'m> {
    fn new(lease: &Lease<'m>, size: u16, event_index: bool) -> Result<Self, Exhausted> {
        let events = (usize::from(size) * DESCRIPTOR_LEN).next_multiple_of(APART);
        let block = lease.block(events + 2 * APART)?;
        let ring = Self {
            descriptors: block.ring(0, size.into()),
            driver_event: block.ring(events, 1),
            device_event: block.ring(events + APART, 1),
            event_index,
        };
        ring.disarm(0);
        Ok(ring)
    }

    fn clear(&self) {
        self.descriptors.clear();
        self.device_event.clear();
        self.disarm(0);
    }

    #[inline(always)]
    fn offer_run(
        &self,
        position: usize,
        flags: u16,
        mut buffers: impl ExactSizeIterator<Item = (Iova, usize)>,
    ) {
        let Some((address, len)) = buffers.next() else { return };
        let slot = self.slot(position);
        let mut control = Control::new(0, slot as u16, flags | self.available(position));
        for (entry, (address, len)) in
            self.descriptors.run(slot + 1, buffers.len()).iter().zip(buffers)
        {
            control.0 += Control::ONE_ID;
            describe(entry, address, Control(control.0 + len as u64));
        }
        // The device stops at the first, so it goes last.
        self.offer(position, Descriptor { address, len: len as u32, id: slot as u16, flags });
    }

    #[inline(always)]
    fn offer_each(
        &self,
        position: usize,
        mut descriptors: impl ExactSizeIterator<Item = Descriptor>,
    ) {
        let Some(first) = descriptors.next() else { return };
        let (rest, available) = (self.slot(position) + 1, self.available(position));
        for (entry, it) in self.descriptors.run(rest, descriptors.len()).iter().zip(descriptors) {
            describe(entry, it.address, Control::new(it.len, it.id, it.flags | available));
        }
        self.offer(position, first);
    }

    #[inline(always)]
    fn wants_doorbell(&self, first: usize, end: usize) -> bool {
        let event = Event(self.device_event.read(0, EVENT));
        if event.mode() != Event::AT_SLOT || !self.event_index {
            return event.mode() != Event::NEVER;
        }
        // The device names a slot in the lap that `end` is in, or in the one before.
        let size = self.descriptors.size();
        let lap =
            (end & !(size - 1)).wrapping_sub(if event.wrap() == self.wrap(end) { 0 } else { size });
        passed((lap as u16).wrapping_add(event.slot()), first as u16, end as u16)
    }

    #[inline(always)]
    fn most_finished(&self, cursor: &Cursor) -> Result<usize, Fault> {
        Ok(cursor.in_flight())
    }

    #[inline(always)]
    fn used(&self, position: usize) -> Option<Used> {
        let entry = self.descriptors.entry(position);
        (entry.read(FLAGS) & (AVAIL | USED) == self.done(position)).then(|| {
            barrier::after_status();
            Used { id: entry.read(ID).into(), len: entry.read(LENGTH) }
        })
    }

    #[inline(always)]
    fn entries(&self, position: usize, most: usize) -> impl ExactSizeIterator<Item = u64> {
        let meaningful = Control::new(u32::MAX, u16::MAX, AVAIL | USED).0;
        let done = Control::new(0, 0, self.done(position)).0;
        let entries = self.descriptors.run(position, most).iter();
        entries.map(move |entry| (read_control(entry) & meaningful).wrapping_sub(done))
    }

    fn arm(&self, _position: usize) {
        self.set_event(Event::ALWAYS);
    }

    fn disarm(&self, _position: usize) {
        self.set_event(Event::NEVER);
    }
}

impl Commands for Packed<'_> {
    fn areas(&self) -> Areas {
        Areas {
            size: self.descriptors.size() as u16,
            descriptors: self.descriptors.iova(),
            driver: self.driver_event.iova(),
            device: self.device_event.iova(),
        }
    }

    fn publish_command(&self, serial: usize, chain: [Descriptor; 3]) {
        // The first comes last, since it makes the whole chain available.
        for (step, &descriptor) in chain.iter().enumerate().rev() {
            self.offer(serial * chain.len() + step, descriptor);
        }
    }

    fn command_finished(&self, serial: usize) -> bool {
        self.used(serial * 3).is_some()
    }
}
