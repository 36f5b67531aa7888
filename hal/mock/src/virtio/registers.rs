//! Virtio over PCI (4.1): the capabilities, and the registers that they point to.

use super::VirtioFeature::{Mac, Mtu, MultiQueue, Rss, SpeedDuplex, Status};
use super::VirtioNet;
use super::control::{RSS_HASH_TYPES, RSS_KEY_LEN, RSS_TABLE_LEN};
use super::queue::Queue;
use crate::Fault;
use crate::card::{Bus, Device};
use crate::fault::Faults;
use crate::pci::ConfigSpace;
use crate::time::LATENCY;
use crate::violation::{Checked, require, violation};

const ACKNOWLEDGE: u8 = 1;
const DRIVER: u8 = 2;
pub const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;
pub const NEEDS_RESET: u8 = 64;
const FAILED: u8 = 128;

pub const NO_VECTOR: u16 = 0xffff;

// Each structure has a page of the BAR, in an order that only the capabilities reveal.
const BAR: u8 = 4;
const PAGE: usize = 0x1000;
const ISR_PAGE: usize = 0;
const DEVICE_PAGE: usize = 1;
const COMMON_PAGE: usize = 2;
const NOTIFY_PAGE: usize = 3;
const NOTIFY_MULTIPLIER: usize = 4;

pub fn config_space(vectors: u16, faults: &Faults) -> ConfigSpace {
    const VENDOR_SPECIFIC: u8 = 9;
    let mut space = ConfigSpace::new([0x1af4, 0x1041], (BAR, 4 * PAGE), vectors, faults);
    let shift = if faults.has(Fault::CapabilityOutside) { 0xffff_c000 } else { 0 };
    // The last is the window through configuration space, which names no BAR until it is used.
    for (kind, bar, page, len, extra) in [
        (1, BAR, COMMON_PAGE, 0x38, None),
        (2, BAR, NOTIFY_PAGE, PAGE as u32, Some(NOTIFY_MULTIPLIER as u32)),
        (3, BAR, ISR_PAGE, 1, None),
        (4, BAR, DEVICE_PAGE, 24, None),
        (5, 0, 0, 0, Some(0)),
    ] {
        let place = [bar.into(), shift + (page * PAGE) as u32, len];
        let words: Vec<u32> = place.into_iter().chain(extra).collect();
        space.add_capability(VENDOR_SPECIFIC, kind << 8 | (4 + 4 * words.len() as u16), &words);
    }
    space
}

/// A field of `virtio_pci_common_cfg` (4.1.4.3).
#[derive(Clone, Copy, Debug)]
enum Common {
    DeviceFeatureSelect,
    DeviceFeature,
    DriverFeatureSelect,
    DriverFeature,
    ConfigVector,
    NumQueues,
    DeviceStatus,
    ConfigGeneration,
    QueueSelect,
    QueueSize,
    QueueVector,
    QueueEnable,
    QueueNotifyOff,
    /// Which of the three areas, and which half of its address.
    QueueAddress(usize, u32),
}

impl Common {
    fn at(offset: usize, width: usize) -> Checked<Self> {
        let (field, exact) = match offset {
            0x00 => (Self::DeviceFeatureSelect, 4),
            0x04 => (Self::DeviceFeature, 4),
            0x08 => (Self::DriverFeatureSelect, 4),
            0x0c => (Self::DriverFeature, 4),
            0x10 => (Self::ConfigVector, 2),
            0x12 => (Self::NumQueues, 2),
            0x14 => (Self::DeviceStatus, 1),
            0x15 => (Self::ConfigGeneration, 1),
            0x16 => (Self::QueueSelect, 2),
            0x18 => (Self::QueueSize, 2),
            0x1a => (Self::QueueVector, 2),
            0x1c => (Self::QueueEnable, 2),
            0x1e => (Self::QueueNotifyOff, 2),
            0x20..0x38 if offset.is_multiple_of(4) => {
                (Self::QueueAddress((offset - 0x20) / 8, offset as u32 / 4 % 2), 4)
            }
            _ => return Err(violation!("no common configuration field starts at {offset:#x}")),
        };
        require!(width == exact, "a {width}-byte access to {field:?}, of width {exact} (4.1.3.1)");
        Ok(field)
    }
}

fn half(value: u64, which: u32) -> u32 {
    if which < 2 { (value >> (32 * which)) as u32 } else { 0 }
}

fn set_half(target: &mut u64, which: u32, value: u32) {
    *target = *target & !(0xffff_ffff << (32 * which)) | u64::from(value) << (32 * which);
}

impl VirtioNet {
    /// One for each queue, and one for configuration changes.
    pub(super) fn vectors(&self) -> u16 {
        self.queues.len() as u16 + 1
    }

