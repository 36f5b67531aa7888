//! The block of registers that each ring has. Offsets are from the start of the block.

/// The size of a block.
pub const BLOCK_LEN: usize = 0x40;
/// The most descriptors that a ring is given.
pub const LARGEST_RING: u16 = 4096;

/// Where the receive and transmit blocks of queue pair `pair` start.
pub const fn blocks(pair: u16) -> [usize; 2] {
    match pair as usize {
        // The 82576 has these four at both places, and the others have only these.
        pair @ 0..4 => [0x2800 + pair * 0x100, 0x3800 + pair * 0x100],
        pair => [0xc000 + pair * BLOCK_LEN, 0xe000 + pair * BLOCK_LEN],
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
