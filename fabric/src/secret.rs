//! Numbers that cannot be guessed, all from the one seed that a worker is given.

use siphasher::sip::SipHasher13;

/// The number `index` of those for `purpose`. It tells nothing of `seed`, nor of any other.
pub fn derive(seed: u128, purpose: &[u8; 8], index: u64) -> u64 {
    let mut message = [0; 16];
    message[..8].copy_from_slice(purpose);
    message[8..].copy_from_slice(&index.to_le_bytes());
    SipHasher13::new_with_key(&seed.to_le_bytes()).hash(&message)
}
