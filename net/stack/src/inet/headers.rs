//! Reading and writing Ethernet, IPv4 (RFC 791) and UDP (RFC 768) headers.
//!
//! Words are loaded little-endian, which is free on most processors and all one to a checksum.

use core::net::Ipv4Addr;

use barewire_dma::Frame;
use barewire_port::{DropReason, vlan};
use barewire_wire::checksum::Sum;
use barewire_wire::ethernet::{HEADER_LEN, MacAddress, TYPE_IPV4, TYPE_OFFSET};

/// An IPv4 header without options.
pub(super) const IPV4_LEN: usize = 20;
pub(super) const UDP_LEN: usize = 8;
/// Where the payload of an IPv4 packet without options starts in its frame.
pub(super) const IPV4_END: usize = HEADER_LEN + IPV4_LEN;

pub(super) const ICMP: u8 = 1;
pub(super) const UDP: u8 = 17;

/// In the type of service (RFC 3168): the sender answers congestion marks.
pub(super) const ECN_CAPABLE: u8 = 0b10;
const ECN_MARKED: u8 = 0b11;

/// Version 4, and five words of header.
const NO_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u8 = 0x40;
/// In the flags and offset: this is not a whole packet.
const FRAGMENT: u16 = 0x3fff;
const TIME_TO_LIVE: u8 = 64;

/// The `N` bytes at `at`, which the caller has shown to be there.
#[inline(always)]
pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}

#[inline(always)]
pub(super) fn be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(field(bytes, at))
}

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(field(bytes, at))
}

#[inline(always)]
fn address(ip: Ipv4Addr) -> u64 {
    u32::from_le_bytes(ip.octets()).into()
}

/// Whether a packet can come from `ip`.
#[inline(always)]
pub(super) fn is_host(ip: Ipv4Addr) -> bool {
    matches!(ip.octets()[0], 1..=223 | 240..=254)
}

/// A tag for VLAN 0 gives only a priority, and its frame counts as untagged (IEEE 802.1Q, 9.6).
pub(super) fn strip_priority_tag(frame: &mut Frame<'_>) {
    vlan::untag(frame, 0);
}

/// An IPv4 packet for us, whole and with a sound header.
#[derive(Clone, Copy)]
pub(super) struct Packet<'a> {
    /// The station that passed it to us.
    pub last_hop: [u8; 6],
    pub source: Ipv4Addr,
    pub protocol: u8,
    pub congested: bool,
    /// Without padding.
    pub payload: &'a [u8],
}

/// Our addresses, and the headers that follow from them.
pub(super) struct Host {
    pub mac: MacAddress,
    pub ip: Ipv4Addr,
    /// The first word of a frame for us, with zeros for its sender.
    destination: u64,
}

impl Host {
    pub fn new(mac: MacAddress, ip: Ipv4Addr) -> Self {
        let [a, b, c, d, e, f] = mac.octets();
        Self { mac, ip, destination: u64::from_le_bytes([a, b, c, d, e, f, 0, 0]) }
    }

