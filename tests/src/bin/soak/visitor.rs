//! What a node asks of another: that it take messages, writes, reads and atomics.

use barewire::fabric::{
    Atomic, AtomicOp, Buffer, Completion, Operation, Peer, RemoteAddress, Worker,
};
use barewire_tests::sim::payload::{assert_same, payload};

use crate::is_mortal;
use crate::mailbox::{LONGEST, Place, message};

/// The most operations that are under way to one node.
pub const WINDOW: usize = 8;
/// Each node has a region for each visitor, whose key is the visitor's number: a counter, then bytes.
pub const REGION_LEN: usize = 8 + VISIT_LEN;
const VISIT_LEN: usize = 9000;

pub struct Visitor {
    ends: (usize, usize),
    peer: Peer,
    buffers: Vec<Buffer<'static>>,
    next: Place,
    /// The counter as it was last fetched, and the number of the bytes that are being read back.
    counter: Option<u64>,
    written: Option<usize>,
    /// The last message that it has had taken.
    pub last: Option<Place>,
    pub checks: u64,
    pub failures: u64,
}

impl Visitor {
    pub fn new(peer: Peer, from: usize, to: usize, life: u32) -> Self {
        let buffers = (0..WINDOW).map(|_| vec![1; LONGEST].into()).collect();
        let (ends, next, counter, written, last) = ((from, to), [life, 0], None, None, None);
        Self { ends, peer, buffers, next, counter, written, last, checks: 0, failures: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.buffers.len() == WINDOW
    }

    fn context(&self) -> u64 {
        u64::from(self.next[1]) << 8 | self.ends.1 as u64
    }

    pub fn send(&mut self, worker: &mut Worker<'static>) {
        let Some(mut buffer) = self.buffers.pop() else { return };
        let (bytes, tag) = (message(self.next), self.ends.0 as u64);
        buffer[..bytes.len()].copy_from_slice(&bytes);
        let send = worker.send(self.peer, buffer).range(..bytes.len());
        send.tag(tag).context(self.context()).post().unwrap();
        self.next[1] += 1;
    }

    /// Adds to its counter, writes its bytes and reads them back, unless that is under way.
    pub fn visit(&mut self, worker: &mut Worker<'static>) {
        if self.written.is_some() || self.buffers.len() < 3 {
            return;
        }
        let [fetched, mut bytes, room] = [(); 3].map(|()| self.buffers.pop().unwrap());
        let (peer, context, add) = (self.peer, self.context(), Atomic::new(AtomicOp::Sum, &[1u64]));
        let [counter, place] =
            [0, 8].map(|offset| RemoteAddress { key: self.ends.0 as u64, offset });
        bytes[..VISIT_LEN]
            .copy_from_slice(&payload(*self.written.insert(context as usize), VISIT_LEN));
        worker
            .fetch_atomic(peer, add, fetched, counter)
            .range(..8)
            .context(context)
            .post()
            .unwrap();
        worker.write(peer, bytes, place).range(..VISIT_LEN).context(context).post().unwrap();
        worker.read(peer, room, place).range(..VISIT_LEN).context(context).post().unwrap();
    }

    pub fn take(&mut self, done: Completion<'static>) {
        // A mortal's memory may be new at any moment.
        let (ends, is_lasting) = (self.ends, !is_mortal(self.ends.1));
        let written = self.written.take_if(|_| done.operation() == Operation::Read);
        match (done.result(), done.operation()) {
            (Err(why), operation) => {
                assert!(!is_lasting, "{ends:?}: {operation:?} failed: {why}");
                self.failures += 1;
            }
            (_, Operation::Send) => {
                self.last = self.last.max(Some([self.next[0], (done.context() >> 8) as u32]));
            }
            (_, Operation::FetchAtomic) if is_lasting => {
                let value = u64::from_ne_bytes(done.bytes().try_into().unwrap());
                let before = self.counter.replace(value);
                assert!(
                    before.is_none_or(|it| it + 1 == value),
                    "{ends:?}: {value} after {before:?}"
                );
                self.checks += 1;
            }
            (_, Operation::Read) if is_lasting => {
                assert_same(done.bytes(), &payload(written.unwrap(), VISIT_LEN), "a read");
                self.checks += 1;
            }
            _ => {}
        }
        self.buffers.extend(done.into_buffer());
    }
}
