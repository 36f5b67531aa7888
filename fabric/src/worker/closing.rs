//! Closing endpoints: at once, or after what they had accepted has been delivered.

use barewire_hal_core::Instant;
use barewire_net::datagram::Network;
use barewire_transport::shm::Connector;

use super::Worker;
use crate::endpoint::Spent;
use crate::protocol::{Copier, Undelivered};
use crate::{Address, Endpoint, Failure, HAS_RELIABLE, SetupError};

impl<'m, N: Network, S: Connector> Worker<'m, N, S> {
    fn check_unshared(&self, endpoint: Endpoint) -> Result<(), SetupError> {
        match self.engine.endpoints.get(endpoint)?.sharers {
            0 => Ok(()),
            _ => Err(SetupError::InUse("other endpoints share its receives; close those first")),
        }
    }

    /// Closes an endpoint, cancelling its operations and removing its peers.
    pub fn close(&mut self, endpoint: Endpoint) -> Result<(), SetupError> {
        self.check_unshared(endpoint)?;
        let mut search = self.engine.peers.of(endpoint);
        while let Some(peer) = self.engine.peers.next(&mut search) {
            self.remove_peer(peer, Failure::Cancelled);
        }
        self.engine.detach_endpoint(endpoint);
        self.engine.endpoints.free(endpoint.0.index());
        self.flush();
        self.close_spent_sockets(Spent::Lately);
        Ok(())
    }

    /// As [`close`](Self::close) to the application, but later polls go on delivering copies of its
    /// sends, writes and atomics. `tell` hears of any that are given up.
    pub fn linger(
        &mut self,
        endpoint: Endpoint,
        copy: Copier<'m>,
        tell: fn(&Undelivered),
    ) -> Result<(), SetupError> {
        self.check_unshared(endpoint)?;
        if !(HAS_RELIABLE && self.engine.is_sending(Some(endpoint))) {
            return self.close(endpoint);
        }
        let mut search = self.engine.peers.of(endpoint);
        while let Some(peer) = self.engine.peers.next(&mut search) {
            self.engine.orphan(peer, copy);
        }
        self.engine.detach_endpoint(endpoint);
        let closings = &mut self.engine.closings;
        (closings.endpoints, closings.deadline, closings.tell) =
            (closings.endpoints + 1, None, tell);
        self.let_go(endpoint.0.index(), |_, _| false);
        Ok(())
    }

    /// How many bytes [`linger`](Self::linger) would copy.
    pub fn bytes_to_copy(&self, endpoint: Endpoint) -> usize {
        self.engine.bytes_to_copy(endpoint)
    }

    /// An open endpoint whose receives no other shares, from index `first` on.
    pub fn closable(&self, first: u32) -> Option<Endpoint> {
        let slab = &self.engine.endpoints.slab;
        let is_closable =
            |&it: &u32| slab.at(it).is_some_and(|it| it.closed_as.is_none() && it.sharers == 0);
        let index = (first..slab.indices().end).chain(0..first).find(is_closable)?;
        Some(Endpoint(slab.key(index)))
    }

    /// Whether an endpoint that has been closed is still delivering.
    pub fn is_lingering(&self) -> bool {
        self.engine.closings.endpoints > 0
    }

    /// Whether one of those may still read memory that the application had posted.
    pub fn is_borrowing(&self) -> bool {
        self.engine.closings.has_borrowed
    }

    /// Whether a closed endpoint is still delivering from `service`.
    pub fn is_lingering_on(&self, service: u16) -> bool {
        let mut all = self.engine.endpoints.slab.iter();
        all.any(|(_, it)| it.closed_as.is_some() && self.net.address(it.socket).port() == service)
    }

    /// Closes at once the sockets that are open only to tell peers of a close.
    pub fn stop_closing(&mut self) {
        self.close_spent_sockets(Spent::All);
    }

    /// Whether an inject is under way, or an operation of a closed endpoint.
    pub fn owes_deliveries(&self) -> bool {
        self.engine.owes_deliveries()
    }

    /// A number that changes as bytes of operations leave for the first time.
    pub fn progress_made(&self) -> u32 {
        self.engine.runs_pulled
    }

    /// How long a peer may be silent.
    pub fn silence_limit(&self) -> core::time::Duration {
        self.engine.closings.silence_limit
    }

    /// Whether it is still telling peers that an endpoint has closed.
    pub fn is_closing(&self) -> bool {
        self.engine.endpoints.has_spent_sockets()
    }

    /// Whether a datagram waits for ARP.
    pub fn is_resolving(&self) -> bool {
        !self.engine.unresolved.is_empty()
    }

    /// Gives up what closed endpoints have for the peers that satisfy `test`, which gets the
    /// endpoint's service and the peer's address.
    pub fn give_up(&mut self, test: impl Fn(u16, Address) -> bool) {
        for index in self.engine.endpoints.slab.indices() {
            self.let_go(index, &test);
        }
    }

    /// Lets go of peers that are done, and of all once nothing has left for the limit on silence.
    pub(super) fn continue_closing(&mut self, now: Instant) {
        let (pulled, closings) = (self.engine.runs_pulled, &mut self.engine.closings);
        let unmoved = closings.deadline.filter(|it| it.1 == pulled);
        let (deadline, _) =
            *closings.deadline.insert(unmoved.unwrap_or((now + closings.silence_limit, pulled)));
        if core::mem::take(&mut closings.has_news) || now >= deadline {
            self.give_up(|_, _| now >= deadline);
        }
    }

    /// If the endpoint `index` is closing, removes its peers that are done or `doomed`, and frees it
    /// with the last.
    fn let_go(&mut self, index: u32, doomed: impl Fn(u16, Address) -> bool) {
        let state = self.engine.endpoints.slab.at(index);
        let Some((endpoint, socket)) = state.and_then(|it| Some((it.closed_as?, it.socket))) else {
            return;
        };
        let (mut search, mut is_needed) = (self.engine.peers.of(endpoint), false);
        let service = self.net.address(socket).port();
        while let Some(peer) = self.engine.peers.next(&mut search) {
            if self.engine.is_done_with(peer) {
                self.remove_peer(peer, Failure::Closed);
            } else if doomed(service, self.engine.peers.address(peer)) {
                self.remove_peer(peer, Failure::Cancelled);
            } else {
                is_needed = true;
            }
        }
        if !is_needed {
            self.engine.endpoints.free(index);
            self.engine.closings.endpoints -= 1;
            self.engine.closings.has_borrowed &= self.engine.closings.endpoints > 0;
            self.engine.work += 1;
        }
        self.flush();
        self.close_spent_sockets(Spent::Lately);
    }
}
