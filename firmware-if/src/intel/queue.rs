//! The block of registers that each ring has. Offsets are from the start of its [`Block`].

use super::Register;

/// The most descriptors that a ring is given.
pub const LARGEST_RING: u16 = 4096;

/// Where one ring's registers are.
#[derive(Clone, Copy, Debug)]
pub struct Block(usize);

impl Block {
    /// The receive ring of queue pair `pair`.
    pub const fn rx(pair: u16) -> Self {
        Self::among(pair, 0x2800, 0xc000)
    }

    /// The transmit ring of queue pair `pair`.
    pub const fn tx(pair: u16) -> Self {
        Self::among(pair, 0x3800, 0xe000)
    }

    /// The 82576 has its first four blocks at both places, and the others have only the old one.
    const fn among(pair: u16, old: usize, new: usize) -> Self {
        Self(if pair < 4 { old + pair as usize * 0x100 } else { new + pair as usize * 0x40 })
    }

    /// This ring's copy of `register`.
    pub const fn at(self, register: Register) -> Register {
        Register::at(self.0 + register.offset())
    }
}

registers! {
    /// The low half of the ring's address.
    BAL = 0x00;
    /// The high half.
    BAH = 0x04;
    /// The ring's length in bytes.
    LEN = 0x08;
    /// The 82576's receive buffers. The low bits are their size in KiB.
    SRRCTL = 0x0c, srrctl {
        /// Advanced descriptors, with one buffer each.
        ADVANCED = 1 << 25,
        /// When this ring is empty, drop its frames, so that they hold up no other queue's.
        DROP_EN = 1 << 31,
    };
    /// The next descriptor that the device will use.
    HEAD = 0x10;
    /// The first descriptor that is not the device's. If it equals the head, the device has none.
    TAIL = 0x18;
    /// Descriptor control: RXDCTL or TXDCTL.
    DCTL = 0x28, dctl {
        /// Fetch descriptors when under 8 are on the chip, and the ring has any.
        PREFETCH = 8 | 1 << 8,
        /// Write each descriptor back at once. A transmit ring without this writes only those that ask.
        WRITE_BACK_EACH = 1 << 16,
        /// 82574L: reserved in a transmit ring, and must be set.
        COUNT_DESC = 1 << 22,
        /// 82574L: the thresholds count descriptors, not cache lines.
        GRAN = 1 << 24,
        /// 82576: run the queue. It reads as written only once that has taken effect.
        ENABLE = 1 << 25,
    };
    /// How many frames [`srrctl::DROP_EN`] dropped. Reading clears it.
    RQDPC = 0x30;
    /// The 82576's address for transmit heads. While it is zero, descriptors are written back.
    TDWBAL = 0x38;
}
