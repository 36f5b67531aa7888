//! Ending all that is under way with a peer, or on an endpoint.

use core::ops::Range;

use super::connection::{Connection, ConnectionEventKind};
use crate::engine::Engine;
use crate::list::Link;
use crate::peers::Peers;
use crate::{Endpoint, Failure, Peer};

type PeerTest<'a> = &'a dyn Fn(&Peers<'_>, Peer) -> bool;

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

    /// Fails all that is under way on an endpoint. To leave that to the removal of each of its peers would
    /// take as many passes over the tables.
    pub fn silence_endpoint(&mut self, endpoint: Endpoint) {
        let is_ours = |peers: &Peers<'_>, it| peers.get(it).is_ok_and(|it| it.endpoint == endpoint);
        if crate::HAS_RELIABLE {
            self.end_conversations(self.talks.slab.indices(), Failure::Cancelled, &is_ours);
        }
        self.fail_receives(Failure::Cancelled, |posted| posted.endpoint == endpoint);
    }

    /// Closes an endpoint that has been silenced, and whose peers have been removed.
    pub fn close_endpoint(&mut self, endpoint: Endpoint) {
        let socket = self.endpoints.slab[endpoint.0.index()].socket;
        self.fail_datagrams(Failure::Cancelled, |route| route.socket() == socket);
        self.probes.forget_endpoint(endpoint);
        self.store.discard(|stored| stored.envelope.endpoint == endpoint);
        self.endpoints.close(endpoint.0.index(), &mut self.reports);
    }

    /// Whether an endpoint that satisfies `test` has anything that its peer has yet to take.
    pub fn is_sending(&self, test: impl Fn(Endpoint) -> bool) -> bool {
        self.outbound.slab.iter().any(|(_, op)| test(self.talks.slab[op.talk].endpoint))
    }

    /// Fails the receives that name `peer`.
    pub(super) fn end_expectations(&mut self, peer: u32, why: Failure) {
        if self.peers.slab[peer].directed > 0 {
            let source = Some(self.peers.handle(peer));
            self.fail_receives(why, |posted| posted.filter.source == source);
        }
    }

    fn end_conversation(&mut self, peer: u32, why: Failure) {
        let Some(talk) = self.talk_with(peer) else { return };
        let handle = self.peers.handle(peer);
        self.end_conversations(talk..talk + 1, why, &|_, it| it == handle);
    }

    /// Ends those of `talks` whose peers satisfy `test`, with one pass over each table. The messages that
    /// have come in full stay in the store, since their sends have succeeded.
    fn end_conversations(&mut self, talks: Range<u32>, why: Failure, test: PeerTest<'_>) {
        let is_ours = |this: &Self, talk| {
            this.talks.slab.at(talk).is_some_and(|it| test(&this.peers, it.peer))
        };
        let is_busy = |talk| is_ours(self, talk) && !self.talks.slab[talk].is_idle();
        if talks.clone().any(is_busy) {
            // Those that were posted first fail first, as far as the lists tell.
            for talk in talks.clone() {
                if is_ours(self, talk) {
                    let (it, slab) = (&mut self.talks.slab[talk], &mut self.outbound.slab);
                    let mut queue = it.held.then(slab, it.requests.queue);
                    while let Some(index) = queue.pop(&mut self.outbound.slab) {
                        self.fail_outbound(index, why);
                    }
                }
            }
            for index in self.outbound.slab.indices() {
                if self.outbound.slab.at(index).is_some_and(|op| is_ours(self, op.talk)) {
                    self.fail_outbound(index, why);
                }
            }
            for index in self.arrivals.indices() {
                let peer = self.arrivals.at(index).and_then(|it| it.completion.peer());
                if peer.is_some_and(|it| test(&self.peers, it)) {
                    self.arrive(index, Some(why));
                }
            }
            self.store.discard(|it| it.is_partial() && test(&self.peers, it.envelope.peer));
        }
        for talk in talks {
            if is_ours(self, talk) {
                self.drop_conversation(talk);
            }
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
