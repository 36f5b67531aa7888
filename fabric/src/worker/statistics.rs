//! Gathering a worker's figures from its parts.

use barewire_transport::link;
use barewire_transport::shm::Connector;

use super::Worker;
use crate::engine::Engine;
use crate::reports::Slot;
use crate::{Failure, Path, Peer, PeerStatistics, Statistics};

impl<N, S: Connector> Worker<'_, N, S> {
    /// The figures of all its peers together.
    pub fn statistics(&self) -> Statistics {
        let (Engine { reports, store, peers, statistics, .. }, link) =
            (&self.engine, self.link.statistics());
        Statistics {
            packets_sent: link.packets_sent,
            packets_received: link.packets_received,
            retransmits: link.retransmits,
            probes: link.probes,
            congestion_marks: link.congestion_marks,
            connections: link.connections,
            connections_failed: link.failures,
            local_arrivals: self.local.arrivals(),
            wake_ups: self.local.wake_ups(),
            peers: peers.slab.len(),
            local_peers: self.local.channels(),
            sends: reports.in_use(Slot::Send),
            receives: reports.in_use(Slot::Receive),
            replies: reports.in_use(Slot::Reply) + reports.in_use(Slot::Notice),
            stored_messages: store.slab.len(),
            stored_bytes: store.bytes_in_use(),
            packets_in_flight: link.in_flight,
            packets_held: link.held,
            ..*statistics
        }
    }

    /// The figures of one peer.
    pub fn peer_statistics(&self, peer: Peer) -> Result<PeerStatistics, Failure> {
        let path = self.engine.peers.entry(peer)?.path;
        if !self.engine.peers.is_current(peer) {
            return Ok(PeerStatistics::default());
        }
        if let Some((packets_sent, packets_received)) =
            self.local.fragments(link::Peer(peer.index()))
        {
            let is_connected = true;
            return Ok(PeerStatistics {
                path,
                is_connected,
                packets_sent,
                packets_received,
                ..Default::default()
            });
        }
        let link = self.link.peer_statistics(link::Peer(peer.index()));
        Ok(PeerStatistics {
            path: path.or(link.is_connected.then_some(Path::Network)),
            is_connected: link.is_connected,
            packets_sent: link.packets_sent,
            packets_received: link.packets_received,
            retransmits: link.retransmits,
            round_trip: link.round_trip,
            window: link.window,
            longest_fragment: link.longest_fragment,
        })
    }
}
