//! Packed rings (2.8).

use barewire_dma::{Exhausted, Lease, Ring};
use barewire_firmware_if::virtio::packed::*;
use barewire_firmware_if::virtio::{NEXT, passed};
use barewire_hal_core::barrier;
use barewire_queues::Cursor;

use super::Areas;
use super::format::{APART, Descriptor, Format, Used};
use crate::Fault;

pub(super) struct Packed<'m> {
    descriptors: Ring<'m, DESCRIPTOR_LEN>,
    driver_event: Ring<'m, EVENT_LEN>,
    device_event: Ring<'m, EVENT_LEN>,
    event_index: bool,
}

impl Packed<'_> {
    /// The wrap counter of the lap that `position` is in. It starts set.
    #[inline(always)]
    fn wrap(&self, position: usize) -> bool {
        position & self.descriptors.size() == 0
    }

    #[inline(always)]
    fn available(&self, position: usize) -> u16 {
        if self.wrap(position) { AVAIL } else { USED }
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

    fn areas(&self) -> Areas {
        Areas {
            size: self.descriptors.size() as u16,
            descriptors: self.descriptors.iova(),
            driver: self.driver_event.iova(),
            device: self.device_event.iova(),
        }
    }

    fn clear(&self) {
        self.descriptors.clear();
        self.device_event.clear();
        self.disarm(0);
    }

    #[inline(always)]
    fn stage(&self, position: usize, descriptor: Descriptor) {
        let mut control = Control::default();
        control.set_length(descriptor.len);
        control.set_id(descriptor.id);
        control.set_flags(descriptor.flags | self.available(position));
        self.descriptors.write(position, ADDRESS, descriptor.address.0);
        self.descriptors.write(position, CONTROL, control.0);
    }

    #[inline(always)]
    fn publish(&self, position: usize, descriptor: Descriptor, _end: usize) {
        self.descriptors.write(position, ADDRESS, descriptor.address.0);
        self.descriptors.write(position, LENGTH, descriptor.len);
        self.descriptors.write(position, ID, descriptor.id);
        barrier::before_publish();
        self.descriptors.write(position, FLAGS, descriptor.flags | self.available(position));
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
    fn finished(&self, cursor: &Cursor) -> Result<usize, Fault> {
        Ok(cursor.in_flight())
    }

    #[inline(always)]
    fn used(&self, position: usize) -> Option<Used> {
        let done = if self.wrap(position) { AVAIL | USED } else { 0 };
        (self.descriptors.read(position, FLAGS) & (AVAIL | USED) == done).then(|| {
            barrier::after_status();
            let id = self.descriptors.read(position, ID).into();
            Used { id, len: self.descriptors.read(position, LENGTH) }
        })
    }

    fn arm(&self, _position: usize) {
        self.set_event(Event::ALWAYS);
    }

    fn disarm(&self, _position: usize) {
        self.set_event(Event::NEVER);
    }

    fn publish_command(&self, serial: usize, [request, answer]: [Descriptor; 2]) {
        let position = serial * 2;
        self.stage(position + 1, answer);
        self.publish(position, Descriptor { flags: NEXT, ..request }, position + 2);
    }

    fn command_finished(&self, serial: usize) -> bool {
        self.used(serial * 2).is_some()
    }
}
