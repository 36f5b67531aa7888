//! An application that does whatever the input says, and checks what becomes of it.

use std::collections::BTreeMap;
use std::time::Duration;

use barewire::fabric::{
    Access, Address, Atomic, AtomicOp, Buffer, Claim, Completion, CompletionQueue,
    ConnectionEventKind, Endpoint, EndpointOptions, Operation, Peer, Refused, Region,
    RemoteAddress, Worker, WorkerPlan,
};

use crate::input::Input;

pub const JOB_KEY: &[u8] = b"a job";
/// What a buffer holds until something is received there.
const BLANK: u8 = 0xee;
/// How many bytes lie on each side of the part of a buffer that is posted.
const MARGIN: usize = 8;
/// Lengths that go whole, in several packets, and by rendezvous.
const LENGTHS: [usize; 8] = [0, 1, 8, 60, 300, 1024, 1500, 5000];
const REGION_LEN: usize = 6000;
/// Each region's key is its place here. Multi-receives use the last.
const REGIONS: [Access; 4] = [Access::ReadWrite, Access::Read, Access::Local, Access::Local];
const STORED_BYTES: usize = 4096;
/// This leaves room in the worker for a bystander.
const MAX_PENDING: usize = 31;

/// Limits that a short script can reach.
pub fn plan(input: &mut Input<'_>) -> WorkerPlan {
    let (stored, replies) = input.pick(&[(1, 1), (2, 8), (32, 2), (32, 8)]);
    let plan = WorkerPlan::small().stored_messages(stored).stored_bytes(STORED_BYTES);
    plan.replies(replies).silence_limit(Duration::from_secs(2)).job_key(JOB_KEY)
}

pub struct Party {
    queue: CompletionQueue<'static>,
    endpoint: Endpoint,
    is_connected: bool,
    other: Address,
    regions: [Region; 4],
    /// The operations that have not completed, by context, each with its room.
    pending: BTreeMap<u64, (Operation, usize)>,
    posts: u64,
    claim: Option<Claim>,
    successes: usize,
}

fn register(worker: &mut Worker<'static>, key: usize) -> Region {
    let bytes = Buffer::from(vec![BLANK; REGION_LEN]);
    worker.register(bytes, REGIONS[key]).key(key as u64).post().unwrap()
}

/// The steps of a connection take sends too.
fn can_send(worker: &Worker<'static>) -> bool {
    worker.statistics().sends < MAX_PENDING
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes == &[BLANK; REGION_LEN][..bytes.len()]
}

impl Party {
    pub fn new(
        worker: &mut Worker<'static>,
        service: u16,
        other: Address,
        is_connected: bool,
    ) -> Self {
        let queue = worker.completion_queue(8).unwrap();
        let kind =
            if is_connected { EndpointOptions::connected } else { EndpointOptions::reliable };
        let endpoint = worker.endpoint(kind(&queue).service(service)).unwrap();
        if is_connected {
            worker.listen(endpoint, 1).unwrap();
        }
        let (regions, pending) = ([0, 1, 2, 3].map(|key| register(worker, key)), BTreeMap::new());
        let (posts, claim, successes) = (0, None, 0);
        Self { queue, endpoint, is_connected, other, regions, pending, posts, claim, successes }
    }

    /// The other party, which it connects to if it must.
    pub fn peer(&self, worker: &mut Worker<'static>) -> Option<Peer> {
        if !self.is_connected {
            return worker.insert(self.endpoint, self.other).ok();
        }
        let has_room = can_send(worker);
        let connect = || worker.connect(self.endpoint, self.other, b"may I?").ok();
        let connection = has_room.then(connect).flatten();
        connection.or_else(|| worker.find(self.endpoint, self.other))
    }

    /// Makes one call.
    pub fn act(&mut self, worker: &mut Worker<'static>, input: &mut Input<'_>) {
        let Some(peer) = self.peer(worker) else { return };
        let (action, len, options) = (input.below(32), input.pick(&LENGTHS), input.byte());
        let has = |bit: u8| options >> bit & 1 == 1;
        let (tag, context, endpoint) = (u64::from(options >> 7), self.posts, self.endpoint);
        let key = if has(5) && has(6) { 1 + tag } else { 0 };
        let (remote, range) = (RemoteAddress { key, offset: 8 * tag }, MARGIN..MARGIN + len);
        let buffer = Buffer::from(vec![BLANK; len + 2 * MARGIN]);
        let add = Atomic::new(AtomicOp::Sum, &[1u64, 2]);
        let swap = Atomic::comparing(AtomicOp::SwapIfLess, &[1f32], &[2.0]);

        let (operation, mut transmit) = match action {
            _ if action >= 27 || self.pending.len() == MAX_PENDING || !can_send(worker) => {
                return self.tidy(worker, peer, action, options);
            }
            0..9 => (Operation::Send, worker.send(peer, buffer).range(range)),
            9..11 => (Operation::Send, worker.inject(peer, &[1; 64][..len.min(64)])),
            11..13 => (Operation::Write, worker.write(peer, buffer, remote).range(range)),
            13..15 => (Operation::Read, worker.read(peer, buffer, remote).range(range)),
            15 => (Operation::Atomic, worker.atomic(peer, if has(0) { add } else { swap }, remote)),
            16 => {
                let (atomic, len) = if has(0) { (add, 16) } else { (swap, 4) };
                let buffer = Buffer::from(vec![BLANK; len + 2 * MARGIN]);
                let fetch = worker.fetch_atomic(peer, atomic, buffer, remote);
                let outcome = fetch.range(MARGIN..MARGIN + len).context(context).post();
                return self.note(Operation::FetchAtomic, len, outcome);
            }
            17 => (Operation::Flush, worker.flush(peer)),
            _ => {
                let (operation, mut receive) = match (action, self.claim.take_if(|_| action > 18)) {
                    (18, _) => {
                        (Operation::Release, worker.receive_many(endpoint, self.regions[3], len))
                    }
                    (_, Some(claim)) => (
                        Operation::Receive,
                        worker.receive(endpoint, buffer).range(range).claimed(claim),
                    ),
                    _ => (Operation::Receive, worker.receive(endpoint, buffer).range(range)),
                };
                if has(0) {
                    receive = receive.tag(tag).ignore(has(1).into());
                }
                if has(2) {
                    receive = receive.from(peer);
                }
                let outcome = receive.context(context).post();
                return self.note(operation, len, outcome);
            }
        };
        if operation == Operation::Send && has(0) {
            transmit = transmit.tag(tag);
        }
        if has(1) {
            transmit = transmit.data(context);
        }
        if has(2) && has(3) {
            transmit = transmit.fence();
        }
        let outcome = transmit.context(context).signalled().post();
        self.note(operation, len.max(16 * usize::from(operation == Operation::Atomic)), outcome);
    }

