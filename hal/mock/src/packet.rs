//! What a NIC understands of a frame: enough to filter it, checksum it and choose its queue.

use std::ops::Range;

pub const ETHERNET_HEADER: usize = 14;
pub const VLAN_TAG: usize = 4;
pub const BROADCAST: [u8; 6] = [0xff; 6];
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

pub const VLAN: u16 = 0x8100;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;

fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The destination, if the frame has a whole Ethernet header.
pub fn destination(frame: &[u8]) -> Option<[u8; 6]> {
    frame.get(..ETHERNET_HEADER)?.first_chunk().copied()
}

/// The priority and VLAN id, if the frame has an 802.1Q tag.
pub fn vlan_tag(frame: &[u8]) -> Option<u16> {
    be16(frame, 14).filter(|_| be16(frame, 12) == Some(VLAN))
}

/// The ones' complement sum of `bytes` and `seed` (RFC 1071).
pub fn sum(bytes: &[u8], seed: u32) -> u16 {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    let mut total = bytes.chunks(2).map(word).sum::<u64>() + u64::from(seed);
    while total > 0xffff {
        total = (total & 0xffff) + (total >> 16);
    }
    total as u16
}

/// Sums `covered`, with whatever the field holds, and writes the checksum to the field at `at`.
/// Does nothing if either lies outside the frame.
pub fn insert_checksum(frame: &mut [u8], covered: Range<usize>, at: usize) -> Option<()> {
    // To UDP zero means no checksum, and to the others both forms of zero are the same.
    let checksum = match !sum(frame.get(covered)?, 0) {
        0 => 0xffff,
        other => other,
    };
    *frame.get_mut(at..)?.first_chunk_mut()? = checksum.to_be_bytes();
    Some(())
}

/// The Toeplitz hash of receive-side scaling. A short key is padded with zeros.
pub fn toeplitz<'a>(key: &[u8], input: impl IntoIterator<Item = &'a u8>) -> u32 {
    let mut key = key.iter().copied().chain(std::iter::repeat(0)).map(u64::from);
    let mut window = key.by_ref().take(4).fold(0, |window, byte| window << 8 | byte);
    let mut hash = 0;
    for (byte, next) in input.into_iter().zip(key) {
        window = window << 8 | next;
        for bit in (0..8).filter(|bit| byte & 0x80 >> bit != 0) {
            hash ^= (window >> (8 - bit)) as u32;
        }
    }
    hash
}

/// An IP packet in a frame.
pub struct Ip<'f> {
    pub is_v6: bool,
    header: &'f [u8],
    /// The source, and then the destination.
    addresses: &'f [u8],
    /// [`TCP`] or [`UDP`], if the packet is a whole segment of one.
    pub transport: Option<u8>,
    /// What follows the header, and where in the frame it starts.
    payload: &'f [u8],
    pub payload_start: usize,
}

impl<'f> Ip<'f> {
    pub fn parse(frame: &'f [u8]) -> Option<Self> {
        let start = ETHERNET_HEADER + vlan_tag(frame).map_or(0, |_| VLAN_TAG);
        let packet = frame.get(start..).filter(|packet| packet.len() >= 20)?;
        let (is_v6, header_len, len, addresses, protocol) =
            match (be16(frame, start - 2)?, packet[0] >> 4) {
                (IPV4, 4) => {
                    let header_len = Some(usize::from(packet[0] & 15) * 4).filter(|&n| n >= 20)?;
                    let protocol = (be16(packet, 6)? & 0x3fff == 0).then_some(packet[9]);
                    (false, header_len, usize::from(be16(packet, 2)?), 12..20, protocol)
                }
                (IPV6, 6) => (true, 40, 40 + usize::from(be16(packet, 4)?), 8..40, Some(packet[6])),
                _ => return None,
            };
        let payload = packet.get(header_len..len)?;
        let transport = protocol
            .filter(|&protocol| matches!((protocol, payload.len()), (TCP, 20..) | (UDP, 8..)));
        let (addresses, payload_start) = (&packet[addresses], start + header_len);
        Some(Self {
            is_v6,
            header: &packet[..header_len],
            addresses,
            transport,
            payload,
            payload_start,
        })
    }

    /// Where in the frame the packet ends, and any padding starts.
    pub fn end(&self) -> usize {
        self.payload_start + self.payload.len()
    }

    /// Where the transport's checksum is in its header.
    pub fn checksum_offset(&self) -> usize {
        if self.transport == Some(TCP) { 16 } else { 6 }
    }

    pub fn pseudo_header_sum(&self) -> u16 {
        sum(self.addresses, u32::from(self.transport.unwrap_or(0)) + self.payload.len() as u32)
    }

    /// Whether the header's checksum is right, if there is one.
    pub fn header_is_intact(&self) -> Option<bool> {
        (!self.is_v6).then(|| sum(self.header, 0) == 0xffff)
    }

    /// Whether the TCP or UDP checksum is right, if there is one.
    pub fn transport_is_intact(&self) -> Option<bool> {
        let absent = self.transport? == UDP && be16(self.payload, 6) == Some(0);
        (!absent).then(|| sum(self.payload, self.pseudo_header_sum().into()) == 0xffff)
    }

    /// The addresses and the ports of a TCP or UDP segment, each with the source first.
    pub fn ends(&self) -> Option<(&[u8], &[u8])> {
        self.transport.map(|_| (self.addresses, &self.payload[..4]))
    }

    /// Hashes the addresses, and if asked the ports, which only a `transport` has.
    pub fn hash(&self, key: &[u8], with_ports: bool) -> u32 {
        let ports = self.payload.iter().take(if with_ports { 4 } else { 0 });
        toeplitz(key, self.addresses.iter().chain(ports))
    }
}
