//! Ending all that is under way with a peer, or on an endpoint.

use barewire_transport::link;

use super::connection::{Connection, ConnectionEventKind};
use super::conversation::Inbound;
use super::outbound::{Marks, Outbound};
use super::wire::Kind;
use crate::engine::Engine;
use crate::list::Link;
use crate::matching::Anchor;
use crate::peers::Status;
use crate::{Endpoint, Failure, HAS_RELIABLE};

impl Engine<'_> {
    /// The link has lost `peer`. Its entry stays, and the next operation tries it afresh.
    pub fn lose(&mut self, peer: u32, why: link::Failure) {
        let state = &mut self.peers.slab[peer];
        if state.status.contains(Status::OPEN) {
            state.loss = Some(why);
        }
        self.end_peer(peer, why.into(), why == link::Failure::Closed);
    }

    /// The same, for any reason. It `is_orderly` if the peer closed with nothing left to send.
    pub fn end_peer(&mut self, peer: u32, why: Failure, is_orderly: bool) {
        self.work += 1;
        self.end_conversation(peer, why);
        let state = &mut self.peers.slab[peer];
        let (was, was_open) = (state.connection, state.status.contains(Status::OPEN));
        state.status =
            (state.status - (Status::OPEN | Status::SOUGHT | Status::CLOSING)) | Status::DEPARTED;
        (state.path, state.takes_traffic) = (None, was == Connection::Implicit);
        let is_watched = self.endpoints.slab[state.endpoint.0.index()].reports_losses;
        if was.is_live() || (was == Connection::Implicit && was_open && is_watched) {
            let event = match is_orderly && was.carries_traffic() {
                true => ConnectionEventKind::Shutdown,
                false => ConnectionEventKind::Failed(why),
            };
            self.announce_ending(peer, event);
        }
        // A receive may be posted for a peer that has yet to start.
        if was_open {
            self.end_expectations(peer, why);
        }
        if was.is_live() || was == Connection::ShutDown {
            self.set_connection(peer, Connection::None);
        }
    }

    /// Removes a peer, failing all that waits for it.
    pub fn remove_peer(&mut self, peer: u32, why: Failure) {
        self.end_conversation(peer, why);
        self.end_expectations(peer, why);
        self.set_connection(peer, Connection::None);
        self.discard_ending(peer);
        let state = &self.peers.slab[peer];
        let (route, endpoint) = (state.route, state.endpoint.0.index());
        self.fail_datagrams(why, |it| *it == route);
        self.endpoints.leave_socket(route.socket());
        self.peers.remove(peer, &mut self.endpoints.slab[endpoint].lowest_index);
    }

    /// Takes from the application an endpoint whose peers have nothing left to complete.
    pub fn detach_endpoint(&mut self, endpoint: Endpoint) {
        let socket = self.endpoints.slab[endpoint.0.index()].socket;
        self.fail_receives(Failure::Cancelled, Some(Anchor::Endpoint(endpoint)));
        self.fail_datagrams(Failure::Cancelled, |route| route.socket() == socket);
        self.probes.forget_endpoint(endpoint);
        self.store.discard_all(endpoint);
        self.endpoints.detach(endpoint, &mut self.reports);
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

    /// Whether a message, write or atomic for `peer` has bytes that its link has not been given.
    pub fn has_unsent(&mut self, peer: u32) -> bool {
        let Some(talk) = self.talk_with(peer).filter(|&it| self.talks.slab[it].sends > 0) else {
            return false;
        };
        let cursors = [self.talks.slab[talk].requests.cursor, self.talks.slab[talk].replies.cursor];
        let mut search = self.outbound.by_talk.search(&self.outbound.slab, talk.into());
        core::iter::from_fn(|| self.outbound.by_talk.next(&self.outbound.slab, &mut search)).any(
            |index| {
                let Outbound { kind, marks, .. } = self.outbound.slab[index];
                let is_pulled =
                    marks.contains(Marks::STARTED) && !cursors.contains(&Link::to(index));
                !marks.contains(Marks::CANCELLED)
                    && match kind {
                        Kind::Message => !is_pulled || marks.contains(Marks::EXPECTING),
                        Kind::Write | Kind::Atomic | Kind::Fetch => !is_pulled,
                        _ => false,
                    }
            },
        )
    }

    /// Fails the receives that name `peer`.
    pub(super) fn end_expectations(&mut self, peer: u32, why: Failure) {
        if self.peers.slab[peer].directed > 0 {
            self.fail_receives(why, Some(Anchor::Peer(peer)));
        }
    }

    fn end_conversation(&mut self, peer: u32, why: Failure) {
        if !HAS_RELIABLE {
            return;
        }
        self.probes.forget_peer(peer);
        let Some(talk) = self.talk_with(peer) else { return };
        if self.talks.slab[talk].is_sending() {
            self.tell_of_undelivered(talk, why);
            self.fail_outbounds(talk, why);
        }
        self.stop_receiving(talk, why);
        self.talks.slab.remove(talk);
        self.peers.slab[peer].talk = Link::NONE;
    }

    /// Ends the messages that a peer has not sent in full. Those that have come stay in the store,
    /// since their sends have succeeded.
    pub(super) fn stop_receiving(&mut self, talk: u32, why: Failure) {
        while let Some(index) = self.talks.slab[talk].arrivals.first() {
            self.arrive(index, Some(why));
        }
        let it = &mut self.talks.slab[talk];
        if core::mem::take(&mut it.owed) > 0 {
            self.store.discard_partial(it.peer.index());
        }
        it.inbound = Inbound { target: Default::default(), ..it.inbound };
        it.objection.take_if(|it| it.kind == Kind::Grant && it.sent_as.is_none());
        self.stop_holding(talk);
    }

    /// Those that were posted first fail first, as far as the lists tell.
    fn fail_outbounds(&mut self, talk: u32, why: Failure) {
        while let Some(index) = self.outbound.held.first(talk) {
            self.outbound.release(index);
            if !self.outbound.slab[index].marks.contains(Marks::REQUESTING) {
                self.fail_outbound(index, why);
            }
        }
        let mut queue = self.talks.slab[talk].requests.queue;
        while let Some(index) = queue.pop(&mut self.outbound.slab) {
            self.fail_outbound(index, why);
        }
        let mut search = self.outbound.by_talk.search(&self.outbound.slab, talk.into());
        while let Some(index) = self.outbound.by_talk.next(&self.outbound.slab, &mut search) {
            self.fail_outbound(index, why);
        }
    }

    fn fail_outbound(&mut self, index: u32, why: Failure) {
        self.outbound.slab[index].failure = Some(why);
        self.complete(index);
    }
}
