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
//! | [`holding`]: when the peer's store is full | [`remote`]: writes, reads and atomics |
//! | [`direct`]: on a mapped window, nothing goes | |

mod arrival;
mod connection;
mod conversation;
mod deliver;
mod direct;
mod holding;
mod message;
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

use barewire_transport::datagram::Route;
use barewire_transport::link::{self, Delivery, Lane, Pulled, Room, Seq, Ticket, View};
use barewire_transport::reliable::Directory;

pub use self::arrival::Arrival;
pub use self::connection::{Connection, ConnectionEvent, ConnectionEventKind, Events};
pub use self::conversation::Conversations;
pub use self::outbound::Outbounds;
pub use self::peek::{Claim, Probes};
pub use self::start::{Admitted, Urgency};
pub use self::strangers::Crowd;
use crate::Path;
use crate::engine::Engine;

impl link::Engine for Engine<'_> {
    #[inline]
    fn has_more(&self, peer: link::Peer, lane: Lane) -> bool {
        self.talk_with(peer.0).is_some_and(|talk| self.has_fragment(talk, lane))
    }

    #[inline]
    fn pull(&mut self, peer: link::Peer, lane: Lane, seq: Seq, room: Room) -> Option<Pulled> {
        self.write_fragment(self.talk_with(peer.0)?, lane, seq, room)
    }

    fn pull_again(&mut self, _: link::Peer, lane: Lane, ticket: Ticket, room: Room) {
        self.rewrite_fragment(lane, ticket, room);
    }

    #[inline]
    fn acknowledged(&mut self, peer: link::Peer, lane: Lane, end: Seq) {
        if let Some(talk) = self.talk_with(peer.0) {
            self.retire(talk, lane, end);
        }
    }

    #[inline]
    fn deliver(&mut self, peer: link::Peer, lane: Lane, fragment: View) -> Delivery {
        self.take_fragment(peer.0, lane, fragment).err().unwrap_or(Delivery::Taken)
    }

    fn is_waiting(&self, peer: link::Peer) -> bool {
        self.peers.slab.at(peer.0).is_some_and(|state| {
            let is_expected = state.directed > 0 || self.crowd.suspects(state);
            (is_expected && state.is_known)
                || state.connection.is_live()
                || state.talk.get().is_some_and(|talk| !self.talks.slab[talk].is_idle())
        })
    }

    fn failed(&mut self, peer: link::Peer, why: link::Failure) {
        if self.peers.slab.at(peer.0).is_some() {
            self.lose(peer.0, why.into());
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
