//! A worker behind its lock, with all that the provider keeps beside it.
//!
//! C's objects hold only indices. What they name is here, in [`State`], so that one lock covers it.

mod book;
mod connections;
mod endpoints;
mod events;
mod keeper;
mod lock;
mod post;
mod publisher;
mod queues;
mod receive;
mod roster;
mod sleep;
mod tickets;

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use barewire::fabric::{Address, CompletionQueue, Endpoint, Worker};
use slab::Slab;

pub use self::book::Book;
pub use self::endpoints::{Bindings, Site};
pub use self::events::{Event, Events};
pub use self::keeper::Keeper;
use self::keeper::Watch;
pub use self::lock::hold;
use self::lock::{Guard, Lock};
pub use self::post::{Action, Memory, Order, Triggered};
pub use self::queues::Report;
pub use self::receive::Wanted;
pub use self::roster::open;
pub use self::sleep::{Alarm, Bell, Interest};
use crate::info::Place;
use crate::settings::Settings;
use crate::status::Result;

/// How many transmits may be posted before one of them polls, so that a stream of injects flows.
const POSTS_A_POLL: u32 = 256;
/// How many polls in a row may find nothing before the core is offered to others. The rank that is being
/// waited for may need it.
const POLLS_A_YIELD: u32 = 512;

pub struct Station {
    state: Lock<State>,
    watch: Arc<Watch>,
    descriptor: Option<OwnedFd>,
    /// The port's address, with no service.
    pub home: Address,
}

pub struct State {
    pub worker: Worker<'static>,
    pub sites: Slab<Site>,
    /// The site of each of the worker's endpoints.
    site_of: HashMap<Endpoint, usize>,
    pub books: Slab<Book>,
    queues: Slab<queues::Queue>,
    /// For endpoints of the worker that the application has no queue for: listeners, and shared receive
    /// contexts that are not in use yet.
    spare_queue: CompletionQueue<'static>,
    tickets: tickets::Tickets,
    listeners: Vec<connections::Listener>,
    requests: Vec<connections::Request>,
    triggered: Vec<Triggered>,
    sleepers: Vec<sleep::Sleeper>,
    watch: Arc<Watch>,
    posts: u32,
    idle_polls: u32,
    has_failed: bool,
}

impl Station {
    fn new(place: &Place, settings: &Settings) -> std::result::Result<Self, roster::Failed> {
        let mut worker = settings.plan.open(&place.spec)?;
        // SAFETY: the worker keeps it open.
        let descriptor = worker.descriptor().map(|it| unsafe { BorrowedFd::borrow_raw(it) });
        let descriptor = descriptor.map(|it| it.try_clone_to_owned()).transpose()?;
        let watch = Arc::new(Watch::new(settings.interval)?);
        let (sites, site_of, books, queues, tickets) = Default::default();
        let (listeners, requests, triggered, sleepers) = Default::default();
        let state = State {
            spare_queue: worker.completion_queue(1)?,
            worker,
            sites,
            site_of,
            books,
            queues,
            tickets,
            listeners,
            requests,
            triggered,
            sleepers,
            watch: watch.clone(),
            posts: 0,
            idle_polls: 0,
            has_failed: false,
        };
        Ok(Self {
            state: Lock::new(state),
            watch,
            descriptor,
            home: Address::new(place.location.ip, 0),
        })
    }

    /// Runs `work` under the lock.
    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        // SAFETY: `work` has only the state, and calls nothing of the application's but its logger,
        // which may not call libfabric.
        let mut state = unsafe { self.state.slip_in() }.unwrap_or_else(|| self.queue());
        let outcome = work(&mut state);
        if !state.sleepers.is_empty() {
            state.wake_sleepers();
        }
        outcome
    }

    #[inline(never)]
    fn queue(&self) -> Guard<'_, State> {
        let state = self.state.queue();
        self.watch.relieve();
        state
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

impl State {
    /// Polls for the application.
    #[inline(never)]
    pub fn advance(&mut self) {
        self.watch.count_poll();
        self.posts = 0;
        let polled = self.worker.poll();
        self.idle_polls =
            if self.settle(polled).unwrap_or(0) > 0 { 0 } else { self.idle_polls + 1 };
        if self.idle_polls == POLLS_A_YIELD {
            self.idle_polls = 0;
            std::thread::yield_now();
        }
    }

    /// Polls for the keeper, and says how long it may then sleep.
    fn stand_in(&mut self) -> Duration {
        let (armed, waiting) = (self.worker.arm(), self.triggered.len());
        let nap = self.settle(armed).unwrap_or(Duration::MAX);
        self.wake_sleepers();
        if self.triggered.len() == waiting { nap } else { Duration::ZERO }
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
        if self.tickets.has_unread() {
            self.collect_tickets();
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
