//! What earlier releases wrote is still read, and still written. The samples are in `tests/released`.

mod shm;
mod wire;

use barewire::fabric::Address;
use siphasher::sip128::SipHasher24;

const SECRET: &[u8] = b"sixteen or more bytes";

fn hash(key: &[u8; 16], bytes: &[u8]) -> [u8; 16] {
    SipHasher24::new_with_key(key).hash(bytes).as_bytes()
}

fn hex(digits: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    (0..digits.len()).step_by(2).map(byte).collect()
}

#[test]
fn addresses_have_the_bytes_of_version_1() {
    let lines = include_str!("../../released/addresses-1.txt").lines();
    for line in lines.filter(|line| !line.starts_with('#')) {
        let mut words = line.split_whitespace();
        let address: Address = words.next().unwrap().parse().unwrap();
        let mut bytes: Vec<_> = words.flat_map(|word| hex(word).unwrap()).collect();
        bytes.resize(64, 0);
        assert_eq!(Address::from_bytes(&bytes), Ok(address));
        assert_eq!(address.to_bytes()[..], bytes, "{address}");
    }
}

#[test]
fn a_worker_holds_up_its_end_of_a_conversation_in_version_1() {
    wire::play(include_str!("../../released/wire-1.txt"));
}

#[test]
fn a_worker_answers_a_call_in_version_1_of_shared_memory() {
    shm::call();
}
