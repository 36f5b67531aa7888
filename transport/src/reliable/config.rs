use core::time::Duration;

/// The most peers that a link has: their indices are 16 bits on the wire.
pub const MAX_PEERS: usize = u16::MAX as usize - 1;

/// The limits and settings of a [`Reliable`](super::Reliable).
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Peers' indices are below this, and below [`MAX_PEERS`].
    pub peers: usize,
    /// Sockets' indices are below this.
    pub sockets: usize,
    /// How many packets may be unacknowledged, to all peers together. Each may have two more.
    pub packets_in_flight: usize,
    /// The memory for fragments that arrive before their turn. Peers may have a third of it in
    /// flight to us.
    pub reorder_bytes: usize,
    /// How long a peer that we wait for may be silent. Only time in which we poll counts.
    pub silence_limit: Duration,
    /// This incarnation's secret, from which its tokens follow. It must differ from run to run, or
    /// an earlier run's packets may pass for this one's.
    pub seed: u128,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            peers: 1024,
            sockets: 16,
            packets_in_flight: 4096,
            reorder_bytes: 2 << 20,
            silence_limit: Duration::from_secs(300),
            seed: 0,
        }
    }
}
