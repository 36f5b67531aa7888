//! One process's worker, with one endpoint.

use barewire::fabric::{
    Address, Buffer, Completion, CompletionQueue, Endpoint, EndpointOptions, Failure, Operation,
    Path, Peer, Worker, WorkerPlan,
};
use barewire_tests::program::PATIENCE;

use crate::child::{Child, Pipe};

/// A length for each way that a message can go, and either side of a cache line.
pub const LENGTHS: [usize; 9] = [0, 8, 40, 41, 256, 3000, 16 << 10, 70_000, LONGEST];
pub const LONGEST: usize = 300_000;

/// Bytes that depend on their place and on `number`.
pub fn pattern(len: usize, number: u64) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len + 8);
    for word in 0..len.div_ceil(8) as u64 {
        bytes.extend(
            (number << 24 | word | 1 << 63).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes(),
        );
    }
    bytes.truncate(len);
    bytes
}

pub struct Node {
    pub worker: Worker<'static>,
    pub queue: CompletionQueue<'static>,
    pub endpoint: Endpoint,
}

impl Node {
    pub fn new(port: &str) -> Self {
        Self::with(WorkerPlan::new().shared_memory(true), port, 0)
    }

    pub fn with(plan: WorkerPlan, port: &str, service: u16) -> Self {
        let mut worker = plan.open(&port.parse().unwrap()).unwrap();
        let queue = worker.completion_queue(256).unwrap();
        let endpoint = worker.endpoint(EndpointOptions::reliable(&queue).service(service)).unwrap();
        Self { worker, queue, endpoint }
    }

    pub fn address(&self) -> Address {
        self.worker.address(self.endpoint).unwrap()
    }

    pub fn insert(&mut self, address: Address) -> Peer {
        self.worker.insert(self.endpoint, address).unwrap()
    }

    pub fn meet(&mut self, child: &Child) -> Peer {
        self.insert(child.pipe.hear_address())
    }

    pub fn path(&self, peer: Peer) -> Option<Path> {
        self.worker.peer_statistics(peer).unwrap().path
    }

    /// Sleeps until there is a completion.
    #[track_caller]
    pub fn next(&mut self) -> Completion<'static> {
        self.worker.next(&mut self.queue, PATIENCE).unwrap().expect("a completion")
    }

    #[track_caller]
    pub fn done(&mut self) -> Completion<'static> {
        let done = self.next();
        assert_eq!(done.result(), Ok(()));
        done
    }

    /// How a message to `peer` ends.
    pub fn greet(&mut self, peer: Peer) -> Result<(), Failure> {
        self.worker.send(peer, b"hello").post().unwrap();
        self.next().result()
    }

    /// Says where it is, then returns each tagged message to its sender for ever.
    pub fn echo(self, pipe: &Pipe) {
        self.echo_and(pipe, || {});
    }

    /// As [`echo`](Self::echo), and does `aside` after each completion.
    pub fn echo_and(mut self, pipe: &Pipe, mut aside: impl FnMut()) {
        pipe.say_address(self.address());
        let mut spare: Vec<_> = (0..8).map(|_| Buffer::zeroed(LONGEST)).collect();
        loop {
            for buffer in spare.drain(..) {
                self.worker.receive(self.endpoint, buffer).tag(0).ignore(!0).post().unwrap();
            }
            let done = self.next();
            match (done.operation(), done.result(), done.peer().zip(done.tag()), done.len()) {
                (Operation::Receive, Ok(()), Some((peer, tag)), len) => {
                    let buffer = done.into_buffer().unwrap();
                    self.worker.send(peer, buffer).range(..len).tag(tag).post().unwrap();
                }
                _ => spare.extend(done.into_buffer()),
            }
            aside();
        }
    }
}

pub fn echo() -> Child {
    Child::fork(|pipe| Node::new("shm").echo(pipe))
}
