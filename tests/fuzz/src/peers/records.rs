//! The engine's records, in packets that the link takes as its peer's next.

use super::network;
use crate::input::{Input, random_scripts};

const DATA: u8 = 6;
/// Where a packet's fragment starts.
const FRAGMENT: usize = 32;

/// A record that is well formed, and may mean anything. Its id is near `id`.
fn forge(id: u32, input: &mut Input<'_>) -> Vec<u8> {
    let (kind, present) = (input.below(29) as u8, input.below(32) as u8);
    let flags = input.pick(&[0, 0, 0, 0x20, 0x40]);
    let len = input.pick(&[0u16, 1, 4, 8, 16, 96, 249, 1000]);
    let id = id.wrapping_add_signed(input.pick(&[0, 0, 0, 1, -1, 2, -2, 32]));
    let mut record = [&[kind, present | flags][..], &len.to_le_bytes(), &id.to_le_bytes()].concat();
    record.extend((0..present.count_ones()).flat_map(|_| input.number().to_le_bytes()));
    record.resize(record.len() + usize::from(len), 1);
    record
}

fn lie(packet: &mut Vec<u8>, input: &mut Input<'_>) -> bool {
    let Some(&[.., a, b, c, d]) = packet.get(..FRAGMENT + 8).filter(|it| it[1] == DATA) else {
        return false;
    };
    let id = u32::from_le_bytes([a, b, c, d]);
    match input.below(8) {
        0 => packet.extend(forge(id, input)),
        1 => _ = packet.splice(FRAGMENT..FRAGMENT, forge(id, input)),
        2 => _ = packet.splice(FRAGMENT.., forge(id, input)),
        3 => packet.extend_from_within(FRAGMENT..),
        how => {
            // The first record's header, or a later one's.
            let at = FRAGMENT
                + input.below(if how == 4 { 1500 } else { 48 }) % (packet.len() - FRAGMENT);
            input.spoil(&mut packet[at..]);
        }
    }
    true
}

pub fn run(input: &[u8]) -> usize {
    network::run(input, lie)
}

pub fn seeds() -> Vec<Vec<u8>> {
    random_scripts(201)
}
