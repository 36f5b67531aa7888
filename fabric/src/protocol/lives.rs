//! One life of a peer follows another, or none does.

use core::mem;
use core::time::Duration;

use barewire_hal_core::Instant;
use barewire_queues::Bump;
use barewire_transport::admission::{Life, Secret};

use super::outbound::Marks;
use crate::engine::Engine;
use crate::list::Link;
use crate::matching::Anchor;
use crate::peers::{PeerState, Status};
use crate::{Failure, Limits};

/// The peers that had been lost when a receive named them. Each is called once a beat, and has until the
/// limit on silence to come back.
pub struct Absences<'m> {
    /// For each such peer, the beats that it has had.
    beats: &'m mut [u32],
    beat: Duration,
    most_beats: u32,
    /// When the next beat is, if any peer may be absent.
    pub due: Option<Instant>,
    is_new: bool,
}

impl<'m> Absences<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits, silence_limit: Duration) -> Self {
        let beat = (silence_limit / 8).clamp(Duration::from_millis(1), Duration::from_secs(1));
        let most_beats =
            silence_limit.as_nanos().div_ceil(beat.as_nanos()).try_into().unwrap_or(u32::MAX);
        Self { beats: bump.zeroed(limits.peers), beat, most_beats, due: None, is_new: false }
    }

    #[cold]
    pub fn start(&mut self, peer: u32) {
        self.beats[peer as usize] = 0;
        if self.due.is_none() {
            (self.due, self.is_new) = (Some(Instant(0)), true);
        }
    }

    /// Whether a beat has passed. If so there is no next one, unless a peer is [counted](Engine::count_absence).
    pub fn has_beaten(&mut self, now: Instant) -> bool {
        if mem::take(&mut self.is_new) {
            self.due = Some(now + self.beat);
        }
        self.due.take_if(|due| *due <= now).is_some()
    }
}

impl Engine<'_> {
    /// Counts a beat against `peer` if it is absent, and says whether it is to be called.
    pub fn count_absence(&mut self, peer: u32, now: Instant) -> bool {
        let Some(state @ PeerState { directed: 1.., .. }) = self.peers.slab.at_mut(peer) else {
            return false;
        };
        let Some(why) = state.loss else { return false };
        let beats = &mut self.absences.beats[peer as usize];
        *beats += 1;
        if *beats > self.absences.most_beats {
            state.status.remove(Status::SOUGHT);
            self.work += 1;
            self.end_expectations(peer, why.into());
            return false;
        }
        self.absences.due = Some(now + self.absences.beat);
        state.status.set(Status::SOUGHT, state.connection.carries_traffic());
        state.connection.carries_traffic()
    }

    /// A link has opened a connection to `life`.
    pub(super) fn meet(&mut self, peer: u32, life: Life) {
        let path = self.peers.slab[peer].path;
        if !self.peers.slab[peer].life.allows(life) {
            self.end_life(peer);
        }
        let state = &mut self.peers.slab[peer];
        (state.life, state.loss, state.path) = (life, None, path);
        state.status = (state.status - (Status::DEPARTED | Status::SOUGHT)) | Status::OPEN;
    }

    /// Whether an address with `secret`, which is being inserted, is of another life than `peer` is.
    pub fn is_other_life(&self, peer: u32, secret: Secret) -> bool {
        let state = &self.peers.slab[peer];
        match secret {
            Secret::NONE => {
                self.peers.secret(peer) != secret && state.status.contains(Status::DEPARTED)
            }
            _ => !state.life.allows(secret.life()),
        }
    }

    /// Another life has the address of `peer`, which has no connection. Fails all that was meant for the
    /// last one alone.
    pub fn end_life(&mut self, peer: u32) {
        if !self.peers.is_server(peer) {
            self.end_peer(peer, Failure::Reset, false);
            let endpoint = self.peers.slab[peer].endpoint.0.index();
            self.peers.unnumber(peer, &mut self.endpoints.slab[endpoint].lowest_index);
            self.peers.set_secret(peer, Secret::NONE);
        } else if let Some(talk) = self.talk_with(peer) {
            let mut search = self.outbound.by_talk.search(&self.outbound.slab, talk.into());
            while let Some(index) = self.outbound.by_talk.next(&self.outbound.slab, &mut search) {
                if self.outbound.slab[index].marks.contains(Marks::PINNED) {
                    self.cancel_outbound(index, Failure::Reset);
                }
            }
        }
        let state = &mut self.peers.slab[peer];
        (state.life, state.loss) = (Life::UNKNOWN, None);
        self.restamp(peer, Failure::Reset);
    }

    /// Ends the handles that name the present life or connection of `peer`, and the receives that have
    /// those.
    pub(super) fn restamp(&mut self, peer: u32, why: Failure) {
        let PeerState { index, directed, .. } = self.peers.slab[peer];
        if directed > 0 {
            let has_ended = |source: crate::Peer| index == Link::NONE || source.stamp() != 0;
            self.fail_receives_if(why, Some(Anchor::Peer(peer)), |it| {
                it.source.is_some_and(has_ended)
            });
        }
        self.peers.restamp(peer);
        if let Some(talk) = self.talk_with(peer) {
            self.talks.slab[talk].peer = self.peers.stamped(peer);
        }
    }
}
