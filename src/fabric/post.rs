//! Posting operations: each starts at a method of the worker, takes options, and ends in `post`.

use core::ops::{Bound, RangeBounds};

use barewire_dma::borrowed::Loan;
use barewire_fabric::{self as fabric, Flags};

use super::{Destination, Endpoint, Operation, Refused, Sink, Source, Worker};

/// Messages.
impl<'m> Worker<'m> {
    /// Sends `buffer` as one message.
    ///
    /// The first send after a poll leaves at once. Those after it may wait for the next poll, so that
    /// they share a doorbell.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: impl Into<Destination>,
        buffer: impl Source<'m>,
    ) -> Transmit<'_, 'm> {
        self.transmit(Operation::Send, to.into(), buffer.lend())
    }

    /// Sends a copy of up to [`max_inject`](Self::max_inject) `bytes`, which are free again as soon
    /// as the post returns. It is [silent](Transmit::silent) by default.
    #[inline(always)]
    pub fn inject<'w>(
        &'w mut self,
        to: impl Into<Destination>,
        bytes: &'w [u8],
    ) -> Transmit<'w, 'm> {
        let mut transmit = self.transmit(Operation::Send, to.into(), Loan::EMPTY);
        transmit.request.injected = Some(bytes);
        transmit
    }

    /// Receives one message into `buffer`.
    #[inline(always)]
    pub fn receive(&mut self, endpoint: Endpoint, buffer: impl Sink<'m>) -> Receive<'_, 'm> {
        Receive { worker: self, request: fabric::Receive::new(endpoint, buffer.lend()) }
    }

    /// Cancels a receive of `endpoint` that has `context` and has matched nothing, and says whether
    /// there was one. It completes as [cancelled](super::Failure::Cancelled), its buffer untouched.
    pub fn cancel(&mut self, endpoint: Endpoint, context: u64) -> bool {
        self.inner.cancel(endpoint, context)
    }

    #[inline(always)]
    pub(super) fn transmit(
        &mut self,
        operation: Operation,
        to: Destination,
        loan: Loan<'m>,
    ) -> Transmit<'_, 'm> {
        Transmit { worker: self, request: fabric::Transmit::new(operation, to, loan) }
    }
}

/// The options that every post has.
macro_rules! options {
    () => {
        /// Gives it a number, which its completion carries.
        #[inline(always)]
        pub fn context(mut self, context: u64) -> Self {
            self.request.post.context = context;
            self
        }

        /// Uses only a part of the buffer. All of it comes back.
        #[inline(always)]
        pub fn range(mut self, range: impl RangeBounds<usize>) -> Self {
            (self.request.post.start, self.request.post.end) = ends(range);
            self
        }

        /// Gives it no completion unless it fails. Counters still count it. It is refused if its
        /// buffer would have to be handed back.
        #[inline(always)]
        pub fn silent(mut self) -> Self {
            self.request.post.flags.remove(Flags::SIGNALLED);
            self.flag(Flags::SILENT)
        }

        /// Gives it a completion, whatever the default.
        #[inline(always)]
        pub fn signalled(mut self) -> Self {
            self.request.post.flags.remove(Flags::SILENT);
            self.flag(Flags::SIGNALLED)
        }

        #[inline(always)]
        fn flag(mut self, flag: Flags) -> Self {
            self.request.post.flags |= flag;
            self
        }
    };
}

#[inline(always)]
fn ends(range: impl RangeBounds<usize>) -> (usize, Option<usize>) {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(last) => Some(last.saturating_add(1)),
        Bound::Excluded(&end) => Some(end),
        Bound::Unbounded => None,
    };
    (start, end)
}

/// An operation that this side starts, with its options so far.
#[must_use = "nothing happens until it is posted"]
pub struct Transmit<'w, 'm> {
    worker: &'w mut Worker<'m>,
    pub(super) request: fabric::Transmit<'w, 'm>,
}

impl<'m> Transmit<'_, 'm> {
    options!();

    /// Says that more posts or a poll will follow at once, so that this one can wait for them.
    #[inline(always)]
    pub fn more(self) -> Self {
        self.flag(Flags::MORE)
    }

    /// Starts it. If it is accepted it completes exactly once, and otherwise it has no effect.
    #[inline(always)]
    pub fn post(self) -> Result<(), Refused<'m>> {
        self.worker.inner.transmit(self.request)
    }
}

/// A receive, with its options so far.
#[must_use = "nothing happens until it is posted"]
pub struct Receive<'w, 'm> {
    worker: &'w mut Worker<'m>,
    request: fabric::Receive<'m>,
}

impl<'m> Receive<'_, 'm> {
    options!();

    /// Posts it. If it is accepted it completes exactly once, and otherwise it has no effect.
    #[inline(always)]
    pub fn post(self) -> Result<(), Refused<'m>> {
        self.worker.inner.receive(self.request)
    }
}
