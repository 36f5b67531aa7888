use std::vec::Vec;

use super::*;

/// Every length to past a standard frame at each of a few alignments, of noise and of all ones.
fn for_each_input(mut check: impl FnMut(&[u8])) {
    let noise: Vec<u8> =
        (0..9300u32).map(|at| (at.wrapping_mul(at * 40_503 + 7) >> 13) as u8).collect();
    for bytes in [&noise[..], &[0xff; 9300], &[0; 9300]] {
        for len in (0..1600).chain([9000, 9215]) {
            check(&bytes[len % 5..][..len]);
        }
    }
}

#[test]
fn every_way_of_summing_agrees_with_the_definition() {
    for_each_input(|bytes| {
        let mut expected = 0;
        for pair in bytes.chunks(2) {
            expected += u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
            expected = (expected & 0xffff) + (expected >> 16);
        }
        let expected = expected as u16;
        assert_eq!(sum(0, bytes), expected, "{} bytes", bytes.len());
        assert_eq!(Sum::default().in_lanes(bytes).checksum(), !expected.swap_bytes());
        let (front, back) = bytes.split_at(bytes.len() / 4 * 2);
        assert_eq!(sum(sum(0, front), back), expected);
    });
}

#[test]
fn the_crc_has_its_standard_check_value() {
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
}

#[test]
fn every_way_of_dividing_agrees_with_the_definition() {
    for_each_input(|bytes| {
        let expected = bytes.iter().fold(!0, |crc, &byte| crc::shift(crc ^ u32::from(byte), 8));
        assert_eq!(!crc32c(bytes), expected, "{} bytes", bytes.len());
        assert_eq!(crc::by_table(bytes), expected, "{} bytes", bytes.len());
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        assert!(x86::crc_narrow(bytes).is_none_or(|crc| crc == expected), "{} bytes", bytes.len());
    });
}
