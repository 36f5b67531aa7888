//! The registers that the 82574L and the 82576 have in common.

use barewire_wire::ethernet::MacAddress;

use super::Table;

registers! {
    /// Device control.
    CTRL = 0x0000, ctrl {
        /// Start no more DMA.
        GIO_MASTER_DISABLE = 1 << 2,
        /// Believe the PHY when it says that the link is up.
        SLU = 1 << 6,
        /// Ignore the speed and the duplex that the PHY negotiated.
        FORCE_SPEED_AND_DUPLEX = 3 << 11,
        /// Reset. It clears itself.
        RST = 1 << 26,
        /// Obey and send pause frames.
        FLOW_CONTROL = 3 << 27,
        /// Strip VLAN tags.
        VME = 1 << 30,
    };
    /// Device status.
    STATUS = 0x0008, status {
        /// The link is up.
        LU = 1 << 1,
        /// On a card with two ports, this is the second.
        SECOND_PORT = 1 << 2,
        /// DMA is allowed, or some has not finished.
        GIO_MASTER_ENABLE = 1 << 19,
    };
    /// NVM control.
    EEC = 0x0010, eec {
        /// The settings in the NVM have been loaded since the last reset.
        AUTO_RD = 1 << 9,
        /// 82574L: both are set if the NVM is flash.
        FLASH = 3 << 15,
    };
    /// NVM read, an [`NvmRead`].
    EERD = 0x0014, eerd {
        /// The data is there.
        DONE = 1 << 1,
    };
    /// Extended device control.
    CTRL_EXT = 0x0018, ctrl_ext {
        /// Loads the settings from the NVM again. It clears itself.
        EE_RST = 1 << 13,
        /// Tells the management firmware that a driver has the port.
        DRV_LOAD = 1 << 28,
    };
    /// PHY access, an [`Mdic`](super::phy::Mdic).
    MDIC = 0x0020, mdic {
        /// The access is over.
        READY = 1 << 28,
    };
    /// Writing a one masks that interrupt cause.
    IMC = 0x00d8;
    /// Receive control.
    RCTL = 0x0100, rctl {
        /// Receive.
        EN = 1 << 1,
        /// Take every unicast frame.
        UPE = 1 << 3,
        /// Take every multicast frame.
        MPE = 1 << 4,
        /// Take frames of over 1522 bytes.
        LPE = 1 << 5,
        /// Take broadcasts.
        BAM = 1 << 15,
        /// Filter tagged frames by [`VFTA`](super::VFTA).
        VFE = 1 << 18,
        /// Strip the CRC.
        SECRC = 1 << 26,
    };
    /// Transmit control.
    TCTL = 0x0400, tctl {
        /// Transmit.
        EN = 1 << 1,
        /// Pad short frames.
        PSP = 1 << 3,
        /// At half duplex, try again after a collision as often as IEEE 802.3 says.
        CT = 15 << 4,
        /// The collision distance, less one byte: 64 below a gigabit, and at full duplex.
        COLD = 63 << 12,
        /// The whole fields of those two.
        CT_AND_COLD = 0x3ffff << 4,
    };
    /// The management firmware's NVM control.
    EEMNGCTL = 0x1010, eemngctl {
        /// The first port's PHY has been set up from the NVM. The next bit is the second port's.
        CFG_DONE = 1 << 18,
    };
    /// Receive checksum control.
    RXCSUM = 0x5000, rxcsum {
        /// Check IPv4 headers, and UDP and TCP segments.
        OFFLOAD = 3 << 8,
        /// Descriptors carry the RSS hash in place of a sum of the frame. RSS needs this.
        PCSD = 1 << 13,
    };
    /// Receive filter control.
    RFCTL = 0x5008, rfctl {
        /// 82574L: raise no interrupt for TCP acknowledgements, which with MSI-X would be spurious.
        ACK_DIS = 1 << 12,
        /// 82574L: write extended descriptors.
        EXSTEN = 1 << 15,
        /// 82576: parse no IPv6 extension header. A malformed one can hang the receiver.
        IPV6_EX_DIS = 1 << 16,
    };
    /// Wake-up control.
    WUC = 0x5800;
    /// Multiple receive queues command. Its bits differ between the controllers.
    MRQC = 0x5818;
}

/// The speed in a [`STATUS`] value, in Mbit/s.
pub const fn speed(status: u32) -> u32 {
    [10, 100, 1000, 1000][status as usize >> 6 & 3]
}

/// The multicast table: a bit for each [`multicast_hash`].
pub const MTA: Table = Table::new(0x5200, 128);
/// Sixteen receive addresses, each a pair of [`address_words`].
pub const RA: Table = Table::new(0x5400, 32);
/// In the second word of a receive address: it is in use.
pub const ADDRESS_VALID: u32 = 1 << 31;
/// The VLAN filter table: a bit for each id.
pub const VFTA: Table = Table::new(0x5600, 128);
/// The redirection table: a byte that names a queue, for each value of the hash's low 7 bits.
pub const RETA: Table = Table::new(0x5c00, 32);
/// The RSS key.
pub const RSSRK: Table = Table::new(0x5c80, 10);

/// The last 12 bits of a group's address.
pub const fn multicast_hash(group: MacAddress) -> u16 {
    let [.., fifth, sixth] = group.octets();
    u16::from_le_bytes([fifth, sixth]) >> 4
}

/// An address as registers and mailboxes hold it.
pub const fn address_words(address: MacAddress) -> [u32; 2] {
    let [a, b, c, d, e, f] = address.octets();
    [u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, 0, 0])]
}

/// Undoes [`address_words`].
pub const fn address_from([low, high]: [u32; 2]) -> MacAddress {
    let ([a, b, c, d], [e, f, ..]) = (low.to_le_bytes(), high.to_le_bytes());
    MacAddress::new([a, b, c, d, e, f])
}

/// How many words at the start of the NVM its checksum covers.
pub const NVM_CHECKED_WORDS: u16 = 0x40;
/// What they add up to.
pub const NVM_SUM: u16 = 0xbaba;
/// The word of the NVM that says where each port's alternate address is, or is zero or all ones.
pub const NVM_ALTERNATE_ADDRESS: u16 = 0x37;

bitfield::bitfield! {
    /// A read of one word of the NVM.
    #[derive(Clone, Copy, Default)]
    pub struct NvmRead(pub u32);
    /// Begins the read.
    pub _, set_start: 0;
    /// Which word.
    pub u16, _, set_address: 15, 2;
    /// The word.
    pub u16, data, _: 31, 16;
}
