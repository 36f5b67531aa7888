//! The application's end of a completion queue.

use core::fmt;

use super::Completion;

/// Where operations end. It can be read on another thread, with no lock.
///
/// It never overruns: a completion that does not fit waits in the worker, and its operation counts
/// against the worker's limit until a poll finds room for it.
///
/// ```
/// # use std::time::Duration;
/// # use barewire::fabric::*;
/// # let mut worker = Worker::open(&"udp".parse()?)?;
/// # let mut queue = worker.completion_queue(16)?;
/// # let endpoint = worker.endpoint(EndpointOptions::reliable(&queue))?;
/// # let peer = worker.insert(endpoint, worker.address(endpoint)?)?;
/// worker.send(peer, b"hello").context(1).post()?;
/// let done = loop {
///     worker.poll()?;
///     if let Some(done) = queue.pop() {
///         break done;
///     }
/// };
/// assert_eq!((done.context(), done.result()), (1, Ok(())));
/// # Ok::<(), barewire::Error>(())
/// ```
#[doc(alias("CQ"))]
pub struct CompletionQueue<'m> {
    pub(super) inner: barewire_fabric::CompletionQueue<'m>,
    /// Keeps the entries' memory, in case the worker is dropped first.
    #[cfg(feature = "std")]
    pub(super) _memory: Option<std::sync::Arc<barewire_hal_linux::PrivateMemory>>,
}

impl<'m> CompletionQueue<'m> {
    /// Takes the oldest completion. This does not poll the worker.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Completion<'m>> {
        self.inner.pop()
    }

    /// Whether there is nothing to [`pop`](Self::pop).
    #[inline]
    pub fn is_empty(&mut self) -> bool {
        self.inner.is_empty()
    }
}

impl fmt::Debug for CompletionQueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionQueue").finish_non_exhaustive()
    }
}