    /// Makes one of the calls that post nothing.
    fn tidy(&mut self, worker: &mut Worker<'static>, peer: Peer, action: usize, options: u8) {
        match action {
            27 | 28 => {
                let found = worker.peek(self.endpoint).tag((options >> 7).into()).claim();
                self.claim = found.ok().flatten().map(|it| it.1).or(self.claim.take());
            }
            29 => _ = worker.cancel(self.endpoint, self.posts.wrapping_sub((options % 8).into())),
            30 => {
                worker.deregister(self.regions[0]).unwrap();
                self.regions[0] = register(worker, 0);
            }
            31 if options & 3 == 3 => worker.remove(peer).unwrap(),
            31 if can_send(worker) => _ = worker.shutdown(peer),
            _ => {}
        }
    }

    fn note(&mut self, operation: Operation, room: usize, outcome: Result<(), Refused<'_>>) {
        if outcome.is_ok() {
            self.pending.insert(self.posts, (operation, room));
            self.posts += 1;
        }
    }

    /// Takes its completions and events. Says whether there were any.
    pub fn reap(&mut self, worker: &mut Worker<'static>) -> bool {
        let mut has_news = false;
        while let Some(done) = self.queue.pop() {
            self.check(done);
            has_news = true;
        }
        while let Some(event) = worker.pop_event() {
            if event.kind() == ConnectionEventKind::Requested && can_send(worker) {
                let _ = match self.posts % 8 {
                    7 => worker.reject(event.peer(), b"no"),
                    _ => worker.accept(event.peer(), self.endpoint, b"yes"),
                };
            }
            has_news = true;
        }
        assert!(worker.statistics().stored_bytes <= STORED_BYTES);
        has_news
    }

    fn check(&mut self, done: Completion<'static>) {
        self.successes += usize::from(done.result().is_ok());
        if done.operation() == Operation::RemoteWrite {
            return;
        }
        let (operation, room) = *self.pending.get(&done.context()).expect("it was not pending");
        if (operation, done.operation()) == (Operation::Release, Operation::Receive) {
            return assert!(done.offset() + done.len() <= REGION_LEN, "{done:?}");
        }
        self.pending.remove(&done.context());
        assert_eq!(done.operation(), operation);
        let is_filled =
            matches!(operation, Operation::Receive | Operation::Read | Operation::FetchAtomic);
        assert!(done.len() <= room || operation == Operation::Release, "{done:?}");
        if let Some(buffer) = done.into_buffer() {
            let after = if is_filled { MARGIN + room } else { MARGIN };
            assert!(
                is_blank(&buffer[..MARGIN]) && is_blank(&buffer[after..]),
                "{operation:?} strayed"
            );
        } else {
            assert!(!is_filled, "{operation:?} kept its buffer");
        }
    }

    pub fn close(&mut self, worker: &mut Worker<'static>) {
        worker.close(self.endpoint, Duration::ZERO).unwrap();
    }

    /// Checks that nothing is left, once it has closed and has nothing to reap. Gives its successes.
    pub fn audit(&self, worker: &Worker<'static>) -> usize {
        assert!(self.pending.is_empty(), "{:?} outlasted their endpoint", self.pending);
        let it = worker.statistics();
        let used = [it.sends, it.receives, it.replies, it.stored_messages, it.stored_bytes];
        assert_eq!((used, it.packets_in_flight, it.packets_held), ([0; 5], 0, 0), "{it:?}");
        for &region in &self.regions[1..3] {
            assert!(is_blank(worker.region(region).unwrap()), "a peer wrote what it may not");
        }
        self.successes
    }
}

/// An endpoint that has nothing to do with the liar.
pub struct Bystander {
    queue: CompletionQueue<'static>,
    endpoint: Endpoint,
}

impl Bystander {
    /// Opens one, and has it send itself a message, through its worker's link.
    pub fn start(worker: &mut Worker<'static>) -> Self {
        let queue = worker.completion_queue(8).unwrap();
        let endpoint = worker.endpoint(EndpointOptions::reliable(&queue)).unwrap();
        let myself = worker.insert(endpoint, worker.address(endpoint).unwrap()).unwrap();
        worker.receive(endpoint, Buffer::zeroed(5)).post().unwrap();
        worker.inject(myself, b"hello").post().unwrap();
        Self { queue, endpoint }
    }

    pub fn is_served(&mut self) -> bool {
        self.queue.pop().inspect(|done| assert_eq!(done.bytes(), b"hello", "{done:?}")).is_some()
    }

    pub fn close(self, worker: &mut Worker<'static>) {
        worker.close(self.endpoint, Duration::ZERO).unwrap();
    }
}
