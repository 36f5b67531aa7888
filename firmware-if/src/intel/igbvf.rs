//! A virtual function of the 82576, and the messages that it sends to the physical function's driver.
//!
//! Its queue and interrupt registers are where the physical function has its own.

use barewire_wire::ethernet::MacAddress;

use super::Table;
use super::mac::{address_words, multicast_hash};

/// Its PCI device id.
pub const DEVICE: u16 = 0x10ca;

registers! {
    /// The state of the mailbox.
    V2PMAILBOX = 0x0c40, v2pmailbox {
        /// Written: the buffer has a message for the physical function.
        REQ = 1,
        /// Written: the physical function's message has been read.
        ACK = 1 << 1,
        /// Asks for the buffer. It reads as set once the buffer is the virtual function's.
        VFU = 1 << 2,
        /// The buffer has a message from the physical function. Reading clears it.
        PFSTS = 1 << 4,
        /// The physical function was reset, and its driver is not ready yet.
        RSTI = 1 << 6,
        /// A reset has finished. Reading clears it.
        RSTD = 1 << 7,
    };
}

/// The words in a message.
pub const MESSAGE_LEN: usize = 16;
/// The mailbox's buffer.
pub const VMBMEM: Table = Table::new(0x0800, MESSAGE_LEN);

bitfield::bitfield! {
    /// The first word of a message.
    #[derive(Clone, Copy, Default)]
    pub struct Header(pub u32);
    /// What is asked, or answered.
    pub u16, kind, set_kind: 15, 0;
    u8, _, set_info: 23, 16;
    /// The physical function still knows this virtual function.
    pub clear_to_send, _: 29;
    /// The request was granted.
    pub granted, _: 31;
}

/// What a virtual function can ask for.
#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    /// To start afresh. If it is granted, the answer has the function's address.
    Reset,
    /// To have this address.
    Address(MacAddress),
    /// To receive the first [`MAX_GROUPS`](Self::MAX_GROUPS) of these groups.
    Groups(&'a [MacAddress]),
    /// To join this VLAN.
    Vlan(u16),
    /// To receive frames of up to this many bytes, with the CRC.
    LongestFrame(u32),
    /// To receive every multicast frame, or not.
    AllMulticast(bool),
}

impl Request<'_> {
    /// How many groups' hashes fit in a message.
    pub const MAX_GROUPS: usize = 2 * (MESSAGE_LEN - 1);

    /// The request as a message.
    pub fn encode(self) -> [u32; MESSAGE_LEN] {
        let mut message = [0; MESSAGE_LEN];
        let [first, body @ ..] = &mut message;
        let (kind, info) = match self {
            Self::Reset => (1, 0),
            Self::Address(address) => {
                body[..2].copy_from_slice(&address_words(address));
                (2, 0)
            }
            Self::Groups(groups) => {
                let groups = &groups[..groups.len().min(Self::MAX_GROUPS)];
                for (index, &group) in groups.iter().enumerate() {
                    body[index / 2] |= u32::from(multicast_hash(group)) << (index % 2 * 16);
                }
                (3, groups.len() as u8)
            }
            Self::Vlan(id) => {
                body[0] = id.into();
                (4, 1)
            }
            Self::LongestFrame(len) => {
                body[0] = len;
                (5, 0)
            }
            Self::AllMulticast(on) => (6, u8::from(on) << 1),
        };
        let mut header = Header::default();
        header.set_kind(kind);
        header.set_info(info);
        *first = header.0;
        message
    }
}
