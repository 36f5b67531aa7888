//! Opening and closing what a worker holds.

use barewire_transport::datagram::{Network, OpenError, Socket, Traffic};
use barewire_transport::link;
use barewire_transport::shared::Switchboard;

use super::Worker;
use crate::endpoint::{EndpointState, Spent};
use crate::engine::Engine;
use crate::{
    Address, CompletionQueue, Count, Counter, Endpoint, EndpointConfig, EndpointKind, Failure,
    HAS_RELIABLE, Peer, SetupError,
};

impl<'m, N: Network, S: Switchboard> Worker<'m, N, S> {
    /// Opens a completion queue.
    pub fn open_queue(&mut self, capacity: usize) -> Result<CompletionQueue<'m>, SetupError> {
        self.engine.reports.open_queue(capacity)
    }

    /// Opens a counter.
    pub fn open_counter(&mut self) -> Result<Counter, SetupError> {
        self.engine.reports.open_counter()
    }

    /// Closes a counter that no endpoint uses.
    pub fn close_counter(&mut self, counter: Counter) -> Result<(), SetupError> {
        self.engine.reports.close_counter(counter)
    }

    /// A counter's value.
    pub fn count(&self, counter: Counter) -> Result<Count, Failure> {
        self.engine.reports.count(counter)
    }

    /// Changes a counter's value.
    pub fn set_count(&mut self, counter: Counter, count: Count) -> Result<(), Failure> {
        self.engine.reports.set_count(counter, count)
    }

    /// Opens an endpoint.
    pub fn open(&mut self, config: &EndpointConfig<'_, 'm>) -> Result<Endpoint, SetupError> {
        let is_plain = config.kind == EndpointKind::Datagram;
        if (!is_plain || config.stores_datagrams) && !HAS_RELIABLE {
            return Err(SetupError::Invalid("this endpoint needs barewire's `reliable` feature"));
        }
        let traffic = if is_plain { Traffic::Plain } else { Traffic::Reliable };
        let open = |this: &mut Self| {
            let board = this.local.board_mut().as_mut().filter(|_| !is_plain);
            let socket = || Ok(open_socket(&mut this.net, board, config.service, traffic)?);
            this.engine.endpoints.open(config, &mut this.engine.reports, socket)
        };
        open(self).or_else(|_| {
            // A spent socket may have the service, or the last place.
            self.close_spent_sockets(Spent::All);
            open(self)
        })
    }

    /// Has all that completes on `endpoint` from now on go to `queue`.
    pub fn report_to(
        &mut self,
        endpoint: Endpoint,
        queue: &CompletionQueue<'m>,
    ) -> Result<(), SetupError> {
        let Engine { endpoints, reports, .. } = &mut self.engine;
        let queue = reports.outlet(queue, None)?.queue;
        endpoints.get_mut(endpoint)?.report_to(queue, reports);
        Ok(())
    }

    /// Closes an endpoint, cancelling its operations and removing its peers.
    pub fn close(&mut self, endpoint: Endpoint) -> Result<(), SetupError> {
        if self.engine.endpoints.get(endpoint)?.sharers > 0 {
            return Err(SetupError::InUse("other endpoints share its receives; close those first"));
        }
        let mut search = self.engine.peers.of(endpoint);
        while let Some(peer) = self.engine.peers.next(&mut search) {
            self.remove_peer(peer);
        }
        self.engine.close_endpoint(endpoint);
        self.flush();
        self.close_spent_sockets(Spent::Lately);
        Ok(())
    }

    /// Closes every endpoint. Peers have all been told once it is no longer [closing](Self::is_closing).
    pub fn close_all(&mut self) {
        // Those whose receives are shared close in the second round.
        let indices = self.engine.endpoints.slab.indices();
        for index in indices.clone().chain(indices) {
            let _ = self.close(Endpoint(self.engine.endpoints.slab.key(index)));
        }
    }

    /// Whether it is still telling peers that an endpoint has closed.
    pub fn is_closing(&self) -> bool {
        self.engine.endpoints.has_spent_sockets()
    }

    pub(super) fn close_spent_sockets(&mut self, which: Spent) {
        self.engine.endpoints.reap_sockets(which, |socket| {
            if HAS_RELIABLE && which == Spent::All {
                self.link.stop_lingering(socket);
            }
            self.local.board_mut().iter_mut().for_each(|board| board.stop_listening(socket));
            let is_done = !(HAS_RELIABLE && self.link.is_lingering(socket));
            is_done.then(|| self.net.close(socket)).is_some()
        });
    }

    /// Where others reach `endpoint`.
    pub fn address(&self, endpoint: Endpoint) -> Result<Address, SetupError> {
        Ok(self.net.address(self.engine.endpoints.get(endpoint)?.socket).into())
    }

    /// Adds `address` to the address vector of `endpoint`, unless it is there.
    pub fn insert(&mut self, endpoint: Endpoint, address: Address) -> Result<Peer, SetupError> {
        let &EndpointState { socket, kind, .. } = self.engine.endpoints.get(endpoint)?;
        let mut route = self.net.route(socket, address.into())?;
        // Sending nothing starts ARP, so that it may be done by the first real send.
        let _ = self.net.send(&mut route, 0, |_| None);
        let peer = self.engine.peers.by_route(&route).or_else(|| {
            let peer = self.engine.add_peer(endpoint, route)?;
            if kind != EndpointKind::Datagram {
                self.link.attach(link::Peer(peer), route);
            }
            Some(peer)
        });
        let Engine { peers, endpoints, .. } = &mut self.engine;
        let peer = peer.ok_or(SetupError::Limit("peers", peers.slab.capacity()))?;
        if peers.slab[peer].endpoint != endpoint {
            return Err(SetupError::InUse(
                "that address has a connection which another endpoint accepted",
            ));
        }
        peers.number(peer, &mut endpoints.get_mut(endpoint)?.lowest_index);
        Ok(peers.handle(peer))
    }

    /// Removes a peer from its address vector, cancelling the operations that wait for it.
    pub fn remove(&mut self, peer: Peer) -> Result<(), Failure> {
        self.engine.peers.get(peer)?;
        self.remove_peer(peer.0.index());
        self.flush();
        Ok(())
    }

    /// Takes a peer out of its address vector, and leaves it as if it had come to us unasked.
    pub fn forget(&mut self, peer: Peer) -> Result<(), Failure> {
        let Engine { peers, endpoints, .. } = &mut self.engine;
        let endpoint = endpoints.get_mut(peers.get(peer)?.endpoint)?;
        if endpoint.kind == EndpointKind::Datagram {
            return self.remove(peer);
        }
        peers.unnumber(peer.0.index(), &mut endpoint.lowest_index);
        Ok(())
    }

    pub(super) fn remove_peer(&mut self, peer: u32) {
        if HAS_RELIABLE {
            self.link.detach(link::Peer(peer), &mut self.net);
            self.local.detach(link::Peer(peer));
        }
        self.engine.remove_peer(peer);
    }

    /// The peer of `endpoint` that has `address`.
    pub fn find(&self, endpoint: Endpoint, address: Address) -> Option<Peer> {
        let socket = self.engine.endpoints.get(endpoint).ok()?.socket;
        let peer = self.engine.peers.by_route(&self.net.route(socket, address.into()).ok()?)?;
        Some(self.engine.peers.handle(peer))
    }

    /// The peer of `endpoint` that has `index`.
    pub fn peer_at(&self, endpoint: Endpoint, index: usize) -> Option<Peer> {
        let index = u16::try_from(index).ok()?.into();
        Some(self.engine.peers.handle(self.engine.peers.by_index(endpoint, index)?))
    }

    /// The index of a peer that the application inserted.
    pub fn peer_index(&self, peer: Peer) -> Option<usize> {
        Some(self.engine.peers.get(peer).ok()?.index.get()? as usize)
    }

    /// A peer's address.
    pub fn peer_address(&self, peer: Peer) -> Option<Address> {
        Some(self.engine.peers.get(peer).ok()?.route.address().into())
    }
}

/// Opens a service on the network, and on the switchboard if there is one.
fn open_socket(
    net: &mut impl Network,
    board: Option<&mut impl Switchboard>,
    service: u16,
    traffic: Traffic,
) -> Result<Socket, OpenError> {
    let Some(board) = board else { return net.open(service, traffic) };
    // A service that the network picks may be taken on the switchboard.
    let mut picks_left = if service == 0 { 64 } else { 0 };
    loop {
        let socket = net.open(service, traffic)?;
        match board.listen(socket, net.address(socket)).inspect_err(|_| net.close(socket)) {
            Err(OpenError::InUse(_)) if picks_left > 0 => picks_left -= 1,
            outcome => return outcome.map(|()| socket),
        }
    }
}
