//! Making an Ethernet frame of a packet, whatever its link type. The link headers are described at
//! <https://www.tcpdump.org/linktypes.html>.

use barewire::MacAddress;
use pcap_parser::Linktype;

use super::parse::Packet;

const HEADER_LEN: usize = 14;
const TYPE_OFFSET: usize = 12;
const VLAN_TAG_LEN: usize = 4;
const TYPE_IPV4: u16 = 0x0800;
const TYPE_IPV6: u16 = 0x86dd;
/// The types that begin an IEEE 802.1Q tag and an 802.1ad one.
const VLAN_TYPES: [u16; 2] = [0x8100, 0x88a8];
/// Below this, the type field holds an IEEE 802.3 length.
const MIN_TYPE: u16 = 0x0600;
const MAX_802_3_LEN: usize = 1500;
/// In a cooked header, anything less is one of Linux's own protocol numbers.
const MIN_802_3_LEN: u16 = 5;

/// What old programs wrote for raw IP: `DLT_RAW` on most systems, and on OpenBSD.
const DLT_RAW: Linktype = Linktype(12);
const DLT_RAW_OPENBSD: Linktype = Linktype(14);

// A cooked header's hardware type, packet type and protocols.
const ARPHRD_ETHER: u16 = 1;
const PACKET_BROADCAST: u16 = 1;
const ETH_P_802_3: u16 = 1;
const ETH_P_802_2: u16 = 4;

/// The addresses for a packet that was captured without them.
#[derive(Clone, Copy, Default)]
pub struct Addresses {
    pub from: MacAddress,
    pub to: MacAddress,
}

/// Why a packet makes no Ethernet frame.
pub enum Unusable {
    /// It is shorter than its link header.
    Runt,
    /// Ethernet cannot carry its link type, or the protocol that its link header names.
    OtherLink,
}

/// What a link header other than Ethernet's says.
#[derive(Default)]
struct LinkHeader {
    len: usize,
    protocol: u16,
    from: Option<MacAddress>,
    is_broadcast: bool,
    /// The packet came from an Ethernet interface, so its protocol can stand for an 802.3 length.
    was_ethernet: bool,
}

/// Appends the captured part of the packet's frame to `out`, and gives the frame's full length.
#[inline]
pub fn append_frame(
    packet: &Packet<'_>,
    addresses: Addresses,
    out: &mut Vec<u8>,
) -> Result<usize, Unusable> {
    if packet.link != Linktype::ETHERNET {
        return append_with_new_header(packet, addresses, out);
    }
    if packet.len < HEADER_LEN {
        return Err(Unusable::Runt);
    }
    out.extend_from_slice(packet.data);
    Ok(packet.len)
}

/// The MTU that a frame of `len` bytes needs. One VLAN tag may come on top of the MTU: the port's
/// if it adds one, or else the frame's own.
pub fn needed_mtu(captured: &[u8], len: usize, port_adds_tag: bool) -> usize {
    let has_free_tag = !port_adds_tag && be16(captured, TYPE_OFFSET).is_some_and(is_vlan);
    len.saturating_sub(HEADER_LEN + usize::from(has_free_tag) * VLAN_TAG_LEN)
}

