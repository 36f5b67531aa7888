//! The messages from one node, which must come whole, once and in order.

use std::collections::BTreeMap;

use barewire::fabric::{Buffer, Completion, Endpoint, Worker};
use barewire_tests::sim::payload::{assert_same, payload};

use crate::is_mortal;
use crate::visitor::WINDOW;

/// Lengths that go whole, in several packets, and by rendezvous.
const LENGTHS: [usize; 11] = [8, 8, 40, 8, 200, 8, 3000, 16, 20_000, 100, LONGEST];
pub const LONGEST: usize = 100_000;
/// Fewer than a sender has under way, so that some messages are stored.
const RECEIVES: u64 = 3;

/// A message's place: its sender's life, and its number in that life.
pub type Place = [u32; 2];

pub fn message([life, number]: Place) -> Vec<u8> {
    let mut bytes = payload(number as usize, LENGTHS[number as usize % LENGTHS.len()]);
    bytes[4..8].copy_from_slice(&life.to_le_bytes());
    bytes
}

pub struct Mailbox {
    ends: (usize, usize),
    endpoint: Endpoint,
    /// Receives match in the order posted, and may complete in any.
    early: BTreeMap<u64, Completion<'static>>,
    turn: u64,
    pub last: Option<Place>,
    /// How many messages of this life have come since one went missing.
    pub since_gap: Option<usize>,
    pub messages: u64,
    pub bytes: usize,
}

impl Mailbox {
    pub fn open(worker: &mut Worker<'static>, endpoint: Endpoint, from: usize, to: usize) -> Self {
        let (ends, early, last, since_gap) = ((from, to), BTreeMap::new(), None, None);
        let it = Self { ends, endpoint, early, turn: 0, last, since_gap, messages: 0, bytes: 0 };
        (0..RECEIVES).for_each(|turn| it.post(worker, vec![1; LONGEST].into(), turn));
        it
    }

    fn post(&self, worker: &mut Worker<'static>, buffer: Buffer<'static>, turn: u64) {
        let from = self.ends.0 as u64;
        worker.receive(self.endpoint, buffer).tag(from).context(turn << 8 | from).post().unwrap();
    }

    pub fn take(&mut self, worker: &mut Worker<'static>, done: Completion<'static>) {
        self.early.insert(done.context() >> 8, done);
        while let Some(done) = self.early.remove(&self.turn) {
            match done.result() {
                Ok(()) => self.check(done.bytes()),
                Err(why) => assert!(is_mortal(self.ends.0), "{:?}: {why}", self.ends),
            }
            self.post(worker, done.into_buffer().unwrap(), self.turn + RECEIVES);
            self.turn += 1;
        }
    }

    fn check(&mut self, bytes: &[u8]) {
        let ((from, to), word) =
            (self.ends, |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()));
        let place @ [life, number] = [4, 0].map(word);
        let what = format!("message {place:?} from {from} to {to}, after {:?},", self.last);
        assert_same(bytes, &message(place), &what);
        assert!(Some(place) > self.last, "{what} is repeated or out of order");
        let expected = match self.last.replace(place) {
            Some([last_life, last]) if last_life == life => last + 1,
            // What came before went to an earlier life of ours.
            None if is_mortal(to) => number,
            _ => 0,
        };
        // Only a sender's death leaves a gap, and then no more can follow than it had under way.
        let since_gap = self.since_gap.filter(|_| expected > 0).map(|it| it + 1);
        self.since_gap = since_gap.or((number != expected).then_some(0));
        assert!(
            self.since_gap.is_none_or(|it| is_mortal(from) && it < WINDOW),
            "{what} follows a gap"
        );
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + bytes.len());
    }
}