    pub(super) fn read_register(
        &mut self,
        bus: &mut Bus,
        offset: usize,
        width: usize,
    ) -> Checked<u32> {
        if offset == DEVICE_PAGE * PAGE + 3 && bus.slot.faults.take(Fault::MacChanges) {
            self.control.mac[1..].iter_mut().for_each(|byte| *byte = !*byte);
            self.announce_config_change(bus);
        }
        match (offset / PAGE, offset % PAGE) {
            (COMMON_PAGE, at) => Ok(self.read_common(Common::at(at, width)?)),
            (DEVICE_PAGE, at) => self.read_device_config(at, width),
            (ISR_PAGE, 0) if width == 1 => Ok(std::mem::take(&mut self.isr).into()),
            _ => Err(violation!("a {width}-byte read at {offset:#x}, where nothing can be read")),
        }
    }

    pub(super) fn write_register(
        &mut self,
        bus: &mut Bus,
        offset: usize,
        width: usize,
        value: u32,
    ) -> Checked {
        match (offset / PAGE, offset % PAGE) {
            (COMMON_PAGE, at) => self.write_common(bus, Common::at(at, width)?, value),
            (NOTIFY_PAGE, at) => self.notify(bus, at, width, value as usize),
            _ => Err(violation!("a write at {offset:#x}, where nothing can be written")),
        }
    }

    /// Doorbells are in the reverse of queue order, so a driver must ask where each is.
    fn notify_off(&self, index: usize) -> usize {
        self.queues.len() - 1 - index
    }

    fn notify(&mut self, bus: &mut Bus, at: usize, width: usize, index: usize) -> Checked {
        bus.slot.seen.doorbells += 1;
        require!(width == 2, "a doorbell of width {width}, which must be 2 (4.1.5.2)");
        require!(self.is_running(), "a doorbell for queue {index} without DRIVER_OK (3.1.1)");
        require!(
            index < self.queues.len() && at == self.notify_off(index) * NOTIFY_MULTIPLIER,
            "a doorbell for queue {index} at {at:#x}, which is not that queue's address"
        );
        match &mut self.queues[index].queue {
            Some(_) if index % 2 == 1 && bus.slot.faults.take(Fault::DoorbellLost) => Ok(()),
            Some(queue) => queue.ring_doorbell(bus),
            None => Err(violation!("a doorbell for queue {index}, which is not enabled")),
        }
    }

    /// `virtio_net_config` (5.1.4).
    fn read_device_config(&self, at: usize, width: usize) -> Checked<u32> {
        let offered = self.options.offered();
        let (feature, exact, value) = match at {
            0..6 => (Mac, 1, self.control.mac[at].into()),
            6 => (Status, 2, self.link_up.into()),
            8 if offered.has(Rss) => (Rss, 2, self.options.queue_pairs.into()),
            8 => (MultiQueue, 2, self.options.queue_pairs.into()),
            10 => (Mtu, 2, self.options.mtu.into()),
            12 => (SpeedDuplex, 4, 10_000),
            16 => (SpeedDuplex, 1, 1),
            17 => (Rss, 1, RSS_KEY_LEN as u32),
            18 => (Rss, 2, RSS_TABLE_LEN as u32),
            20 => (Rss, 4, RSS_HASH_TYPES),
            _ => return Err(violation!("no device configuration field starts at {at}")),
        };
        require!(offered.has(feature), "a read of field {at}, which needs {feature:?} (2.5.1)");
        require!(width == exact, "a {width}-byte read of field {at}, of width {exact} (4.1.3.1)");
        Ok(value)
    }

    fn read_common(&self, field: Common) -> u32 {
        let index = usize::from(self.queue_select);
        match (field, self.queues.get(index)) {
            (Common::DeviceFeatureSelect, _) => self.device_feature_select,
            (Common::DeviceFeature, _) => {
                half(self.options.offered().0, self.device_feature_select)
            }
            (Common::DriverFeatureSelect, _) => self.driver_feature_select,
            (Common::DriverFeature, _) => half(self.features.0, self.driver_feature_select),
            (Common::ConfigVector, _) => self.config_vector.into(),
            (Common::NumQueues, _) => self.queues.len() as u32,
            (Common::DeviceStatus, _) => self.status.max(self.resetting.is_some().into()).into(),
            (Common::ConfigGeneration, _) => self.generation.into(),
            (Common::QueueSelect, _) => self.queue_select.into(),
            (_, None) => 0,
            (Common::QueueSize, Some(slot)) => slot.layout.size.into(),
            (Common::QueueVector, Some(slot)) => slot.vector.into(),
            (Common::QueueEnable, Some(slot)) => slot.queue.is_some().into(),
            (Common::QueueNotifyOff, Some(_)) => self.notify_off(index) as u32,
            (Common::QueueAddress(area, which), Some(slot)) => {
                let layout = slot.layout;
                half([layout.descriptors, layout.driver_area, layout.device_area][area], which)
            }
        }
    }

