//! Messages, remote memory and connections, over any link.
//!
//! What this side starts is an [`Outbound`], and goes out as records on the request lane. The link's
//! acknowledgement is the peer's consent: a short message or a write needs no other answer. A peer
//! that has an objection sends it on the reply lane, and withholds the acknowledgement until the
//! objection has arrived.
//!
//! | Going out | Coming in |
//! |---|---|
//! | [`start`]: a post becomes an operation | [`deliver`]: a fragment becomes records |
//! | [`pull`]: operations become fragments | [`message`], [`receive`]: matching, from each side |
//! | [`retire`]: acknowledgements end them | [`arrival`]: a matched message's bytes, and grants |
//! | [`offering`]: when the peer's store is full | [`holding`]: when ours is |
//! | [`cancel`], [`closing`]: the application has done with them | [`remote`]: writes, reads and atomics |
//! | [`direct`]: on a mapped window, nothing goes | [`lives`]: a peer restarts, or stays away |

mod arrival;
mod cancel;
mod closing;
mod connection;
mod control;
mod conversation;
mod deliver;
mod direct;
mod holding;
mod lives;
mod message;
mod offering;
mod outbound;
mod peek;
mod pull;
mod receive;
mod remote;
mod retire;
mod start;
mod strangers;
mod teardown;
mod wire;

use barewire_net::datagram::Route;
use barewire_transport::admission::{Callee, Life};
use barewire_transport::link::{
    self, Delivery, Lane, Pulled, Seq, Ticket, VolatileSlice, VolatileSliceMut,
};
use barewire_transport::reliable::Directory;

pub use self::arrival::Arrivals;
pub use self::closing::{Closings, Copier, Undelivered};
pub use self::connection::{Connection, ConnectionEvent, ConnectionEventKind, Events};
pub use self::conversation::Conversations;
pub use self::holding::Seekers;
pub use self::lives::Absences;
pub use self::outbound::Outbounds;
pub use self::peek::{Claim, Probes};
pub use self::start::{Admitted, Urgency};
pub use self::strangers::Crowd;
use crate::Path;
use crate::engine::Engine;
use crate::peers::Status;

impl link::Engine for Engine<'_> {
    #[inline]
    fn has_more(&self, peer: link::Peer, lane: Lane) -> bool {
        self.talk_with(peer.0).is_some_and(|talk| self.has_fragment(talk, lane))
    }

    #[inline]
    fn pull(
        &mut self,
        peer: link::Peer,
        lane: Lane,
        seq: Seq,
        room: VolatileSliceMut,
    ) -> Option<Pulled> {
        self.write_fragment(self.talk_with(peer.0)?, lane, seq, room)
    }

    fn pull_again(&mut self, _: link::Peer, lane: Lane, ticket: Ticket, room: VolatileSliceMut) {
        self.rewrite_fragment(lane, ticket, room);
    }

    #[inline]
    fn acknowledged(&mut self, peer: link::Peer, lane: Lane, end: Seq) {
        if let Some(talk) = self.talk_with(peer.0) {
            self.retire(talk, lane, end);
        }
    }

    #[inline]
    fn deliver(&mut self, peer: link::Peer, lane: Lane, fragment: VolatileSlice) -> Delivery {
        self.take_fragment(peer.0, lane, fragment).err().unwrap_or(Delivery::Taken)
    }

    fn is_waiting(&self, peer: link::Peer) -> bool {
        self.peers.slab.at(peer.0).is_some_and(|state| {
            let is_watched = || self.endpoints.slab[state.endpoint.0.index()].reports_losses;
            (state.status.contains(Status::OPEN) && (state.directed > 0 || is_watched()))
                || state.status.contains(Status::SOUGHT)
                || self.crowd.suspects(state)
                || state.connection.is_live()
                || state.talk.get().is_some_and(|talk| !self.talks.slab[talk].is_idle())
        })
    }

    fn callee(&self, peer: link::Peer) -> Callee {
        self.peers.callee(peer.0)
    }

    fn opened(&mut self, peer: link::Peer, life: Life) {
        if self.peers.slab.at(peer.0).is_some() {
            self.meet(peer.0, life);
        }
    }

    fn failed(&mut self, peer: link::Peer, why: link::Failure) {
        if self.peers.slab.at(peer.0).is_some() {
            self.lose(peer.0, why);
        }
    }
}

impl Directory for Engine<'_> {
    fn find(&self, route: &Route) -> Option<link::Peer> {
        self.peers.by_route(route).map(link::Peer)
    }

    fn admit(&mut self, route: &Route) -> Option<link::Peer> {
        let peer = self.admit_stranger(route)?;
        let path = self.peers.slab[peer].path.get_or_insert(Path::Network);
        (*path == Path::Network).then_some(link::Peer(peer))
    }
}
