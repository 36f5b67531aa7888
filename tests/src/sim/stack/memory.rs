//! Writes, reads and atomics at random, and checking that each is applied once.
//!
//! Each life of a node has one window: counters, then bytes to read, then bytes to write. A write
//! has a place of its own, which is put back as it was once the write has been checked. A read that was
//! posted just before it may be of the same place, and must not see it. An atomic
//! adds one to a field of two bits that is its own, so the field says how often it was applied.

use std::collections::BTreeMap;
use std::ops::Range;

use barewire::fabric::{Access, Atomic, AtomicOp, Completion, Operation, RemoteAddress};

use super::Run;
use super::ledger::{blank, framed};
use super::scenario::LONGEST;
use crate::sim::payload::{assert_same, payload};

const FIELDS_A_WORD: usize = 32;
/// The bytes of the counters, which have a field for every step of the longest run.
const COUNTERS: usize = 128;
const WRITABLE: Range<usize> = COUNTERS + LONGEST..4 * LONGEST;
/// The bits that are set only in a field that has been added to twice.
const CARRIES: u64 = 0xaaaa_aaaa_aaaa_aaaa;

/// What a window holds before anything is done to it.
pub fn pristine(life: usize) -> Vec<u8> {
    let mut bytes = payload(life, WRITABLE.end);
    bytes[..COUNTERS].fill(0);
    bytes
}

struct Window {
    key: u64,
    /// What it held at first.
    pristine: Vec<u8>,
    next_write: usize,
    next_field: usize,
    /// The places of writes that failed, or have yet to end. They may hold any part of them.
    unsettled: BTreeMap<usize, Range<usize>>,
    /// The offset and the addend of each atomic that said that it had no effect.
    voids: Vec<(usize, u64)>,
    /// The offset of each fetching atomic that was applied, what it added, and what it fetched.
    fetches: Vec<(usize, u64, u64)>,
    /// Writes with remote completion data, and whether each has been reported to its target.
    notices: BTreeMap<usize, bool>,
}

/// A write, read or atomic that has been posted.
struct Visit {
    /// The life of the node whose key it has.
    life: usize,
    key: u64,
    place: Range<usize>,
    /// What an atomic adds, and what the word must be for it to do so.
    addend: u64,
    condition: Option<u64>,
    is_allowed: bool,
}

#[derive(Default)]
pub struct Memory {
    /// One for each life so far.
    windows: Vec<Window>,
    visits: BTreeMap<usize, Visit>,
}

impl Memory {
    /// The number that the next life will have.
    pub fn next_life(&self) -> usize {
        self.windows.len()
    }

    pub fn open_window(&mut self, key: u64) {
        self.windows.push(Window {
            key,
            pristine: pristine(self.next_life()),
            next_write: WRITABLE.start,
            next_field: 0,
            unsettled: BTreeMap::new(),
            voids: Vec::new(),
            fetches: Vec::new(),
            notices: BTreeMap::new(),
        });
    }

    /// A write that has succeeded, and that its target in `life` has not been told of.
    pub fn unreported(&self, life: usize) -> Option<usize> {
        let window = &self.windows[life];
        let mut notices = window.notices.iter();
        notices.find(|(it, told)| !**told && !window.unsettled.contains_key(it)).map(|it| *it.0)
    }
}

fn word(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(*bytes.first_chunk().expect("a word"))
}

impl Run {
    /// Posts `operation` on the window of `to`. One that is not allowed has a wrong key or offset.
    pub(super) fn visit(&mut self, node: usize, to: usize, operation: Operation, is_allowed: bool) {
        let (life, len) = (self.nodes[to].life, self.scenario.length(&mut self.random));
        let window = &mut self.memory.windows[life];
        let place = match operation {
            Operation::Write => (window.next_write, len.min(WRITABLE.end - window.next_write)),
            Operation::Read => (COUNTERS + self.random.index(LONGEST - len + 1), len),
            _ => (window.next_field / FIELDS_A_WORD * 8, 8),
        };
        self.visit_at(node, to, operation, place, is_allowed);
    }

    /// Reads some bytes of the window of `to`, and at once writes them.
    pub(super) fn overwrite(&mut self, node: usize, to: usize) {
        let (window, len) =
            (&mut self.memory.windows[self.nodes[to].life], self.scenario.length(&mut self.random));
        let (start, len) = (window.next_write, len.min(WRITABLE.end - window.next_write));
        window.next_write += len;
        let skipped = self.random.index(len);
        self.visit_at(node, to, Operation::Read, (start, len), true);
        self.visit_at(node, to, Operation::Write, (start + skipped, len - skipped), true);
        self.tally.add("writes over a read", 1);
    }

