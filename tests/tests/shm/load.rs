//! Verified traffic of every length, to and from peers that echo it.

use std::time::Instant;

use barewire::fabric::{Buffer, Failure, Operation, Peer};
use barewire_tests::program::PATIENCE;

use crate::node::{LENGTHS, Node, pattern};

const UNDER_WAY: u64 = 8;
/// The bytes after each receive's range, which nothing may touch.
const GUARD: [u8; 16] = [0xa5; 16];

pub struct Load {
    pub peer: Peer,
    /// Whether the bytes that come back mean anything.
    pub is_honest: bool,
    /// How many messages have gone, and how many have come back.
    pub sent: u64,
    pub echoed: u64,
    /// Sends and receives that have not completed.
    pub pending: u64,
    /// The first failure, after which nothing more is posted.
    pub failure: Option<Failure>,
}

fn message(number: u64) -> Vec<u8> {
    pattern(LENGTHS[number as usize % LENGTHS.len()], number)
}

impl Load {
    pub fn on(peer: Peer) -> Self {
        Self { peer, is_honest: true, sent: 0, echoed: 0, pending: 0, failure: None }
    }

    pub fn has_ended(&self) -> bool {
        self.failure.is_some() && self.pending == 0
    }

    fn top_up(&mut self, node: &mut Node, context: u64) {
        while self.failure.is_none() && self.pending < UNDER_WAY {
            let (bytes, tag) = (message(self.sent), self.sent);
            // A receive for a peer that has been lost would wait for it to start again.
            if self.sent < UNDER_WAY / 2 || node.path(self.peer).is_some() {
                let room = Buffer::from([&vec![0; bytes.len()][..], &GUARD].concat());
                let receive = node.worker.receive(node.endpoint, room).range(..bytes.len());
                receive.tag(tag).from(self.peer).context(context).post().unwrap();
                self.pending += 1;
            }
            node.worker
                .send(self.peer, Buffer::from(bytes))
                .tag(tag)
                .context(context)
                .post()
                .unwrap();
            (self.sent, self.pending) = (self.sent + 1, self.pending + 1);
        }
    }
}

impl Node {
    /// Keeps `loads` going until they are enough.
    #[track_caller]
    pub fn run(&mut self, loads: &mut [Load], is_enough: impl Fn(&[Load]) -> bool) {
        let start = Instant::now();
        while !is_enough(loads) {
            assert!(start.elapsed() < PATIENCE, "it never happened");
            // Nothing is posted between the failures of one peer's operations.
            let first = self.queue.pop().unwrap_or_else(|| {
                (0..).zip(&mut *loads).for_each(|(context, load)| load.top_up(self, context));
                self.next()
            });
            let (load, result) = (&mut loads[first.context() as usize], first.result());
            load.pending = load.pending.checked_sub(1).expect("each operation completes once");
            load.failure = load.failure.or(result.err());
            if first.operation() == Operation::Receive {
                if result.is_ok() && load.is_honest {
                    assert!(first.bytes() == message(first.tag().unwrap()));
                }
                load.echoed += u64::from(result.is_ok());
                assert!(first.into_buffer().unwrap().ends_with(&GUARD));
            }
        }
    }

    /// Has the first of `loads` make `count` more round trips, with no failure.
    #[track_caller]
    pub fn carry_on(&mut self, loads: &mut [Load], count: u64) {
        let enough = loads[0].echoed + count;
        self.run(loads, |it| it[0].echoed >= enough || it[0].failure.is_some());
        assert_eq!(loads[0].failure, None);
    }
}
