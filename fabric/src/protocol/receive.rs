//! A receive is posted: it takes a stored message, or waits. Multi-receives, and failing.

use core::mem;

use barewire_buffers::UserBuffer;

use super::arrival::Arrival;
use super::conversation::Target;
use super::holding::Seeker;
use super::message::Offer;
use crate::completion::Origin;
use crate::engine::Engine;
use crate::list::Link;
use crate::matching::{Anchor, Class, Envelope, Filter, Found, Many, Posted, Stored};
use crate::reports::Slot;
use crate::{Completion, Endpoint, EndpointKind, Failure, Flags, Operation, Receive};

impl<'m> Engine<'m> {
    /// Posts a receive. It takes the request's memory unless it refuses.
    #[inline(always)]
    pub fn post(&mut self, request: &mut Receive<'m>) -> Result<(), Failure> {
        let Receive { endpoint, mut filter, many, claim, .. } = *request;
        let (state, post) = (self.endpoints.inbox(endpoint)?, &mut request.post);
        let silent = post.is_silent(state.silent_receives)?;
        let is_datagram = !crate::HAS_RELIABLE || state.kind == EndpointKind::Datagram;
        let buffer = match many {
            Some((region, _)) => &self.regions.get(region)?.buffer,
            None => &post.buffer,
        };
        let range = post.range(buffer.len())?;
        let has_options = || filter != Filter::PLAIN || many.is_some() || claim.is_some();
        if !buffer.is_writable()
            || (is_datagram && has_options())
            || (many.is_some() && claim.is_some())
        {
            return Err(Failure::Unsupported);
        }
        let has_ended = self.check_filter(endpoint, &filter)?;
        if let Some(claim) = claim {
            self.check_claim(endpoint, claim)?;
        }
        if is_datagram {
            // A mask keeps it in its endpoint's own list.
            filter.ignore = u64::MAX;
        }
        self.reports.take(Slot::Receive)?;

        let serial = self.receives.next_serial();
        let vacancy = self.receives.slab.vacancy().expect("there is one for each slot");
        let (key, _) = vacancy.fill(Posted {
            buffer: mem::take(&mut post.buffer),
            context: post.context,
            start: range.start,
            room: range.len(),
            endpoint,
            filter,
            serial,
            silent,
            class: Class::LISTED,
            many: many.map(|(region, least_room)| Many::new(region.0.index(), least_room)),
            next: Link::NONE,
            before: Link::NONE,
        });
        if let Some((region, _)) = many {
            self.regions.slab[region.0.index()].receives += 1;
        }
        if let Some(claim) = claim {
            self.redeem(claim, key.index(), post.flags.contains(Flags::DISCARD));
        } else if !crate::HAS_RELIABLE
            || self.store.slab.is_empty()
            || !self.take_stored(key.index(), is_datagram)
        {
            if has_ended {
                self.close_receive(key.index(), Some(Failure::Reset));
                return Ok(());
            }
            self.receives.enlist(key.index(), endpoint, &filter);
            if let Some(source) = filter.source.filter(|it| self.peers.direct(it.index())) {
                self.absences.start(source.index());
            }
            if !is_datagram && self.talks.holders.first().is_some() {
                self.seek(Seeker::receive(key.index()));
            }
        }
        Ok(())
    }

    /// Checks a filter, and says whether it names a life that another has followed.
    #[inline(always)]
    pub(super) fn check_filter(
        &self,
        endpoint: Endpoint,
        filter: &Filter,
    ) -> Result<bool, Failure> {
        match filter.source {
            _ if filter.tag.is_none() && filter.ignore != 0 => Err(Failure::Unsupported),
            Some(source) if !self.peers.is_current(source) => {
                self.peers.entry(source).map(|_| true)
            }
            Some(source)
                if let own = self.peers.get(source)?.endpoint
                    && own != endpoint
                    && self.endpoints.get(own)?.inbox != endpoint =>
            {
                Err(Failure::Stale)
            }
            _ => Ok(false),
        }
    }

    /// Gives a receive that is in no list the stored messages that it accepts, and says whether that
    /// used it up.
    fn take_stored(&mut self, posted: u32, is_datagram: bool) -> bool {
        let Posted { endpoint, filter, .. } = self.receives.slab[posted];
        while let Some(stored) = self.store.find(endpoint, &filter) {
            if is_datagram {
                self.unstore_datagram(stored, posted);
                return true;
            }
            let Some((arrival, is_full)) =
                self.reserve(posted, &self.store.slab[stored].envelope.clone())
            else {
                // It cannot wait while there is a message for it, so it is released early.
                self.close_receive(posted, None);
                return true;
            };
            self.unstore(stored, arrival);
            if is_full {
                return true;
            }
        }
        false
    }

    /// Moves a stored message into an arrival.
    pub(super) fn unstore(&mut self, index: u32, arrival: u32) {
        let stored = &self.store.slab[index];
        let Stored { envelope, id, eager, needs_grant, .. } = *stored;
        let offer = Offer { envelope, id, eager: eager.into(), needs_grant };
        let filled = u64::from(stored.filled);
        let talk = stored.is_partial().then(|| self.talk(offer.envelope.peer.index()));
        let (target, regions) = (&mut self.arrivals.slab[arrival], &mut self.regions);
        self.store
            .remove(index, |offset, bytes| target.place(regions, offset as u64, bytes.into()));
        let target = self.expect(arrival, talk, &offer, filled);
        if let Some(it) = talk.map(|talk| &mut self.talks.slab[talk]) {
            it.owed -= 1;
            if let Target::Arrival(_) = target {
                it.inbound.target = target;
            }
        }
    }

