//! Choosing a link for each peer.
//!
//! A peer has no path until there is something to say to it. Then shared memory is tried, and the
//! network is what is left. A peer that comes to us chooses for both. The choice lasts until the peer
//! is lost, so its messages never overtake each other, and only one link ever has it.

use barewire_net::datagram::{Network, Route};
use barewire_transport::admission::Life;
use barewire_transport::link::{self, Engine as _, Lane};
use barewire_transport::shm::{Connector, News};

use super::Worker;
use crate::protocol::Connection;
use crate::{Failure, Path, Peer};

impl<N: Network, S: Connector> Worker<'_, N, S> {
    #[inline(always)]
    pub(super) fn path(&self, peer: u32) -> Option<Path> {
        match self.engine.peers.slab.at(peer) {
            Some(state) if self.local.is_on() => state.path,
            _ => Some(Path::Network),
        }
    }

    /// Has the link of `peer` look at it in the next poll.
    #[inline(never)]
    pub(super) fn wake(&mut self, peer: u32) {
        match self.path(peer).or_else(|| self.choose(peer)) {
            Some(Path::SharedMemory) => self.local.wake(link::Peer(peer)),
            Some(Path::Network) => {
                self.stir();
                self.link.wake(link::Peer(peer));
            }
            None => {}
        }
    }

    /// Looks for the path to a peer that has none, and gives it if it is found at once.
    #[cold]
    pub(super) fn choose(&mut self, peer: u32) -> Option<Path> {
        Lane::BOTH.into_iter().find(|&lane| self.engine.has_more(link::Peer(peer), lane))?;
        self.call(peer)
    }

    /// Looks for the path to `peer` now, though there may be nothing to say to it.
    pub fn reach(&mut self, peer: Peer) -> Result<(), Failure> {
        self.health()?;
        if self.engine.peers.get(peer)?.connection == Connection::Datagram {
            return Err(Failure::Unsupported);
        }
        self.path(peer.index()).or_else(|| self.call(peer.index()));
        Ok(())
    }

    /// Calls a peer that has been lost, to see whether it has come back.
    pub(super) fn seek(&mut self, peer: u32) {
        self.path(peer).or_else(|| self.call(peer));
        self.wake(peer);
    }

    /// Whether that is still under way.
    pub fn is_calling(&self, peer: Peer) -> bool {
        self.local.is_calling(link::Peer(peer.index()))
    }

    fn call(&mut self, peer: u32) -> Option<Path> {
        let (it, route) = (link::Peer(peer), self.engine.peers.slab[peer].route);
        self.link.detach(it, false, &mut self.net);
        self.pace.hasten();
        match self.local.call(it, route, &self.engine) {
            Ok(Some(life)) => self.open_locally(peer, life),
            Ok(None) => {}
            Err(why) => self.fall_back(peer, why),
        }
        self.path(peer)
    }

    fn open_locally(&mut self, peer: u32, life: Life) {
        self.engine.peers.slab[peer].path = Some(Path::SharedMemory);
        self.engine.opened(link::Peer(peer), life);
    }

    fn fall_back(&mut self, peer: u32, why: link::Failure) {
        // A process that is silent on one link would be so on the other.
        if self.has_network && why != link::Failure::Silent {
            let state = &mut self.engine.peers.slab[peer];
            state.path = Some(Path::Network);
            self.link.attach(link::Peer(peer), state.route);
        } else {
            self.engine.lose(peer, why);
        }
    }

    /// Acts on what a look at the connector has found.
    pub(super) fn take_news(&mut self) -> usize {
        let mut count = 0;
        while let Some(news) =
            self.local.next_news(&mut self.engine).or_else(|| self.local.call_again(&self.engine))
        {
            count += 1;
            match news {
                News::Call(route, life) => self.answer(&route, life),
                // It has come by the network meanwhile.
                News::Opened(peer, _) | News::Unreached(peer, _) if self.path(peer.0).is_some() => {
                    self.local.detach(peer, false);
                }
                News::Opened(peer, life) => self.open_locally(peer.0, life),
                News::Unreached(peer, why) => {
                    self.fall_back(peer.0, why);
                    self.wake(peer.0);
                }
            }
        }
        count
    }

    fn answer(&mut self, route: &Route, life: Life) {
        let peer = self.engine.admit_stranger(route);
        let Some(peer) = peer.filter(|&it| self.path(it) != Some(Path::Network)) else {
            return self.local.refuse(link::Failure::NotAdmitted);
        };
        if self.local.accept(link::Peer(peer), route, &mut self.engine) {
            self.link.detach(link::Peer(peer), false, &mut self.net);
            self.open_locally(peer, life);
        }
    }
}
