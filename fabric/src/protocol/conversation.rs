//! What is under way with one peer. A peer that has long been idle has none of this.

use barewire_queues::{Bump, Slab};
use barewire_transport::link::Seq;

use super::holding::Holding;
use super::outbound::Marks;
use super::wire::Kind;
use crate::engine::Engine;
use crate::list::{Chain, Fifo, Link, Neighbours};
use crate::matching::Credit;
use crate::peers::Status;
use crate::{Endpoint, Limits, Peer, Region};

pub const REQUESTS: usize = 0;
pub const REPLIES: usize = 1;
pub const WITHDRAWALS: usize = 2;

/// The operations that have bytes on one lane, until those are acknowledged.
#[derive(Clone, Copy, Default)]
pub struct Outbox<const LANE: usize> {
    pub queue: Fifo<LANE>,
    /// The first that has not been pulled in full.
    pub cursor: Link,
    /// How many of its bytes have.
    pub offset: usize,
}

impl<const LANE: usize> Outbox<LANE> {
    /// The oldest operation, if it has been pulled in full.
    #[inline(always)]
    pub fn oldest_sent(&self) -> Option<u32> {
        self.queue.first().filter(|&first| Link::to(first) != self.cursor)
    }
}

/// How our messages go out. [`offering`](super::offering) has the rules.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Sending {
    #[default]
    Freely,
    /// The peer keeps none, so only headers go.
    Headers,
    /// The peer has yet to be told which held message it has sought, if any. Nothing starts meanwhile.
    Answering(Link),
    /// The peer has this room for held ones, so nothing starts until all is acknowledged.
    Draining(Credit),
    /// As many as this are back in the outbox, and the peer has yet to be told.
    Resuming(u32),
}

/// Whether the peer knows that our endpoint has closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closing {
    No,
    Untold,
    Told,
}

/// A record that must reach the peer before we acknowledge its request lane any further.
#[derive(Clone, Copy)]
pub struct Objection {
    pub kind: Kind,
    pub id: u32,
    pub sent_as: Option<Seq>,
}

/// Where the bytes of `More` records go.
#[derive(Clone, Copy, Default)]
pub enum Target {
    #[default]
    Nowhere,
    Arrival(u32),
    Stored(u32),
    Region {
        region: Region,
        start: usize,
        id: u32,
        data: Option<u64>,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Inbound {
    pub target: Target,
    pub offset: u64,
    pub end: u64,
}

pub struct Conversation {
    /// It names the peer's present life.
    pub peer: Peer,
    pub endpoint: Endpoint,
    /// That endpoint's.
    pub inbox: Endpoint,

    pub requests: Outbox<REQUESTS>,
    pub replies: Outbox<REPLIES>,
    /// Operations that have left `requests`, and are not complete.
    pub lingering: u32,
    /// How many slots of the limit on sends its operations have.
    pub sends: u32,
    /// Cancelled messages whose `Withdraw`s the peer has yet to confirm, in the order sent.
    pub withdrawals: Fifo<WITHDRAWALS>,
    /// Operations that are still to be delivered, though their endpoint has closed.
    pub orphans: u32,
    pub closing: Closing,
    pub sending: Sending,
    /// The poll after which a send last left at once.
    pub hurried_in: u32,
    /// Counts the operations that were left for the link to pull.
    pub queued: u8,
    /// How many answers to reads and atomics are in `replies`.
    pub answers: u32,

    /// How much of the request lane's next fragment has been taken already.
    pub taken: usize,
    pub inbound: Inbound,
    pub objection: Option<Objection>,
    /// The arrivals that the peer owes bytes to, and those of them whose grants have yet to be pulled.
    pub arrivals: Chain,
    pub grants: Chain,
    /// How many of them are in multi-receives.
    pub notices: u32,
    /// Arrivals, and stored messages, that the peer owes bytes to.
    pub owed: u32,
    /// How many of the peer's `Withdraw`s we have yet to confirm.
    pub withdrawn: u32,
    pub holding: Holding,
}

impl Conversation {
    /// The handle that an operation with `marks` was posted to.
    #[inline(always)]
    pub fn peer_of(&self, marks: Marks) -> Peer {
        if marks.contains(Marks::PINNED) { self.peer } else { Peer::new(self.peer.key(), 0) }
    }

    /// Whether its next request is a new one, and can be taken as it comes.
    #[inline(always)]
    pub fn is_undisturbed(&self) -> bool {
        self.taken == 0
            && self.inbound.offset == self.inbound.end
            && self.objection.is_none()
            && !self.holding.is_on()
    }

    /// Whether it has any operation, ours or an answer, that the peer has yet to take or finish.
    pub fn is_sending(&self) -> bool {
        !self.requests.queue.is_empty() || !self.replies.queue.is_empty() || self.lingering > 0
    }

    pub fn is_idle(&self) -> bool {
        !self.is_sending()
            && self.owed == 0
            && self.sending == Sending::Freely
            && (self.withdrawn, self.holding.keeps) == (0, 0)
            && self.is_undisturbed()
    }
}

pub struct Conversations<'m> {
    pub slab: Slab<'m, Conversation>,
    /// Those whose peers hold messages for us.
    pub holders: Chain,
    pub holder_links: &'m mut [Neighbours],
    /// How many have any sends.
    pub senders: usize,
    /// The next that may be reclaimed.
    hand: u32,
}

impl<'m> Conversations<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        let (slab, holder_links) = (bump.slab(limits.peers), bump.zeroed(limits.peers));
        Self { slab, holders: Chain::default(), holder_links, senders: 0, hand: 0 }
    }

    /// Notes that an operation of `talk` has taken a slot of the limit on sends.
    #[inline(always)]
    pub fn add_send(&mut self, talk: u32) -> &mut Conversation {
        let it = &mut self.slab[talk];
        self.senders += usize::from(it.sends == 0);
        it.sends += 1;
        it
    }

    /// Notes that `count` have ended, which is at least one.
    #[inline(always)]
    pub fn end_sends(&mut self, talk: u32, count: u32) {
        let it = &mut self.slab[talk];
        it.sends -= count;
        self.senders -= usize::from(it.sends == 0);
    }
}

