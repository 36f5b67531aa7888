//! What is under way with one peer. A peer that has long been idle has none of this.

use barewire_queues::{Carver, Slab};
use barewire_transport::link::Seq;

use super::wire::Kind;
use crate::engine::Engine;
use crate::list::{Chain, Chained, Fifo, Link, Neighbours};
use crate::{Endpoint, Limits, Peer, Region};

pub const REQUESTS: usize = 0;
pub const REPLIES: usize = 1;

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

/// How our messages go out. [`holding`](super::holding) tells the story.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Sending {
    #[default]
    Freely,
    /// The peer keeps none, so only headers go.
    Headers,
    /// The peer wants the held ones again, so nothing goes until all is acknowledged.
    Draining,
    /// As many as this are back in the outbox, and the peer has yet to be told.
    Resuming(u32),
}

/// What becomes of the peer's messages.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Taking {
    #[default]
    All,
    /// None is stored, and only receives with a serial number below this can match.
    Matches(u64),
    /// We are to ask for a sweep, or have, and take none until it starts.
    None { has_asked: bool },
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
    pub peer: Peer,
    pub endpoint: Endpoint,
    /// That endpoint's.
    pub inbox: Endpoint,

    pub requests: Outbox<REQUESTS>,
    pub replies: Outbox<REPLIES>,
    /// Operations that have left `requests`, and are not complete.
    pub lingering: u32,
    /// Those of them that are messages which the peer has refused.
    pub held: Fifo<REQUESTS>,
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
    /// Arrivals whose grants have yet to be pulled.
    pub grants: Fifo,
    /// Arrivals, and stored messages, that the peer owes bytes to.
    pub owed: u32,
    pub taking: Taking,
    /// How many messages of the sweep are still to come.
    pub sweep_left: u32,
    /// Another sweep is wanted once this one has ended.
    pub sweep_again: bool,
    neighbours: Neighbours,
}

impl Conversation {
    /// Whether the peer holds messages for us, as far as we know.
    #[inline(always)]
    pub fn is_holding(&self) -> bool {
        self.taking != Taking::All || self.sweep_left > 0
    }

    /// Whether its next request is a new one, and can be taken as it comes.
    #[inline(always)]
    pub fn is_undisturbed(&self) -> bool {
        self.taken == 0
            && self.inbound.offset == self.inbound.end
            && self.objection.is_none()
            && !self.is_holding()
    }

    /// Whether it has any operation, ours or an answer, that the peer has yet to take or finish.
    pub fn is_sending(&self) -> bool {
        !self.requests.queue.is_empty() || !self.replies.queue.is_empty() || self.lingering > 0
    }

    pub fn is_idle(&self) -> bool {
        !self.is_sending()
            && self.owed == 0
            && self.sending == Sending::Freely
            && self.is_undisturbed()
    }
}

impl Chained for Conversation {
    fn neighbours(&self, _: usize) -> Neighbours {
        self.neighbours
    }

    fn neighbours_mut(&mut self, _: usize) -> &mut Neighbours {
        &mut self.neighbours
    }
}

pub struct Conversations<'m> {
    pub slab: Slab<'m, Conversation>,
    /// Those that are [holding](Conversation::is_holding).
    pub holding: Chain,
    /// The next that may be reclaimed.
    hand: u32,
}

impl<'m> Conversations<'m> {
    pub fn new(carver: &mut Carver<'m>, limits: &Limits) -> Self {
        Self { slab: carver.slab(limits.peers), holding: Chain::default(), hand: 0 }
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
        state.has_departed = false;
        let conversation = Conversation {
            endpoint: state.endpoint,
            inbox: self.endpoints.slab[state.endpoint.0.index()].inbox,
            peer: self.peers.handle(peer),
            requests: Outbox::default(),
            replies: Outbox::default(),
            lingering: 0,
            held: Fifo::default(),
            sending: Sending::Freely,
            hurried_in: self.polls.wrapping_sub(1),
            queued: 0,
            answers: 0,
            taken: 0,
            inbound: Inbound::default(),
            objection: None,
            grants: Fifo::default(),
            owed: 0,
            taking: Taking::All,
            sweep_left: 0,
            sweep_again: false,
            neighbours: Neighbours::default(),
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
            self.peers.slab[idle.peer.0.index()].talk = Link::NONE;
        }
    }

    /// Has the link look at a conversation in the next poll.
    #[inline]
    pub(super) fn wake(&mut self, talk: u32) {
        self.peers.wake(self.talks.slab[talk].peer.0.index());
    }
}
