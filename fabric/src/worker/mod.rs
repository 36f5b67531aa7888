//! The worker: a network, the links over it and beside it, and everything that is posted on them.

mod closing;
mod connections;
mod memory;
mod objects;
mod pace;
mod paths;
mod post;
mod statistics;

use core::mem;
use core::time::Duration;

use barewire_hal_core::Instant;
use barewire_net::datagram::{Datagram, IcmpError, Network, Receiver, Route, Verdict};
use barewire_port::{DropReason, Fault};
use barewire_queues::Bump;
use barewire_transport::admission::JobKey;
use barewire_transport::link;
use barewire_transport::reliable::{self, Reliable};
use barewire_transport::shm::{Connector, ShmLink};

use self::pace::Pace;
use crate::endpoint::Spent;
use crate::engine::Engine;
use crate::{Endpoint, Failure, HAS_RELIABLE, Limits, Links, Settings, derive};

/// The longest sleep while something waits that no packet will announce.
const NAP: Duration = Duration::from_millis(1);

/// All of a worker's state but its network and its connector.
pub struct Tables<'m, S: Connector> {
    engine: Engine<'m>,
    link: Reliable<'m>,
    local: ShmLink<'m, S>,
    has_network: bool,
    secrets: Secrets,
}

/// What new endpoints get their credentials from.
struct Secrets {
    job_key: Option<JobKey>,
    seed: u128,
    drawn: u64,
}

impl<'m, S: Connector> Tables<'m, S> {
    /// Carves tables for `limits`, which have been [checked](Limits::check), and for a network whose
    /// longest payload is `max_payload`. `seed` is random.
    pub fn carve(
        bump: &mut Bump<'m>,
        (limits, settings): (&Limits, &Settings),
        max_payload: usize,
        seed: u128,
    ) -> Self {
        let [low, high] = [0, 1].map(|half| u128::from(derive(seed, b"link    ", half)));
        let config = reliable::Config {
            peers: limits.peers,
            sockets: limits.endpoints,
            packets_in_flight: limits.packets_in_flight,
            reorder_bytes: limits.reorder_bytes,
            silence_limit: settings.silence_limit,
            seed: high << 64 | low,
        };
        let engine = Engine::new(bump, limits, settings, seed);
        let link = Reliable::new(bump, &config, max_payload);
        let neighbours = if settings.links == Links::Network { 0 } else { limits.peers };
        let local = ShmLink::new(bump, neighbours, settings.silence_limit);
        let secrets = Secrets { job_key: settings.job_key, seed, drawn: 0 };
        Self { engine, link, local, has_network: settings.links != Links::SharedMemory, secrets }
    }
}

/// Endpoints on one network, for one thread at a time.
pub struct Worker<'m, N, S: Connector> {
    net: N,
    link: Reliable<'m>,
    local: ShmLink<'m, S>,
    has_network: bool,
    secrets: Secrets,
    pace: Pace,
    engine: Engine<'m>,
    /// A datagram has been flushed since the last poll, so the next ones wait to share a doorbell.
    is_bursting: bool,
    /// How the network failed. It is final.
    fault: Option<Fault>,
}

impl<'m, N: Network, S: Connector> Worker<'m, N, S> {
    /// A worker with nothing open. `net` has a socket for each endpoint of the tables' limit.
    pub fn new(
        net: N,
        Tables { engine, link, local, has_network, secrets }: Tables<'m, S>,
    ) -> Self {
        let pace = Pace::default();
        Self {
            net,
            link,
            local,
            has_network,
            secrets,
            pace,
            engine,
            is_bursting: false,
            fault: None,
        }
    }

    /// Turns shared memory on, before any endpoint is open. The tables' settings must have said so.
    pub fn share_memory(&mut self, connector: S) {
        *self.local.connector_mut() = Some(connector);
    }

    /// The connector, if shared memory is on.
    pub fn connector(&self) -> Option<&S> {
        self.local.connector()
    }

    /// The same, to change.
    pub fn connector_mut(&mut self) -> Option<&mut S> {
        self.local.connector_mut().as_mut()
    }

    /// The network.
    pub fn network(&self) -> &N {
        &self.net
    }