    fn visit_at(
        &mut self,
        node: usize,
        to: usize,
        operation: Operation,
        (start, len): (usize, usize),
        is_allowed: bool,
    ) {
        let life = self.nodes[to].life;
        let window = &self.memory.windows[life];
        let mut remote = RemoteAddress { key: window.key, offset: start as u64 };
        match self.random.below(3) {
            _ if is_allowed => {}
            0 => remote.key ^= 1 << self.random.below(64),
            1 => remote.offset = (WRITABLE.end + 1 - len) as u64,
            _ => remote.offset = u64::MAX - len as u64 / 2,
        }
        let addend = 1 << (2 * (window.next_field % FIELDS_A_WORD));
        let swaps = operation == Operation::FetchAtomic && self.random.chance(0.3);
        let condition = self.nodes[to].bytes().filter(|_| swaps).map(|bytes| word(&bytes[start..]));
        let has_notice = operation == Operation::Write && self.random.chance(0.3);

        let context = self.ledger.open(node, operation, Some(to));
        self.trace(format_args!(
            "{node} posts #{context} to {to}: {operation:?} of {len} at {remote:x?}"
        ));
        let is_fenced = self.fence(context);
        let (operand, compare) = ([condition.unwrap_or(0) + addend], [condition.unwrap_or(0)]);
        let atomic = match condition {
            Some(_) => Atomic::comparing(AtomicOp::SwapIfEqual, &operand, &compare),
            None => Atomic::new(AtomicOp::Sum, &operand),
        };
        let bytes = payload(context, if operation == Operation::Write { len } else { 0 });
        let (buffer, range) =
            if operation == Operation::Write { framed(&bytes) } else { blank(len) };
        let (peer, worker) = (self.nodes[node].peers[to], self.nodes[node].worker());
        let post = match operation {
            Operation::Write => worker.write(peer, buffer, remote).range(range),
            Operation::Read => worker.read(peer, buffer, remote).range(range),
            Operation::FetchAtomic => {
                worker.fetch_atomic(peer, atomic, buffer, remote).range(range)
            }
            _ => worker.atomic(peer, atomic, remote).signalled(),
        };
        let post = if has_notice { post.data(context as u64) } else { post };
        let outcome = if is_fenced { post.fence() } else { post }.context(context as u64).post();
        if !self.is_accepted(context, outcome, (operation != Operation::Atomic).then_some(&bytes)) {
            return;
        }

        let (window, place) = (&mut self.memory.windows[life], start..start + len);
        match operation {
            Operation::Write if is_allowed => {
                window.next_write = window.next_write.max(place.end);
                window.unsettled.insert(context, place.clone());
                window.notices.extend(has_notice.then_some((context, false)));
            }
            Operation::Atomic | Operation::FetchAtomic if is_allowed => window.next_field += 1,
            _ => {}
        }
        self.memory
            .visits
            .insert(context, Visit { life, key: remote.key, place, addend, condition, is_allowed });
    }

    /// Whether the operation `context` was one that `to` had to deny.
    pub(super) fn deserves_denial(&self, context: usize, to: Option<usize>) -> bool {
        let visit = self.memory.visits.get(&context).zip(to);
        visit.is_some_and(|(visit, to)| {
            !visit.is_allowed || visit.key != self.memory.windows[self.nodes[to].life].key
        })
    }

    /// Closes the window of `node`, and opens it again under another key.
    pub(super) fn change_key(&mut self, node: usize) {
        self.trace(format_args!("{node} changes its key"));
        let (old, it) = (self.nodes[node].window, &mut self.nodes[node]);
        let worker = it.worker();
        let bytes = worker.deregister(old).unwrap().expect("a buffer was registered");
        let new = worker.register(bytes, Access::ReadWrite).post().unwrap();
        (self.memory.windows[it.life].key, it.window) = (worker.key(new).unwrap(), new);
    }

