//! The wire and shared memory have the bytes that the manual says, as played by code of their own.

mod shm;
mod wire;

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
fn a_worker_holds_up_its_end_of_the_sample_conversation() {
    wire::play(include_str!("conversation.txt"));
}

#[test]
fn a_worker_answers_a_call_through_shared_memory() {
    shm::call();
}
