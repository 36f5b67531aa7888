//! Receive-side scaling.

/// The Toeplitz key. It repeats every 16 bits, so both directions of a flow get the same queue.
pub(crate) const KEY: [u8; 40] = {
    let mut key = [0x6d; 40];
    let mut odd = 1;
    while odd < key.len() {
        key[odd] = 0x5a;
        odd += 2;
    }
    key
};