    /// Its capacities.
    pub fn limits(&self) -> &Limits {
        &self.engine.limits
    }

    /// The clock's last reading, which is that of the last poll unless shared memory is busy.
    pub fn now(&self) -> Instant {
        self.pace.now
    }

    /// Receives a burst, sends what is waiting, and says how many things happened.
    #[inline(always)]
    pub fn poll(&mut self, clock: impl FnOnce(&N) -> Instant) -> Result<usize, Fault> {
        self.engine.polls = self.engine.polls.wrapping_add(1);
        let work = self.engine.reports.retry();
        if HAS_RELIABLE && self.local.is_hot() && self.pace.skips() {
            return Ok(work + self.poll_locally());
        }
        let now = clock(&self.net);
        Ok(work + self.on_network(|worker| worker.poll_with_time(now))?)
    }

    #[inline(always)]
    fn poll_locally(&mut self) -> usize {
        self.pass_on_wakes();
        let work = self.local.poll(&mut self.engine);
        if self.engine.peers.has_woken() {
            self.answer_locally();
        }
        work + mem::take(&mut self.engine.work)
    }

    /// Sends what this poll's arrivals have asked for.
    #[inline(never)]
    fn answer_locally(&mut self) {
        while let Some(peer) = self.engine.peers.next_woken() {
            if !self.local.send_now(link::Peer(peer), &mut self.engine) {
                self.wake(peer);
            }
        }
    }

    #[inline(never)]
    fn poll_with_time(&mut self, now: Instant) -> Result<usize, Fault> {
        if !(HAS_RELIABLE && self.local.is_on()) {
            self.pace.now = now;
            return self.progress(now);
        }
        let (due, mut work) = (self.pace.due(now, self.local.is_hot()), 0);
        if due.look {
            self.local.look(now, &mut self.engine);
            work += self.take_news();
        }
        if due.is_late {
            self.local.glance(usize::MAX);
        }
        work += self.poll_locally();
        Ok(work + if due.network { self.progress(now)? } else { 0 })
    }

    /// Tells the links of the peers that the engine has something new for.
    #[inline(always)]
    fn pass_on_wakes(&mut self) {
        self.engine.refill_store();
        while let Some(peer) = self.engine.peers.next_woken() {
            self.wake(peer);
        }
    }

    /// Notes that the network is in use, so that it is polled often.
    #[inline(always)]
    fn stir(&mut self) {
        if self.local.is_on() {
            self.pace.stir();
        }
    }

    fn progress(&mut self, now: Instant) -> Result<usize, Fault> {
        let Self { net, link, engine, .. } = self;
        // What was posted since the last poll should not wait behind what is received in this one.
        if mem::take(&mut self.is_bursting) {
            net.flush()?;
        }
        if HAS_RELIABLE {
            link.advance(now);
        }
        let packets = net.receive(now, &mut Arrivals { engine, link, delivered_to: None })?;
        if self.has_chores() || self.chores_due().is_some() {
            self.do_chores(now);
        }
        if HAS_RELIABLE {
            self.pass_on_wakes();
            self.link.transmit(&mut self.net, &mut self.engine);
        }
        if packets > 0 {
            self.stir();
        }
        self.net.flush()?;
        Ok(packets + mem::take(&mut self.engine.work))
    }

    /// Whether something waits that no packet will announce.
    #[inline(always)]
    fn has_chores(&self) -> bool {
        let Engine { unresolved, crowd, endpoints, .. } = &self.engine;
        !unresolved.is_empty() || crowd.is_crowded() || endpoints.has_spent_sockets()
    }

    /// When the next of the timers above the links runs out.
    #[inline(always)]
    fn chores_due(&self) -> Option<Instant> {
        let Engine { absences, closings, .. } = &self.engine;
        if !HAS_RELIABLE || closings.endpoints == 0 {
            return absences.due;
        }
        let closing =
            closings.deadline.filter(|_| !closings.has_news).map_or(Instant(0), |it| it.0);
        Some(absences.due.map_or(closing, |due| due.min(closing)))
    }

