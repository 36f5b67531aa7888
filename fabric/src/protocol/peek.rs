//! Looking at a message without receiving it, and setting it aside.
//!
//! A stored message is simply there to see. One that its sender [holds](super::holding) is not, so a
//! peek that misses leaves a *probe*, which seeks as a receive does, and notes what it finds.

use barewire_queues::{Bump, Key, Slab};

use super::holding::Seeker;
use super::message::Offer;
use crate::engine::Engine;
use crate::matching::{Envelope, Filter};
use crate::{Endpoint, Failure, Limits};

/// The right to receive one message, which no filter can match any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim(u64);

/// Marks the key of a probe, and not of a stored message. No index has this bit.
const PROBE: u64 = 1 << 31;

impl Claim {
    /// The claim as a number, to keep in a context or pass through C.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`to_bits`](Self::to_bits).
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    const fn key(self) -> Key {
        Key::from_bits(self.0 & !PROBE)
    }

    const fn is_held(self) -> bool {
        self.0 & PROBE != 0
    }
}

struct Probe {
    endpoint: Endpoint,
    filter: Filter,
    /// As a receive's.
    serial: u64,
    seen: Option<Offer>,
    /// A peek has given what it has seen.
    is_shown: bool,
    is_claimed: bool,
    /// The sender has yet to be told of the claim.
    owes_keep: bool,
}

impl Probe {
    fn has_seen(&self, peer: u32, id: u32) -> bool {
        self.seen.is_some_and(|it| (it.envelope.peer.index(), it.id) == (peer, id))
    }

    fn has_seen_any_of(&self, peer: u32) -> bool {
        self.seen.is_some_and(|it| it.envelope.peer.index() == peer)
    }
}

/// How many peeks the one that is next for a probe may let go by, before it loses its turn.
const PATIENCE: u32 = 1024;

pub struct Probes<'m> {
    slab: Slab<'m, Probe>,
    /// The first peek that found no room, and how many have found none since.
    next: Option<(Endpoint, Filter)>,
    misses: u32,
}

impl<'m> Probes<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        Self { slab: bump.slab(Self::capacity(limits)), next: None, misses: 0 }
    }

    pub fn capacity(limits: &Limits) -> usize {
        limits.receives.div_ceil(4).min(256)
    }

    /// The serial number, the endpoint and the filter of a probe that has seen nothing.
    pub(super) fn wants(&self, index: u32) -> Option<(u64, Endpoint, Filter)> {
        self.slab
            .at(index)
            .filter(|it| it.seen.is_none())
            .map(|it| (it.serial, it.endpoint, it.filter))
    }

    pub(super) fn show(&mut self, index: u32, offer: Offer) {
        self.slab[index].seen = Some(offer);
    }

    /// The id of a message of `peer` whose claim it has yet to be told of. It is taken to have been.
    pub(super) fn next_keep(&mut self, peer: u32) -> Option<u32> {
        let index = self.find(|it| it.owes_keep && it.has_seen_any_of(peer))?;
        self.slab[index].owes_keep = false;
        Some(self.slab[index].seen?.id)
    }

    /// Ends the probes that have seen a message which its sender has cancelled. Says how many claims
    /// it need no longer be told of.
    pub(super) fn withdraw(&mut self, peer: u32, id: u32) -> u32 {
        let untold = self.find(|it| it.owes_keep && it.has_seen(peer, id));
        self.remove(|it| it.has_seen(peer, id));
        untold.is_some().into()
    }

    /// Adds a probe, and gives its index if it could. In a full table peeks take turns, so an application
    /// that goes round more filters than there are probes gets to each.
    fn add(&mut self, probe: Probe, is_each_checked: bool) -> Option<u32> {
        let peek = (probe.endpoint, probe.filter);
        if self.slab.room() == 0 {
            let is_next = *self.next.get_or_insert(peek) == peek;
            if !is_each_checked {
                return None;
            }
            self.misses += 1;
            let is_overdue = self.misses > PATIENCE;
            if is_next || is_overdue {
                self.remove(|it| {
                    !it.is_claimed && (it.seen.is_none() || it.is_shown || is_overdue)
                });
            }
            if is_overdue {
                (self.next, self.misses) = (None, 0);
            }
        }
        let index = self.slab.insert(probe).ok()?.index();
        if self.next == Some(peek) {
            (self.next, self.misses) = (None, 0);
        }
        Some(index)
    }

    /// Shows a refused message to the probes from before `mark`, which saw all that came before it.
    pub(super) fn sight(&mut self, endpoint: Endpoint, offer: &Offer, mark: u64) {
        for index in self.slab.indices() {
            if let Some(probe @ Probe { seen: None, .. }) = self.slab.at_mut(index)
                && probe.endpoint == endpoint
                && probe.serial < mark
                && probe.filter.accepts(&offer.envelope)
            {
                probe.seen = Some(*offer);
            }
        }
    }

    /// Ends the unclaimed probes that have seen a message which is no longer there to see.
    #[inline]
    pub(super) fn forget(&mut self, peer: u32, id: u32) {
        self.remove(|probe| !probe.is_claimed && probe.has_seen(peer, id));
    }

    pub(super) fn forget_peer(&mut self, peer: u32) {
        self.remove(|probe| probe.has_seen_any_of(peer));
    }

    pub fn forget_endpoint(&mut self, endpoint: Endpoint) {
        self.remove(|probe| probe.endpoint == endpoint);
    }

    #[inline]
    fn remove(&mut self, test: impl Fn(&Probe) -> bool) {
        for index in self.slab.indices() {
            if self.slab.is_empty() {
                break;
            } else if self.slab.at(index).is_some_and(&test) {
                self.slab.remove(index);
            }
        }
    }

    fn find(&self, test: impl Fn(&Probe) -> bool) -> Option<u32> {
        self.slab.iter().find(|(_, probe)| test(probe)).map(|(index, _)| index)
    }
}

