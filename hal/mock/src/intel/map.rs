//! Where the registers are, under their datasheet names, and the storage behind them.

use std::ops::{Index, IndexMut, Range};

use super::Chip;

pub const BAR_LEN: usize = 0x2_0000;

pub const CTRL: usize = 0x0000;
pub const STATUS: usize = 0x0008;
pub const EECD: usize = 0x0010;
pub const EERD: usize = 0x0014;
pub const CTRL_EXT: usize = 0x0018;
pub const MDIC: usize = 0x0020;
pub const VET: usize = 0x0038;
pub const RCTL: usize = 0x0100;
pub const TCTL: usize = 0x0400;
pub const EXTCNF_CTRL: usize = 0x0f00;
pub const PBA: usize = 0x1000;
pub const EEMNGCTL: usize = 0x1010;
pub const TARC0: usize = 0x3840;
pub const RXCSUM: usize = 0x5000;
pub const RLPML: usize = 0x5004;
pub const RFCTL: usize = 0x5008;
pub const MTA: Range<usize> = 0x5200..0x5400;
pub const RA: Range<usize> = 0x5400..0x5480;
/// The 82576's eight more receive addresses.
pub const RA2: Range<usize> = 0x54e0..0x5520;
pub const VFTA: Range<usize> = 0x5600..0x5800;
pub const MRQC: usize = 0x5818;
/// The 82576's eight five-tuple filters have a word in each of these.
pub const SAQF: usize = 0x5980;
pub const DAQF: usize = 0x59a0;
pub const SPQF: usize = 0x59c0;
pub const FTQF: usize = 0x59e0;
pub const IMIR: usize = 0x5a80;
pub const IMIREXT: usize = 0x5aa0;
pub const GCR: usize = 0x5b00;
pub const SWSM: usize = 0x5b50;
pub const SW_FW_SYNC: usize = 0x5b5c;
pub const GCR2: usize = 0x5b64;
pub const RETA: usize = 0x5c00;
pub const RSSRK: usize = 0x5c80;
pub const UTA: Range<usize> = 0xa000..0xa200;

/// In CTRL.
pub const SET_LINK_UP: u32 = 1 << 6;
pub const VLAN_MODE: u32 = 1 << 30;
/// In RCTL and TCTL.
pub const ENABLE: u32 = 1 << 1;
/// In the high word of a receive address.
pub const ADDRESS_VALID: u32 = 1 << 31;

pub const STATISTICS: Range<usize> = 0x4000..0x4200;
pub const CRCERRS: usize = 0x4000;
pub const MPC: usize = 0x4010;
pub const RNBC: usize = 0x40a0;
pub const ROC: usize = 0x40ac;

/// The statistics of one direction. Each pair is the good count and the total.
pub struct Counters {
    pub packets: [usize; 2],
    pub octets: [usize; 2],
    pub broadcast: usize,
    pub multicast: usize,
}

pub const RECEIVED: Counters = Counters {
    packets: [0x4074, 0x40d0],
    octets: [0x4088, 0x40c0],
    broadcast: 0x4078,
    multicast: 0x407c,
};

pub const TRANSMITTED: Counters = Counters {
    packets: [0x4080, 0x40d4],
    octets: [0x4090, 0x40c8],
    broadcast: 0x40f4,
    multicast: 0x40f0,
};

/// A word for each register, indexed by its offset.
pub struct RegisterFile(Vec<u32>);

impl RegisterFile {
    /// The hash and VLAN tables are RAM that software must initialise. Here they start out all ones.
    /// The 82574's FIFO is divided as Linux leaves it, and the 82576 would resend reads.
    pub fn new(chip: Chip) -> Self {
        let mut file = Self(vec![0; BAR_LEN / 4]);
        MTA.chain(VFTA).chain(UTA).step_by(4).for_each(|offset| file[offset] = u32::MAX);
        (file[PBA], file[GCR]) = chip.pick((32, 0), (0, 1 << 18 | 1 << 16));
        file
    }

    /// Clears all but those.
    pub fn reset(&mut self) {
        let mut start = 0;
        for kept in [PBA..PBA + 4, MTA, VFTA, GCR..GCR + 4, UTA, BAR_LEN..BAR_LEN] {
            self.0[start / 4..kept.start / 4].fill(0);
            start = kept.end;
        }
    }

    pub fn has(&self, offset: usize, bits: u32) -> bool {
        self[offset] & bits != 0
    }

    /// Bit `index` of the table at `start`.
    pub fn table_bit(&self, start: usize, index: usize) -> bool {
        self.has(start + index / 32 * 4, 1 << (index % 32))
    }

    /// Byte `index` of the table at `start`.
    pub fn table_byte(&self, start: usize, index: usize) -> u8 {
        self[start + index / 4 * 4].to_le_bytes()[index % 4]
    }

    pub fn wide(&self, low: usize) -> u64 {
        u64::from(self[low]) | u64::from(self[low + 4]) << 32
    }

    /// Counters stick at their highest value.
    pub fn add(&mut self, counter: usize, count: u32) {
        self[counter] = self[counter].saturating_add(count);
    }

    pub fn add_wide(&mut self, low: usize, count: u64) {
        let total = self.wide(low).saturating_add(count);
        (self[low], self[low + 4]) = (total as u32, (total >> 32) as u32);
    }

    /// Reading a counter clears it. A 64-bit one is cleared by reading its high half.
    pub fn read_counter(&mut self, offset: usize) -> u32 {
        let is_low = |low| RECEIVED.octets.contains(&low) || TRANSMITTED.octets.contains(&low);
        if is_low(offset) {
            return self[offset];
        }
        if is_low(offset - 4) {
            self[offset - 4] = 0;
        }
        std::mem::take(&mut self[offset])
    }
}

impl Index<usize> for RegisterFile {
    type Output = u32;

    fn index(&self, offset: usize) -> &u32 {
        &self.0[offset / 4]
    }
}

impl IndexMut<usize> for RegisterFile {
    fn index_mut(&mut self, offset: usize) -> &mut u32 {
        &mut self.0[offset / 4]
    }
}
