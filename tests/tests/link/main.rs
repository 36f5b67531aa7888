//! The reliable protocol alone, on the simulated network.

mod congestion;
mod delivery;
mod lifetimes;
mod neighbours;
mod paths;
mod strangers;

use barewire_wire::checksum::crc32c;

/// The kinds of packet, as the second byte has them.
const HELLO: u8 = 1;
const CONFIRM: u8 = 4;
const DATA: u8 = 6;
const ACK: u8 = 8;

/// Makes the CRC of a packet that has been changed right again.
fn reseal(packet: &mut [u8]) {
    let (bytes, crc) = packet.split_last_chunk_mut().unwrap();
    *crc = crc32c(bytes).to_le_bytes();
}
