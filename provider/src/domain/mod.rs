//! What a domain has: a worker behind its lock, with all that the provider keeps beside it.
//!
//! C's objects hold only indices. What they name is here, in [`State`], so that one lock covers it.

mod av;
mod connections;
pub mod contexts;
mod cq;
mod endpoints;
mod events;
mod publisher;
mod receive;
mod registry;
mod transmit;

use std::collections::HashMap;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use barewire::fabric::{Address, CompletionQueue, Count, Counter, Endpoint, Worker};
use barewire_progress::{Polled, Progress};
use slab::Slab;

pub use self::av::AddressVector;
pub use self::cq::CqEntry;
pub use self::endpoints::{Bindings, EpState};
pub use self::events::{Event, Events};
pub use self::receive::RxRequest;
pub use self::registry::open;
pub use self::transmit::{Action, Envelope, Memory, Triggered, TxRequest};
use crate::info::Place;
use crate::settings::Settings;
use crate::status::Result;

/// How many transmits may be posted before one of them polls, so that a stream of injects flows.
const POSTS_A_POLL: u32 = 256;
/// How many polls in a row may find nothing before the core is offered to others. The rank that is being
/// waited for may need it.
const POLLS_A_YIELD: u32 = 512;

/// A worker, its lock and its progress thread. Several domains may share one.
pub struct DomainCore {
    progress: Progress<State>,
    /// The port's address, with no service.
    pub home: Address,
}

/// What an application's thread waits for.
#[derive(Clone, Copy)]
pub enum Interest {
    /// A queue has an entry, or has been signalled.
    Queue(usize),
    /// A counter has another value than this.
    Counter(Counter, Count),
}

pub struct State {
    pub worker: Worker<'static>,
    pub eps: Slab<EpState>,
    /// The index of each of the worker's endpoints.
    ep_of: HashMap<Endpoint, usize>,
    pub avs: Slab<AddressVector>,
    queues: Slab<cq::Queue>,
    /// For endpoints of the worker that the application has no queue for: listeners, and shared receive
    /// contexts that are not in use yet.
    spare_queue: CompletionQueue<'static>,
    contexts: contexts::OpContexts,
    listeners: Vec<connections::Listener>,
    requests: Vec<connections::Request>,
    triggered: Vec<Triggered>,
    polls: u32,
    posts: u32,
    idle_polls: u32,
    has_failed: bool,
}

/// Takes a mutex. A panic under it has already been reported, as an error number.
pub fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DomainCore {
    fn new(place: &Place, settings: &Settings) -> std::result::Result<Self, registry::Failed> {
        let mut worker = settings.plan.open(&place.spec)?;
        // SAFETY: the worker keeps it open.
        let descriptor = worker.descriptor().map(|it| unsafe { BorrowedFd::borrow_raw(it) });
        let descriptor = descriptor.map(|it| it.try_clone_to_owned()).transpose()?;
        let (eps, ep_of, avs, queues, contexts) = Default::default();
        let (listeners, requests, triggered) = Default::default();
        let state = State {
            spare_queue: worker.completion_queue(1)?,
            worker,
            eps,
            ep_of,
            avs,
            queues,
            contexts,
            listeners,
            requests,
            triggered,
            polls: 0,
            posts: 0,
            idle_polls: 0,
            has_failed: false,
        };
        let progress = Progress::start(state, descriptor, settings.interval);
        let progress = progress.map_err(registry::Failed::no_thread)?;
        Ok(Self { progress, home: Address::new(place.location.ip, 0) })
    }

    /// Refuses an address of another port.
    pub fn check_source(&self, source: Address) -> Result {
        let (ip, home) = (source.ip(), self.home.ip());
        require!(
            ip.is_unspecified() || ip == home,
            libc::EADDRNOTAVAIL,
            "the domain is at {home}, not {ip}"
        );
        Ok(())
    }
}

impl Deref for DomainCore {
    type Target = Progress<State>;

    #[inline(always)]
    fn deref(&self) -> &Progress<State> {
        &self.progress
    }
}

impl Polled for State {
    type Interest = Interest;

    fn is_met(&mut self, interest: Interest) -> bool {
        match interest {
            Interest::Queue(queue) => self.has_news(queue),
            Interest::Counter(counter, seen) => self.worker.count(counter) != Ok(seen),
        }
    }

    #[inline(always)]
    fn polls(&self) -> u32 {
        self.polls
    }

    fn stand_in(&mut self) -> Option<Duration> {
        let (armed, waiting) = (self.worker.arm(), self.triggered.len());
        let nap = self.settle(armed);
        if self.triggered.len() == waiting { nap } else { Some(Duration::ZERO) }
    }

    fn deliver_before_exit(&mut self) {
        self.worker.deliver_before_exit();
    }
}

impl State {
    /// Polls for the application.
    #[inline(never)]
    pub fn advance(&mut self) {
        self.polls = self.polls.wrapping_add(1);
        self.posts = 0;
        let polled = self.worker.poll();
        self.idle_polls =
            if self.settle(polled).unwrap_or(0) > 0 { 0 } else { self.idle_polls + 1 };
        if self.idle_polls == POLLS_A_YIELD {
            self.idle_polls = 0;
            std::thread::yield_now();
        }
    }

    /// Follows up a poll. A fault of the port ends every operation, so it only has to be logged.
    #[inline(always)]
    fn settle<T>(&mut self, polled: std::result::Result<T, barewire::Fault>) -> Option<T> {
        while let Some(event) = self.worker.pop_event() {
            self.take_event(&event);
        }
        if !self.triggered.is_empty() {
            self.fire_triggered();
        }
        if self.contexts.has_unread() {
            self.collect_contexts();
        }
        let log = |fault| refusal!(libc::EIO, "{fault}");
        polled
            .map_err(|fault| (!std::mem::replace(&mut self.has_failed, true)).then(|| log(fault)))
            .ok()
    }

    /// Follows up a transmit that was posted, or refused.
    #[inline(always)]
    fn pace(&mut self, posted: Result) -> Result {
        self.posts += 1;
        if posted.is_err() || self.posts >= POSTS_A_POLL {
            self.advance();
        }
        posted
    }
}
