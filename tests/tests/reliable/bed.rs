//! The workers of one case. Whichever of them the case waits for, all are polled.

use std::cell::{Cell, RefCell, RefMut};
use std::time::Duration;

use barewire::fabric::{Endpoint, EndpointOptions, Peer, Worker, WorkerPlan};
use barewire_tests::sim::net::Links;

use crate::host::Host;
use crate::rigs::{Ground, Simulated};

/// Only a case that has failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// The default limit on the bytes of a message that go before it has matched.
pub const EAGER: usize = 16 << 10;
/// A length for each way that a message can go: in one packet, in several, and by rendezvous.
pub const PROTOCOLS: [usize; 3] = [10, EAGER, 100_000];

#[derive(Default)]
pub struct Seat {
    pub worker: RefCell<Option<Worker<'static>>>,
    /// Those that are to be closed at the end.
    pub endpoints: RefCell<Vec<Endpoint>>,
    pub is_paused: Cell<bool>,
}

pub struct Bed<G: Ground + ?Sized = dyn Ground> {
    seats: [Seat; 5],
    pub ground: Box<G>,
}

impl Bed<Simulated> {
    pub fn simulated(seed: u64, links: Links) -> Self {
        Self::new(Box::new(Simulated::new(seed, links)))
    }

    /// Ends a host without a word. The next to start has its IP address.
    pub fn kill(&self, host: Host<'_>) {
        self.ground.lives.borrow_mut().remove(&host.number);
        host.leave();
    }
}

/// What a host needs of its bed, whatever the ground.
pub trait Driver {
    /// Polls until `is_met`, or for `limit`, and says which.
    fn run(&self, limit: Duration, is_met: &mut dyn FnMut() -> bool) -> bool;
}

impl<G: Ground + ?Sized> Driver for Bed<G> {
    fn run(&self, limit: Duration, is_met: &mut dyn FnMut() -> bool) -> bool {
        let end = self.ground.elapsed() + limit;
        let workers = || {
            let awake = self.seats.iter().filter(|seat| !seat.is_paused.get());
            awake.filter_map(|it| RefMut::filter_map(it.worker.borrow_mut(), Option::as_mut).ok())
        };
        let mut nap = Duration::ZERO;
        while !is_met() {
            let Some(left) = end.checked_sub(self.ground.elapsed()).filter(|it| !it.is_zero())
            else {
                return false;
            };
            if !nap.is_zero() {
                self.ground.sleep(&mut workers().filter_map(|it| it.descriptor()), nap.min(left));
            }
            // A worker whose port has failed has nothing to wake for.
            nap = workers().map(|mut it| it.arm().unwrap_or(left)).fold(left, Duration::min);
        }
        true
    }
}

impl<G: Ground + ?Sized> Bed<G> {
    pub fn new(ground: Box<G>) -> Self {
        Self { seats: Default::default(), ground }
    }

    /// A worker with one reliable endpoint.
    pub fn host(&self, plan: &WorkerPlan) -> Host<'_> {
        let is_free = |seat: &Seat| seat.worker.borrow().is_none();
        let number = self.seats.iter().position(is_free).expect("a free seat");
        let (seat, mut worker) = (&self.seats[number], self.ground.start(number, plan));
        let queue = worker.completion_queue(64).unwrap();
        let endpoint = worker.endpoint(EndpointOptions::reliable(&queue)).unwrap();
        seat.worker.replace(Some(worker));
        seat.endpoints.replace(vec![endpoint]);
        seat.is_paused.set(false);
        let (bed, queue) = (Box::new(self), RefCell::new(queue));
        Host { bed, seat, number, queue, endpoint, peer: Peer::from_bits(u64::MAX) }
    }

    /// Two hosts with the default limits, each the other's `peer`. No packet has passed.
    pub fn pair(&self) -> (Host<'_>, Host<'_>) {
        self.pair_with(&WorkerPlan::new())
    }

    pub fn pair_with(&self, plan: &WorkerPlan) -> (Host<'_>, Host<'_>) {
        let (mut a, mut b) = (self.host(plan), self.host(plan));
        a.pair(&mut b);
        (a, b)
    }

    #[track_caller]
    pub fn until(&self, mut is_met: impl FnMut() -> bool) {
        assert!(self.run(PATIENCE, &mut is_met), "it never happened");
    }

    pub fn pass(&self, span: Duration) {
        self.run(span, &mut || false);
    }

    /// Gives what should not happen the time to.
    pub fn rest(&self) {
        self.pass(Duration::from_millis(3));
    }
}

impl<G: Ground + ?Sized> Driver for &Bed<G> {
    fn run(&self, limit: Duration, is_met: &mut dyn FnMut() -> bool) -> bool {
        (**self).run(limit, is_met)
    }
}

impl<G: Ground + ?Sized> Drop for Bed<G> {
    /// Workers that were dropped one by one would each wait for the others' goodbyes.
    fn drop(&mut self) {
        if std::thread::panicking() {
            return self.seats.iter().for_each(|seat| std::mem::forget(seat.worker.take()));
        }
        for seat in &mut self.seats {
            seat.is_paused.set(false);
            if let Some(worker) = seat.worker.get_mut() {
                let endpoints = seat.endpoints.get_mut().iter().rev();
                endpoints.for_each(|&it| _ = worker.close(it, Duration::ZERO));
            }
        }
        self.pass(Duration::from_micros(500));
    }
}
