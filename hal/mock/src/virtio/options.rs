//! What a virtio NIC offers.

use crate::violation::{Checked, require};
use crate::wire::LARGEST_FRAME;

/// A feature that a virtio NIC can offer (virtio 1.2, sections 5.1.3 and 6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum VirtioFeature {
    /// `VIRTIO_NET_F_CSUM`: the device finishes checksums on transmit.
    Checksum = 0,
    /// `VIRTIO_NET_F_GUEST_CSUM`: the device vouches for checksums on receive.
    GuestChecksum = 1,
    /// `VIRTIO_NET_F_MTU`.
    Mtu = 3,
    /// `VIRTIO_NET_F_MAC`: the device has an address.
    Mac = 5,
    /// `VIRTIO_NET_F_MRG_RXBUF`: a frame may fill several receive buffers.
    MergeableBuffers = 15,
    /// `VIRTIO_NET_F_STATUS`: the device reports its link.
    Status = 16,
    /// `VIRTIO_NET_F_CTRL_VQ`. Without it, no feature that needs it is offered.
    ControlQueue = 17,
    /// `VIRTIO_NET_F_CTRL_RX`: promiscuous and all-multicast modes, and the MAC table.
    ControlReceive = 18,
    /// `VIRTIO_NET_F_CTRL_VLAN`.
    ControlVlan = 19,
    /// `VIRTIO_NET_F_MQ`. Offered only with several queue pairs.
    MultiQueue = 22,
    /// `VIRTIO_NET_F_CTRL_MAC_ADDR`.
    ControlMac = 23,
    /// `VIRTIO_F_EVENT_IDX`.
    EventIndex = 29,
    /// `VIRTIO_F_VERSION_1`. A device without it is one that a modern driver must refuse.
    Version1 = 32,
    /// `VIRTIO_F_ACCESS_PLATFORM`: the device's DMA goes through the IOMMU.
    AccessPlatform = 33,
    /// `VIRTIO_F_RING_PACKED`.
    Packed = 34,
    /// `VIRTIO_F_IN_ORDER`. Without it, the device makes a point of using buffers out of order.
    InOrder = 35,
    /// `VIRTIO_NET_F_RSS`. Offered only with several queue pairs.
    Rss = 60,
    /// `VIRTIO_NET_F_SPEED_DUPLEX`: the device reports 10 Gbit/s, full duplex.
    SpeedDuplex = 63,
}

use VirtioFeature::*;

impl VirtioFeature {
    pub(crate) const fn mask(self) -> u64 {
        1 << self as u32
    }
}

/// A set of features.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features(pub u64);

impl Features {
    const NEED_CONTROL_QUEUE: Self =
        Self::of(&[ControlReceive, ControlVlan, MultiQueue, ControlMac, Rss]);
    const STAND_ALONE: Self = Self::of(&[
        Checksum,
        GuestChecksum,
        Mtu,
        Mac,
        MergeableBuffers,
        Status,
        ControlQueue,
        EventIndex,
        Version1,
        AccessPlatform,
        Packed,
        InOrder,
        SpeedDuplex,
    ]);

    const fn of(features: &[VirtioFeature]) -> Self {
        match features {
            [] => Self(0),
            [first, rest @ ..] => Self(first.mask() | Self::of(rest).0),
        }
    }

    pub fn has(self, feature: VirtioFeature) -> bool {
        self.0 & feature.mask() != 0
    }

    /// Checks the driver's choice (2.2.1, 5.1.3.1 and 6.1).
    pub fn check_against(self, offered: Self) -> Checked {
        let extra = self.0 & !offered.0;
        require!(extra == 0, "the driver accepted features {extra:#x}, which were not offered");
        require!(self.has(Version1), "the driver uses the modern interface without VERSION_1");
        require!(
            self.has(AccessPlatform) || !offered.has(AccessPlatform),
            "the driver declined ACCESS_PLATFORM, so its DMA would bypass the IOMMU"
        );
        let orphans = self.0 & Self::NEED_CONTROL_QUEUE.0;
        require!(orphans == 0 || self.has(ControlQueue), "features {orphans:#x} need CTRL_VQ");
        Ok(())
    }
}

/// How a virtio NIC is built.
///
/// By default it offers every [`VirtioFeature`], has one queue pair with rings of up to 1024
/// descriptors and an MTU of 1500, and looks at a queue only when its doorbell is rung.
#[derive(Clone, Debug)]
#[must_use]
pub struct VirtioOptions {
    features: Features,
    pub(super) ring_size: u16,
    pub(super) queue_pairs: u16,
    pub(super) mtu: u16,
    pub(super) mac: Option<[u8; 6]>,
    pub(super) polling: bool,
    pub(super) partial_checksums: bool,
}

impl Default for VirtioOptions {
    fn default() -> Self {
        Self {
            features: Features(Features::STAND_ALONE.0 | Features::NEED_CONTROL_QUEUE.0),
            ring_size: 1024,
            queue_pairs: 1,
            mtu: 1500,
            mac: None,
            polling: false,
            partial_checksums: false,
        }
    }
}

impl VirtioOptions {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to offer `feature`.
    pub fn offer(self, feature: VirtioFeature, offered: bool) -> Self {
        let others = self.features.0 & !feature.mask();
        Self { features: Features(others | if offered { feature.mask() } else { 0 }), ..self }
    }

    /// The most descriptors that a ring may have, up to 32,768.
    pub fn ring_size(self, descriptors: u16) -> Self {
        Self { ring_size: descriptors.min(1 << 15), ..self }
    }

    /// The number of queue pairs, from 1 to 256.
    pub fn queue_pairs(self, pairs: u16) -> Self {
        Self { queue_pairs: pairs.clamp(1, 256), ..self }
    }

    /// The MTU that the device reports, up to 16,000.
    pub fn mtu(self, bytes: u16) -> Self {
        const { assert!(LARGEST_FRAME > 16_018) };
        Self { mtu: bytes.min(16_000), ..self }
    }

    /// The MAC address. By default each NIC in a lab gets its own.
    pub fn mac(self, mac: [u8; 6]) -> Self {
        Self { mac: Some(mac), ..self }
    }

    /// Whether the device watches its rings and asks for no doorbells, as DPDK's vhost does.
    pub fn polling(self, polling: bool) -> Self {
        Self { polling, ..self }
    }

    /// Whether a driver that accepts [`VirtioFeature::GuestChecksum`] gets TCP and UDP packets with
    /// their checksums unfinished, as it does from a Linux host.
    pub fn partial_checksums(self, partial_checksums: bool) -> Self {
        Self { partial_checksums, ..self }
    }

    pub(super) fn offered(&self) -> Features {
        let mut features = self.features.0;
        if !self.features.has(ControlQueue) {
            features &= !Features::NEED_CONTROL_QUEUE.0;
        }
        if self.queue_pairs == 1 {
            features &= !Features::of(&[MultiQueue, Rss]).0;
        }
        Features(features)
    }
}
