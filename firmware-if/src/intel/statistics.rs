//! The devices' own counters.

use super::Register;

/// The most counters that a device has.
pub const MAX_COUNTERS: usize = CONTROLLER.len();

/// A counter, and how it behaves.
#[derive(Clone, Copy, Debug)]
pub enum Counter {
    /// 32 bits that reading clears. It sticks at its highest value.
    Clearing(Register),
    /// The low and high halves of 64 bits. Reading the high half clears both.
    Wide([Register; 2]),
    /// 32 bits that nothing clears, and that wrap.
    Wrapping(Register),
}

const fn clearing(offset: usize) -> Counter {
    Counter::Clearing(Register::at(offset))
}

const fn wide(offset: usize) -> Counter {
    Counter::Wide([Register::at(offset), Register::at(offset + 4)])
}

const fn wrapping(offset: usize) -> Counter {
    Counter::Wrapping(Register::at(offset))
}

/// The counters of an 82574L or an 82576, by name. Bytes include the CRC.
pub const CONTROLLER: [(&str, Counter); 15] = [
    ("rx_packets", clearing(0x4074)),
    ("rx_bytes", wide(0x4088)),
    ("rx_broadcast", clearing(0x4078)),
    ("rx_multicast", clearing(0x407c)),
    ("rx_missed", clearing(0x4010)),
    ("rx_no_buffer", clearing(0x40a0)),
    ("rx_crc_errors", clearing(0x4000)),
    ("rx_alignment_errors", clearing(0x4004)),
    ("rx_undersize", clearing(0x40a4)),
    ("rx_oversize", clearing(0x40ac)),
    ("tx_packets", clearing(0x4080)),
    ("tx_bytes", wide(0x4090)),
    ("tx_broadcast", clearing(0x40f4)),
    ("tx_multicast", clearing(0x40f0)),
    ("tx_collisions", clearing(0x4028)),
];

/// The counters of a virtual function. Loopback is traffic between functions of one card.
pub const VIRTUAL_FUNCTION: [(&str, Counter); 7] = [
    ("rx_packets", wrapping(0x0f10)),
    ("rx_bytes", wrapping(0x0f18)),
    ("rx_multicast", wrapping(0x0f3c)),
    ("rx_loopback_packets", wrapping(0x0f40)),
    ("tx_packets", wrapping(0x0f14)),
    ("tx_bytes", wrapping(0x0f34)),
    ("tx_loopback_packets", wrapping(0x0f44)),
];