impl Engine<'_> {
    /// The message that a receive with `filter` would get now. With `claims`, it is set aside.
    pub fn peek(
        &mut self,
        endpoint: Endpoint,
        filter: &Filter,
        claims: bool,
    ) -> Result<Option<(Envelope, Claim)>, Failure> {
        if self.endpoints.inbox(endpoint)?.kind == crate::EndpointKind::Datagram {
            return Err(Failure::Unsupported);
        }
        self.check_filter(endpoint, filter)?;
        let Some(stored) = self.store.find(endpoint, filter) else {
            return Ok(self.peek_held(endpoint, filter, claims));
        };
        if claims {
            self.store.claim(stored);
        }
        Ok(Some((self.store.slab[stored].envelope, Claim(self.store.slab.key(stored).to_bits()))))
    }

    fn peek_held(
        &mut self,
        endpoint: Endpoint,
        filter: &Filter,
        claims: bool,
    ) -> Option<(Envelope, Claim)> {
        if self.talks.holders.first().is_none() {
            self.probes.remove(|probe| !probe.is_claimed);
            return None;
        }
        let same = |it: &Probe| !it.is_claimed && it.endpoint == endpoint && it.filter == *filter;
        let Some(index) = self.probes.find(same) else {
            self.add_probe(endpoint, filter);
            return None;
        };
        // A receive that was posted before this peek has the first right to the message.
        let seen = self.probes.slab[index]
            .seen
            .filter(|it| self.find_receive(endpoint, &it.envelope).is_none())?;
        let talk = self.talk(seen.envelope.peer.index());
        // A sweep may be bringing it, and then it will be in the store.
        (!self.talks.slab[talk].holding.is_sweeping()).then_some(())?;
        let probe = &mut self.probes.slab[index];
        probe.is_shown = true;
        if claims {
            (probe.is_claimed, probe.owes_keep) = (true, true);
            self.probes.forget(seen.envelope.peer.index(), seen.id);
            self.talks.slab[talk].holding.keeps += 1;
            self.lose_held(talk, seen.id);
            self.wake(talk);
        }
        Some((seen.envelope, Claim(self.probes.slab.key(index).to_bits() | PROBE)))
    }

    fn add_probe(&mut self, endpoint: Endpoint, filter: &Filter) {
        let serial = self.receives.next_serial();
        let probe = Probe {
            endpoint,
            filter: *filter,
            serial,
            seen: None,
            is_shown: false,
            is_claimed: false,
            owes_keep: false,
        };
        let is_each_checked = self.probes.slab.room() == 0 && self.has_checked_all();
        if let Some(index) = self.probes.add(probe, is_each_checked) {
            self.seek(Seeker::probe(index));
        }
    }

    pub(super) fn check_claim(&self, endpoint: Endpoint, claim: Claim) -> Result<(), Failure> {
        let owner = if claim.is_held() {
            self.probes.slab.get(claim.key()).filter(|it| it.is_claimed).map(|it| it.endpoint)
        } else {
            self.store.slab.get(claim.key()).filter(|it| it.is_claimed).map(|it| it.endpoint)
        };
        if owner == Some(endpoint) { Ok(()) } else { Err(Failure::Stale) }
    }

    /// Gives the message of a claim that has been checked to a receive that is in no list.
    pub(super) fn redeem(&mut self, claim: Claim, posted: u32, discards: bool) {
        let index = claim.key().index();
        let reserve = |this: &mut Self, envelope| {
            let (arrival, _) = this.reserve(posted, &envelope)?;
            this.arrivals.slab[arrival].completion.failure.take_if(|_| discards);
            Some(arrival)
        };
        if !claim.is_held() {
            let envelope = self.store.slab[index].envelope;
            if let Some(arrival) = reserve(self, envelope) {
                self.unstore(index, arrival);
            }
        } else if let Some(Probe { seen: Some(offer), owes_keep, .. }) =
            self.probes.slab.remove(index)
            && let Some(arrival) = reserve(self, offer.envelope)
        {
            let talk = self.talk(offer.envelope.peer.index());
            self.talks.slab[talk].holding.keeps -= u32::from(owes_keep);
            self.expect(arrival, Some(talk), &offer, 0);
        }
    }
}