/// This many conversations are kept even when idle, so that busy peers are not for ever losing theirs.
const KEPT: usize = 64;

impl Engine<'_> {
    #[inline(always)]
    pub(super) fn talk_with(&self, peer: u32) -> Option<u32> {
        self.peers.slab.at(peer)?.talk.get()
    }

    /// The conversation with `peer`, which is started if there is none.
    #[inline(always)]
    pub(super) fn talk(&mut self, peer: u32) -> u32 {
        self.peers.slab[peer].talk.get().unwrap_or_else(|| self.start_talk(peer))
    }

    #[cold]
    fn start_talk(&mut self, peer: u32) -> u32 {
        if self.talks.slab.len() >= KEPT {
            (0..2).for_each(|_| self.reclaim_talk());
        }
        let state = &mut self.peers.slab[peer];
        state.status.remove(Status::DEPARTED);
        let conversation = Conversation {
            endpoint: state.endpoint,
            inbox: self.endpoints.slab[state.endpoint.0.index()].inbox,
            peer: self.peers.stamped(peer),
            requests: Outbox::default(),
            replies: Outbox::default(),
            lingering: 0,
            sends: 0,
            withdrawals: Fifo::default(),
            orphans: 0,
            closing: Closing::No,
            sending: Sending::Freely,
            hurried_in: self.polls.wrapping_sub(1),
            queued: 0,
            answers: 0,
            taken: 0,
            inbound: Inbound::default(),
            objection: None,
            arrivals: Chain::default(),
            grants: Chain::default(),
            notices: 0,
            owed: 0,
            withdrawn: 0,
            holding: Holding::default(),
        };
        let talk = self.talks.slab.insert(conversation).ok().expect("there is one for each peer");
        self.peers.slab[peer].talk = Link::to(talk.index());
        talk.index()
    }

    /// Ends the next conversation in turn, if it is idle.
    fn reclaim_talk(&mut self) {
        let Conversations { slab, hand, .. } = &mut self.talks;
        *hand = (*hand + 1) % slab.indices().end;
        if slab.at(*hand).is_some_and(Conversation::is_idle)
            && let Some(idle) = slab.remove(*hand)
        {
            self.peers.slab[idle.peer.index()].talk = Link::NONE;
        }
    }

    /// Has the link look at a conversation in the next poll.
    #[inline]
    pub(super) fn wake(&mut self, talk: u32) {
        self.peers.wake(self.talks.slab[talk].peer.index());
    }
}
