//! A worker for several threads, and the thread that polls it while they are busy.

use std::ops::DerefMut;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Worker;
use crate::{Error, ErrorKind};

/// The most polls that the progress thread makes before it lets others have the lock.
const POLLS_A_TURN: usize = 16;

/// A [`Worker`] behind a lock, which a thread of its own can keep polled.
///
/// Without progress, a program that computes for a minute holds up its peers' large messages, RMA and
/// atomics for that minute. Completion queues need no lock, so keep them outside.
///
/// ```
/// use std::time::Duration;
/// use barewire::fabric::{Buffer, EndpointOptions, SharedWorker, Worker};
///
/// let mut worker = Worker::open(&"udp".parse()?)?;
/// let mut queue = worker.completion_queue(16)?;
/// let endpoint = worker.endpoint(EndpointOptions::reliable(&queue))?;
/// let myself = worker.insert(endpoint, worker.address(endpoint)?)?;
///
/// let shared = SharedWorker::with_progress(worker, Duration::from_millis(1))?;
/// shared.lock().receive(endpoint, Buffer::zeroed(5)).post()?;
/// shared.lock().inject(myself, b"hello").post()?;
///
/// let done = std::iter::repeat_with(|| queue.pop()).flatten().next().unwrap();
/// assert_eq!(done.bytes(), b"hello");
/// # Ok::<(), barewire::Error>(())
/// ```
#[derive(Debug)]
pub struct SharedWorker {
    worker: Arc<Mutex<Worker<'static>>>,
    progress: Option<Progress>,
}

#[derive(Debug)]
struct Progress {
    /// Dropping it stops the thread.
    alive: mpsc::Sender<()>,
    thread: JoinHandle<()>,
    process: u32,
}

impl SharedWorker {
    /// Shares `worker`, which is polled only by those who lock it.
    pub fn new(worker: Worker<'static>) -> Self {
        Self { worker: Arc::new(Mutex::new(worker)), progress: None }
    }

    /// Shares `worker`, and starts a thread that polls it every `interval`, and without a pause for as
    /// long as that finds work. The thread never waits for the lock.
    pub fn with_progress(worker: Worker<'static>, interval: Duration) -> Result<Self, Error> {
        let (mut shared, (alive, stop)) = (Self::new(worker), mpsc::channel());
        let worker = shared.worker.clone();
        let keep_polling = move || {
            let mut pause = interval;
            while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                // A fault stays, for the owner's next poll to report.
                let is_busy = worker.try_lock().is_ok_and(|mut worker| {
                    (0..POLLS_A_TURN).all(|_| worker.poll().is_ok_and(|work| work > 0))
                });
                pause = if is_busy { Duration::ZERO } else { interval };
                thread::yield_now();
            }
        };
        let thread = thread::Builder::new().name("barewire".into()).spawn(keep_polling);
        let thread = thread
            .map_err(|why| Error::new(ErrorKind::Exhausted, why).about("the progress thread"))?;
        shared.progress = Some(Progress { alive, thread, process: std::process::id() });
        Ok(shared)
    }

    /// Waits for the worker, and takes it. A wait on the worker keeps the lock.
    pub fn lock(&self) -> impl DerefMut<Target = Worker<'static>> {
        // The worker calls no code of the user's in the middle of a change.
        self.worker.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for SharedWorker {
    fn drop(&mut self) {
        match self.progress.take() {
            Some(Progress { alive, thread, process }) if process == std::process::id() => {
                drop(alive);
                let _ = thread.join();
            }
            // A forked child has no such thread.
            progress => std::mem::forget(progress),
        }
    }
}
