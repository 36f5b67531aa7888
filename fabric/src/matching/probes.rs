//! Peeks that have missed while peers hold messages.
//!
//! An unexpected message is simply there to see. One that its sender [holds](crate::protocol::holding)
//! is not, so a peek that misses leaves a *probe*, which seeks as a receive does, and notes what it finds.

use barewire_queues::{Bump, Key, Slab};

use super::{Filter, Offer, Want};
use crate::ids::{PeerId, ProbeId};
use crate::{Endpoint, Limits};

/// How many peeks the one that is next for a probe may let go by, before it loses its turn.
const MAX_MISSES: u32 = 1024;

struct Probe {
    want: Want,
    seen: Option<Offer>,
    /// A peek has given what it has seen.
    is_shown: bool,
    is_claimed: bool,
    /// The sender has yet to be told of the claim.
    owes_keep: bool,
}

impl Probe {
    fn has_seen(&self, peer: PeerId, wire_id: u32) -> bool {
        self.seen.is_some_and(|it| (it.envelope.peer.id(), it.wire_id) == (peer, wire_id))
    }

    fn has_seen_any_of(&self, peer: PeerId) -> bool {
        self.seen.is_some_and(|it| it.envelope.peer.id() == peer)
    }
}

pub struct Probes<'m> {
    table: Slab<'m, Probe, ProbeId>,
    /// The first peek that found no room, and how many have found none since.
    next: Option<(Endpoint, Filter)>,
    misses: u32,
}

impl<'m> Probes<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        Self { table: bump.slab(Self::capacity(limits)), next: None, misses: 0 }
    }

    pub fn capacity(limits: &Limits) -> usize {
        limits.receives.div_ceil(4).min(256)
    }

    pub const fn is_full(&self) -> bool {
        self.table.room() == 0
    }

    /// What a probe waits for, if it has seen nothing.
    pub fn want(&self, id: ProbeId) -> Option<Want> {
        self.table.at(id).filter(|it| it.seen.is_none()).map(|it| it.want)
    }

    /// The unclaimed probe of a peek on `inbox` with `filter`, and what it has seen.
    pub fn of_peek(&self, inbox: Endpoint, filter: &Filter) -> Option<(ProbeId, Option<Offer>)> {
        let id =
            self.find(|it| !it.is_claimed && (it.want.inbox, it.want.filter) == (inbox, *filter))?;
        Some((id, self.table[id].seen))
    }

    /// Adds a probe, if it can. In a full table peeks take turns, so an application that goes round more
    /// filters than there are probes gets to each. `are_all_answered` says that no probe waits for a peer.
    pub fn add(&mut self, want: Want, are_all_answered: bool) -> Option<ProbeId> {
        let peek = (want.inbox, want.filter);
        if self.is_full() {
            let is_next = *self.next.get_or_insert(peek) == peek;
            are_all_answered.then_some(())?;
            self.misses += 1;
            let is_overdue = self.misses > MAX_MISSES;
            if is_next || is_overdue {
                self.remove(|it| {
                    !it.is_claimed && (it.seen.is_none() || it.is_shown || is_overdue)
                });
            }
            if is_overdue {
                (self.next, self.misses) = (None, 0);
            }
        }
        let probe =
            Probe { want, seen: None, is_shown: false, is_claimed: false, owes_keep: false };
        let id = self.table.add(probe)?;
        if self.next == Some(peek) {
            (self.next, self.misses) = (None, 0);
        }
        Some(id)
    }

    /// Gives a probe the message that it has sought.
    pub fn set_seen(&mut self, id: ProbeId, offer: Offer) {
        self.table[id].seen = Some(offer);
    }

    /// Shows a refused message to the probes from before `serial`, which saw all that came before it.
    pub fn show_refused(&mut self, inbox: Endpoint, offer: &Offer, serial: u64) {
        for id in self.table.ids() {
            if let Some(Probe { want, seen: seen @ None, .. }) = self.table.at_mut(id)
                && want.inbox == inbox
                && want.serial < serial
                && want.filter.accepts(offer.envelope.tag, offer.envelope.peer)
            {
                *seen = Some(*offer);
            }
        }
    }

    /// Notes that a peek has given what a probe has seen, and whether it `claims` that. Gives its key.
    pub fn report(&mut self, id: ProbeId, claims: bool) -> Key {
        let probe = &mut self.table[id];
        (probe.is_shown, probe.is_claimed, probe.owes_keep) = (true, claims, claims);
        self.table.key(id)
    }

    /// The endpoint of the probe that `key` names, if it has been claimed.
    pub fn claimant(&self, key: Key) -> Option<Endpoint> {
        self.table.get(key).filter(|it| it.is_claimed).map(|it| it.want.inbox)
    }

    /// Ends a claimed probe. Gives its message, and whether its sender had yet to be told of the claim.
    pub fn redeem(&mut self, id: ProbeId) -> Option<(Offer, bool)> {
        self.table.remove(id).and_then(|it| Some((it.seen?, it.owes_keep)))
    }

    /// The wire id of a message of `peer` whose claim it has yet to be told of. It is taken to have been.
    pub fn next_keep(&mut self, peer: PeerId) -> Option<u32> {
        let id = self.find(|it| it.owes_keep && it.has_seen_any_of(peer))?;
        self.table[id].owes_keep = false;
        Some(self.table[id].seen?.wire_id)
    }

    /// Ends the probes that have seen a message which its sender has cancelled. Says how many claims
    /// the sender need no longer be told of.
    pub fn withdraw(&mut self, peer: PeerId, wire_id: u32) -> u32 {
        let untold = self.find(|it| it.owes_keep && it.has_seen(peer, wire_id));
        self.remove(|it| it.has_seen(peer, wire_id));
        untold.is_some().into()
    }

    /// Ends the unclaimed probes that have seen a message which is no longer there to see.
    #[inline]
    pub fn forget(&mut self, peer: PeerId, wire_id: u32) {
        self.remove(|it| !it.is_claimed && it.has_seen(peer, wire_id));
    }

    pub fn forget_unclaimed(&mut self) {
        self.remove(|it| !it.is_claimed);
    }

    pub fn forget_peer(&mut self, peer: PeerId) {
        self.remove(|it| it.has_seen_any_of(peer));
    }

    pub fn forget_endpoint(&mut self, endpoint: Endpoint) {
        self.remove(|it| it.want.inbox == endpoint);
    }

    #[inline]
    fn remove(&mut self, test: impl Fn(&Probe) -> bool) {
        for id in self.table.ids() {
            if self.table.is_empty() {
                break;
            } else if self.table.at(id).is_some_and(&test) {
                self.table.remove(id);
            }
        }
    }

    fn find(&self, test: impl Fn(&Probe) -> bool) -> Option<ProbeId> {
        self.table.iter().find(|it| test(it.1)).map(|it| it.0)
    }
}
