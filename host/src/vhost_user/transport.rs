use std::path::{Path, PathBuf};

use barewire_drivers::virtio::{Areas, Limits, Transport};
use barewire_firmware_if::virtio::Features;
use barewire_hal_core::{Clock, Interrupt};
use barewire_hal_linux::MonotonicClock;
use barewire_port::{Config, Fault, Link, SetupError};
use barewire_queues::Doorbell;

use super::connection::{Connection, Memory, STARTING};
use super::listener::Listener;
use super::signals::Signals;

/// What a back end itself implements. It may offer more, which is a hypervisor's to provide.
const RING_FEATURES: Features = Features::VERSION_1
    .union(Features::RING_PACKED)
    .union(Features::IN_ORDER)
    .union(Features::EVENT_IDX)
    .union(Features::MRG_RXBUF)
    .union(Features::CSUM)
    .union(Features::GUEST_CSUM)
    .union(Features::MQ);
const LARGEST_RING: u16 = 1 << 15;
/// How many dead connections one look at the listener discards.
const MAX_ACCEPTS: usize = 16;

/// Where connections come from.
pub(super) enum Rendezvous {
    /// The back end listens at this path.
    Client(PathBuf),
    /// The port listens.
    Server(Listener),
}

impl Rendezvous {
    pub fn client_of(path: &Path) -> Self {
        // The program may change directory before the back end restarts. A socket's path is short, so
        // one that would grow too long stays as it is.
        let absolute = std::path::absolute(path).ok().filter(|it| it.as_os_str().len() < 108);
        Self::Client(absolute.unwrap_or(path.into()))
    }

    /// A new connection, if a back end is there now.
    pub fn connection(&self) -> Option<Connection> {
        match self {
            Self::Client(path) => Connection::open(path).ok(),
            // A back end may have connected and died while another had the port.
            Self::Server(listener) => (0..MAX_ACCEPTS)
                .map_while(|_| listener.accept().and_then(Connection::new).ok())
                .find(|connection| !connection.is_closed()),
        }
    }
}

/// A virtio transport that outlives its connections.
pub(super) struct VhostUser<'m> {
    rendezvous: Rendezvous,
    connection: Option<Connection>,
    memory: Memory,
    signals: &'m Signals,
    /// What is taken as offered if there is no back end to ask.
    assumed: Features,
    features: Features,
    /// Every ring, with its index, in order.
    rings: Vec<(usize, Areas)>,
    /// The rings that the present back end has been given.
    started: Vec<usize>,
    /// No back end has had the rings, so the first can take them with the frames that wait there.
    is_untouched: bool,
    restarts: u32,
    /// A back end was given rings and did not answer, so nothing can be known of them.
    is_hung: bool,
}

impl<'m> VhostUser<'m> {
    pub fn new(
        rendezvous: Rendezvous,
        connection: Option<Connection>,
        memory: Memory,
        signals: &'m Signals,
        config: &Config,
    ) -> Self {
        // The driver takes these two unasked, and not every back end has them.
        let mut assumed = RING_FEATURES - Features::IN_ORDER;
        assumed.set(Features::RING_PACKED, config.packed == Some(true));
        Self {
            rendezvous,
            connection,
            assumed,
            memory,
            signals,
            features: Features::empty(),
            rings: Vec::new(),
            started: Vec::new(),
            is_untouched: true,
            restarts: 0,
            is_hung: false,
        }
    }

    fn start_rings(&mut self, indices: std::ops::Range<usize>) -> Result<(), SetupError> {
        self.is_untouched = false;
        self.started.extend(indices.clone());
        let connection = self.connection.as_mut().ok_or(Fault::Gone)?;
        let outcome = connection.start(&self.rings[indices], self.signals);
        self.is_hung |= outcome == Err(SetupError::Timeout(STARTING));
        outcome
    }

    /// Starts rings, and gives up on a back end that does not take them.
    fn offer_rings(&mut self, indices: std::ops::Range<usize>) {
        if self.start_rings(indices).is_err() {
            self.connection = None;
            self.started.clear();
        }
    }

    /// Tries the socket once. The first back end gets the rings as they are. To a later one, each
    /// queue gives its rings afresh when it next stalls.
    fn reconnect(&mut self) -> Result<(), Fault> {
        let Some(mut connection) = self.rendezvous.connection() else { return Ok(()) };
        let Ok(offered) = connection.greet() else { return Ok(()) };
        if !offered.contains(self.features) {
            let missing = self.features - offered;
            log::warn!("the vhost-user back end lacks features that the port uses: {missing:?}");
            return Err(Fault::NeedsReset);
        }
        let Ok(pairs) = connection.agree(self.features, self.memory) else { return Ok(()) };
        if 2 * usize::from(pairs) < self.rings.len() {
            log::warn!("the vhost-user back end has {pairs} queues, fewer than the port");
            return Err(Fault::NeedsReset);
        }
        self.connection = Some(connection);
        if self.is_untouched {
            self.offer_rings(0..self.rings.len());
        } else {
            self.restarts += 1;
        }
        Ok(())
    }
}

impl<'m> Transport<'m> for VhostUser<'m> {
    // A polling back end never moves its event index, which is then passed once a lap of the
    // counter, at the cost of a system call. The flag that it sets instead is never wrong.
    const UNWISE: Features = Features::EVENT_IDX;

    fn clock(&self) -> &'m dyn Clock {
        &MonotonicClock
    }

    fn offered(&mut self) -> Result<Features, SetupError> {
        let offered = self.connection.as_mut().map_or(Ok(self.assumed), Connection::greet)?;
        // The link is up while there is a connection.
        Ok(offered & RING_FEATURES | Features::STATUS)
    }

    fn accept(&mut self, features: Features) -> Result<Limits, SetupError> {
        let (features, memory) = (features & RING_FEATURES, self.memory);
        self.features = features;
        let connection = self.connection.as_mut();
        let pairs = connection.map_or(Ok(u16::MAX), |it| it.agree(features, memory))?;
        Ok(Limits { pairs: Some(pairs), ..Limits::default() })
    }

    fn largest_ring(&mut self, _virtqueue: u16) -> u16 {
        LARGEST_RING
    }

    fn use_pairs(&mut self, _pairs: u16) {}

    fn interrupt(&self, pair: u16) -> Option<&'m dyn Interrupt> {
        Some(self.signals.calls.get(2 * usize::from(pair))?)
    }

    fn add_ring(&mut self, virtqueue: u16, areas: &Areas) -> Result<Doorbell<'m, u16>, SetupError> {
        self.rings.push((virtqueue.into(), *areas));
        Ok(Doorbell::trapped(self.signals))
    }

    fn start(&mut self) -> Result<(), SetupError> {
        if self.connection.is_some() { self.start_rings(0..self.rings.len()) } else { Ok(()) }
    }

    fn check(&mut self) -> Result<Link, Fault> {
        if self.is_hung {
            return Err(Fault::NeedsReset);
        }
        // The check that sees the hang-up reports it, even if a new back end is listening already.
        if self.connection.take_if(|connection| connection.is_closed()).is_some() {
            self.started.clear();
        } else if self.connection.is_none() {
            self.reconnect()?;
        }
        Ok(Link::new(self.connection.is_some(), None))
    }

    fn restarts(&self) -> u32 {
        self.restarts
    }

    fn resume(&mut self, pair: u16) {
        let first = 2 * usize::from(pair);
        self.offer_rings(first..first + 2);
    }

    fn stop(&mut self) -> bool {
        self.connection.take().is_none_or(|it| it.stop(&self.started)) && !self.is_hung
    }
}
