//! Opening what a worker holds, and its address vectors.

use barewire_net::datagram::{Network, OpenError, Socket, Traffic};
use barewire_transport::admission::{Credentials, JobKey, Secret};
use barewire_transport::link;
use barewire_transport::shm::Connector;

use super::Worker;
use crate::endpoint::{EndpointState, Spent};
use crate::engine::Engine;
use crate::{
    Address, CompletionQueue, Count, Counter, Endpoint, EndpointConfig, EndpointKind, Failure,
    HAS_RELIABLE, Peer, SetupError, derive,
};

impl<'m, N: Network, S: Connector> Worker<'m, N, S> {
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
        let credentials = self.draw_credentials(config);
        let open = |this: &mut Self| {
            let connector = this.local.connector_mut().as_mut().filter(|_| !is_plain);
            let socket = || {
                let socket =
                    open_socket(&mut this.net, connector, config.service, traffic, credentials)?;
                this.link.listen(socket, credentials);
                Ok(socket)
            };
            this.engine.endpoints.open(config, &mut this.engine.reports, socket)
        };
        open(self).or_else(|_| {
            // A spent socket may have the service, or the last place.
            self.close_spent_sockets(Spent::All);
            open(self)
        })
    }

    /// Every endpoint has a secret, from which the name of its life follows. Only one whose service is
    /// picked gives the secret out.
    fn draw_credentials(&mut self, config: &EndpointConfig<'_, 'm>) -> Credentials {
        self.secrets.drawn += 1;
        let secret =
            Secret::from_bits(derive(self.secrets.seed, b"secrets ", self.secrets.drawn).max(1));
        let job_key = config.job_key.or(self.secrets.job_key);
        let is_private = config.is_private && config.service == 0 && job_key.is_none();
        Credentials { job_key: job_key.unwrap_or(JobKey::NONE), secret, is_private }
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

    pub(super) fn close_spent_sockets(&mut self, which: Spent) {
        self.engine.endpoints.reap_sockets(which, |socket| {
            if HAS_RELIABLE && which == Spent::All {
                self.link.stop_lingering(socket);
            }
            self.local
                .connector_mut()
                .iter_mut()
                .for_each(|connector| connector.stop_listening(socket));
            let is_done = !(HAS_RELIABLE && self.link.is_lingering(socket));
            is_done.then(|| self.net.close(socket)).is_some()
        });
    }

    /// Where others reach `endpoint`.
    pub fn address(&self, endpoint: Endpoint) -> Result<Address, SetupError> {
        let &EndpointState { socket, has_secret, .. } = self.engine.endpoints.get(endpoint)?;
        let mut address = Address::from(self.net.address(socket));
        if HAS_RELIABLE && has_secret {
            address.secret = self.link.credentials(socket).secret;
        }
        Ok(address)
    }

    /// Adds `address` to the address vector of `endpoint`, unless it is there.
    pub fn insert(&mut self, endpoint: Endpoint, address: Address) -> Result<Peer, SetupError> {
        let &EndpointState { socket, kind, .. } = self.engine.endpoints.get(endpoint)?;
        let is_reliable = HAS_RELIABLE && kind != EndpointKind::Datagram;
        let mut route = self.net.route(socket, address.into())?;
        // Sending nothing starts ARP, so that it may be done by the first real send.
        let _ = self.net.send(&mut route, 0, |_| None);
        let peer = self.engine.peers.by_route(&route).or_else(|| {
            let peer = self.engine.add_peer(endpoint, route)?;
            if is_reliable {
                self.link.attach(link::Peer(peer), route);
            }
            Some(peer)
        });
        let peer = peer.ok_or(SetupError::Limit("peers", self.engine.peers.slab.capacity()))?;
        if self.engine.peers.slab[peer].endpoint != endpoint {
            return Err(SetupError::InUse(
                "that address has a connection which another endpoint accepted",
            ));
        }
        if is_reliable && self.engine.is_other_life(peer, address.secret) {
            self.detach(peer);
            self.link.attach(link::Peer(peer), route);
            self.engine.end_peer(peer, Failure::Reset, false);
            self.engine.end_life(peer);
        }
        let Engine { peers, endpoints, .. } = &mut self.engine;
        if is_reliable && address.secret != Secret::NONE {
            peers.set_secret(peer, address.secret);
            peers.slab[peer].life = address.secret.life();
        }
        peers.number(peer, &mut endpoints.get_mut(endpoint)?.lowest_index);
        Ok(peers.handle(peer))
    }

    /// Removes a peer from its address vector, cancelling the operations that wait for it. If another
    /// life has taken its entry, there is nothing left to remove.
    pub fn remove(&mut self, peer: Peer) -> Result<(), Failure> {
        if self.open_entry(peer)?.is_some() {
            self.remove_peer(peer.index(), Failure::Cancelled);
            self.flush();
        }
        Ok(())
    }

    /// Takes a peer out of its address vector, and leaves it as if it had come to us unasked.
    pub fn forget(&mut self, peer: Peer) -> Result<(), Failure> {
        let Some(endpoint) = self.open_entry(peer)? else { return Ok(()) };
        let Engine { peers, endpoints, .. } = &mut self.engine;
        let endpoint = endpoints.get_mut(endpoint)?;
        if endpoint.kind == EndpointKind::Datagram {
            return self.remove(peer);
        }
        peers.unnumber(peer.index(), &mut endpoint.lowest_index);
        Ok(())
    }

    /// The endpoint of `peer`, unless another life has taken its entry.
    fn open_entry(&self, peer: Peer) -> Result<Option<Endpoint>, Failure> {
        let endpoint = self.engine.peers.entry(peer)?.endpoint;
        self.engine.endpoints.get(endpoint)?;
        Ok(self.engine.peers.get(peer).ok().map(|_| endpoint))
    }

    /// Ends whatever connection the links have to `peer`, and tells it.
    fn detach(&mut self, peer: u32) {
        if HAS_RELIABLE {
            let has_unsent = self.engine.has_unsent(peer);
            self.link.detach(link::Peer(peer), has_unsent, &mut self.net);
            self.local.detach(link::Peer(peer), has_unsent);
        }
    }

    pub(super) fn remove_peer(&mut self, peer: u32, why: Failure) {
        self.detach(peer);
        self.engine.remove_peer(peer, why);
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
        let address = Address::from(self.engine.peers.entry(peer).ok()?.route.address());
        Some(
            self.engine
                .peers
                .get(peer)
                .map_or(address, |_| self.engine.peers.address(peer.index())),
        )
    }
}

/// Opens a service on the network, and on the connector if there is one.
fn open_socket(
    net: &mut impl Network,
    connector: Option<&mut impl Connector>,
    service: u16,
    traffic: Traffic,
    credentials: Credentials,
) -> Result<Socket, OpenError> {
    let Some(connector) = connector else { return net.open(service, traffic) };
    // A service that the network picks may be taken on the connector.
    let mut picks_left = if service == 0 { 64 } else { 0 };
    loop {
        let socket = net.open(service, traffic)?;
        match connector
            .listen(socket, net.address(socket), credentials)
            .inspect_err(|_| net.close(socket))
        {
            Err(OpenError::InUse(_)) if picks_left > 0 => picks_left -= 1,
            outcome => return outcome.map(|()| socket),
        }
    }
}
