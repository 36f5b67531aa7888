//! The reliable protocol's packets, behind a right CRC and a right proof of the job key.

use barewire_transport::admission::JobKey;

use super::network;
use super::party::JOB_KEY;
use crate::input::{Input, random_scripts};

/// A handshake's packets are these kinds, and have their proof at this offset.
const HANDSHAKES: [u8; 4] = [1, 3, 4, 5];
const PROOF: usize = 30;

fn lie(packet: &mut Vec<u8>, input: &mut Input<'_>) -> bool {
    let reach = match input.below(8) {
        0 => {
            packet.resize(
                input.pick(&[0, 9, 32, 36, 40, 54, 160, 288, 544]) + input.below(2),
                input.byte(),
            );
            return true;
        }
        // SACK ranges follow the header.
        1 => 288,
        _ => 54,
    };
    let at = input.below(reach).min(packet.len());
    input.spoil(&mut packet[at..]);
    if packet.len() == PROOF + 24 && HANDSHAKES.contains(&packet[1]) && at < PROOF {
        let (greeting, proof) = packet.split_at_mut(PROOF);
        proof[..16].copy_from_slice(&JobKey::new(JOB_KEY).prove(greeting).to_le_bytes());
    }
    true
}

pub fn run(input: &[u8]) -> usize {
    network::run(input, lie)
}

pub fn seeds() -> Vec<Vec<u8>> {
    // Few random scripts are patient enough to get as far as pieces.
    let narrow = random_scripts(80).into_iter().zip(16..40);
    let narrow = narrow.map(|(rest, rounds)| [network::narrow_start(rounds), rest].concat());
    random_scripts(200).into_iter().chain(narrow).collect()
}
