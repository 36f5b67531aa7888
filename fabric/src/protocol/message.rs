//! A message comes in: it is matched, stored or refused.

use barewire_transport::link::{Delivery, View};

use super::conversation::{Inbound, Taking, Target};
use super::deliver::{Step, valid};
use super::wire::Header;
use crate::completion::Origin;
use crate::engine::Engine;
use crate::matching::{Envelope, Found};
use crate::reports::Slot;
use crate::{Endpoint, Limits, Operation};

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
    #[inline(always)]
    pub(super) fn take_message(&mut self, talk: u32, header: &Header, payload: View) -> Step {
        let it = &self.talks.slab[talk];
        let len = header.total.unwrap_or(payload.len() as u64);
        let envelope = Envelope {
            peer: it.peer,
            endpoint: it.endpoint,
            tag: header.tag,
            data: header.data,
            len,
        };
        let (endpoint, is_plain) = (it.inbox, header.total.is_none() && !it.is_holding());
        match self.find_receive(endpoint, &envelope) {
            // The usual case: all of it is here, and so is its receive.
            Some(found) if is_plain && self.receives.slab[found.index()].many.is_none() => {
                self.unpost(endpoint, found);
                let Some(mut posted) = self.receives.slab.remove(found.index()) else {
                    return Ok(());
                };
                let (start, moved, silent) =
                    (posted.start, payload.len().min(posted.room), posted.silent);
                posted.loan.write(start, payload.prefix(moved));
                let done = posted
                    .into_completion(Operation::Receive, envelope.endpoint)
                    .moved(start, moved, len);
                let outlet =
                    self.endpoints.slab[envelope.endpoint.0.index()].outlet(Operation::Receive);
                self.reports.finish(
                    outlet,
                    Slot::Receive,
                    silent,
                    done.from(Origin::of(&envelope)),
                );
                Ok(())
            }
            found => {
                let eager = if header.total.is_some() { valid(header.extra)? } else { len };
                self.take_offer(
                    talk,
                    Offer { envelope, id: header.id, eager: Some(eager) },
                    found,
                    payload,
                )
            }
        }
    }

    #[inline(never)]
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
