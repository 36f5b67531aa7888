//! What the drivers set in the PCI Express capability. Offsets are from its start.

/// Its capability id.
pub const ID: u8 = 0x10;

/// Link control.
pub const LINK_CONTROL: u16 = 0x10;
/// Link control: the power-saving states that the link may enter, L0s and L1.
pub const ASPM: u16 = 3;

/// The second device control register.
pub const DEVICE_CONTROL_2: u16 = 0x28;
/// Device control 2: how long to wait for the answer to a read.
pub const COMPLETION_TIMEOUT: u16 = 15;
/// In that field: from 16 ms to 55 ms.
pub const TIMEOUT_16_MS: u16 = 5;
