//! Completions, as libfabric's entries.

use std::collections::VecDeque;

use barewire::fabric::{Address, Completion, CompletionQueue, Endpoint, Failure, Operation};

use super::{State, contexts};
use crate::abi::*;
use crate::settings::RING;
use crate::status::{AGAIN, Errno, Result, number_of};

/// An entry of either kind.
#[derive(Clone, Copy)]
pub struct CqEntry {
    pub fields: fi_cq_tagged_entry,
    pub source: fi_addr_t,
    /// 0 for a success.
    pub errno: i32,
    pub reason: i32,
    pub overflow: usize,
    /// For `FI_SOURCE_ERR`: the source, which is not in the address vector.
    pub unknown_source: Option<Address>,
}

impl CqEntry {
    #[inline(always)]
    pub fn of(fields: fi_cq_tagged_entry) -> Self {
        Self {
            fields,
            source: FI_ADDR_NOTAVAIL,
            errno: 0,
            reason: 0,
            overflow: 0,
            unknown_source: None,
        }
    }

    #[cold]
    fn failed(self, failure: Failure, done: &Completion) -> Self {
        let reason = match failure {
            Failure::Cancelled if done.may_have_taken_effect() => {
                number_of(format_args!("{failure}, and may have taken effect"))
            }
            _ => number_of(failure),
        };
        Self { errno: Errno::from(failure).0, reason, overflow: done.overflow() as usize, ..self }
    }
}

pub struct Queue {
    pub ring: CompletionQueue<'static>,
    /// What comes before the ring: an error that waits to be read, and the provider's own entries.
    ahead: VecDeque<CqEntry>,
    is_signalled: bool,
    /// An endpoint with `FI_SOURCE_ERR` has been bound, so every read looks up sources.
    pub checks_sources: bool,
}

impl State {
    pub fn open_queue(&mut self) -> Result<usize> {
        let ring = self.worker.completion_queue(RING)?;
        Ok(self.queues.insert(Queue {
            ring,
            ahead: VecDeque::new(),
            is_signalled: false,
            checks_sources: false,
        }))
    }

    pub fn close_queue(&mut self, queue: usize) {
        self.leave_queue(queue);
        self.queues.remove(queue);
    }

    /// Gives `take` up to `most` successes, and polls if none is ready. With `sources`, it finds those.
    #[inline(always)]
    pub fn read(
        &mut self,
        queue: usize,
        most: usize,
        sources: bool,
        take: impl Fn(usize, &CqEntry) + Copy,
    ) -> Result<usize> {
        let it = &mut self.queues[queue];
        if sources || it.checks_sources || most == 0 || !it.ahead.is_empty() {
            return self.read_any(queue, most, sources, take);
        }
        if it.ring.is_empty() {
            self.advance();
            let it = &mut self.queues[queue];
            // The poll may have moved entries ahead of the ring.
            if !it.ahead.is_empty() {
                return self.read_any(queue, most, false, take);
            } else if it.ring.is_empty() {
                return Err(AGAIN);
            }
        }
        let (ring, mut count) = (&mut self.queues[queue].ring, 0);
        while count < most
            && let Some(done) = ring.pop()
        {
            let Some(entry) = plain_entry(&done) else {
                self.set_aside(queue, done);
                break;
            };
            take(count, &CqEntry::of(entry));
            count += 1;
        }
        if count > 0 { Ok(count) } else { self.read_any(queue, most, false, take) }
    }

    #[cold]
    fn set_aside(&mut self, queue: usize, done: Completion) {
        let entry = self.translate(&done, true);
        self.queues[queue].ahead.extend(entry);
    }

    /// [`read`](Self::read), with no short cut.
    #[inline(never)]
    fn read_any(
        &mut self,
        queue: usize,
        most: usize,
        sources: bool,
        take: impl Fn(usize, &CqEntry),
    ) -> Result<usize> {
        if most == 0 || self.front(queue).is_none() {
            self.advance();
        }
        let mut count = 0;
        while count < most
            && let Some(entry) = self.next_entry(queue, sources)
        {
            if entry.errno != 0 {
                self.put_back(queue, entry);
                break;
            }
            take(count, &entry);
            count += 1;
        }
        if count > 0 { Ok(count) } else { self.peek_at(queue) }
    }