    #[cold]
    fn do_chores(&mut self, now: Instant) {
        self.engine.work += self.engine.resend_datagrams(&mut self.net);
        if HAS_RELIABLE
            && self.engine.crowd.is_crowded()
            && let Some(departed) = self.engine.thin_crowd(now)
        {
            self.remove_peer(departed, Failure::Cancelled);
        }
        if HAS_RELIABLE && self.engine.absences.has_beaten(now) {
            for peer in self.engine.peers.slab.indices() {
                if self.engine.count_absence(peer, now) {
                    self.seek(peer);
                }
            }
        }
        if HAS_RELIABLE && self.engine.closings.endpoints > 0 {
            self.continue_closing(now);
        }
        self.close_spent_sockets(Spent::Finished);
    }

    /// Gets ready to sleep after a poll in which nothing happened. `sleep` is given the network, the
    /// connector and the longest that it may sleep for, which is at most `timeout`.
    pub fn rest<T>(
        &mut self,
        now: Instant,
        timeout: Duration,
        sleep: impl FnOnce(&mut N, Option<&S>, Duration) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let is_restless = self.engine.reports.has_parked() || self.has_chores();
        let timers = [
            is_restless.then_some(NAP),
            self.engine.peers.has_woken().then_some(Duration::ZERO),
            self.chores_due().map(|due| due - now),
            self.link.deadline().map(|deadline| deadline - now),
            self.local.is_on().then(|| self.local.arm(now, &self.engine)).flatten(),
        ];
        let timeout = timers.into_iter().flatten().fold(timeout, Duration::min);
        self.pace.hasten();
        self.on_network(|worker| sleep(&mut worker.net, worker.local.connector(), timeout))
    }

    /// Whether all that was sent on `endpoint`, or on every endpoint, has left, and has been taken if
    /// it is reliable.
    pub fn is_drained(&mut self, endpoint: Option<Endpoint>) -> Result<bool, Fault> {
        let is_ours = |it| endpoint.is_none_or(|endpoint| endpoint == it);
        if self.engine.unresolved.has_from(is_ours) || self.engine.is_sending(endpoint) {
            return Ok(false);
        }
        self.on_network(|worker| worker.net.is_drained())
    }

    /// Does `work`, unless the network has failed. The first failure ends every operation.
    #[inline(always)]
    fn on_network<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        match self.fault {
            None => work(self).inspect_err(|&fault| self.fail(fault)),
            Some(fault) => Err(fault),
        }
    }

    #[cold]
    fn fail(&mut self, fault: Fault) {
        self.fault = Some(fault);
        self.engine.fail_datagrams(Failure::Device, |_| true);
        for peer in self.engine.peers.slab.indices() {
            if HAS_RELIABLE && self.engine.peers.slab.at(peer).is_some() {
                self.local.detach(link::Peer(peer), self.engine.has_unsent(peer));
                self.engine.end_peer(peer, Failure::Device, false);
            }
        }
        self.engine.fail_receives(Failure::Device, None);
    }
}

/// Takes one poll's datagrams to their endpoints, or to the link.
struct Arrivals<'a, 'm> {
    engine: &'a mut Engine<'m>,
    link: &'a mut Reliable<'m>,
    delivered_to: Option<Endpoint>,
}

impl Receiver for Arrivals<'_, '_> {
    #[inline(always)]
    fn datagram(&mut self, datagram: Datagram<'_>) -> Verdict {
        let Some(endpoint) = self.engine.endpoints.datagrams_on(datagram.from.socket()) else {
            return match HAS_RELIABLE {
                true => self.link.receive(datagram, self.engine),
                false => Verdict::Dropped(DropReason::NoEndpoint),
            };
        };
        match self.engine.receive_datagram(endpoint, datagram) {
            Verdict::Taken => {
                self.delivered_to = Some(endpoint);
                Verdict::Taken
            }
            // This poll used the last receive, so the application gets a chance to post more.
            _ if self.delivered_to == Some(endpoint) => Verdict::Later,
            dropped => dropped,
        }
    }

    fn bounced(&mut self, route: Route, why: IcmpError, quote: &[u8]) {
        if HAS_RELIABLE && self.engine.endpoints.datagrams_on(route.socket()).is_none() {
            self.link.bounced(route, why, quote, self.engine);
        }
    }
}