fn append_with_new_header(
    packet: &Packet<'_>,
    addresses: Addresses,
    out: &mut Vec<u8>,
) -> Result<usize, Unusable> {
    let header = link_header(packet.link, packet.data)?;
    let (payload, payload_len) = (&packet.data[header.len..], packet.len - header.len);

    // A cooked header names a VLAN tag as Ethernet's does, and the rest of the tag follows it.
    let (mut protocol, mut tags_len) = (header.protocol, 0);
    while is_vlan(protocol) {
        protocol = be16(payload, tags_len + 2).ok_or(Unusable::Runt)?;
        tags_len += VLAN_TAG_LEN;
    }
    let type_or_length = match (protocol, payload_len - tags_len) {
        (MIN_TYPE.., _) => protocol,
        (ETH_P_802_3 | ETH_P_802_2, len @ ..=MAX_802_3_LEN) if header.was_ethernet => len as u16,
        // A frame that a packet socket sent shows its own 802.3 length, which leaves out padding.
        (length @ MIN_802_3_LEN.., len) if header.was_ethernet && usize::from(length) <= len => {
            length
        }
        _ => return Err(Unusable::OtherLink),
    };
    let to = match header.is_broadcast {
        true => MacAddress::BROADCAST,
        false => group_address(protocol, &payload[tags_len..]).unwrap_or(addresses.to),
    };
    let from = header.from.unwrap_or(addresses.from);

    let type_at = out.len() + TYPE_OFFSET + tags_len;
    for part in [&to.octets()[..], &from.octets(), &header.protocol.to_be_bytes(), payload] {
        out.extend_from_slice(part);
    }
    out[type_at..][..2].copy_from_slice(&type_or_length.to_be_bytes());
    Ok(HEADER_LEN + payload_len)
}

fn link_header(link: Linktype, data: &[u8]) -> Result<LinkHeader, Unusable> {
    let bare = |len, protocol| Ok(LinkHeader { len, protocol, ..LinkHeader::default() });
    match link {
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 | DLT_RAW | DLT_RAW_OPENBSD => {
            match data.first().ok_or(Unusable::Runt)? >> 4 {
                4 => bare(0, TYPE_IPV4),
                6 => bare(0, TYPE_IPV6),
                _ => Err(Unusable::OtherLink),
            }
        }
        // The address family can be in either byte order, and each system has its own AF_INET6.
        Linktype::NULL | Linktype::LOOP => match *data.first_chunk().ok_or(Unusable::Runt)? {
            [family, 0, 0, 0] | [0, 0, 0, family] => match family {
                2 => bare(4, TYPE_IPV4),
                10 | 23 | 24 | 28 | 30 => bare(4, TYPE_IPV6),
                _ => Err(Unusable::OtherLink),
            },
            _ => Err(Unusable::OtherLink),
        },
        Linktype::LINUX_SLL | Linktype::LINUX_SLL2 => {
            cooked_header(link, data).ok_or(Unusable::Runt)
        }
        _ => Err(Unusable::OtherLink),
    }
}

/// The header of `tcpdump -i any`, which keeps a frame's source address but not its destination.
fn cooked_header(link: Linktype, data: &[u8]) -> Option<LinkHeader> {
    let (len, protocol, hardware, packet_type, address_len, address_at) = match link {
        Linktype::LINUX_SLL => {
            (16, be16(data, 14)?, be16(data, 2)?, be16(data, 0)?, be16(data, 4)?, 6)
        }
        _ => {
            let [packet_type, address_len] = be16(data, 10)?.to_be_bytes().map(u16::from);
            (20, be16(data, 0)?, be16(data, 8)?, packet_type, address_len, 12)
        }
    };
    let from = MacAddress::new(*data.get(address_at..len)?.first_chunk()?);
    Some(LinkHeader {
        len,
        protocol,
        from: (address_len == 6 && from.is_unicast()).then_some(from),
        is_broadcast: packet_type == PACKET_BROADCAST,
        was_ethernet: hardware == ARPHRD_ETHER,
    })
}

/// The Ethernet address of an IP packet that goes to a group (RFC 1112 and RFC 2464), or to all.
fn group_address(protocol: u16, ip: &[u8]) -> Option<MacAddress> {
    match (protocol, ip.get(16..20), ip.get(24..40)) {
        (TYPE_IPV4, Some([0xff, 0xff, 0xff, 0xff]), _) => Some(MacAddress::BROADCAST),
        (TYPE_IPV4, Some(&[224..=239, b, c, d]), _) => Some([1, 0, 0x5e, b & 0x7f, c, d].into()),
        (TYPE_IPV6, _, Some(&[0xff, .., a, b, c, d])) => Some([0x33, 0x33, a, b, c, d].into()),
        _ => None,
    }
}

fn is_vlan(protocol: u16) -> bool {
    VLAN_TYPES.contains(&protocol)
}

fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}
