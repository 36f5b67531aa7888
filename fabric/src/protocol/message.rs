//! A message comes in: it is matched, stored or refused.

use barewire_transport::link::{Delivery, View};

use super::conversation::{Conversation, Inbound, Taking, Target};
use super::deliver::{Step, valid};
use super::wire::Header;
use crate::completion::Origin;
use crate::engine::Engine;
use crate::matching::{Envelope, Found, Posted};
use crate::reports::Slot;
use crate::{Completion, Endpoint, Limits, Operation};

/// A message whose header has come.
#[derive(Clone, Copy)]
pub struct Offer {
    pub envelope: Envelope,
    /// What its sender calls it.
    pub id: u32,
    /// How many of its bytes come without a grant, or none if the sender holds all of it for one.
    pub eager: Option<u64>,
}

impl Engine<'_> {
    /// The usual case: takes messages that are all here, and whose receives are, off the front of
    /// `records`. Gives the rest.
    #[inline(never)]
    pub(super) fn take_expected<'a>(&mut self, talk: u32, records: View<'a>) -> View<'a> {
        let it = &self.talks.slab[talk];
        let state = &self.peers.slab[it.peer.0.index()];
        if !(it.is_undisturbed() && state.takes_traffic) {
            return records;
        }
        let has_listed = self.receives.has_listed(it.inbox);
        let rest = if has_listed { records } else { self.take_tagged(talk, records) };
        if rest.is_empty() { rest } else { self.take_searching(talk, rest) }
    }

    /// Takes those that have a tag, and fit the first receive of the one list that theirs can be in.
    #[inline(always)]
    fn take_tagged<'a>(&mut self, talk: u32, mut records: View<'a>) -> View<'a> {
        let Conversation { peer, endpoint, inbox, .. } = self.talks.slab[talk];
        let directed = &mut self.peers.slab[peer.0.index()].directed;
        let outlet = self.endpoints.slab[endpoint.0.index()].outlet(Operation::Receive);
        let Some(mut tap) = self.reports.tap(outlet, Slot::Receive) else { return records };
        if self.receives.are_cold() {
            // The misses of a whole run then overlap.
            let mut ahead = records;
            while let Some((tag, ..)) = Header::read_tagged(&mut ahead) {
                self.receives.prefetch(inbox, tag, (*directed > 0).then_some(peer));
            }
        }
        while let mut rest = records
            && let Some((tag, data, payload)) = Header::read_tagged(&mut rest)
            && tap.has_room()
            && let Some(posted) =
                self.receives.take_first(inbox, (peer, tag, payload.len()), directed)
        {
            let Posted { mut loan, context, start, silent, .. } = posted;
            loan.write(start, payload);
            let done = Completion::new(Operation::Receive, endpoint, context, loan);
            let origin = Origin::peer(peer, Some(tag), data);
            tap.finish(silent, done.moved(start, payload.len(), payload.len() as u64).from(origin));
            records = rest;
        }
        records
    }

    /// Takes any others.
    #[inline(never)]
    fn take_searching<'a>(&mut self, talk: u32, mut records: View<'a>) -> View<'a> {
        let Conversation { peer, endpoint, inbox, .. } = self.talks.slab[talk];
        let directed = &mut self.peers.slab[peer.0.index()].directed;
        let outlet = self.endpoints.slab[endpoint.0.index()].outlet(Operation::Receive);
        let Some(mut tap) = self.reports.tap(outlet, Slot::Receive) else { return records };
        while let mut rest = records
            && let Some((Header { tag, data, .. }, payload)) = Header::read_message(&mut rest)
            && tap.has_room()
            && let message = (Envelope { peer, endpoint, tag, data, len: payload.len() as u64 })
            && let Some(posted) = self.receives.take(inbox, &message, directed)
        {
            let Posted { mut loan, context, start, room, silent, .. } = posted;
            let moved = payload.len().min(room);
            loan.write(start, payload.prefix(moved));
            let done = Completion::new(Operation::Receive, endpoint, context, loan);
            tap.finish(silent, done.moved(start, moved, message.len).from(Origin::of(&message)));
            records = rest;
        }
        records
    }

    pub(super) fn take_message(&mut self, talk: u32, header: &Header, payload: View) -> Step {
        let &Conversation { peer, endpoint, inbox, .. } = &self.talks.slab[talk];
        let len = header.total.unwrap_or(payload.len() as u64);
        let envelope = Envelope { peer, endpoint, tag: header.tag, data: header.data, len };
        let eager = Some(if header.total.is_some() { valid(header.extra)? } else { len });
        let found = self.find_receive(inbox, &envelope);
        self.take_offer(talk, Offer { envelope, id: header.id, eager }, found, payload)
    }

    fn take_offer(&mut self, talk: u32, offer: Offer, found: Option<Found>, payload: View) -> Step {
        let eager = valid(
            offer.eager.filter(|&it| it <= offer.envelope.len.min(Limits::MOST_EAGER as u64)),
        )?;
        let it = &self.talks.slab[talk];
        let (endpoint, taking, was_holding) = (it.inbox, it.taking, it.is_holding());
        let offer = Offer { eager: offer.eager.filter(|_| taking == Taking::All), ..offer };
        let found = found.filter(|found| match taking {
            Taking::Matches(mark) => found.serial < mark,
            taking => taking == Taking::All,
        });

        let target = if matches!(taking, Taking::None { .. }) {
            Target::Nowhere
        } else if was_holding && let Some(target) = self.divert_claimed(talk, &offer) {
            target
        } else if let Some(found) = found {
            let arrival = self.receive_with(endpoint, found, &offer).ok_or(Delivery::Later)?;
            self.probes.forget(&offer);
            self.expect(arrival, Some(talk), &offer, 0)
        } else if let Some(stored) = offer
            .eager
            .and_then(|_| self.store.add(endpoint, offer.envelope, offer.id, eager as usize))
        {
            self.probes.forget(&offer);
            self.statistics.messages_stored += 1;
            let is_partial = self.store.slab[stored].is_partial();
            self.talks.slab[talk].owed += u32::from(is_partial);
            if is_partial { Target::Stored(stored) } else { Target::Nowhere }
        } else {
            let mark = self.refuse(talk, offer.id);
            self.probes.sight(endpoint, &offer, mark);
            Target::Nowhere
        };
        self.count_swept(talk);
        self.talks.slab[talk].inbound = Inbound { target, offset: 0, end: eager };
        self.take_more(talk, payload)
    }

    #[inline(always)]
    pub(super) fn find_receive(&self, endpoint: Endpoint, message: &Envelope) -> Option<Found> {
        self.receives.find(endpoint, message, self.peers.slab[message.peer.0.index()].directed > 0)
    }
}
