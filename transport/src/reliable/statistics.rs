use super::{OVERHEAD, Reliable};
use crate::link::{PeerId, PeerStatistics};

/// What a link has done, for all its peers. Its network counts what was dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Packets of every kind.
    pub packets_sent: u64,
    /// Packets of every kind that belonged to a connection.
    pub packets_received: u64,
    /// Fragments that were sent again.
    pub retransmits: u64,
    /// Times that nothing came back in time, or that a quiet peer was checked on.
    pub probes: u64,
    /// Our packets that a switch marked as having met congestion.
    pub congestion_marks: u64,
    /// Connections opened, from either side.
    pub connections: u64,
    /// Connections, and attempts at one, that ended other than by a close.
    pub failures: u64,
    /// Packets that are not known to have arrived, now.
    pub in_flight: usize,
    /// Fragments that wait for their turn, now.
    pub held: usize,
}

impl Reliable<'_> {
    /// The totals.
    pub fn statistics(&self) -> Statistics {
        let cx = &self.cx;
        Statistics { in_flight: cx.sent.len(), held: cx.reorder.held(), ..cx.statistics }
    }

    /// The figures of an attached peer, or else zeros.
    pub fn peer_statistics(&self, peer: PeerId) -> PeerStatistics {
        self.attached(peer).map_or_else(PeerStatistics::default, |it| PeerStatistics {
            is_connected: it.is_established(),
            packets_sent: it.counts.sent,
            packets_received: it.counts.received,
            retransmits: it.counts.resent.into(),
            round_trip: it.rtt.smoothed.duration(),
            window: it.window.packets().into(),
            longest_fragment: usize::from(it.path_payload).saturating_sub(OVERHEAD),
        })
    }
}
