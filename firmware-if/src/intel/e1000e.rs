//! What only the 82574L has.

/// Its PCI device id.
pub const DEVICE: u16 = 0x10d3;
/// Its queue pairs.
pub const QUEUES: u16 = 2;
/// The largest payload of its jumbo frames.
pub const LARGEST_MTU: u16 = 9000;

registers! {
    /// Writing a one unmasks that interrupt cause.
    IMS = 0x00d0;
    /// The causes that clear themselves when their message is sent.
    EIAC = 0x00dc;
    /// Which vector each cause has: see [`route`].
    IVAR = 0x00e4;
    /// Extended configuration control.
    EXTCNF_CTRL = 0x0f00, extcnf_ctrl {
        /// Asks for the PHY. It reads as set once the firmware and the hardware have let go.
        MDIO_SW_OWNERSHIP = 1 << 5,
    };
    /// How the 40 KiB of FIFO are divided. It outlasts a reset, and takes effect at one.
    PBA = 0x1000, pba {
        /// Half each, so that either holds two jumbo frames. Linux leaves 8 KiB to transmit with.
        EVEN = 20,
    };
    /// Transmit arbitration, for the first queue.
    TARC0 = 0x3840, tarc {
        /// The queue may send.
        ENABLE = 1 << 10,
        /// Reserved, and must be set when both queues send.
        BOTH_QUEUES = 7 << 23,
        /// Reserved, and must be set in the first queue's register, or the transmitter can hang.
        ERRATUM = 1 << 26,
        /// Reserved, and must be clear in that register.
        RESERVED = 15 << 27,
    };
    /// Transmit arbitration, for the second queue.
    TARC1 = 0x3940;
    /// PCIe control.
    GCR = 0x5b00, gcr {
        /// Reserved, and must be set.
        ERRATUM = 1 << 22,
        /// Enter L1 without waiting for the receiver to be in L0s.
        L1_ACT_WITHOUT_L0S_RX = 1 << 27,
    };
    /// More PCIe control.
    GCR2 = 0x5b64, gcr2 {
        /// Reserved, and must be set, or completions can be lost under ASPM.
        ERRATUM = 1,
    };
}

/// In [`CTRL`](super::mac::CTRL): reserved, and must be clear.
pub const CTRL_ERRATUM: u32 = 1 << 29;
/// In [`CTRL_EXT`](super::mac::CTRL_EXT): two reserved bits, and the value that they must have.
pub const CTRL_EXT_ERRATUM: [u32; 2] = [3 << 22, 1 << 22];
/// In [`CTRL_EXT`](super::mac::CTRL_EXT): interrupts are MSI-X.
pub const CTRL_EXT_PBA_SUPPORT: u32 = 1 << 31;
/// In [`RCTL`](super::mac::RCTL): where the size of a buffer goes, in KiB.
pub const RCTL_FLXBUF_SHIFT: u32 = 27;
/// For [`MRQC`](super::mac::MRQC): RSS by IPv4 and IPv6 addresses, and TCP ports. It cannot use UDP's.
pub const MRQC_RSS: u32 = 1 | 0x17 << 16;
/// Where the queue goes in an entry of [`RETA`](super::mac::RETA).
pub const RETA_SHIFT: u32 = 7;
/// The PHY register that chooses which page the others are on.
pub const PHY_PAGE: u8 = 22;

/// The interrupt cause of a receive queue.
pub const fn cause(queue: u16) -> u32 {
    1 << (20 + queue)
}

/// The bits of [`IVAR`] that give a receive queue the vector of the same number.
pub const fn route(queue: u16) -> u32 {
    const VALID: u32 = 8;
    (VALID | queue as u32) << (4 * queue)
}
