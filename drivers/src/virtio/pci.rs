//! Virtio over PCI (4.1).

use core::time::Duration;

use barewire_dma::Lease;
use barewire_firmware_if::virtio::net::config;
use barewire_firmware_if::virtio::pci::*;
use barewire_firmware_if::virtio::{Features, Status};
use barewire_hal_core::pci::Ids;
use barewire_hal_core::{Clock, Interrupt, Mmio, PciFunction};
use barewire_port::{Config, Driver, Fault, Link, SetupError};
use barewire_queues::Doorbell;
use barewire_wire::ethernet::{MacAddress, longest_frame};

use super::{Areas, Limits, Transport};
use crate::probe::Model;
use crate::registers::Registers;

const RESET_TIME: Duration = Duration::from_secs(2);

pub(crate) const MODELS: &[Model] = &[model(NET), model(NET_TRANSITIONAL)];

const fn model(device: u16) -> Model {
    Model { ids: Ids { vendor: VENDOR, device }, driver: "virtio", open }
}

fn open<'m>(
    function: &'m dyn PciFunction,
    lease: &Lease<'m>,
    config: &Config,
) -> Result<Driver<'m>, SetupError> {
    super::open(Pci::new(function, lease.pool().frame_size())?, lease, config)
}

struct Pci<'m> {
    function: &'m dyn PciFunction,
    common: Mmio<'m>,
    network: Mmio<'m>,
    doorbells: Mmio<'m>,
    doorbell_spacing: usize,
    features: Features,
    /// The longest frame that a receive buffer holds.
    frame_size: usize,
    /// The device's limit, whether or not the feature that gives it is taken.
    mtu: Option<u16>,
    /// How many queue pairs have an MSI-X vector, whose number is the pair's.
    vectors: u16,
}

/// Finds the first usable block of registers of a kind (4.1.4), and its capability's offset.
fn find_block(
    function: &dyn PciFunction,
    kind: u8,
    least: usize,
) -> Result<(Mmio<'_>, u16), SetupError> {
    let mut problem = SetupError::Unusable(
        "the device lacks the registers of modern virtio; enable them (QEMU: disable-legacy=on)",
    );
    for at in function.capabilities().filter(|it| it.id == capability::ID).map(|it| it.offset) {
        let read = |field| function.read_config(at + field);
        if (read(capability::KIND) >> 24) as u8 == kind {
            let (offset, len) =
                (read(capability::OFFSET) as usize, read(capability::LENGTH) as usize);
            match function.bar(read(capability::BAR) as u8).map(|bar| bar.window(offset, len)) {
                Ok(Some(block)) if len >= least => return Ok((block, at)),
                Ok(_) => {
                    problem =
                        SetupError::Unusable("the device puts its registers outside their BAR")
                }
                Err(error) => problem = error.into(),
            }
        }
    }
    Err(if function.ids().vendor == u16::MAX { Fault::Gone.into() } else { problem })
}

impl<'m> Pci<'m> {
    fn new(function: &'m dyn PciFunction, frame_size: usize) -> Result<Self, SetupError> {
        let (common, _) = find_block(function, capability::COMMON, COMMON_LEN)?;
        let (network, _) = find_block(function, capability::DEVICE, 0)?;
        let (doorbells, at) = find_block(function, capability::NOTIFY, size_of::<u16>())?;
        let doorbell_spacing = function.read_config(at + capability::NOTIFY_MULTIPLIER) as usize;
        let features = Features::empty();
        Ok(Self {
            function,
            common,
            network,
            doorbells,
            doorbell_spacing,
            features,
            frame_size,
            mtu: None,
            vectors: 0,
        })
    }

    fn status(&self) -> Result<Status, Fault> {
        match self.common.get(DEVICE_STATUS) {
            u8::MAX => Err(Fault::Gone),
            bits => Ok(Status::from_bits_retain(bits)),
        }
    }

    fn add_status(&self, status: Status) -> Result<(), Fault> {
        self.common.set(DEVICE_STATUS, (self.status()? | status).bits());
        Ok(())
    }

    /// The device has stopped once its status reads zero (4.1.4.3.2).
    fn reset(&self) -> Result<(), SetupError> {
        self.common.set(DEVICE_STATUS, 0);
        let settled = || match self.status() {
            Ok(status) => status.is_empty().then_some(Ok(())),
            Err(fault) => Some(Err(fault.into())),
        };
        self.clock().wait_for(RESET_TIME, settled).unwrap_or(Err(SetupError::Timeout("resetting")))
    }

    /// The fields take many reads, between which the host may change them (2.5.1).
    fn settled_limits(&self) -> Result<Limits, SetupError> {
        let attempt = || {
            let (before, limits) = (self.common.get(CONFIG_GENERATION), self.limits());
            (before == self.common.get(CONFIG_GENERATION)).then_some(limits)
        };
        let late = SetupError::Timeout("reading its configuration");
        self.clock().wait_for(RESET_TIME, attempt).ok_or(late)
    }

