//! Tagged messages through the public API, from and to ordinary heap buffers.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use barewire::fabric::{
    Address, Buffer, CompletionQueue, Endpoint, EndpointOptions, Failure, Operation, Path, Peer,
    Worker, WorkerPlan,
};

use crate::Load;

const DATA: u64 = 1;
/// The client has sent all of a batch; or the server has it, and says how many that makes.
const END: u64 = 2;
/// A stream has at most this many messages under way, and about this many bytes.
const WINDOW: usize = 128;
const WINDOW_BYTES: usize = 256 << 10;
/// The injects between polls.
const BURST: u64 = 64;
const IDLE_PEERS: usize = 30;

struct End {
    worker: Worker<'static>,
    queue: CompletionQueue<'static>,
    endpoint: Endpoint,
    peer: Peer,
    source: &'static [u8],
    /// How many more sends may be under way.
    credit: usize,
    received: u64,
    /// What the last `END` said.
    ended: Option<u64>,
}

impl End {
    #[inline(always)]
    fn expect(&mut self, buffer: Buffer<'static>, tag: u64) {
        self.worker.receive(self.endpoint, buffer).tag(tag).post().unwrap();
    }

    /// Polls, and calls `answer` for each message before its buffer is posted again.
    #[inline(always)]
    fn poll(&mut self, answer: impl Fn(&mut Self)) {
        self.worker.poll().unwrap();
        while let Some(done) = self.queue.pop() {
            done.result().unwrap();
            if done.operation() == Operation::Send {
                self.credit += 1;
            } else if done.tag() == Some(DATA) {
                assert_eq!(done.len(), self.source.len());
                self.received += 1;
                answer(self);
                self.expect(done.into_buffer().unwrap(), DATA);
            } else {
                self.ended = Some(u64::from_ne_bytes(done.bytes().try_into().unwrap()));
                self.expect(done.into_buffer().unwrap(), END);
            }
        }
    }

    /// Says whether there was room.
    #[inline(always)]
    fn send(&mut self) -> bool {
        if self.source.len() <= self.worker.max_inject() {
            let posted = self.worker.inject(self.peer, self.source).tag(DATA).post();
            return posted.map_err(|it| assert_eq!(it.failure(), Failure::Again)).is_ok();
        }
        self.credit > 0 && {
            self.credit -= 1;
            self.worker.send(self.peer, self.source).tag(DATA).post().unwrap();
            true
        }
    }

    fn say_end(&mut self) {
        while self.worker.inject(self.peer, &self.received.to_ne_bytes()).tag(END).post().is_err() {
            self.poll(|_| {});
        }
    }

    fn serve(&mut self, is_ping_pong: bool) -> ! {
        loop {
            self.poll(|it| assert!(!is_ping_pong || it.send()));
            // A short message can complete before a long one that it followed.
            if self.ended.take_if(|&mut sent| sent == self.received).is_some() {
                self.say_end();
            }
        }
    }

    fn ping_pong(&mut self, count: u64) {
        let last = self.received + count;
        assert!(self.send());
        while self.received < last {
            self.poll(|it| assert!(it.received == last || it.send()));
        }
    }

    fn stream(&mut self, count: u64) {
        let mut left = count;
        while left > 0 {
            left -= (0..left.min(BURST)).take_while(|_| self.send()).count() as u64;
            self.poll(|_| {});
        }
        self.received += count;
        self.say_end();
        while self.ended.take().is_none() {
            self.poll(|_| {});
        }
    }
}

/// Attaches peers to `endpoint`, which then do nothing for as long as the process lasts.
fn crowd(worker: &mut Worker<'static>, endpoint: Endpoint) {
    let mut idle = WorkerPlan::new().open(&"shm".parse().unwrap()).unwrap();
    let queue = idle.completion_queue(1).unwrap();
    for _ in 0..IDLE_PEERS {
        let theirs = idle.endpoint(EndpointOptions::reliable(&queue)).unwrap();
        let peer = worker.insert(endpoint, idle.address(theirs).unwrap()).unwrap();
        worker.inject(peer, &[]).post().unwrap();
    }
    while !worker.drain(Duration::ZERO).unwrap() {
        idle.poll().unwrap();
    }
    assert_eq!(worker.statistics().local_peers, IDLE_PEERS);
    std::mem::forget(idle);
}

pub fn run(load: Load, is_crowded: bool) -> f64 {
    let (near, far) = UnixStream::pair().unwrap();
    let is_server = load.fork();
    let port = if is_crowded { "udp" } else { "shm" }.parse().unwrap();
    let mut worker = WorkerPlan::new().shared_memory(true).open(&port).unwrap();
    let queue = worker.completion_queue(WINDOW).unwrap();
    let endpoint = worker.endpoint(EndpointOptions::reliable(&queue)).unwrap();
    if is_crowded {
        crowd(&mut worker, endpoint);
    }
    let mut address = worker.address(endpoint).unwrap().to_bytes();
    let mut line = if is_server { far } else { near };
    line.write_all(&address).and_then(|()| line.read_exact(&mut address)).unwrap();
    let peer = worker.insert(endpoint, Address::from_bytes(&address).unwrap()).unwrap();

    let window = if load.is_ping_pong { 1 } else { (WINDOW_BYTES / load.size).clamp(2, WINDOW) };
    let (source, credit) =
        (vec![1; load.size].leak(), if load.is_ping_pong { WINDOW } else { window });
    let mut end = End { worker, queue, endpoint, peer, source, credit, received: 0, ended: None };
    end.expect(Buffer::zeroed(8), END);
    (0..window).for_each(|_| end.expect(vec![2; load.size].into(), DATA));
    if is_server {
        end.serve(load.is_ping_pong);
    }
    let rate = load
        .measure(|count| if load.is_ping_pong { end.ping_pong(count) } else { end.stream(count) });
    assert_eq!(end.worker.peer_statistics(peer).unwrap().path, Some(Path::SharedMemory));
    // The memory stays mapped, and the server hears of no end but its own.
    std::mem::forget(end);
    rate
}
