//! Finding a frame's UDP or TCP checksum, for a device or the CPU to fill in.

use barewire_dma::checksum;
use barewire_firmware_if::ethernet::{
    HEADER_LEN, TYPE_IPV4, TYPE_IPV6, TYPE_OFFSET, TYPE_VLAN, VLAN_TAG_LEN,
};

const TCP: u8 = 6;
const UDP: u8 = 17;
const IPV4_HEADER_LEN: usize = 20;
const IPV6_HEADER_LEN: usize = 40;
/// In an IPv4 header's flags and offset: this is not a whole packet.
const FRAGMENT: u16 = 0x3fff;

/// Where a frame's UDP or TCP segment is. Positions count from the start of the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The IP header.
    pub network: usize,
    /// The UDP or TCP header.
    pub start: usize,
    /// The checksum in that header.
    pub field: usize,
    /// Where the padding begins.
    pub end: usize,
    /// IPv6, or else IPv4.
    pub ipv6: bool,
    /// TCP, or else UDP.
    pub tcp: bool,
}

fn word(frame: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?))
}

/// Finds the segment of an unfragmented packet with at most one VLAN tag and no IPv6 extensions.
pub fn locate(frame: &[u8]) -> Option<Segment> {
    let tag = if word(frame, TYPE_OFFSET)? == TYPE_VLAN { VLAN_TAG_LEN } else { 0 };
    let network = HEADER_LEN + tag;
    let ip = frame.get(network..)?;
    let (ipv6, protocol, header_len, packet_len) = match word(frame, TYPE_OFFSET + tag)? {
        TYPE_IPV4 if word(ip, 6)? & FRAGMENT == 0 => {
            (false, *ip.get(9)?, usize::from(ip[0] & 0xf) * 4, usize::from(word(ip, 2)?))
        }
        TYPE_IPV6 => {
            (true, *ip.get(6)?, IPV6_HEADER_LEN, IPV6_HEADER_LEN + usize::from(word(ip, 4)?))
        }
        _ => return None,
    };
    let (start, end) = (network + header_len, network + packet_len);
    let field = match protocol {
        TCP => start + 16,
        UDP => start + 6,
        _ => return None,
    };
    let whole = header_len >= IPV4_HEADER_LEN && field + 2 <= end && end <= frame.len();
    whole.then_some(Segment { network, start, field, end, ipv6, tcp: protocol == TCP })
}

impl Segment {
    /// The sum of the pseudo-header, in the frame that this was found in.
    #[inline]
    pub fn pseudo_header(&self, frame: &[u8]) -> u16 {
        let addresses = if self.ipv6 { 8..40 } else { 12..20 };
        let len = ((self.end - self.start) as u16).to_be_bytes();
        let rest = checksum::sum(if self.tcp { TCP } else { UDP }.into(), &len);
        checksum::sum(rest, &frame[self.network..][addresses])
    }

    /// Readies that frame for a device that sums from `start` to the end of the frame: puts the
    /// pseudo-header's sum in the field, and zeroes the padding.
    pub fn seed(&self, frame: &mut [u8]) {
        let sum = self.pseudo_header(frame);
        frame[self.field..][..2].copy_from_slice(&sum.to_be_bytes());
        frame[self.end..].fill(0);
    }
}

/// Does a device's part on a seeded frame: sums from `start`, and stores the checksum at `field`.
/// Gives `None`, and changes nothing, if either is outside the frame.
pub fn finish(frame: &mut [u8], start: usize, field: usize) -> Option<()> {
    // Zero and all ones are the same number here, and to UDP zero means "no checksum".
    let value = match !checksum::sum(0, frame.get(start..)?) {
        0 => u16::MAX,
        value => value,
    };
    *frame.get_mut(field..)?.first_chunk_mut()? = value.to_be_bytes();
    Some(())
}
