use barewire_wire::ethernet::{MacAddress, SMALLEST_MTU, STANDARD_MTU};

use crate::{Capability, SetupError};

/// What a port should be. `None` leaves the choice to the driver, which takes the fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The address, in place of the device's own.
    pub mac: Option<MacAddress>,
    /// The address to use if the device has none.
    pub spare_mac: MacAddress,
    /// The largest payload. Left open, it is 1500, or the device's limit if that is less.
    pub mtu: Option<u16>,
    /// The VLAN that the port is on. [`Queue`](crate::Queue) adds and strips the tags; a driver
    /// need only let them through, or filter on this id if it can.
    pub vlan: Option<u16>,
    /// How many queue pairs.
    pub queues: u16,
    /// The entries in each ring, a power of two.
    pub ring: Option<u16>,
    /// Whether to offload checksums.
    pub checksum: Option<bool>,
    /// For virtio: packed rings, or split.
    pub packed: Option<bool>,
    /// For virtio: whether a frame may span receive buffers.
    pub mergeable: bool,
    /// For virtio: whether notifications are asked for by ring position.
    pub event_index: Option<bool>,
}

impl Config {
    /// The ring size when none is asked for, if the device allows it.
    pub const DEFAULT_RING: u16 = 512;
    /// The smallest ring that every driver takes.
    pub const SMALLEST_RING: u16 = 16;

    /// The defaults.
    pub const fn new(spare_mac: MacAddress) -> Self {
        Self {
            mac: None,
            spare_mac,
            mtu: None,
            vlan: None,
            queues: 1,
            ring: None,
            checksum: None,
            packed: None,
            mergeable: false,
            event_index: None,
        }
    }

    /// The MTU to use on a device that allows up to `most`.
    pub fn mtu_within(&self, most: u16) -> Result<u16, SetupError> {
        if most < SMALLEST_MTU {
            return Err(SetupError::Unusable("the device's MTU is below 68"));
        }
        within("mtu", self.mtu.unwrap_or(STANDARD_MTU.min(most)), most)
    }

    /// The ring size to use on a device that allows up to `most` entries.
    pub fn ring_within(&self, most: u16) -> Result<u16, SetupError> {
        let most = most.checked_ilog2().map_or(0, |bits| 1 << bits);
        within("ring", self.ring.unwrap_or(Self::DEFAULT_RING.min(most).max(1)), most)
    }

    /// The number of queue pairs to use on a device that has `most`.
    pub fn queues_within(&self, most: u16) -> Result<u16, SetupError> {
        within("queues", self.queues, most.min(crate::MAX_QUEUES as u16))
    }

    /// Fails if something that only virtio has was asked for.
    pub fn refuse_virtio_settings(&self) -> Result<(), SetupError> {
        let asked = [
            (self.packed == Some(true), Capability::PackedRings),
            (self.mergeable, Capability::MergeableBuffers),
            (self.event_index == Some(true), Capability::EventIndex),
        ];
        asked.iter().find(|(on, _)| *on).map_or(Ok(()), |&(_, it)| Err(SetupError::Lacks(it)))
    }
}

fn within(key: &'static str, asked: u16, most: u16) -> Result<u16, SetupError> {
    if asked <= most { Ok(asked) } else { Err(SetupError::Limit { key, asked, most }) }
}

/// Which frames a port takes, besides broadcasts and those to its own address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// All frames.
    pub promiscuous: bool,
    /// All multicast frames.
    pub all_multicast: bool,
    /// Frames to these groups.
    pub groups: heapless::Vec<MacAddress, { Filter::MAX_GROUPS }>,
}

impl Filter {
    /// How many multicast groups a port can join.
    pub const MAX_GROUPS: usize = 32;
}
