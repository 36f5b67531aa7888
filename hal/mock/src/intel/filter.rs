//! Which frames the receiver wants, and on which queue.

use super::map::*;
use super::{Chip, Intel};
use crate::packet::{self, BROADCAST, Ip, TCP, UDP};

const UNICAST_PROMISCUOUS: u32 = 1 << 3;
const MULTICAST_PROMISCUOUS: u32 = 1 << 4;
const ACCEPT_BROADCAST: u32 = 1 << 15;
const VLAN_FILTER: u32 = 1 << 18;

/// In RXCSUM: descriptors carry the RSS hash in place of a checksum of the whole packet.
pub const REPORT_HASH: u32 = 1 << 13;

/// What receive-side scaling made of a frame. All zero if it did nothing.
#[derive(Clone, Copy, Default)]
pub struct Steered {
    pub queue: usize,
    pub hash: u32,
    /// Which fields were hashed, as descriptors encode it.
    pub kind: u32,
}

impl Intel {
    pub(super) fn accepts(&self, destination: [u8; 6], frame: &[u8]) -> bool {
        let rctl = |bit| self.file.has(RCTL, bit);
        let foreign = |tag: u16| !self.file.table_bit(VFTA.start, usize::from(tag & 0xfff));
        if rctl(VLAN_FILTER) && packet::vlan_tag(frame).is_some_and(foreign) {
            return false;
        }
        let inexact = if destination[0] & 1 == 0 {
            rctl(UNICAST_PROMISCUOUS)
        } else {
            destination == BROADCAST && rctl(ACCEPT_BROADCAST)
                || rctl(MULTICAST_PROMISCUOUS)
                || self.is_in_multicast_table(destination)
        };
        inexact || self.is_receive_address(destination)
    }

    fn is_receive_address(&self, destination: [u8; 6]) -> bool {
        RA.step_by(8).chain(self.chip.pick(0..0, RA2).step_by(8)).any(|entry| {
            self.file.has(entry + 4, ADDRESS_VALID)
                && self.file.wide(entry).to_le_bytes()[..6] == destination
        })
    }

    /// RCTL's multicast offset chooses which 12 of the address's last 16 bits index the table.
    fn is_in_multicast_table(&self, [.., fifth, sixth]: [u8; 6]) -> bool {
        let shift = [4, 3, 2, 0][self.file[RCTL] as usize >> 12 & 3];
        self.file
            .table_bit(MTA.start, usize::from(u16::from_le_bytes([fifth, sixth]) >> shift & 0xfff))
    }

    /// A five-tuple filter overrides the queue that the hash gives.
    pub(super) fn steer(&self, ip: &Ip) -> Steered {
        let hashed = self.hash(ip).unwrap_or_default();
        let filtered =
            (0..self.chip.pick(0, 8)).find_map(|filter| self.match_five_tuple(filter, ip));
        Steered { queue: filtered.unwrap_or(hashed.queue), ..hashed }
    }

    /// Each field is compared unless its bypass bit is set. Filters on length or flags match nothing.
    fn match_five_tuple(&self, filter: usize, ip: &Ip) -> Option<usize> {
        let [ftqf, imir, imirext, source, destination, source_port] =
            [FTQF, IMIR, IMIREXT, SAQF, DAQF, SPQF].map(|table| self.file[table + 4 * filter]);
        let (addresses, ports) = ip.ends().filter(|_| !ip.is_v6)?;
        let is_set = |word: u32, bit: u32| word >> bit & 1 != 0;
        let conditions = [
            is_set(ftqf, 8) && is_set(ftqf, 15) && is_set(imirext, 12) && is_set(imirext, 19),
            is_set(ftqf, 28) || ip.transport == Some(ftqf as u8),
            is_set(ftqf, 29) || addresses[..4] == source.to_le_bytes(),
            is_set(ftqf, 30) || addresses[4..] == destination.to_le_bytes(),
            is_set(ftqf, 31) || ports[..2] == source_port.to_le_bytes()[..2],
            is_set(imir, 17) || ports[2..] == imir.to_le_bytes()[..2],
        ];
        (conditions == [true; 6]).then_some(ftqf as usize >> 16 & 15)
    }

    fn hash(&self, ip: &Ip) -> Option<Steered> {
        let mrqc = self.file[MRQC];
        let enabled = match self.chip {
            Chip::I82574 => {
                mrqc & 3 == 1
                    && self.file.has(RXCSUM, REPORT_HASH)
                    && self.has_extended_descriptors()
            }
            Chip::I82576 => mrqc & 7 == 2,
        };
        // The bits in MRQC that turn each kind of hash on, and its code. The 82574 hashes no UDP.
        let fields = (mrqc >> 16) & self.chip.pick(0x1f, 0x1ff);
        let with_ports = match (ip.is_v6, ip.transport) {
            (false, Some(TCP)) => (0x001, 1),
            (true, Some(TCP)) => (0x024, 3),
            (false, Some(UDP)) => (0x040, 7),
            (true, Some(UDP)) => (0x180, 8),
            _ => (0, 0),
        };
        let without = if ip.is_v6 { (0x018, 5) } else { (0x002, 2) };
        let (_, kind) =
            [with_ports, without].into_iter().find(|(on, _)| enabled && fields & on != 0)?;
        let key: [u8; 40] = std::array::from_fn(|index| self.file.table_byte(RSSRK, index));
        let hash = ip.hash(&key, kind == with_ports.1);
        let entry = self.file.table_byte(RETA, hash as usize % 128);
        Some(Steered { queue: self.chip.pick(entry >> 7, entry & 15).into(), hash, kind })
    }
}