    /// How a read that took no entry ends.
    fn peek_at(&mut self, queue: usize) -> Result<usize> {
        match self.front(queue).ok_or(AGAIN)?.errno {
            0 => Ok(0),
            _ => Err(Errno(FI_EAVAIL)),
        }
    }

    pub fn read_error(&mut self, queue: usize) -> Option<CqEntry> {
        self.front(queue).filter(|it| it.errno != 0)?;
        self.queues[queue].ahead.pop_front()
    }

    /// Adds an entry of the provider's own.
    pub(super) fn add_entry(&mut self, queue: usize, entry: CqEntry) {
        self.queues[queue].ahead.push_back(entry);
    }

    pub fn signal(&mut self, queue: usize) {
        self.queues[queue].is_signalled = true;
    }

    pub fn take_signal(&mut self, queue: usize) -> bool {
        std::mem::take(&mut self.queues[queue].is_signalled)
    }

    pub(super) fn has_news(&mut self, queue: usize) -> bool {
        self.front(queue).is_some() || self.queues[queue].is_signalled
    }

    fn front(&mut self, queue: usize) -> Option<CqEntry> {
        self.next_entry(queue, true).inspect(|&entry| self.put_back(queue, entry))
    }

    #[cold]
    fn put_back(&mut self, queue: usize, entry: CqEntry) {
        self.queues[queue].ahead.push_front(entry);
    }

    fn next_entry(&mut self, queue: usize, sources: bool) -> Option<CqEntry> {
        loop {
            let it = &mut self.queues[queue];
            if let Some(entry) = it.ahead.pop_front() {
                return Some(entry);
            }
            let (done, sources) = (it.ring.pop()?, sources || it.checks_sources);
            if let Some(entry) = self.translate(&done, sources) {
                return Some(entry);
            }
        }
    }

    /// Frees the operation contexts of silent operations, which must not hold their places until a queue is read.
    #[inline(never)]
    pub(super) fn collect_contexts(&mut self) {
        self.move_ahead(RING, |_| true);
    }

    /// Drops what closing `endpoint` has cancelled, since libfabric reports none of that.
    pub(super) fn discard_cancelled(&mut self, endpoint: Endpoint) {
        let is_kept =
            |it: &Completion| it.endpoint() != endpoint || it.result() != Err(Failure::Cancelled);
        // Peers may keep other endpoints' completions coming, so go only past what can be waiting now.
        let it = self.worker.statistics();
        let mut rounds = (it.sends + it.receives + it.replies) / RING + 2;
        while rounds > 0 {
            match self.move_ahead(usize::MAX, is_kept) {
                (0, 0) => return,
                (_, 0) => rounds -= 1,
                _ => {}
            }
            let _ = self.worker.poll();
        }
    }

    /// Empties each ring, or until `most` entries are ahead of it. Says how many completions were kept,
    /// and how many were not.
    fn move_ahead(&mut self, most: usize, is_kept: impl Fn(&Completion) -> bool) -> (usize, usize) {
        let (mut kept, mut dropped) = (0, 0);
        for queue in 0..self.queues.capacity() {
            while let Some(it) = self.queues.get_mut(queue).filter(|it| it.ahead.len() < most)
                && let Some(done) = it.ring.pop()
            {
                let is_kept = is_kept(&done);
                *(if is_kept { &mut kept } else { &mut dropped }) += 1;
                let entry = self.translate(&done, true).filter(|_| is_kept);
                self.queues[queue].ahead.extend(entry);
            }
        }
        while let Some(done) = self.spare_queue.pop() {
            dropped += 1;
            self.translate(&done, false);
        }
        (kept, dropped)
    }

