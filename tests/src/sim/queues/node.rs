//! A worker that makes calls, and answers each that it gets with the same bytes.

use std::collections::VecDeque;
use std::time::Duration;

use barewire::Counters;
use barewire::fabric::{
    Address, Buffer, CompletionQueue, Endpoint, EndpointOptions, Failure, Operation, Peer, Worker,
};

/// The service that several workers of a port open.
pub const SHARED: u16 = 7000;
/// Enough frames to fill a small ring.
pub const LONGEST: usize = 12_000;
/// More than can be held by messages whose senders have stopped half-way.
const RECEIVES: usize = 12;
/// In a tag, beside the number of its call.
const IS_ANSWER: u64 = 1 << 32;

/// One request and its answer.
#[derive(Debug)]
pub struct Call {
    pub caller: usize,
    is_from_shared: bool,
    /// The workers that may take it.
    pub callees: Vec<usize>,
    len: usize,
    is_taken: bool,
    pub is_answered: bool,
    pub failure: Option<Failure>,
}

impl Call {
    pub fn new(caller: usize, is_from_shared: bool, callees: Vec<usize>, len: usize) -> Self {
        let (is_taken, is_answered, failure) = (false, false, None);
        Self { caller, is_from_shared, callees, len, is_taken, is_answered, failure }
    }
}

fn contents(call: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (call * 31 + at + at / 256) as u8).collect()
}

pub struct Node<'m> {
    worker: Option<(Worker<'m>, CompletionQueue<'m>)>,
    pub host: usize,
    /// On a service that was picked, and perhaps on the shared one.
    endpoints: Vec<Endpoint>,
    /// That of the first.
    pub address: Address,
    /// What waits to be posted: to whom, its tag and its length.
    outbox: VecDeque<(Peer, u64, usize)>,
    pub resumes_at: Duration,
    is_closed: bool,
}

impl<'m> Node<'m> {
    pub fn new(mut worker: Worker<'m>, host: usize, has_shared: bool) -> Self {
        let queue = worker.completion_queue(64).unwrap();
        let open = |&service: &u16| {
            let options = EndpointOptions::reliable(&queue).service(service);
            let endpoint = worker.endpoint(options).unwrap();
            for _ in 0..RECEIVES {
                worker.receive(endpoint, Buffer::zeroed(LONGEST)).any_tag().post().unwrap();
            }
            endpoint
        };
        let endpoints: Vec<_> =
            [0, SHARED][..1 + usize::from(has_shared)].iter().map(open).collect();
        Self {
            address: worker.address(endpoints[0]).unwrap(),
            worker: Some((worker, queue)),
            host,
            endpoints,
            outbox: VecDeque::new(),
            resumes_at: Duration::ZERO,
            is_closed: false,
        }
    }

    pub fn has_shared(&self) -> bool {
        self.endpoints.len() > 1
    }

    /// Whether it will answer nothing more.
    pub fn is_lost(&self) -> bool {
        self.is_closed || self.resumes_at == Duration::MAX
    }

    pub fn call(&mut self, from_shared: bool, to: Address, call: usize, len: usize) {
        let (worker, _) = self.worker.as_mut().unwrap();
        let peer = worker.insert(self.endpoints[usize::from(from_shared)], to).unwrap();
        self.outbox.push_back((peer, call as u64, len));
    }

    /// Polls as worker number `me`, and says how many things happened.
    pub fn poll(&mut self, me: usize, calls: &mut [Call]) -> usize {
        let Some((worker, queue)) = &mut self.worker else { return 0 };
        let work = worker.poll().unwrap();
        while let Some(done) = queue.pop().filter(|_| !self.is_closed) {
            if done.operation() == Operation::Send {
                calls[done.context() as usize].failure = done.result().err();
                continue;
            }
            let endpoint = done.endpoint();
            // A long message fails if its sender goes before the end of it.
            if done.result().is_ok() {
                let tag = done.tag().unwrap();
                let number = (tag & !IS_ANSWER) as usize;
                let call = &mut calls[number];
                assert!(done.bytes() == contents(number, call.len), "wrong bytes for {call:?}");
                if tag & IS_ANSWER == 0 {
                    assert!(call.callees.contains(&me) && !call.is_taken, "{me} took {call:?}");
                    call.is_taken = true;
                    self.outbox.push_back((done.peer().unwrap(), tag | IS_ANSWER, call.len));
                } else {
                    let is_mine = call.caller == me
                        && endpoint == self.endpoints[usize::from(call.is_from_shared)];
                    assert!(is_mine && !call.is_answered, "{me} got the answer to {call:?}");
                    call.is_answered = true;
                }
            }
            worker.receive(endpoint, done.into_buffer().unwrap()).any_tag().post().unwrap();
        }
        while let Some((peer, tag, len)) = self.outbox.pop_front() {
            let number = tag & !IS_ANSWER;
            let bytes = Buffer::from(contents(number as usize, len));
            match worker
                .send(peer, bytes)
                .tag(tag)
                .context(number)
                .post()
                .map_err(|it| it.failure())
            {
                Ok(()) => {}
                Err(Failure::Again) => {
                    self.outbox.push_front((peer, tag, len));
                    break;
                }
                Err(failure) => calls[number as usize].failure = Some(failure),
            }
        }
        work
    }

    pub fn close(&mut self) {
        if let Some((worker, _)) = self.worker.as_mut().filter(|_| !self.is_closed) {
            self.endpoints.iter().for_each(|&it| worker.close(it, Duration::ZERO).unwrap());
        }
        self.outbox.clear();
        (self.is_closed, self.resumes_at) = (true, Duration::ZERO);
    }

    /// Gives the counters of the worker, if it still had one.
    pub fn drop_worker(&mut self) -> Option<Counters> {
        self.worker.take().map(|(worker, _)| *worker.port_counters())
    }
}
