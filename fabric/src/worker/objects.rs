//! Opening and closing what a worker holds.

use barewire_transport::datagram::{Network, Traffic};

use super::Worker;
use crate::{
    Address, CompletionQueue, Count, Counter, Endpoint, EndpointConfig, EndpointKind, Failure,
    Peer, SetupError,
};

impl<'m, N: Network> Worker<'m, N> {
    /// Opens a completion queue.
    pub fn open_queue(&mut self, capacity: usize) -> Result<CompletionQueue<'m>, SetupError> {
        self.tables.reports.open_queue(capacity)
    }

    /// Opens a counter.
    pub fn open_counter(&mut self) -> Result<Counter, SetupError> {
        self.tables.reports.open_counter()
    }

    /// Closes a counter that no endpoint uses.
    pub fn close_counter(&mut self, counter: Counter) -> Result<(), SetupError> {
        self.tables.reports.close_counter(counter)
    }

    /// A counter's value.
    pub fn count(&self, counter: Counter) -> Result<Count, Failure> {
        self.tables.reports.count(counter)
    }

    /// Changes a counter's value.
    pub fn set_count(&mut self, counter: Counter, count: Count) -> Result<(), Failure> {
        self.tables.reports.set_count(counter, count)
    }

    /// Opens an endpoint.
    pub fn open(&mut self, config: &EndpointConfig<'_, 'm>) -> Result<Endpoint, SetupError> {
        let traffic = match config.kind {
            EndpointKind::Datagram => Traffic::Plain,
        };
        let open = || Ok(self.net.open(config.service, traffic)?);
        self.tables.endpoints.open(config, &mut self.tables.reports, open)
    }

    /// Closes an endpoint, cancelling its operations and removing its peers.
    pub fn close(&mut self, endpoint: Endpoint) -> Result<(), Failure> {
        let socket = self.tables.endpoints.get(endpoint)?.socket;
        self.end_operations(endpoint, Failure::Cancelled);
        for peer in self.tables.peers.slab.indices() {
            if self.tables.peers.slab.at(peer).is_some_and(|it| it.endpoint == endpoint) {
                self.remove(self.tables.peers.handle(peer))?;
            }
        }
        self.tables.endpoints.close(endpoint.0.index(), &mut self.tables.reports);
        self.net.close(socket);
        Ok(())
    }

    /// Where others reach `endpoint`.
    pub fn address(&self, endpoint: Endpoint) -> Result<Address, SetupError> {
        Ok(self.net.address(self.tables.endpoints.get(endpoint)?.socket).into())
    }

    /// Adds `address` to the address vector of `endpoint`, unless it is there.
    pub fn insert(&mut self, endpoint: Endpoint, address: Address) -> Result<Peer, SetupError> {
        let (state, peers) = (self.tables.endpoints.get_mut(endpoint)?, &mut self.tables.peers);
        let mut route = self.net.route(state.socket, address.into())?;
        // Sending nothing starts ARP, so that it may be done by the first real send.
        let _ = self.net.send(&mut route, 0, |_| None);
        let peer = peers.by_route(&route).or_else(|| peers.add(endpoint, route));
        let peer = peer.ok_or(SetupError::Limit("peers", peers.slab.capacity()))?;
        peers.number(peer, &mut state.lowest_index);
        Ok(peers.handle(peer))
    }

    /// Removes a peer from its address vector, cancelling the operations that wait for it.
    pub fn remove(&mut self, peer: Peer) -> Result<(), Failure> {
        let tables = &mut self.tables;
        let state = tables.peers.get(peer)?;
        let (endpoint, route) = (state.endpoint, state.route);
        tables.fail_datagrams(Failure::Cancelled, |_, it| *it == route);
        tables.peers.remove(peer.0.index(), &mut tables.endpoints.get_mut(endpoint)?.lowest_index);
        Ok(())
    }

    /// The peer of `endpoint` that has `address`.
    pub fn find(&self, endpoint: Endpoint, address: Address) -> Option<Peer> {
        let socket = self.tables.endpoints.get(endpoint).ok()?.socket;
        let peer = self.tables.peers.by_route(&self.net.route(socket, address.into()).ok()?)?;
        Some(self.tables.peers.handle(peer))
    }

    /// The peer of `endpoint` that has `index`.
    pub fn peer_at(&self, endpoint: Endpoint, index: usize) -> Option<Peer> {
        let index = u16::try_from(index).ok()?.into();
        Some(self.tables.peers.handle(self.tables.peers.by_index(endpoint, index)?))
    }

    /// The index of a peer that the application inserted.
    pub fn peer_index(&self, peer: Peer) -> Option<usize> {
        Some(self.tables.peers.get(peer).ok()?.index.get()? as usize)
    }

    /// A peer's address.
    pub fn peer_address(&self, peer: Peer) -> Option<Address> {
        Some(self.tables.peers.get(peer).ok()?.route.address().into())
    }
}
