//! Descriptors: the 82574L's extended ones and the 82576's advanced ones.
//!
//! For receiving, the two agree in every field that is named here.

use crate::Field;

/// A descriptor's size.
pub const LEN: usize = 16;
/// Where the buffer is. In a context descriptor, where the headers are.
pub const ADDRESS: Field<u64> = Field::at(0);
/// The second half: a [`Command`], or zero for a receive buffer.
pub const COMMAND: Field<u64> = Field::at(8);

/// What the device writes back to a receive descriptor.
pub mod rx {
    use crate::Field;

    /// Status and errors.
    pub const STATUS: Field<u32> = Field::at(8);
    /// How many bytes are in the buffer.
    pub const LENGTH: Field<u16> = Field::at(12);
    /// The tag, with [`TAG_STRIPPED`].
    pub const TAG: Field<u16> = Field::at(14);

    /// The device has finished with the descriptor.
    pub const DONE: u32 = 1;
    /// The buffer has the end of a frame.
    pub const END_OF_PACKET: u32 = 1 << 1;
    /// The bits about checksums mean nothing.
    pub const IGNORE_CHECKSUM: u32 = 1 << 2;
    /// The device took a VLAN tag out of the frame.
    pub const TAG_STRIPPED: u32 = 1 << 3;
    /// The device checked a UDP or TCP checksum.
    pub const SEGMENT_CHECKED: u32 = 1 << 5;
    /// That checksum, or the IPv4 header's, was wrong.
    pub const BAD_CHECKSUM: u32 = 3 << 29;
    /// A CRC, symbol, sequence, carrier or data error.
    pub const DAMAGED: u32 = 0x97 << 24;
}

/// What the device writes back to a transmit descriptor that asked for it.
pub mod tx {
    use crate::Field;

    /// The status.
    pub const STATUS: Field<u32> = Field::at(12);
    /// The device has finished with this descriptor, and with all before it.
    pub const DONE: u32 = 1;
    /// The shortest frame that the device can pad.
    pub const SHORTEST_FRAME: usize = 17;
}

bitfield::bitfield! {
    /// The second half of a transmit descriptor.
    #[derive(Clone, Copy, Default)]
    pub struct Command(pub u64);
    /// How many bytes are in this descriptor's buffer.
    pub u16, _, set_length: 15, 0;
    u8, _, set_kind: 23, 20;
    /// The buffer has the end of the frame.
    pub _, set_end_of_packet: 24;
    _, set_insert_crc: 25;
    /// Has the device write this descriptor back.
    pub _, set_report_status: 27;
    _, set_not_legacy: 29;
    /// Has the device fill in the checksum that the last context described.
    pub _, set_insert_checksum: 41;
    u32, _, set_payload_length: 63, 46;

    _, set_extended_context_tcp: 24;
    _, set_extended_context_ipv4: 25;
    _, set_advanced_context_ipv4: 10;
    _, set_advanced_context_tcp: 11;
}

/// Where a checksum goes. Positions count from the start of the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// The IP header.
    pub network: u8,
    /// The UDP or TCP header.
    pub start: u8,
    /// The checksum in that header.
    pub field: u8,
    /// IPv4, or else IPv6.
    pub ipv4: bool,
    /// TCP, or else UDP.
    pub tcp: bool,
}

/// A controller's transmit descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The 82574L's.
    Extended,
    /// The 82576's.
    Advanced,
}

impl Format {
    /// The command that sends a whole frame of `len` bytes.
    #[inline(always)]
    pub fn data(self, len: u16) -> Command {
        let mut command = Command::default();
        command.set_not_legacy(true);
        command.set_end_of_packet(true);
        command.set_insert_crc(true);
        command.set_length(len);
        match self {
            Self::Extended => command.set_kind(1),
            Self::Advanced => {
                command.set_kind(3);
                command.set_payload_length(len.into());
            }
        }
        command
    }

    /// Both halves of a context descriptor, which holds for its queue until the next one.
    pub fn context(self, context: Context) -> (u64, Command) {
        let Context { network, start, field, ipv4, tcp } = context;
        let mut command = Command::default();
        command.set_not_legacy(true);
        let headers = match self {
            Self::Extended => {
                command.set_extended_context_ipv4(ipv4);
                command.set_extended_context_tcp(tcp);
                // TUCSS and TUCSO. A TUCSE of zero is the end of the frame.
                u64::from(start) << 32 | u64::from(field) << 40
            }
            Self::Advanced => {
                command.set_kind(2);
                command.set_advanced_context_ipv4(ipv4);
                command.set_advanced_context_tcp(tcp);
                // MACLEN and IPLEN.
                u64::from(network) << 9 | u64::from(start.saturating_sub(network))
            }
        };
        (headers, command)
    }
}
