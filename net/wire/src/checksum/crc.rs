//! CRC-32C (Castagnoli), as iSCSI and SCTP use it.

/// The polynomial, with x^0 in the top bit.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// Multiplies `value` by x^`power`, modulo the polynomial.
pub(super) const fn shift(mut value: u32, mut power: usize) -> u32 {
    while power > 0 {
        value = value >> 1 ^ if value & 1 != 0 { POLYNOMIAL } else { 0 };
        power -= 1;
    }
    value
}

/// `TABLES[n][byte]` is what `byte` adds to the remainder when `n` more bytes follow it.
static TABLES: [[u32; 256]; 4] = {
    let mut tables = [[0; 256]; 4];
    let mut at = 0;
    while at < 4 * 256 {
        tables[at / 256][at % 256] = shift(at as u32 % 256, 8 * (at / 256 + 1));
        at += 1;
    }
    tables
};

/// The CRC-32C of `bytes`.
#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    if let Some(remainder) = super::x86::crc(bytes) {
        return !remainder;
    }
    !by_table(bytes)
}

pub(super) fn by_table(bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let remainder = words.iter().fold(!0, |remainder, &word| {
        let mixed = (remainder ^ u32::from_le_bytes(word)).to_be_bytes();
        mixed.iter().zip(&TABLES).fold(0, |next, (&byte, table)| next ^ table[usize::from(byte)])
    });
    rest.iter().fold(remainder, |remainder, &byte| {
        remainder >> 8 ^ TABLES[0][usize::from(remainder as u8 ^ byte)]
    })
}
