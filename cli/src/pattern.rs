//! Payloads that can be checked: every word depends on its place and on the message's number.

/// The first four bytes are `number` itself, so a message that may be lost can say which it is.
fn word(number: u32, index: usize) -> [u8; 8] {
    let mixed = mix(u64::from(number) << 32 | index as u64);
    let word = if index == 0 { mixed << 32 | u64::from(number) } else { mixed };
    word.to_le_bytes()
}

/// A one-to-one scramble, in which a change to any bit reaches many.
pub fn mix(value: u64) -> u64 {
    let product = (!value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

#[inline]
pub fn fill(bytes: &mut [u8], number: u32) {
    let (words, tail) = bytes.as_chunks_mut();
    words.iter_mut().enumerate().for_each(|(index, bytes)| *bytes = word(number, index));
    tail.iter_mut().zip(word(number, words.len())).for_each(|(byte, due)| *byte = due);
}

#[inline]
pub fn holds(bytes: &[u8], number: u32) -> bool {
    let (words, tail) = bytes.as_chunks();
    words.iter().enumerate().all(|(index, bytes)| *bytes == word(number, index))
        && tail.iter().zip(word(number, words.len())).all(|(&byte, due)| byte == due)
}

/// The number that a message claims to have, if it is long enough for the rest to confirm that.
pub fn claimed(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().map(|&word| u64::from_le_bytes(word) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flipped_bit_another_number_or_two_swapped_words_are_found() {
        for len in 1..40 {
            let mut bytes = vec![0; len];
            fill(&mut bytes, 77);
            assert!(holds(&bytes, 77) && !holds(&bytes, 78));
            for bit in 0..8 * len {
                let mut damaged = bytes.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert!(!holds(&damaged, claimed(&damaged).unwrap_or(77)), "bit {bit} of {len}");
            }
            if let Some(words) = bytes.get_mut(8..24) {
                words.rotate_left(8);
                assert!(!holds(&bytes, 77));
            }
        }
    }
}
