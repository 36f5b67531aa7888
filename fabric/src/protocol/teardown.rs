//! Ending all that is under way with a peer, or on an endpoint.

use super::connection::{Connection, ConnectionEventKind};
use crate::engine::Engine;
use crate::list::Link;
use crate::matching::Anchor;
use crate::{Endpoint, Failure, HAS_RELIABLE};

impl Engine<'_> {
    /// The link has lost `peer`. Its entry stays, and the next operation tries it afresh.
    pub fn lose(&mut self, peer: u32, why: Failure) {
        self.work += 1;
        self.end_conversation(peer, why);
        let state = &mut self.peers.slab[peer];
        (state.has_departed, state.path) = (true, None);
        let was = state.connection;
        state.takes_traffic = was == Connection::Implicit;
        if was.is_live() {
            let is_orderly = (was, why) == (Connection::Connected, Failure::Closed);
            let event = if is_orderly {
                ConnectionEventKind::Shutdown
            } else {
                ConnectionEventKind::Failed(why)
            };
            self.events.endings += usize::from(state.ending.replace(event).is_none());
        }
        // A receive may be posted for a peer that has yet to start.
        if core::mem::take(&mut state.is_known) {
            self.end_expectations(peer, why);
        }
        if was.is_live() || was == Connection::ShutDown {
            self.set_connection(peer, Connection::None);
        }
    }

    /// Removes a peer, failing all that waits for it.
    pub fn remove_peer(&mut self, peer: u32) {
        self.end_conversation(peer, Failure::Cancelled);
        self.end_expectations(peer, Failure::Cancelled);
        self.set_connection(peer, Connection::None);
        let state = &self.peers.slab[peer];
        let (route, endpoint) = (state.route, state.endpoint.0.index());
        self.events.endings -= usize::from(state.ending.is_some());
        self.fail_datagrams(Failure::Cancelled, |it| *it == route);
        self.endpoints.leave_socket(route.socket());
        self.peers.remove(peer, &mut self.endpoints.slab[endpoint].lowest_index);
    }

    /// Closes an endpoint whose peers have been removed.
    pub fn close_endpoint(&mut self, endpoint: Endpoint) {
        let socket = self.endpoints.slab[endpoint.0.index()].socket;
        self.fail_receives(Failure::Cancelled, Some(Anchor::Endpoint(endpoint)));
        self.fail_datagrams(Failure::Cancelled, |route| route.socket() == socket);
        self.probes.forget_endpoint(endpoint);
        self.store.discard_all(endpoint);
        self.endpoints.close(endpoint.0.index(), &mut self.reports);
    }

    /// Whether `endpoint`, or any, has something that its peer has yet to take.
    pub fn is_sending(&mut self, endpoint: Option<Endpoint>) -> bool {
        let is_any = !self.outbound.slab.is_empty();
        let Some(endpoint) = endpoint.filter(|_| is_any) else { return is_any };
        let mut search = self.peers.of(endpoint);
        while let Some(peer) = self.peers.next(&mut search) {
            if self.talk_with(peer).is_some_and(|talk| self.talks.slab[talk].is_sending()) {
                return true;
            }
        }
        false
    }

    /// Fails the receives that name `peer`.
    pub(super) fn end_expectations(&mut self, peer: u32, why: Failure) {
        if self.peers.slab[peer].directed > 0 {
            self.fail_receives(why, Some(Anchor::Peer(self.peers.handle(peer))));
        }
    }

    /// The messages that have come in full stay in the store, since their sends have succeeded.
    fn end_conversation(&mut self, peer: u32, why: Failure) {
        let Some(talk) = self.talk_with(peer).filter(|_| HAS_RELIABLE) else { return };
        if !self.talks.slab[talk].is_idle() {
            self.fail_outbounds(talk, why);
            let peer = self.peers.handle(peer);
            let mut search = self.arrivals_by_peer.search(&self.arrivals, peer.to_bits());
            while let Some(index) = self.arrivals_by_peer.next(&self.arrivals, &mut search) {
                self.arrive(index, Some(why));
            }
            self.store.discard_partial(peer);
        }
        self.drop_conversation(talk);
    }

    /// Those that were posted first fail first, as far as the lists tell.
    fn fail_outbounds(&mut self, talk: u32, why: Failure) {
        let it = &self.talks.slab[talk];
        let mut queue = it.held.then(&mut self.outbound.slab, it.requests.queue);
        while let Some(index) = queue.pop(&mut self.outbound.slab) {
            self.fail_outbound(index, why);
        }
        let mut search = self.outbound.by_talk.search(&self.outbound.slab, talk.into());
        while let Some(index) = self.outbound.by_talk.next(&self.outbound.slab, &mut search) {
            self.fail_outbound(index, why);
        }
    }

    fn drop_conversation(&mut self, talk: u32) {
        let peer = self.talks.slab[talk].peer;
        self.probes.forget_peer(peer);
        if self.talks.slab[talk].is_holding() {
            self.talks.holding.unlink(&mut self.talks.slab, 0, talk);
        }
        self.talks.slab.remove(talk);
        self.peers.slab[peer.0.index()].talk = Link::NONE;
    }

    fn fail_outbound(&mut self, index: u32, why: Failure) {
        self.outbound.slab[index].failure = Some(why);
        self.complete(index);
    }
}
