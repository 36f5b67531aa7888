use std::path::{Path, PathBuf};

use barewire_drivers::virtio::{Areas, Limits, Transport};
use barewire_drivers::{Fault, Link, SetupError};
use barewire_firmware_if::virtio::Features;
use barewire_hal_core::{Clock, Interrupt};
use barewire_hal_linux::MonotonicClock;
use barewire_queues::Doorbell;

use super::connection::{Connection, Memory, STARTING};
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

/// A virtio transport that outlives its connections.
pub(super) struct VhostUser<'m> {
    path: PathBuf,
    connection: Option<Connection>,
    memory: Memory,
    signals: &'m Signals,
    features: Features,
    /// Every ring, with its index, in order.
    rings: Vec<(usize, Areas)>,
    /// The rings that the present back end has been given.
    started: Vec<usize>,
    restarts: u32,
    /// A back end was given rings and did not answer, so nothing can be known of them.
    is_hung: bool,
}

impl<'m> VhostUser<'m> {
    pub fn new(path: &Path, connection: Connection, memory: Memory, signals: &'m Signals) -> Self {
        Self {
            // The program may change directory before the back end restarts. A socket's path is
            // short, so one that would grow too long stays as it is.
            path: std::path::absolute(path)
                .ok()
                .filter(|it| it.as_os_str().len() < 108)
                .unwrap_or(path.into()),
            connection: Some(connection),
            memory,
            signals,
            features: Features::empty(),
            rings: Vec::new(),
            started: Vec::new(),
            restarts: 0,
            is_hung: false,
        }
    }

    fn connection(&mut self) -> Result<&mut Connection, Fault> {
        self.connection.as_mut().ok_or(Fault::Gone)
    }

    fn start_rings(&mut self, indices: std::ops::Range<usize>) -> Result<(), SetupError> {
        self.started.extend(indices.clone());
        let connection = self.connection.as_mut().ok_or(Fault::Gone)?;
        let outcome = connection.start(&self.rings[indices], self.signals);
        self.is_hung |= outcome == Err(SetupError::Timeout(STARTING));
        outcome
    }

    /// Tries the socket once. Each queue gives the new back end its rings when it next stalls.
    fn reconnect(&mut self) -> Result<(), Fault> {
        let Ok(mut connection) = Connection::open(&self.path) else { return Ok(()) };
        let Ok(offered) = connection.greet() else { return Ok(()) };
        if !offered.contains(self.features) {
            return Err(Fault::NeedsReset);
        }
        if connection.agree(self.features, self.memory).is_ok() {
            self.connection = Some(connection);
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
        // The link is up while there is a connection.
        Ok(self.connection()?.greet()? & RING_FEATURES | Features::STATUS)
    }

    fn accept(&mut self, features: Features) -> Result<Limits, SetupError> {
        let (features, memory) = (features & RING_FEATURES, self.memory);
        self.features = features;
        Ok(Limits { pairs: Some(self.connection()?.agree(features, memory)?), ..Limits::default() })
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
        self.start_rings(0..self.rings.len())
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
        if self.start_rings(first..first + 2).is_err() {
            self.connection = None;
            self.started.clear();
        }
    }

    fn stop(&mut self) -> bool {
        self.connection.take().is_none_or(|it| it.stop(&self.started)) && !self.is_hung
    }
}
