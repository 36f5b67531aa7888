//! What every Ethernet NIC agrees on.

use core::fmt;
use core::str::FromStr;

/// Two addresses and the type.
pub const HEADER_LEN: usize = 14;
/// Where the type, or a VLAN tag, starts.
pub const TYPE_OFFSET: usize = 12;
/// An IEEE 802.1Q tag.
pub const VLAN_TAG_LEN: usize = 4;
/// The bits of a tag's second half that name the VLAN.
pub const VLAN_ID: u16 = 0x0fff;
/// The payload that every Ethernet carries.
pub const STANDARD_MTU: u16 = 1500;
/// The least MTU that IPv4 allows, and that a virtio device may report.
pub const SMALLEST_MTU: u16 = 68;

/// The type of an IPv4 packet.
pub const TYPE_IPV4: u16 = 0x0800;
/// The type of an ARP packet.
pub const TYPE_ARP: u16 = 0x0806;
/// The type of an IPv6 packet.
pub const TYPE_IPV6: u16 = 0x86dd;
/// The type that begins an IEEE 802.1Q tag.
pub const TYPE_VLAN: u16 = 0x8100;
/// The type that begins an IEEE 802.1ad tag, the outer one of QinQ.
pub const TYPE_SERVICE_VLAN: u16 = 0x88a8;

/// The longest frame for an MTU: with room for one VLAN tag, and without the FCS.
pub const fn longest_frame(mtu: u16) -> usize {
    HEADER_LEN + VLAN_TAG_LEN + mtu as usize
}

/// An Ethernet address. It prints as `02:00:00:0a:0b:0c`.
///
/// It parses in either letter case, with colons, dashes, Cisco's dots or nothing between the digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MacAddress([u8; 6]);

/// Text that is not an Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a MAC address such as 02:00:00:0a:0b:0c")]
#[non_exhaustive]
pub struct BadMacAddress;

impl MacAddress {
    /// Every station.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// The address with these bytes, in wire order.
    pub const fn new(octets: [u8; 6]) -> Self {
        Self(octets)
    }

    /// A locally administered unicast address made from `seed`, for a device that has none.
    pub const fn local(seed: u64) -> Self {
        let [a, b, c, d, e, ..] = seed.to_le_bytes();
        Self([0x02, e, d, c, b, a])
    }

    /// The bytes, in wire order.
    pub const fn octets(self) -> [u8; 6] {
        self.0
    }

    /// Whether it names a group. Broadcast is one.
    pub const fn is_multicast(self) -> bool {
        self.0[0] & 1 != 0
    }

    /// Whether a station may have it: not a group, and not all zeros.
    pub fn is_unicast(self) -> bool {
        !self.is_multicast() && self.0 != [0; 6]
    }

    fn parse(text: &str) -> Option<Self> {
        let groups = text.trim().split([':', '-', '.']).map(str::trim);
        let count = groups.clone().count();
        let width = matches!(count, 1 | 3 | 6).then(|| 12 / count)?;
        let mut value = 0;
        for group in groups {
            // BSD's tools drop the leading zero of a byte.
            let whole = group.len() == width || (count == 6 && group.len() == 1);
            if !whole || !group.bytes().all(|digit| digit.is_ascii_hexdigit()) {
                return None;
            }
            value = value << (4 * width) | u64::from_str_radix(group, 16).ok()?;
        }
        let [_, _, octets @ ..] = value.to_be_bytes();
        Some(Self(octets))
    }
}

impl From<[u8; 6]> for MacAddress {
    fn from(octets: [u8; 6]) -> Self {
        Self(octets)
    }
}

impl FromStr for MacAddress {
    type Err = BadMacAddress;

    fn from_str(text: &str) -> Result<Self, BadMacAddress> {
        Self::parse(text).ok_or(BadMacAddress)
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl fmt::Debug for MacAddress {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_parse_as_people_paste_them() {
        let expected = Ok(MacAddress::new([2, 0, 0x5e, 0x0a, 0xbc, 1]));
        for text in [
            "02:00:5e:0a:bc:01",
            " 02-00-5E-0A-BC-01\r\n",
            "0200.5e0a.bc01",
            "02005E0ABC01",
            "2:0:5e:a:bc:1",
        ] {
            assert_eq!(text.parse(), expected, "{text}");
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in [
            "",
            "02:00:5e:0a:bc",
            "02:00:5e:0a:bc:01:02",
            "02:00:5e:0a:bc:+1",
            "2005e0abc01",
            "10.0.2",
        ] {
            assert_eq!(text.parse::<MacAddress>(), Err(BadMacAddress), "{text}");
        }
    }
}
