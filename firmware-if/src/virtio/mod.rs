//! Virtio network devices. Section numbers are those of Virtual I/O Device (VIRTIO) Version 1.2.

pub mod net;
pub mod packed;
pub mod pci;
pub mod split;

bitflags::bitflags! {
    /// The feature bits that the driver knows (5.1.3 and 6).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u64 {
        /// The device completes transmit checksums.
        const CSUM = 1 << 0;
        /// The device may vouch for received checksums, or leave them incomplete.
        const GUEST_CSUM = 1 << 1;
        /// The configuration holds the largest MTU.
        const MTU = 1 << 3;
        /// The configuration holds an address.
        const MAC = 1 << 5;
        /// A received frame may span buffers.
        const MRG_RXBUF = 1 << 15;
        /// The configuration holds the link state.
        const STATUS = 1 << 16;
        /// There is a control queue.
        const CTRL_VQ = 1 << 17;
        /// The control queue sets the receive mode and address table.
        const CTRL_RX = 1 << 18;
        /// The control queue sets a VLAN filter.
        const CTRL_VLAN = 1 << 19;
        /// There are several queue pairs.
        const MQ = 1 << 22;
        /// The control queue sets the address.
        const CTRL_MAC_ADDR = 1 << 23;
        /// Notifications are asked for by ring position.
        const EVENT_IDX = 1 << 29;
        /// The modern interface.
        const VERSION_1 = 1 << 32;
        /// DMA goes through the platform's IOMMU.
        const ACCESS_PLATFORM = 1 << 33;
        /// Packed rings.
        const RING_PACKED = 1 << 34;
        /// Buffers are used in the order offered.
        const IN_ORDER = 1 << 35;
        /// The device is hardware, and needs the platform's barriers.
        const ORDER_PLATFORM = 1 << 36;
        /// The control queue sets up receive-side scaling.
        const RSS = 1 << 60;
        /// The configuration holds the link's speed.
        const SPEED_DUPLEX = 1 << 63;
    }

    /// The device status (2.1).
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Status: u8 {
        /// The driver has found the device.
        const ACKNOWLEDGE = 1;
        /// The driver knows how to drive it.
        const DRIVER = 2;
        /// The device may run.
        const DRIVER_OK = 4;
        /// The features are settled.
        const FEATURES_OK = 8;
        /// The device has failed.
        const NEEDS_RESET = 64;
    }
}

/// A descriptor flag: the buffer goes on in another descriptor.
pub const NEXT: u16 = 1;
/// A descriptor flag: the device writes the buffer.
pub const WRITE: u16 = 2;

/// Whether moving an index from `old` to `new` passed `event` (2.7.10).
#[inline]
pub const fn passed(event: u16, old: u16, new: u16) -> bool {
    new.wrapping_sub(event).wrapping_sub(1) < new.wrapping_sub(old)
}

#[cfg(test)]
mod tests {
    use super::passed;

    #[test]
    fn an_event_is_passed_once_even_across_the_wrap() {
        for old in [0u16, 100, 0xfffd, 0xffff] {
            let at = |step: u16| old.wrapping_add(step);
            let hits = [u16::MAX, 0, 2, 3].map(|event| passed(at(event), old, at(3)));
            assert_eq!(hits, [false, true, true, false]);
        }
    }
}
