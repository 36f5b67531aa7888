//! What only the 82576 has.

use super::{Register, Table};

/// The PCI device ids of its copper cards: dual port, NS, quad port and quad port ET2.
pub const DEVICES: [u16; 4] = [0x10c9, 0x150a, 0x10e8, 0x1526];
/// Its queue pairs.
pub const QUEUES: u16 = 16;
/// The largest payload of its jumbo frames.
pub const LARGEST_MTU: u16 = 9216;

registers! {
    /// General interrupt settings.
    GPIE = 0x1514, gpie {
        /// Each cause has its own vector.
        MULTIPLE_MSIX = 1 << 4,
        /// Interrupts are MSI-X.
        PBA_SUPPORT = 1 << 31,
    };
    /// Writing a one unmasks that vector.
    EIMS = 0x1524;
    /// Writing a one masks that vector.
    EIMC = 0x1528;
    /// The vectors whose cause clears itself when their message is sent.
    EIAC = 0x152c;
    /// The longest frame to receive, with its CRC.
    RLPML = 0x5004;
    /// PCIe control.
    GCR = 0x5b00, gcr {
        /// How long to wait for the answer to a read. Zero is too short for some hosts.
        COMPLETION_TIMEOUT = 15 << 12,
        /// In that field: 10 ms or more.
        TIMEOUT_10_MS = 1 << 12,
        /// Repeat a read that has timed out.
        RESEND = 1 << 16,
        /// The time-out is set in configuration space instead.
        CAPABILITY_2 = 1 << 18,
    };
    /// The semaphores that guard [`SW_FW_SYNC`].
    SWSM = 0x5b50, swsm {
        /// Among the two ports' drivers. Reading it as clear takes it.
        SMBI = 1,
        /// Between a driver and the firmware. It is taken if it reads as set after being written.
        SWESMBI = 1 << 1,
    };
    /// Who has each shared resource.
    SW_FW_SYNC = 0x5b5c, sw_fw_sync {
        /// A driver has the first port's PHY. The next bit is for the second port's.
        SW_PHY = 1 << 1,
        /// The same, for the firmware.
        FW_PHY = 1 << 17,
    };
}

/// In [`CTRL_EXT`](super::mac::CTRL_EXT): zero if the port uses its own copper PHY.
pub const CTRL_EXT_LINK_MODE: u32 = 3 << 22;
/// For [`MRQC`](super::mac::MRQC): RSS by IPv4 and IPv6 addresses, and TCP and UDP ports.
pub const MRQC_RSS: u32 = 2 | 0xf3 << 16;
/// The unicast hash table, which a reset does not clear.
pub const UTA: Table = Table::new(0xa000, 128);

/// The PHY register that chooses which page the vendor's others are on. It is only written.
pub const PHY_PAGE: u8 = 31;
/// The PHY's port control register.
pub const PHY_PORT_CONTROL: u8 = 18;
/// Port control: find out whether the cable is crossed.
pub const AUTO_MDIX: u16 = 1 << 12;
/// The PHY's power management register.
pub const PHY_POWER: u8 = 25;
/// Power management: negotiate the slowest mode, not the fastest.
pub const LOW_POWER_LINK: u16 = 1 << 1;

/// Eight more receive addresses.
pub const RA2: Table = Table::new(0x54e0, 16);

/// How many five-tuple filters there are. Each has a register in each of the next four tables.
pub const FILTERS: usize = 8;
/// A filter's protocol, its queue, and which fields it compares.
pub const FTQF: Table = Table::new(0x59e0, FILTERS);
/// A filter's destination address, in wire order.
pub const DAQF: Table = Table::new(0x59a0, FILTERS);
/// A filter's destination port, in wire order.
pub const IMIR: Table = Table::new(0x5a80, FILTERS);
/// A filter's conditions on a packet's length and TCP flags.
pub const IMIREXT: Table = Table::new(0x5aa0, FILTERS);
/// For [`IMIREXT`]: any length, and any flags.
pub const IMIREXT_ANY: u32 = 1 << 12 | 1 << 19;
/// For [`FTQF`]: the filter steers nothing.
pub const FTQF_OFF: u32 = 0xf << 28 | 1 << 15;

/// For [`FTQF`]: UDP for the filter's destination, from any source, goes to `queue`.
pub const fn udp_to_queue(queue: u16) -> u32 {
    const UDP: u32 = 17;
    const QUEUE_ENABLE: u32 = 1 << 8;
    const IGNORES_PROTOCOL_AND_DESTINATION: u32 = 1 << 28 | 1 << 30;
    FTQF_OFF & !IGNORES_PROTOCOL_AND_DESTINATION | (queue as u32) << 16 | QUEUE_ENABLE | UDP
}

/// The register, and the field and its value, that give a receive queue the vector of the same number.
pub const fn route(queue: u16) -> (Register, [u32; 2]) {
    const IVAR: Table = Table::new(0x1700, 8);
    const VALID: u32 = 0x80;
    let shift = queue / 8 * 16;
    (IVAR.at(queue as usize), [0xff << shift, (VALID | queue as u32) << shift])
}
