//! Split rings (2.7). rust-vmm's virtio-queue walks the available side.

use std::sync::atomic::{Ordering, fence};

use virtio_queue::{Queue, QueueOwnedT, QueueState};

use super::VirtioFeature::{EventIndex, InOrder};
use super::options::Features;
use super::queue::{INDIRECT, Layout, Ring, Segment, Used};
use crate::pci::Iommu;
use crate::violation::{Checked, require, violation};

const NO_INTERRUPT: u16 = 1;

pub struct SplitRing {
    walker: Queue,
    layout: Layout,
    event_index: bool,
    /// The descriptor that must come next, under in-order use.
    expected: Option<u16>,
    next_used: u16,
}

impl SplitRing {
    pub fn new(memory: &Iommu, layout: Layout, features: Features) -> Checked<Self> {
        let size = usize::from(layout.size);
        require!(size.is_power_of_two(), "a split ring of {size} is not a power of two");
        layout.check(memory, [(16, 16 * size), (2, 6 + 2 * size), (4, 6 + 8 * size)])?;
        let stale: u32 = memory.load(layout.device_area)?;
        require!(stale == 0, "the used ring's flags and index do not start at zero (2.7.10.1)");
        let state = QueueState {
            max_size: layout.size,
            size: layout.size,
            ready: true,
            desc_table: layout.descriptors,
            avail_ring: layout.driver_area,
            used_ring: layout.device_area,
            ..QueueState::default()
        };
        Ok(Self {
            walker: state.try_into().map_err(|error| violation!("bad split ring: {error}"))?,
            layout,
            event_index: features.has(EventIndex),
            expected: features.has(InOrder).then_some(0),
            next_used: 0,
        })
    }

    fn used_entry(&self, slot: u16) -> u64 {
        self.layout.device_area + 4 + 8 * u64::from(slot)
    }

    fn wants_interrupt(&self, memory: &Iommu, old: u16) -> Checked<bool> {
        let Layout { size, driver_area, .. } = self.layout;
        fence(Ordering::SeqCst);
        let flags = u16::from_le(memory.load(driver_area)?);
        let allowed = if self.event_index { 0 } else { NO_INTERRUPT };
        require!(flags <= allowed, "the available ring's flags are {flags:#x} (2.7.7.1)");
        if !self.event_index {
            return Ok(flags == 0);
        }
        let event = u16::from_le(memory.load(driver_area + 4 + 2 * u64::from(size))?);
        Ok(event.wrapping_sub(old) < self.next_used.wrapping_sub(old))
    }
}

impl Ring for SplitRing {
    fn pop(&mut self, memory: &Iommu, segments: &mut Vec<Segment>) -> Checked<Option<u16>> {
        let Layout { size, descriptors, driver_area, .. } = self.layout;
        memory.check(driver_area, 4)?;
        let available = self.walker.iter(memory);
        let mut available = available.map_err(|error| violation!("bad available ring: {error}"))?;
        let Some(mut chain) = available.next() else { return Ok(None) };
        let head = chain.head_index();
        let mut link = Some(head);
        while let Some(index) = link {
            require!(index < size, "descriptor {index} is outside a ring of {size}");
            // The walker would follow an indirect descriptor without a word.
            let flags = u16::from_le(memory.load(descriptors + 16 * u64::from(index) + 12)?);
            require!(flags & INDIRECT == 0, "an indirect descriptor, which was not offered");
            if let Some(expected) = self.expected.as_mut() {
                require!(index == *expected, "IN_ORDER needs descriptor {expected}, not {index}");
                *expected = (index + 1) % size;
            }
            let descriptor = chain.next().ok_or_else(|| violation!("chain {head} has no end"))?;
            let (iova, len) = (descriptor.addr().0, descriptor.len() as usize);
            segments.push(Segment { iova, len, writable: descriptor.is_write_only() });
            link = descriptor.has_next().then(|| descriptor.next());
        }
        Ok(Some(head))
    }

    fn want_doorbell(&mut self, memory: &Iommu, wanted: bool) -> Checked {
        let unwanted = u16::from(!wanted);
        if self.event_index {
            // An event just behind the driver is one that it will not reach.
            let event = self.walker.state().next_avail.wrapping_sub(unwanted);
            memory.store(self.used_entry(self.layout.size), event.to_le())
        } else {
            memory.store(self.layout.device_area, unwanted.to_le())
        }
    }

    fn publish(&mut self, memory: &Iommu, used: &[Used]) -> Checked<bool> {
        let old = self.next_used;
        for used in used {
            let entry = self.used_entry(self.next_used % self.layout.size);
            memory.store(entry, u32::from(used.id).to_le())?;
            memory.store(entry + 4, used.len.to_le())?;
            self.next_used = self.next_used.wrapping_add(used.buffers);
        }
        memory.store(self.layout.device_area + 2, self.next_used.to_le())?;
        self.wants_interrupt(memory, old)
    }
}
