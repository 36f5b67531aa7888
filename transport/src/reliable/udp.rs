//! The reliable protocol together with its network.

use core::time::Duration;

use barewire_hal_core::Instant;
use barewire_net::datagram::Network;

use super::Reliable;
use crate::link::{Engine, Link, PeerId, PeerStatistics};

/// A [`Link`] over UDP. Its owner polls and flushes the network, which carries plain datagrams too.
pub struct UdpLink<'m, N> {
    /// What carries the packets.
    pub network: N,
    /// The connections.
    pub reliable: Reliable<'m>,
}

impl<N: Network> Link for UdpLink<'_, N> {
    #[inline]
    fn wake(&mut self, peer: PeerId) {
        self.reliable.wake(peer);
    }

    #[inline]
    fn send_now(&mut self, peer: PeerId, engine: &mut impl Engine) {
        self.reliable.send_now(peer, self.network.now(), &mut self.network, engine);
    }

    fn detach(&mut self, peer: PeerId, has_unsent: bool) {
        self.reliable.detach(peer, has_unsent, &mut self.network);
    }

    fn peer_statistics(&self, peer: PeerId) -> PeerStatistics {
        self.reliable.peer_statistics(peer)
    }

    fn arm(&mut self, now: Instant, _: &impl Engine) -> Option<Duration> {
        self.reliable.deadline().map(|deadline| deadline - now)
    }
}