    pub(super) fn visited(&mut self, to: usize, done: Completion<'static>) {
        let (context, operation, result) =
            (done.context() as usize, done.operation(), done.result());
        let visit = self.memory.visits.remove(&context).expect("it was posted");
        let mut expected = (!visit.is_allowed).then(Vec::new);
        if result.is_ok() {
            assert!(visit.is_allowed, "#{context} should have been denied");
            assert_eq!(done.len(), visit.place.len(), "the length of #{context}");
            expected = Some(match operation {
                Operation::Read => {
                    self.memory.windows[visit.life].pristine[visit.place.clone()].to_vec()
                }
                Operation::Write => self.check_write(to, context, &visit),
                _ => self.check_atomic(to, context, &visit, done.bytes()),
            });
            self.tally.add("writes, reads and atomics", 1);
        } else if operation == Operation::Write {
            expected = Some(payload(context, visit.place.len()));
        }
        if !done.may_have_taken_effect() && visit.is_allowed {
            let window = &mut self.memory.windows[visit.life];
            match operation {
                Operation::Write => {
                    _ = (window.unsettled.remove(&context), window.notices.remove(&context))
                }
                Operation::Read => expected = Some(Vec::new()),
                _ => window.voids.push((visit.place.start, visit.addend)),
            }
        }
        if operation != Operation::Atomic {
            self.ledger.take_back(context, done.into_buffer(), expected.as_deref());
        }
    }

    fn check_write(&mut self, to: usize, context: usize, visit: &Visit) -> Vec<u8> {
        let (written, place) = (payload(context, visit.place.len()), visit.place.clone());
        let (window, target) = (&mut self.memory.windows[visit.life], &mut self.nodes[to]);
        if let Some(bytes) = target.bytes().filter(|_| target.life == visit.life) {
            assert_same(&bytes[place.clone()], &written, format_args!("what #{context} wrote"));
            let region = target.window;
            target.worker().store(region, place.start, &window.pristine[place]).unwrap();
            window.unsettled.remove(&context);
        }
        written
    }

    fn check_atomic(
        &mut self,
        to: usize,
        context: usize,
        visit: &Visit,
        fetched: &[u8],
    ) -> Vec<u8> {
        let (offset, addend) = (visit.place.start, visit.addend);
        let old = (!fetched.is_empty()).then(|| word(fetched));
        let was_applied = visit.condition.is_none() || visit.condition == old;
        let (window, target) = (&mut self.memory.windows[visit.life], &self.nodes[to]);
        let bytes = target.bytes().filter(|_| target.life == visit.life);
        if let Some(now) = bytes.map(|bytes| word(&bytes[offset..])) {
            assert_eq!(
                now / addend % 4,
                u64::from(was_applied),
                "how often #{context} was applied"
            );
            assert!(old.is_none_or(|old| old & !now == 0), "#{context} fetched what never was");
        }
        if let Some(old) = old.filter(|_| was_applied) {
            assert_eq!(old / addend % 4, 0, "#{context} fetched what it had added itself");
            for &(_, other, others_old) in window.fetches.iter().filter(|it| it.0 == offset) {
                let is_ordered = (old & other == 0) != (others_old & addend == 0);
                assert!(is_ordered, "#{context} came neither before nor after another atomic");
            }
            window.fetches.push((offset, addend, old));
        }
        fetched.to_vec()
    }

    /// Checks the completion that a write with data causes at its target.
    pub(super) fn written_to(&mut self, node: usize, done: &Completion<'_>) {
        let notices = &mut self.memory.windows[self.nodes[node].life].notices;
        let was_told = done.data().and_then(|data| notices.insert(data as usize, true));
        assert_eq!(was_told, Some(false), "{node} was told of a write wrongly, or twice: {done:?}");
    }

    pub(super) fn check_counters(&self, node: usize) {
        let counters = self.nodes[node].bytes().map_or(&[][..], |bytes| &bytes[..COUNTERS]);
        assert!(
            counters.chunks(8).all(|it| word(it) & CARRIES == 0),
            "an atomic was applied twice"
        );
    }

    /// Checks that nothing has been written to a window but by the writes that may have.
    pub(super) fn check_window(&self, node: usize) {
        let window = &self.memory.windows[self.nodes[node].life];
        let Some(bytes) = self.nodes[node].bytes() else { return };
        let mut bytes = bytes.to_vec();
        for &(offset, addend) in &window.voids {
            assert_eq!(
                word(&bytes[offset..]) & addend,
                0,
                "an atomic that had no effect was applied"
            );
        }
        bytes[..COUNTERS].fill(0);
        for (&context, place) in &window.unsettled {
            for (at, written) in place.clone().zip(payload(context, place.len())) {
                if bytes[at] == written {
                    bytes[at] = window.pristine[at];
                }
            }
        }
        assert_same(&bytes, &window.pristine, format_args!("the window of {node}"));
    }
}
