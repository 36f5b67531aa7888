//! Receive-side scaling.

/// The Toeplitz key.
///
/// Only the low seven bits of a hash choose the queue, so the key repeats only where those bits need it
/// to, for both directions of a flow to get the same queue: with the period of an IPv4 address, of an
/// IPv6 address and of a port, each where it meets them. A key that repeated every 16 bits throughout
/// would let an address and a port that count up together cancel out. The other bits were searched for,
/// so that such flows spread evenly.
pub(crate) const KEY: [u8; 40] = [
    0x78, 0x4a, 0x19, 0xe3, 0x4d, 0x25, 0x05, 0x63, 0x4d, 0x25, 0x05, 0x62, 0x09, 0xe2, 0x09, 0xe2,
    0x55, 0x5b, 0x19, 0x63, 0x4d, 0x25, 0x05, 0x63, 0x4d, 0x25, 0x05, 0x62, 0x09, 0xe2, 0x09, 0xe2,
    0x55, 0x5b, 0x19, 0x62, 0x4d, 0xe2, 0x4d, 0xe3,
];

/// The most entries of a table that [`KEY`] is symmetric for.
pub(crate) const TABLE_LEN: u16 = 128;

/// The queue of one of a table's `entries`. Each queue gets a run of them, since symmetry leaves the
/// key most freedom in the top bits of the index.
pub(crate) fn queue(entry: u16, entries: u16, queues: u16) -> u16 {
    entry * queues / entries
}
