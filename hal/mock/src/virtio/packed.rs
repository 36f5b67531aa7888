//! Packed rings (2.8).

use std::sync::atomic::{Ordering, fence};

use super::queue::{INDIRECT, Layout, NEXT, Ring, Segment, Used, WRITE};
use crate::pci::Iommu;
use crate::violation::{Checked, require, violation};

const AVAILABLE: u16 = 1 << 7;
const USED: u16 = 1 << 15;

const EVENTS_ENABLED: u32 = 0;
const EVENTS_DISABLED: u32 = 1;
const EVENT_AT_DESCRIPTOR: u32 = 2;
const EVENT_WRAP: u32 = 1 << 15;

/// Positions count over two laps. The wrap counter is 1 on the first and 0 on the second.
pub struct PackedRing {
    layout: Layout,
    size: u32,
    event_index: bool,
    next_available: u32,
    next_used: u32,
}

impl PackedRing {
    pub fn new(memory: &Iommu, layout: Layout, event_index: bool) -> Checked<Self> {
        layout.check(memory, [(16, 16 * usize::from(layout.size)), (4, 4), (4, 4)])?;
        Ok(Self { layout, size: layout.size.into(), event_index, next_available: 0, next_used: 0 })
    }

    fn descriptor(&self, position: u32) -> u64 {
        self.layout.descriptors + 16 * u64::from(position % self.size)
    }

    fn wrap_counter(&self, position: u32) -> bool {
        position < self.size
    }

    fn after(&self, position: u32, count: u32) -> u32 {
        (position + count) % (2 * self.size)
    }

    fn distance(&self, from: u32, to: u32) -> u32 {
        self.after(to, 2 * self.size - from)
    }

    fn write_used(&self, memory: &Iommu, position: u32, used: &Used) -> Checked {
        let lap = if self.wrap_counter(position) { AVAILABLE | USED } else { 0 };
        let flags = lap | if used.len > 0 { WRITE } else { 0 };
        let at = self.descriptor(position);
        // The address of a used descriptor is reserved, so a driver may not count on it (2.8.13).
        memory.store(at, u64::MAX)?;
        memory.store(at + 8, used.len.to_le())?;
        memory.store(at + 12, used.id.to_le())?;
        memory.store(at + 14, flags.to_le())
    }

    fn wants_interrupt(&self, memory: &Iommu, old: u32) -> Checked<bool> {
        fence(Ordering::SeqCst);
        let event = u32::from_le(memory.load(self.layout.driver_area)?);
        match event >> 16 {
            EVENTS_ENABLED => Ok(true),
            EVENTS_DISABLED => Ok(false),
            EVENT_AT_DESCRIPTOR if self.event_index => {
                let offset = event & (EVENT_WRAP - 1);
                require!(offset < self.size, "the driver's event {offset} is outside the ring");
                let position = offset + if event & EVENT_WRAP == 0 { self.size } else { 0 };
                Ok(self.distance(old, position) < self.distance(old, self.next_used))
            }
            flags => Err(violation!("the driver's event flags are {flags:#x} (2.8.10)")),
        }
    }
}

impl Ring for PackedRing {
    fn pop(&mut self, memory: &Iommu, segments: &mut Vec<Segment>) -> Checked<Option<u16>> {
        loop {
            let at = self.descriptor(self.next_available);
            let flags = u16::from_le(memory.load(at + 14)?);
            let lap = if self.wrap_counter(self.next_available) { AVAILABLE } else { USED };
            if flags & (AVAILABLE | USED) != lap {
                require!(segments.is_empty(), "a chain's head was available before its tail");
                return Ok(None);
            }
            require!(flags & INDIRECT == 0, "an indirect descriptor, which was not offered");
            require!(
                self.distance(self.next_used, self.next_available) < self.size,
                "the driver overwrote a descriptor that the device had not used"
            );
            segments.push(Segment {
                iova: u64::from_le(memory.load(at)?),
                len: u32::from_le(memory.load(at + 8)?) as usize,
                writable: flags & WRITE != 0,
            });
            self.next_available = self.after(self.next_available, 1);
            if flags & NEXT == 0 {
                return Ok(Some(u16::from_le(memory.load(at + 12)?)));
            }
        }
    }

    fn want_doorbell(&mut self, memory: &Iommu, wanted: bool) -> Checked {
        let event = match (wanted, self.event_index) {
            (false, _) => EVENTS_DISABLED << 16,
            (true, false) => EVENTS_ENABLED << 16,
            (true, true) => {
                let wrap = if self.wrap_counter(self.next_available) { EVENT_WRAP } else { 0 };
                EVENT_AT_DESCRIPTOR << 16 | wrap | (self.next_available % self.size)
            }
        };
        memory.store(self.layout.device_area, event.to_le())
    }

    fn publish(&mut self, memory: &Iommu, used: &[Used]) -> Checked<bool> {
        let old = self.next_used;
        self.next_used = self.after(old, used.iter().map(|used| u32::from(used.descriptors)).sum());
        // Backwards, so that a driver on another thread sees all the parts of a frame or none.
        let mut position = self.next_used;
        for used in used.iter().rev() {
            position = self.distance(used.descriptors.into(), position);
            self.write_used(memory, position, used)?;
        }
        self.wants_interrupt(memory, old)
    }
}