    fn write_common(&mut self, bus: &mut Bus, field: Common, value: u32) -> Checked {
        let gives_up =
            matches!(field, Common::DeviceStatus) && (value == 0 || value as u8 & FAILED != 0);
        require!(
            self.resetting.is_none() || gives_up,
            "a write to {field:?} before the reset was complete (4.1.4.3.2)"
        );
        match field {
            Common::DeviceFeatureSelect => self.device_feature_select = value,
            Common::DriverFeatureSelect => self.driver_feature_select = value,
            Common::QueueSelect => self.queue_select = value as u16,
            Common::ConfigVector => self.config_vector = self.checked_vector(value)?,
            Common::DeviceStatus if value == 0 => self.start_reset(bus),
            Common::DeviceStatus => self.advance_status(bus, value as u8)?,
            Common::DriverFeature => {
                let in_turn = self.status & (DRIVER | FEATURES_OK) == DRIVER;
                require!(in_turn, "features written in status {:#x} (3.1.1)", self.status);
                match self.driver_feature_select {
                    which @ (0 | 1) => set_half(&mut self.features.0, which, value),
                    _ => {
                        require!(value == 0, "features above 63 were not offered");
                    }
                }
            }
            Common::QueueSize
            | Common::QueueVector
            | Common::QueueEnable
            | Common::QueueAddress(..) => self.write_queue(bus, field, value)?,
            _ => return Err(violation!("a write to {field:?}, which is read-only (4.1.4.3.2)")),
        }
        Ok(())
    }

    fn checked_vector(&self, value: u32) -> Checked<u16> {
        let vector = value as u16;
        let exists = vector == NO_VECTOR || vector < self.vectors();
        require!(exists, "vector {vector} is outside the MSI-X table (4.1.5.1.2.2)");
        Ok(vector)
    }

    fn write_queue(&mut self, bus: &mut Bus, field: Common, value: u32) -> Checked {
        let (index, status) = (usize::from(self.queue_select), self.status);
        require!(index < self.queues.len(), "a write to {field:?} of missing queue {index}");
        if let Common::QueueVector = field {
            self.queues[index].vector = self.checked_vector(value)?;
            return Ok(());
        }
        let in_turn = status & (FEATURES_OK | DRIVER_OK) == FEATURES_OK;
        require!(in_turn, "queue {index} set up in status {status:#x} (3.1.1)");
        let direction = self.direction(index)?;
        let slot = &mut self.queues[index];
        require!(slot.queue.is_none(), "a write to {field:?} of enabled queue {index} (4.1.4.3.2)");
        let layout = &mut slot.layout;
        match field {
            Common::QueueSize => {
                let most = self.options.ring_size;
                require!((1..=most.into()).contains(&value), "a ring of {value}, limit {most}");
                layout.size = value as u16;
            }
            Common::QueueAddress(area, which) => {
                let areas =
                    [&mut layout.descriptors, &mut layout.driver_area, &mut layout.device_area];
                set_half(areas[area], which, value);
            }
            _ => {
                require!(value == 1, "{value} written to QueueEnable (4.1.4.3.2)");
                require!(layout.size > 0, "queue {index} enabled, though its size is zero");
                slot.queue = Some(Queue::new(&bus.slot.iommu, *layout, self.features, direction)?);
            }
        }
        Ok(())
    }

    fn start_reset(&mut self, bus: &mut Bus) {
        bus.reset_requested();
        self.resetting.get_or_insert(bus.schedule.after(2 * LATENCY));
    }

    /// Section 3.1.1.
    fn advance_status(&mut self, bus: &mut Bus, written: u8) -> Checked {
        const ORDER: [u8; 5] = [
            0,
            ACKNOWLEDGE,
            ACKNOWLEDGE | DRIVER,
            ACKNOWLEDGE | DRIVER | FEATURES_OK,
            ACKNOWLEDGE | DRIVER | FEATURES_OK | DRIVER_OK,
        ];
        if written & FAILED != 0 {
            self.status |= FAILED;
            return Ok(());
        }
        let (old, new) = (self.status & !NEEDS_RESET, written & !NEEDS_RESET);
        require!(self.was_reset, "status {new:#x} written before a reset (3.1.1)");
        let added = new & !old;
        require!(
            ORDER.contains(&new) && new & old == old && (added <= 3 || added.is_power_of_two()),
            "status went from {old:#x} to {new:#x}, out of order (3.1.1)"
        );
        if added == FEATURES_OK {
            self.features.check_against(self.options.offered())?;
            if bus.slot.faults.has(Fault::FeaturesRefused) {
                return Ok(());
            }
            bus.slot.seen.features = self.features.0;
        }
        self.status |= added;
        if added == DRIVER_OK && self.options.polling {
            // It asks for no doorbells before the driver can look.
            self.run(bus)?;
        }
        Ok(())
    }
}
