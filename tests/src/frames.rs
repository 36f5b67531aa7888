//! Test frames, built with none of the code under test.

/// The Ethernet type of test frames: one that IEEE 802 keeps for experiments.
pub const TEST_TYPE: [u8; 2] = [0x88, 0xb5];
/// Where a [`udp`] frame's checksum is.
pub const UDP_CHECKSUM: std::ops::Range<usize> = 40..42;

/// A frame of `len` bytes, at least 14, whose payload differs for each `serial`.
pub fn numbered(to: [u8; 6], from: [u8; 6], serial: u32, len: usize) -> Vec<u8> {
    let pattern =
        (0u32..).map(|at| (at.wrapping_add(serial).wrapping_mul(0x9e37_79b9) >> 24) as u8);
    [&to[..], &from, &TEST_TYPE, &serial.to_be_bytes()]
        .concat()
        .into_iter()
        .chain(pattern)
        .take(len)
        .collect()
}

/// `frame` with an IEEE 802.1Q tag.
pub fn tagged(frame: &[u8], vlan: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0], &vlan.to_be_bytes(), &frame[12..]].concat()
}

/// A valid UDP packet to the discard service, between addresses that are kept for benchmarks.
pub fn udp(to: [u8; 6], from: [u8; 6], flow: u16, payload: &[u8]) -> Vec<u8> {
    let addresses = [198, 18, (flow >> 8) as u8, flow as u8, 198, 19, 0, 1];
    let length = |headers: u16| (headers + payload.len() as u16).to_be_bytes();
    let mut ip = [&[0x45, 0][..], &length(28), &[0, 0, 0x40, 0, 64, 17, 0, 0], &addresses].concat();
    let sum = checksum(&ip);
    ip[10..12].copy_from_slice(&sum);
    let source = 1024 + flow.wrapping_mul(37) % 60_000;
    let mut udp = [&source.to_be_bytes()[..], &[0, 9], &length(8), &[0, 0], payload].concat();
    let sum = checksum(&[&addresses[..], &[0, 17], &length(8), &udp].concat());
    udp[6..8].copy_from_slice(if sum == [0, 0] { &[0xff, 0xff] } else { &sum });
    [&to[..], &from, &[8, 0], &ip, &udp].concat()
}

/// Whether `frame` came from this module, and is not the chatter of a kernel or a switch.
pub fn is_test_frame(frame: &[u8]) -> bool {
    match frame.get(12..) {
        Some([0x81, 0, ..]) => is_test_frame(&frame[4..]),
        Some([8, 0, ip @ ..]) => ip.get(12..14) == Some(&[198, 18]),
        other => other.is_some_and(|rest| rest.starts_with(&TEST_TYPE)),
    }
}

/// The Internet checksum of `bytes`.
pub fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum = bytes
        .chunks(2)
        .map(word)
        .fold(0, |sum, word| (sum + word) % 0x1_0000 + (sum + word) / 0x1_0000);
    (!(sum as u16)).to_be_bytes()
}
