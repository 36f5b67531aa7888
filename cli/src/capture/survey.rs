//! What the first reading of a capture finds. Its size does not grow with the capture's.

use std::collections::BTreeMap;

use pcap_parser::Linktype;

use super::link::{self, Addresses, Unusable};
use super::parse::Packet;

/// Frames that need this MTU or more are counted together, since no port has it.
const BEYOND_ANY_MTU: usize = 1 << 16;

/// Some of a capture's packets.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub packets: u64,
    /// The bytes of them that were captured.
    pub captured: u64,
    /// Those of which only the start was captured.
    pub truncated: u64,
    /// The first one's number, counted from 1 as Wireshark does, and its length.
    pub first: Option<(u64, usize)>,
}

impl Tally {
    fn of(number: u64, captured: usize, len: usize) -> Self {
        let truncated = (captured < len).into();
        Self { packets: 1, captured: captured as u64, truncated, first: Some((number, len)) }
    }

    fn plus(self, other: &Self) -> Self {
        Self {
            packets: self.packets + other.packets,
            captured: self.captured + other.captured,
            truncated: self.truncated + other.truncated,
            first: self.first.into_iter().chain(other.first).min(),
        }
    }
}

#[derive(Default)]
pub struct Survey {
    pub packets: u64,
    /// Packets that are shorter than their link header.
    pub runts: Tally,
    /// Packets that hold more bytes than the file says they had.
    pub understated: u64,
    /// Whether any frame has to be given an Ethernet header.
    pub lacks_headers: bool,
    /// Whether the file ends in the middle of a packet, or of its gzip stream.
    pub is_cut_short: bool,
    /// The frames, by the MTU that they need. The port's is not known until it is open.
    frames: BTreeMap<usize, Tally>,
    /// Packets that Ethernet cannot carry, by their link type.
    other_links: BTreeMap<i32, u64>,
}

impl Survey {
    /// Counts the capture's next packet. `scratch` is where its frame is made.
    pub(super) fn add(&mut self, packet: &Packet<'_>, port_adds_tag: bool, scratch: &mut Vec<u8>) {
        self.packets += 1;
        self.understated += u64::from(packet.was_understated);
        scratch.clear();
        match link::append_frame(packet, Addresses::default(), scratch) {
            Ok(len) => {
                let mtu = link::needed_mtu(scratch, len, port_adds_tag).min(BEYOND_ANY_MTU);
                let tally = self.frames.entry(mtu).or_default();
                *tally = tally.plus(&Tally::of(self.packets, scratch.len(), len));
                self.lacks_headers |= packet.link != Linktype::ETHERNET;
            }
            Err(Unusable::Runt) => {
                let len = packet.data.len();
                self.runts = self.runts.plus(&Tally::of(self.packets, len, len));
            }
            Err(Unusable::OtherLink) => *self.other_links.entry(packet.link.0).or_default() += 1,
        }
    }

    /// The frames that fit `mtu`.
    pub fn within(&self, mtu: u16) -> Tally {
        self.frames
            .range(..=usize::from(mtu))
            .map(|(_, tally)| tally)
            .fold(Tally::default(), Tally::plus)
    }

    /// The frames that do not fit `mtu`.
    pub fn beyond(&self, mtu: u16) -> Tally {
        self.frames
            .range(usize::from(mtu) + 1..)
            .map(|(_, tally)| tally)
            .fold(Tally::default(), Tally::plus)
    }

    /// The MTU that every frame fits, if there is a frame.
    pub fn needed_mtu(&self) -> Option<usize> {
        self.frames.keys().next_back().copied()
    }

    pub fn other_link_packets(&self) -> u64 {
        self.other_links.values().sum()
    }

    /// A sentence for each kind of packet that no port can send.
    pub fn left_out(&self) -> Vec<String> {
        let total = self.packets;
        let other_link = |(&link, count)| {
            let link = pcap_file::DataLink::from(link as u32);
            format!(
                "{count} of {total} packets are left out: they are of link type {link:?} ({}), \
                 and cannot be made into Ethernet frames",
                u32::from(link)
            )
        };
        let runts = self.runts.first.map(|(number, len)| {
            format!(
                "{} of {total} packets are left out: they are shorter than an Ethernet header, \
                 or their link's own; packet {number} has {len} bytes",
                self.runts.packets
            )
        });
        self.other_links.iter().map(other_link).chain(runts).collect()
    }
}
