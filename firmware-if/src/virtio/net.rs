//! The network device (5.1): its configuration, frame header and control commands.

/// The device's configuration (5.1.4). Each field exists only with its feature.
pub mod config {
    use crate::Field;

    /// One byte of the address.
    pub const fn mac(byte: usize) -> Field<u8> {
        Field::at(byte)
    }

    /// Holds [`LINK_UP`].
    pub const STATUS: Field<u16> = Field::at(6);
    /// The link is up.
    pub const LINK_UP: u16 = 1;
    /// How many queue pairs there are. The control queue comes after them all.
    pub const MAX_PAIRS: Field<u16> = Field::at(8);
    /// The largest MTU.
    pub const MTU: Field<u16> = Field::at(10);
    /// In Mbit/s.
    pub const SPEED: Field<u32> = Field::at(12);
    /// Any speed above this means that it is unknown.
    pub const FASTEST: u32 = 0x7fff_ffff;
    /// The longest RSS key.
    pub const RSS_MAX_KEY_LEN: Field<u8> = Field::at(17);
    /// The longest RSS table.
    pub const RSS_MAX_TABLE_LEN: Field<u16> = Field::at(18);
    /// What the device can hash.
    pub const HASH_TYPES: Field<u32> = Field::at(20);
}

/// The size of the header before each frame.
pub const HEADER_LEN: usize = 12;

/// The header before each frame (5.1.6), less its fields for segmentation offload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// [`Header::NEEDS_CSUM`] and [`Header::DATA_VALID`].
    pub flags: u8,
    /// Where summing starts.
    pub csum_start: u16,
    /// Where the sum goes, from `csum_start`.
    pub csum_offset: u16,
    /// On receive with mergeable buffers: how many the frame spans.
    pub num_buffers: u16,
}

impl Header {
    /// The checksum field holds only the pseudo-header's sum.
    pub const NEEDS_CSUM: u8 = 1;
    /// The checksum was verified.
    pub const DATA_VALID: u8 = 2;

    /// Reads a header.
    pub const fn from_bytes(bytes: &[u8; HEADER_LEN]) -> Self {
        Self {
            flags: bytes[0],
            csum_start: u16::from_le_bytes([bytes[6], bytes[7]]),
            csum_offset: u16::from_le_bytes([bytes[8], bytes[9]]),
            num_buffers: u16::from_le_bytes([bytes[10], bytes[11]]),
        }
    }

    /// Writes a header.
    pub fn to_bytes(self) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        bytes[0] = self.flags;
        bytes[6..8].copy_from_slice(&self.csum_start.to_le_bytes());
        bytes[8..10].copy_from_slice(&self.csum_offset.to_le_bytes());
        bytes[10..].copy_from_slice(&self.num_buffers.to_le_bytes());
        bytes
    }
}

/// A command on the control queue (5.1.6.5). Its data follows, and the device answers with a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// The class, then the command in it.
    pub code: [u8; 2],
    /// What it does, for error messages.
    pub name: &'static str,
}

impl Command {
    /// The answer that means success.
    pub const OK: u8 = 0;

    /// Data: one byte, on or off.
    pub const PROMISCUOUS: Self = Self { code: [0, 0], name: "setting promiscuous mode" };
    /// Data: one byte, on or off.
    pub const ALL_MULTICAST: Self = Self { code: [0, 1], name: "setting all-multicast mode" };
    /// Data: a 32-bit count and that many unicast addresses, then the same for multicast.
    pub const MAC_TABLE: Self = Self { code: [1, 0], name: "setting the multicast filter" };
    /// Data: the address.
    pub const MAC_ADDRESS: Self = Self { code: [1, 1], name: "setting the MAC address" };
    /// Data: a 16-bit VLAN id.
    pub const ADD_VLAN: Self = Self { code: [2, 0], name: "setting the VLAN filter" };
    /// Data: a 16-bit count.
    pub const QUEUE_PAIRS: Self = Self { code: [4, 0], name: "setting the number of queues" };
    /// Data: 32 bits of hash types; 16 bits each of table mask, default queue, every table entry
    /// and the number of transmit queues; a byte of key length, and the key.
    pub const RSS: Self = Self { code: [4, 1], name: "setting up RSS" };
}

/// The hash types for IPv4 and IPv6, each alone, with TCP and with UDP.
pub const HASH_IP_TCP_UDP: u32 = 0x3f;
