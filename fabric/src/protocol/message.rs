//! A message comes in: it is matched, stored or refused.

use barewire_transport::link::{Delivery, VolatileSlice};

use super::conversation::{Conversation, Inbound, Target};
use super::deliver::{Step, valid};
use super::wire::{Header, Kind, VOID, WANTS_GRANT};
use crate::completion::Origin;
use crate::engine::Engine;
use crate::matching::{Class, Envelope, Found, Posted};
use crate::reports::Slot;
use crate::{Completion, Endpoint, Limits, Operation};

/// A message whose header has come.
#[derive(Clone, Copy)]
pub struct Offer {
    pub envelope: Envelope,
    /// What its sender calls it.
    pub id: u32,
    /// How many of its bytes come without a grant.
    pub eager: u64,
    pub needs_grant: bool,
}

impl Engine<'_> {
    /// The usual case: takes messages that are all here, and whose receives are, off the front of
    /// `records`. Gives the rest.
    #[inline(never)]
    pub(super) fn take_expected<'a>(
        &mut self,
        talk: u32,
        records: VolatileSlice<'a>,
    ) -> VolatileSlice<'a> {
        let it = &self.talks.slab[talk];
        let state = &self.peers.slab[it.peer.index()];
        if !(it.is_undisturbed() && state.takes_traffic) {
            return records;
        }
        let rest = match self.receives.sole_class(it.inbox) {
            Some(class) => self.take_tagged(talk, class, records),
            None => records,
        };
        if rest.is_empty() { rest } else { self.take_searching(talk, rest) }
    }

    /// Takes those that have a tag, and fit the first receive of the one list that theirs can be in.
    #[inline(always)]
    fn take_tagged<'a>(
        &mut self,
        talk: u32,
        class: Class,
        mut records: VolatileSlice<'a>,
    ) -> VolatileSlice<'a> {
        let Conversation { peer, endpoint, inbox, .. } = self.talks.slab[talk];
        let directed = &mut self.peers.slab[peer.index()].directed;
        let outlet = self.endpoints.slab[endpoint.0.index()].outlet(Operation::Receive);
        let Some(mut tap) = self.reports.tap(outlet, Slot::Receive) else { return records };
        if self.receives.are_cold() {
            // The misses of a whole run then overlap.
            let mut ahead = records;
            while let Some((tag, ..)) = Header::read_tagged(&mut ahead) {
                self.receives.prefetch(class, inbox, tag, (*directed > 0).then_some(peer));
            }
        }
        while let mut rest = records
            && let Some((tag, data, payload)) = Header::read_tagged(&mut rest)
            && tap.has_room()
            && let Some(posted) =
                self.receives.take_first(class, inbox, (peer, tag, payload.len()), directed)
        {
            let Posted { mut buffer, context, start, silent, .. } = posted;
            buffer.write(start, payload);
            let done = Completion::new(Operation::Receive, endpoint, context, buffer);
            let origin = Origin::peer(peer, Some(tag), data);
            tap.finish(silent, done.moved(start, payload.len(), payload.len() as u64).from(origin));
            records = rest;
        }
        records
    }

    /// Takes any others.
    #[inline(never)]
    fn take_searching<'a>(
        &mut self,
        talk: u32,
        mut records: VolatileSlice<'a>,
    ) -> VolatileSlice<'a> {
        let Conversation { peer, endpoint, inbox, .. } = self.talks.slab[talk];
        let directed = &mut self.peers.slab[peer.index()].directed;
        let outlet = self.endpoints.slab[endpoint.0.index()].outlet(Operation::Receive);
        let Some(mut tap) = self.reports.tap(outlet, Slot::Receive) else { return records };
        while let mut rest = records
            && let Some((Header { tag, data, .. }, payload)) = Header::read_message(&mut rest)
            && tap.has_room()
            && let message = (Envelope { peer, endpoint, tag, data, len: payload.len() as u64 })
            && let Some(posted) = self.receives.take(inbox, &message, directed)
        {
            let Posted { mut buffer, context, start, room, silent, .. } = posted;
            let moved = payload.len().min(room);
            buffer.write(start, payload.prefix(moved));
            let done = Completion::new(Operation::Receive, endpoint, context, buffer);
            tap.finish(silent, done.moved(start, moved, message.len).from(Origin::of(&message)));
            records = rest;
        }
        records
    }

    pub(super) fn take_message(
        &mut self,
        talk: u32,
        header: &Header,
        payload: VolatileSlice,
    ) -> Step {
        let &Conversation { peer, endpoint, .. } = &self.talks.slab[talk];
        let len = header.total.unwrap_or(payload.len() as u64);
        let envelope = Envelope { peer, endpoint, tag: header.tag, data: header.data, len };
        let eager = if header.total.is_some() { valid(header.extra)? } else { len };
        valid((eager <= len.min(Limits::MAX_EAGER as u64)).then_some(()))?;
        let needs_grant = eager < len || header.flags & WANTS_GRANT != 0;
        let offer = Offer { envelope, id: header.id, eager, needs_grant };

        let is_resumed = self.is_resumed(talk, eager as usize)?;
        let target = match self.talks.slab[talk].holding.limit() {
            _ if header.flags & VOID != 0 => Target::Nowhere,
            None => self.take_offer(talk, &offer, is_resumed)?,
            Some(limit) => {
                self.take_held(talk, &Offer { eager: 0, needs_grant: true, ..offer }, limit)?
            }
        };
        if is_resumed {
            self.probes.forget(peer.index(), offer.id);
            self.count_resumed(talk);
        }
        self.talks.slab[talk].inbound = Inbound { target, offset: 0, end: eager };
        self.take_more(talk, payload)
    }

    /// Takes a message that no held one is ahead of.
    #[inline(always)]
    fn take_offer(&mut self, talk: u32, offer: &Offer, is_resumed: bool) -> Step<Target> {
        let (inbox, eager) = (self.talks.slab[talk].inbox, offer.eager as usize);
        if let Some(receive) = self.find_receive(inbox, &offer.envelope) {
            return self.match_offer(talk, offer, receive);
        } else if is_resumed {
            self.spend_credit(talk, eager);
        }
        let Some(stored) =
            self.store.add(inbox, offer.envelope, offer.id, eager, offer.needs_grant)
        else {
            let checked = self.refuse(talk, offer.id, eager);
            self.probes.sight(inbox, &Offer { eager: 0, needs_grant: true, ..*offer }, checked);
            return Ok(Target::Nowhere);
        };
        self.statistics.messages_stored += 1;
        let is_partial = self.store.slab[stored].is_partial();
        self.talks.slab[talk].owed += u32::from(is_partial);
        Ok(if is_partial { Target::Stored(stored) } else { Target::Nowhere })
    }

    /// Takes the header of a message that its sender holds. Only a receive whose serial number is
    /// below `limit` can have it.
    fn take_held(&mut self, talk: u32, offer: &Offer, limit: u64) -> Step<Target> {
        let inbox = self.talks.slab[talk].inbox;
        if let Some(receive) =
            self.find_receive(inbox, &offer.envelope).filter(|found| found.serial < limit)
        {
            self.match_offer(talk, offer, receive)?;
            // The sender must not resume it, so it must have the grant before it can drain.
            if self.talks.slab[talk].holding.is_sweeping() {
                self.object(talk, Kind::Grant, offer.id);
            }
            self.lose_held(talk, offer.id);
        } else {
            self.refuse(talk, offer.id, 0);
            self.probes.sight(inbox, offer, limit);
        }
        Ok(Target::Nowhere)
    }

    /// Gives a message to `receive`, and says where its eager bytes go.
    pub(super) fn match_offer(&mut self, talk: u32, offer: &Offer, receive: Found) -> Step<Target> {
        let arrival = self.receive_with(talk, receive, offer).ok_or(Delivery::Later)?;
        self.probes.forget(offer.envelope.peer.index(), offer.id);
        Ok(self.expect(arrival, Some(talk), offer, 0))
    }

    #[inline(always)]
    pub(super) fn find_receive(&self, endpoint: Endpoint, message: &Envelope) -> Option<Found> {
        self.receives.find(endpoint, message, self.peers.slab[message.peer.index()].directed > 0)
    }
}
