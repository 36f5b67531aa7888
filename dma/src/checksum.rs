//! The Internet checksum (RFC 1071).

/// The ones' complement sum of `bytes` as big-endian words, added to `start`.
pub fn sum(start: u16, bytes: &[u8]) -> u16 {
    // The sum is the same in either byte order, so add native words and swap once.
    let (words, rest) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let native = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
    let mut total =
        u64::from(start.to_be()) + native(&last) + words.iter().map(native).sum::<u64>();
    while total > 0xffff {
        total = (total & 0xffff) + (total >> 16);
    }
    u16::from_be(total as u16)
}