    /// The entry for `done`, unless it is to have none.
    #[inline(never)]
    fn translate(&mut self, done: &Completion, sources: bool) -> Option<CqEntry> {
        let mut entry = CqEntry::of(unnamed(done));
        let address = sources.then(|| self.source_of(done)).flatten();
        if sources {
            entry.source = self.index_of(done.endpoint(), address);
        }
        let entry = self.identify(done, entry)?;
        let is_inbound = matches!(done.operation(), Operation::Receive | Operation::RemoteWrite);
        let is_unknown = is_inbound && address.is_some() && entry.source == FI_ADDR_NOTAVAIL;
        let asks = |&ep: &usize| self.eps[ep].caps & FI_SOURCE_ERR != 0;
        if is_unknown && entry.errno == 0 && self.ep_of.get(&done.endpoint()).is_some_and(asks) {
            return Some(CqEntry { errno: libc::EADDRNOTAVAIL, unknown_source: address, ..entry });
        }
        Some(entry)
    }

    /// Gives `entry` the context and the result of `done`, unless it is to have no entry.
    #[inline(always)]
    fn identify(&mut self, done: &Completion, mut entry: CqEntry) -> Option<CqEntry> {
        match contexts::unpack(done.context()) {
            _ if done.operation() == Operation::RemoteWrite => {}
            Some(context) => entry.fields.op_context = context,
            None => return self.redeem(done, entry),
        }
        Some(done.result().map_or_else(|why| entry.failed(why, done), |()| entry))
    }

    #[inline(never)]
    fn redeem(&mut self, done: &Completion, mut entry: CqEntry) -> Option<CqEntry> {
        let kept = self.contexts.get(done.context())?;
        let (is_release, many) = (done.operation() == Operation::Release, kept.many);
        let is_wanted = !kept.is_silent || is_release;
        entry.fields.op_context = kept.context;
        if kept.discards {
            entry.fields.len = done.overflow() as usize;
        }
        match many {
            Some((_, start)) if !is_release => entry.fields.buf = start + done.offset(),
            _ => {
                self.contexts.end(done.context());
                many.map(|(region, _)| self.worker.deregister(region));
            }
        }
        match done.result() {
            Ok(()) => is_wanted.then_some(entry),
            Err(why) => Some(entry.failed(why, done)),
        }
    }

    #[inline(never)]
    fn source_of(&self, done: &Completion) -> Option<Address> {
        done.sender().map(|it| it.address()).or_else(|| self.worker.peer_address(done.peer()?))
    }

    /// What the address vector of `endpoint` calls `address`.
    pub(super) fn index_of(&mut self, endpoint: Endpoint, address: Option<Address>) -> fi_addr_t {
        let mut find =
            || self.avs[self.eps[*self.ep_of.get(&endpoint)?].bound.av?].index_of(address?);
        find().unwrap_or(FI_ADDR_NOTAVAIL)
    }
}

/// The entry of a success that has no operation context, and that this side posted.
#[inline(always)]
fn plain_entry(done: &Completion) -> Option<fi_cq_tagged_entry> {
    let op_context = contexts::unpack(done.context())?;
    let is_plain = done.result().is_ok() && done.operation() != Operation::RemoteWrite;
    is_plain.then(|| fi_cq_tagged_entry { op_context, ..unnamed(done) })
}

#[inline(always)]
fn unnamed(done: &Completion) -> fi_cq_tagged_entry {
    fi_cq_tagged_entry {
        op_context: 0,
        flags: flags_of(done) | done.data().map_or(0, |_| FI_REMOTE_CQ_DATA),
        len: done.len(),
        buf: 0,
        data: done.data().unwrap_or(0),
        tag: done.tag().unwrap_or(0),
    }
}

#[inline(always)]
fn flags_of(done: &Completion) -> u64 {
    let message = if done.is_tagged() { FI_TAGGED } else { FI_MSG };
    match done.operation() {
        Operation::Send => FI_SEND | message,
        Operation::Receive => FI_RECV | message,
        Operation::Write => FI_RMA | FI_WRITE,
        Operation::Read => FI_RMA | FI_READ,
        Operation::Atomic => FI_ATOMIC | FI_WRITE,
        Operation::FetchAtomic => FI_ATOMIC | FI_READ,
        Operation::RemoteWrite => FI_RMA | FI_REMOTE_WRITE,
        Operation::Release => FI_MULTI_RECV,
        _ => 0,
    }
}