    /// Recognises in one test the usual frame: a whole UDP packet for us, with no IP options.
    /// [`parse`](Self::parse) gives the same for it, and judges all others.
    #[inline(always)]
    pub fn parse_usual<'a>(&self, frame: &'a [u8]) -> Option<Packet<'a>> {
        const fn bytes(bytes: [u8; 8]) -> u64 {
            u64::from_le_bytes(bytes)
        }
        let head: &[u8; IPV4_END] = frame.first_chunk()?;
        // The whole destination and the group bit of the source; the type and version; the fragment
        // fields and protocol.
        let oddities = (word(head, 0) ^ self.destination) & bytes([!0, !0, !0, !0, !0, !0, 1, 0])
            | (word(head, 8) ^ bytes([0, 0, 0, 0, 8, 0, NO_OPTIONS, 0]))
                & bytes([0, 0, 0, 0, !0, !0, !0, 0])
            | (word(head, 16) ^ bytes([0, 0, 0, 0, 0, 0, 0, UDP]))
                & bytes([0, 0, 0, 0, 0x3f, !0, 0, !0])
            | address(field(head, 30).into()) ^ address(self.ip);
        let sum = Sum::default().word(word(head, 14)).word(word(head, 22)).word(address(self.ip));
        let source = field(head, 26).into();
        if oddities | u64::from(sum.checksum()) != 0 || !is_host(source) {
            return None;
        }
        Some(Packet {
            last_hop: field(head, 6),
            source,
            protocol: UDP,
            congested: head[15] & ECN_MARKED == ECN_MARKED,
            payload: frame.get(IPV4_END..HEADER_LEN + usize::from(be16(head, 16)))?,
        })
    }

    /// Checks a frame whose type is IPv4.
    pub fn parse<'a>(&self, frame: &'a [u8]) -> Result<Packet<'a>, DropReason> {
        let head: &[u8; IPV4_END] = frame.first_chunk().ok_or(DropReason::Runt)?;
        let (last_hop, ip) = (field(head, 6), &frame[HEADER_LEN..]);
        let (header_len, len) = (usize::from(ip[0] & 0xf) * 4, usize::from(be16(ip, 2)));
        let source = field(ip, 12).into();
        if ip[0] >> 4 != 4 || header_len < IPV4_LEN || len < header_len {
            Err(DropReason::Malformed)
        } else if len > ip.len() {
            Err(DropReason::Runt)
        } else if Sum::default().bytes(&ip[..header_len]).checksum() != 0 {
            Err(DropReason::BadChecksum)
        } else if field(head, 0) != self.mac.octets() || field(ip, 16) != self.ip.octets() {
            Err(DropReason::OtherHost)
        } else if be16(ip, 6) & FRAGMENT != 0 {
            Err(DropReason::Fragment)
        } else if !is_host(source) || MacAddress::new(last_hop).is_multicast() {
            Err(DropReason::Malformed)
        } else {
            let congested = ip[1] & ECN_MARKED == ECN_MARKED;
            Ok(Packet {
                last_hop,
                source,
                protocol: ip[9],
                congested,
                payload: &ip[header_len..len],
            })
        }
    }

    /// The sum of the pseudo-header of a UDP datagram of `len` bytes between us and `other`.
    #[inline(always)]
    pub fn pseudo_header(&self, other: Ipv4Addr, len: u16) -> Sum {
        let rest = u64::from(len.swap_bytes()) + (u64::from(UDP) << 8);
        Sum::default().word(address(self.ip) + address(other) + rest)
    }

    #[inline(always)]
    pub fn write_ethernet(&self, frame: &mut [u8], to: [u8; 6], kind: u16) {
        frame[..6].copy_from_slice(&to);
        frame[6..TYPE_OFFSET].copy_from_slice(&self.mac.octets());
        frame[TYPE_OFFSET..HEADER_LEN].copy_from_slice(&kind.to_be_bytes());
    }

    /// Writes the headers of a packet that fills `frame`. It may not be fragmented, so its
    /// identification means nothing (RFC 6864), and is zero.
    #[inline(always)]
    pub fn write_ipv4(
        &self,
        frame: &mut [u8],
        hop: [u8; 6],
        to: Ipv4Addr,
        protocol: u8,
        class: u8,
    ) {
        let len = u64::from(((frame.len() - HEADER_LEN) as u16).swap_bytes());
        let head = &mut frame[..IPV4_END];
        let first =
            u64::from_le_bytes([NO_OPTIONS, class, 0, 0, 0, 0, DONT_FRAGMENT, 0]) | len << 16;
        let second = u64::from(u16::from_le_bytes([TIME_TO_LIVE, protocol]));
        // The top byte of `first` is zero, so this cannot overflow.
        let checksum =
            Sum::default().word(first + second + address(self.ip) + address(to)).checksum();
        let second = second | u64::from(checksum) << 16 | address(self.ip) << 32;
        self.write_ethernet(head, hop, TYPE_IPV4);
        head[14..22].copy_from_slice(&first.to_le_bytes());
        head[22..30].copy_from_slice(&second.to_le_bytes());
        head[30..].copy_from_slice(&to.octets());
    }
}
