//! The parts of configuration space that every function has (PCI Local Bus 3.0, section 6).

use core::fmt;

use super::PciFunction;

const IDS: u16 = 0x00;
const COMMAND_AND_STATUS: u16 = 0x04;
const FIRST_CAPABILITY: u16 = 0x34;

const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const INTX_DISABLE: u16 = 1 << 10;
const HAS_CAPABILITIES: u32 = 1 << 20;

/// Capabilities lie between the 64-byte header and byte 256, and take at least 4 bytes each.
const HEADER_LEN: u16 = 0x40;
const MAX_CAPABILITIES: usize = 48;

/// Who made a function, and which model it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    /// The vendor id. All ones if nothing answers.
    pub vendor: u16,
    /// The device id.
    pub device: u16,
}

impl fmt::Display for Ids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

/// An entry in a function's list of capabilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capability {
    /// What kind it is.
    pub id: u8,
    /// Where it starts in configuration space.
    pub offset: u16,
}

#[doc(hidden)]
impl dyn PciFunction + '_ {
    /// The vendor and device ids.
    pub fn ids(&self) -> Ids {
        let word = self.read_config(IDS);
        Ids { vendor: word as u16, device: (word >> 16) as u16 }
    }

    /// Makes the BARs answer, and silences the legacy interrupt line, which nothing here serves.
    pub fn enable_registers(&self) {
        self.change_command(|command| command | MEMORY_SPACE | INTX_DISABLE);
    }

    /// Allows or forbids all DMA by the function.
    pub fn set_bus_master(&self, on: bool) {
        self.change_command(|command| command & !BUS_MASTER | if on { BUS_MASTER } else { 0 });
    }

    fn change_command(&self, change: impl FnOnce(u16) -> u16) {
        let command = match self.read_config(COMMAND_AND_STATUS) {
            // It has gone, or pretends to have. Either way it is to do nothing.
            u32::MAX => INTX_DISABLE,
            word => change(word as u16),
        };
        self.write_config(COMMAND_AND_STATUS, command);
    }

    /// Walks the capabilities. The walk ends even if the device's list is a loop.
    pub fn capabilities(&self) -> impl Iterator<Item = Capability> {
        let listed = self.read_config(COMMAND_AND_STATUS) & HAS_CAPABILITIES != 0;
        let mut link = if listed { self.read_config(FIRST_CAPABILITY) as u8 } else { 0 };
        core::iter::from_fn(move || {
            let offset = u16::from(link & !3);
            let [id, next, ..] =
                (offset >= HEADER_LEN).then(|| self.read_config(offset))?.to_le_bytes();
            link = next;
            Some(Capability { id, offset })
        })
        .take(MAX_CAPABILITIES)
    }
}