    /// Starts an arrival in a receive that is waiting, unless a multi-receive has no slot for one.
    /// A peer may stall in the middle of its messages, so it gets a fifth of the slots that are left.
    pub(super) fn receive_with(&mut self, talk: u32, found: Found, offer: &Offer) -> Option<u32> {
        let posted = &self.receives.slab[found.index()];
        let it = &self.talks.slab[talk];
        let has_share = || it.notices as usize <= self.reports.room(Slot::Notice) / 4;
        if posted.many.is_some() && !(has_share() && self.reports.has_notice()) {
            return None;
        }
        if posted.is_filled_by(offer.envelope.len) {
            self.unpost(it.inbox, found);
        }
        Some(self.reserve(found.index(), &offer.envelope)?.0)
    }

    /// Makes the arrival of `message` in a receive, and says whether that used the receive up.
    pub(super) fn reserve(&mut self, index: u32, message: &Envelope) -> Option<(u32, bool)> {
        let posted = &mut self.receives.slab[index];
        let (start, len) = (posted.start, message.len.min(posted.room as u64) as usize);
        let (silent, is_full) = (posted.silent, posted.is_filled_by(message.len));
        let (completion, parent) = if let Some(many) = &mut posted.many {
            self.reports.has_notice().then(|| self.reports.overdraw(Slot::Notice))?;
            (posted.start, posted.room) = (start + len, posted.room - len);
            (many.arriving, many.is_closed) = (many.arriving + 1, is_full);
            let completion = Completion::new(
                Operation::Receive,
                message.endpoint,
                posted.context,
                UserBuffer::EMPTY,
            );
            (completion, Some((index, many.region)))
        } else {
            (
                self.receives
                    .slab
                    .remove(index)?
                    .into_completion(Operation::Receive, message.endpoint),
                None,
            )
        };
        let completion = completion.moved(start, len, message.len).from(Origin::of(message));
        let vacancy = self.arrivals.slab.vacancy().expect("there is one for each slot");
        Some((vacancy.fill(Arrival::new(completion, silent, parent)).0.index(), is_full))
    }

    /// Takes a receive out of its list.
    #[inline(always)]
    pub(super) fn unpost(&mut self, endpoint: Endpoint, found: Found) {
        self.receives.delist(endpoint, found);
        self.undirect(found.index());
    }

    #[inline(always)]
    fn undirect(&mut self, posted: u32) {
        if let Some(source) = self.receives.slab[posted].filter.source {
            self.peers.slab[source.index()].directed -= 1;
        }
    }

    /// Fails a receive that is waiting.
    pub fn fail_receive(&mut self, posted: u32, why: Failure) {
        self.receives.withdraw(posted);
        self.undirect(posted);
        self.close_receive(posted, Some(why));
    }

    /// Fails the waiting receives of `anchor`, or all. In each list, the oldest fails first.
    pub fn fail_receives(&mut self, why: Failure, anchor: Option<Anchor>) {
        self.fail_receives_if(why, anchor, |_| true);
    }

    /// The same, of those whose filters satisfy `test`.
    pub(super) fn fail_receives_if(
        &mut self,
        why: Failure,
        anchor: Option<Anchor>,
        test: impl Fn(&Filter) -> bool,
    ) {
        let mut search = self.receives.anchored_to(anchor);
        while let Some(index) = self.receives.next_anchored(&mut search) {
            let is_doomed = test(&self.receives.slab[index].filter);
            while is_doomed && let Some(first) = self.receives.first_beside(index) {
                self.fail_receive(first, why);
            }
        }
    }

    /// Ends a receive that is in no list.
    fn close_receive(&mut self, index: u32, failure: Option<Failure>) {
        if self.receives.slab[index].many.is_some() {
            self.change_many(index, |many| (many.is_closed, many.failure) = (true, failure));
        } else {
            self.report_receive(index, Operation::Receive, failure);
        }
    }

    /// Changes a multi-receive, and releases it if it is closed and has nothing arriving.
    pub(super) fn change_many(&mut self, index: u32, change: impl FnOnce(&mut Many)) {
        let Some(many) = &mut self.receives.slab[index].many else { return };
        change(many);
        if let Many { is_closed: true, arriving: 0, region, failure, .. } = *many {
            self.regions.slab[region].receives -= 1;
            self.report_receive(index, Operation::Release, failure);
        }
    }

    fn report_receive(&mut self, index: u32, operation: Operation, failure: Option<Failure>) {
        if let Some(posted) = self.receives.slab.remove(index) {
            let endpoint = posted.endpoint;
            let outlet = self.endpoints.slab[endpoint.0.index()].outlet(operation);
            let done = posted.into_completion(operation, endpoint);
            let done = match failure {
                Some(why) if operation == Operation::Receive => done.unstarted(why),
                _ => done.unless(failure),
            };
            self.reports.finish(outlet, Slot::Receive, false, done);
        }
    }
}
