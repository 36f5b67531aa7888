//! The headers of the frames that `gen` builds.

use std::net::SocketAddrV4;

use barewire::MacAddress;

pub const ETHERNET_LEN: usize = 14;
const IPV4_LEN: usize = 20;
const UDP_LEN: usize = 8;
pub const LEN: usize = ETHERNET_LEN + IPV4_LEN + UDP_LEN;

const TYPE_IPV4: [u8; 2] = [0x08, 0x00];
const DONT_FRAGMENT: u8 = 0x40;
const TIME_TO_LIVE: u8 = 64;
const PROTOCOL_UDP: u8 = 17;

pub type Headers = [u8; LEN];

/// One end of a flow.
#[derive(Clone, Copy)]
pub struct End {
    pub mac: MacAddress,
    pub address: SocketAddrV4,
}

/// The Ethernet, IPv4 and UDP headers of a frame of `size` bytes whose payload is zeros.
pub fn build(from: End, to: End, size: usize) -> Headers {
    let length = |skipped: usize| ((size - skipped) as u16).to_be_bytes();
    let (ip_len, udp_len) = (length(ETHERNET_LEN), length(ETHERNET_LEN + IPV4_LEN));
    let ips = [from, to].map(|end| end.address.ip().octets()).concat();
    let services = [from, to].map(|end| end.address.port().to_be_bytes()).concat();

    let ip = [0x45, 0, ip_len[0], ip_len[1], 0, 0, DONT_FRAGMENT, 0, TIME_TO_LIVE, PROTOCOL_UDP];
    let ip_sum = checksum(&[&ip, &ips]);
    // RFC 768: the length counts twice, and a sum of zero is sent as all ones.
    let udp_sum = match checksum(&[&ips, &[0, PROTOCOL_UDP], &udp_len, &services, &udp_len]) {
        [0, 0] => [0xff; 2],
        sum => sum,
    };

    let macs = [to.mac.octets(), from.mac.octets()].concat();
    let fields: [&[u8]; _] = [&macs, &TYPE_IPV4, &ip, &ip_sum, &ips, &services, &udp_len, &udp_sum];
    let mut headers = [0; LEN];
    headers.copy_from_slice(&fields.concat());
    headers
}

/// RFC 1071, over parts of even length.
fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let words = parts.iter().flat_map(|part| part.as_chunks().0).copied().map(u16::from_be_bytes);
    let sum = words.fold(0_u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    });
    (!sum).to_be_bytes()
}
