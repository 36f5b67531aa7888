//! Bytes to send that show when any is wrong, missing or out of place.

use std::sync::LazyLock;

use super::random::Random;

/// A prime, so that no offset which is wrong by a power of two lands on the same bytes.
const PERIOD: usize = 65_521;

/// `len` bytes that follow from `number`. The first four, as far as they fit, are `number` itself.
pub fn payload(number: usize, len: usize) -> Vec<u8> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut random = Random::new(0);
        (0..PERIOD).map(|_| random.word() as u8).collect()
    });
    let mut bytes = Vec::with_capacity(len);
    bytes.extend((number as u32).to_le_bytes().into_iter().take(len));
    let mut noise = &NOISE[number % PERIOD * 7919 % PERIOD..];
    while bytes.len() < len {
        bytes.extend_from_slice(&noise[..noise.len().min(len - bytes.len())]);
        noise = &NOISE;
    }
    bytes
}

/// The number of the [`payload`] that starts with `bytes`, if they are enough to tell.
pub fn number_of(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|&number| u32::from_le_bytes(number) as usize)
}

/// Panics with the first difference, where `assert_eq!` would print megabytes.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8], what: impl std::fmt::Display) {
    assert_eq!(found.len(), expected.len(), "{what} has the wrong length");
    if found != expected {
        let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        panic!("byte {at} of {what} is {:#04x}, not {:#04x}", found[at], expected[at]);
    }
}
