//! The worker: a network, and everything that is posted on it.

mod objects;
mod post;

use core::time::Duration;

use barewire_drivers::{DropReason, Fault};
use barewire_hal_core::Instant;
use barewire_queues::{Carver, Slab};
use barewire_transport::datagram::{Bounce, Datagram, Network, Receiver, Route, Verdict};

use crate::datagram::Unresolved;
use crate::endpoint::Endpoints;
use crate::matching::Posted;
use crate::peers::Peers;
use crate::reports::Reports;
use crate::{Endpoint, Failure, Limits, derive};

/// The longest sleep while something waits that no packet will announce.
const NAP: Duration = Duration::from_millis(1);

/// All of a worker's state but its network.
pub struct Tables<'m> {
    pub(crate) limits: Limits,
    pub(crate) endpoints: Endpoints<'m>,
    pub(crate) peers: Peers<'m>,
    pub(crate) reports: Reports<'m>,
    pub(crate) posted: Slab<'m, Posted<'m>>,
    pub(crate) unresolved: Unresolved<'m>,
}

impl<'m> Tables<'m> {
    /// Carves tables for `limits`, which have been [checked](Limits::check). `seed` is random.
    pub fn carve(carver: &mut Carver<'m>, limits: &Limits, seed: u128) -> Self {
        Self {
            limits: *limits,
            endpoints: Endpoints::new(carver, limits),
            peers: Peers::new(carver, limits, derive(seed, b"peers   ", 0)),
            reports: Reports::new(carver, limits),
            posted: carver.slab(limits.receives),
            unresolved: Unresolved::new(carver, limits),
        }
    }
}

/// Endpoints on one network, for one thread at a time.
pub struct Worker<'m, N> {
    net: N,
    tables: Tables<'m>,
    /// A datagram has been flushed since the last poll, so the next ones wait to share a doorbell.
    is_bursting: bool,
    /// How the network failed. It is final.
    fault: Option<Fault>,
}

impl<'m, N: Network> Worker<'m, N> {
    /// A worker with nothing open. `net` has a socket for each endpoint of the tables' limit.
    pub fn new(net: N, tables: Tables<'m>) -> Self {
        Self { net, tables, is_bursting: false, fault: None }
    }

    /// The network.
    pub fn network(&self) -> &N {
        &self.net
    }

    /// Its capacities.
    pub fn limits(&self) -> &Limits {
        &self.tables.limits
    }

    /// Receives a burst, sends what is waiting, and says how many things happened.
    #[inline]
    pub fn poll(&mut self, now: Instant) -> Result<usize, Fault> {
        let work = self.tables.reports.retry();
        match self.fault.map_or_else(|| self.progress(now), Err) {
            Ok(more) => Ok(work + more),
            Err(fault) => Err(self.fail(fault)),
        }
    }

    fn progress(&mut self, now: Instant) -> Result<usize, Fault> {
        let Self { net, tables, .. } = self;
        // What was posted since the last poll should not wait behind what is received in this one.
        net.flush()?;
        self.is_bursting = false;
        let mut work = net.receive(now, &mut Arrivals { tables, delivered_to: None })?;
        if !tables.unresolved.is_empty() {
            work += tables.resend_datagrams(net);
        }
        net.flush()?;
        Ok(work)
    }

    /// Sleeps until there may be something for a poll to do, or `timeout` passes.
    pub fn sleep(&mut self, timeout: Duration) -> Result<(), Fault> {
        let is_restless = self.tables.reports.has_parked() || !self.tables.unresolved.is_empty();
        let timeout = if is_restless { timeout.min(NAP) } else { timeout };
        self.fault.map_or_else(|| self.net.wait(timeout), Err).map_err(|fault| self.fail(fault))
    }

    /// Whether all that was sent on `endpoint`, or on every endpoint, has left.
    pub fn is_drained(&mut self, endpoint: Option<Endpoint>) -> Result<bool, Fault> {
        let unresolved = &self.tables.unresolved;
        if endpoint.map_or(!unresolved.is_empty(), |it| unresolved.has_from(it)) {
            return Ok(false);
        }
        self.fault.map_or_else(|| self.net.is_drained(), Err).map_err(|fault| self.fail(fault))
    }

    /// Fails every operation, the first time that the network does.
    #[cold]
    fn fail(&mut self, fault: Fault) -> Fault {
        if self.fault.replace(fault).is_none() {
            for index in self.tables.endpoints.slab.indices() {
                self.end_operations(
                    Endpoint(self.tables.endpoints.slab.key(index)),
                    Failure::Device,
                );
            }
        }
        fault
    }
}

/// Takes one poll's datagrams to their endpoints.
struct Arrivals<'a, 'm> {
    tables: &'a mut Tables<'m>,
    delivered_to: Option<Endpoint>,
}

impl Receiver for Arrivals<'_, '_> {
    #[inline(always)]
    fn datagram(&mut self, datagram: Datagram<'_>) -> Verdict {
        let Some(endpoint) = self.tables.endpoints.on(datagram.from.socket()) else {
            return Verdict::Dropped(DropReason::NoEndpoint);
        };
        match self.tables.receive_datagram(endpoint, datagram) {
            Verdict::Taken => {
                self.delivered_to = Some(endpoint);
                Verdict::Taken
            }
            // This poll used the last receive, so the application gets a chance to post more.
            _ if self.delivered_to == Some(endpoint) => Verdict::Later,
            dropped => dropped,
        }
    }

    fn bounced(&mut self, _: Route, _: Bounce, _: &[u8]) {}
}