    fn limits(&self) -> Limits {
        let has = |feature| self.features.contains(feature);
        let mac =
            || MacAddress::new(core::array::from_fn(|byte| self.network.get(config::mac(byte))));
        let mut limits = Limits {
            mac: has(Features::MAC).then(mac),
            mtu: self.mtu,
            pairs: has(Features::MQ).then(|| self.network.get(config::MAX_PAIRS)),
            ..Limits::default()
        };
        if has(Features::RSS) {
            limits.rss_key_len = self.network.get(config::RSS_MAX_KEY_LEN);
            limits.rss_table_len = self.network.get(config::RSS_MAX_TABLE_LEN);
            limits.hash_types = self.network.get(config::HASH_TYPES);
        }
        limits
    }
}

impl<'m> Transport<'m> for Pci<'m> {
    fn clock(&self) -> &'m dyn Clock {
        self.function.clock()
    }

    fn offered(&mut self) -> Result<Features, SetupError> {
        self.reset()?;
        self.function.set_bus_master(true);
        self.add_status(Status::ACKNOWLEDGE)?;
        self.add_status(Status::DRIVER)?;
        let [low, high] = [0, 1].map(|half| {
            self.common.set(DEVICE_FEATURE_SELECT, half);
            u64::from(self.common.get(DEVICE_FEATURE))
        });
        let mut offered = Features::from_bits_retain(high << 32 | low);
        if !offered.contains(Features::CTRL_VQ) {
            offered.remove(Features::MQ);
        }
        // Taking this feature is a promise of buffers for the longest frame that it allows (5.1.4.2).
        self.mtu = offered.contains(Features::MTU).then(|| self.network.get(config::MTU));
        if self.mtu.is_some_and(|mtu| longest_frame(mtu) > self.frame_size) {
            offered.remove(Features::MTU);
        }
        // Such a device takes I/O addresses for physical ones, and would write all over memory.
        if self.function.translates_addresses() && !offered.contains(Features::ACCESS_PLATFORM) {
            return Err(SetupError::Unusable(
                "the device bypasses the IOMMU; put it behind one (QEMU: iommu_platform=on,disable-legacy=on)",
            ));
        }
        Ok(offered)
    }

    fn accept(&mut self, features: Features) -> Result<Limits, SetupError> {
        for half in [0, 1] {
            self.common.set(DRIVER_FEATURE_SELECT, half);
            self.common.set(DRIVER_FEATURE, (features.bits() >> (32 * half)) as u32);
        }
        self.add_status(Status::FEATURES_OK)?;
        if !self.status()?.contains(Status::FEATURES_OK) {
            return Err(SetupError::Refused("the features that it offered"));
        }
        self.features = features;
        self.settled_limits()
    }

    fn largest_ring(&mut self, virtqueue: u16) -> u16 {
        self.common.set(QUEUE_SELECT, virtqueue);
        self.common.get(QUEUE_SIZE)
    }

    fn use_pairs(&mut self, pairs: u16) {
        self.vectors = if self.function.enable_interrupts(pairs) { pairs } else { 0 };
    }

    fn interrupt(&self, pair: u16) -> Option<&'m dyn Interrupt> {
        self.function.interrupt(pair).filter(|_| pair < self.vectors)
    }

    fn add_ring(&mut self, virtqueue: u16, areas: &Areas) -> Result<Doorbell<'m, u16>, SetupError> {
        self.common.set(QUEUE_SELECT, virtqueue);
        self.common.set(QUEUE_SIZE, areas.size);
        for ([low, high], address) in [
            (QUEUE_DESC, areas.descriptors),
            (QUEUE_DRIVER, areas.driver),
            (QUEUE_DEVICE, areas.device),
        ] {
            self.common.set(low, address.halves().0);
            self.common.set(high, address.halves().1);
        }
        let (pair, receives) = (virtqueue / 2, virtqueue.is_multiple_of(2));
        if receives && pair < self.vectors {
            self.common.set(QUEUE_MSIX_VECTOR, pair);
            if self.common.get(QUEUE_MSIX_VECTOR) != pair {
                return Err(SetupError::Refused("an interrupt vector"));
            }
        }
        let offset =
            usize::from(self.common.get(QUEUE_NOTIFY_OFF)).saturating_mul(self.doorbell_spacing);
        self.common.set(QUEUE_ENABLE, 1);
        Doorbell::new(self.doorbells, offset)
            .ok_or(SetupError::Unusable("the device puts a doorbell outside its BAR"))
    }

    fn start(&mut self) -> Result<(), SetupError> {
        Ok(self.add_status(Status::DRIVER_OK)?)
    }

    fn check(&mut self) -> Result<Link, Fault> {
        let has = |feature| self.features.contains(feature);
        let up = !has(Features::STATUS) || self.network.get(config::STATUS) & config::LINK_UP != 0;
        let speed = has(Features::SPEED_DUPLEX).then(|| self.network.get(config::SPEED));
        // Last, so that all ones from a device that has just left are not taken for a link.
        if self.status()?.contains(Status::NEEDS_RESET) {
            return Err(Fault::NeedsReset);
        }
        Ok(Link::new(up, speed.filter(|&speed| up && speed <= config::FASTEST)))
    }

    fn stop(&mut self) -> bool {
        matches!(self.reset(), Ok(()) | Err(SetupError::Fault(Fault::Gone)))
    }
}
