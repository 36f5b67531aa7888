//! A simulated network: hosts round one switch, on a virtual clock.
//!
//! Each [`Host`] is a [`Network`](barewire_net::datagram::Network), so production code runs
//! on it unchanged. Nothing moves but in [`Net::advance_to`], and the seed decides all chances.

mod conditions;
mod host;
mod rival;
mod world;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use barewire_hal_core::{Clock, Instant};
use barewire_net::datagram::IcmpError;

pub use self::conditions::{Faults, Links};
pub use self::host::Host;
use self::world::World;

/// A datagram on its way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// Its sender.
    pub from: SocketAddr,
    /// Its receiver.
    pub to: SocketAddr,
    /// Its bytes.
    pub payload: Vec<u8>,
}

/// What the network has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Packets that hosts sent.
    pub sent: u64,
    /// Packets lost to a fault, a partition or the filter.
    pub lost: u64,
    /// Packets that a firewall sent back.
    pub rejected: u64,
    /// Packets that did not fit in the switch.
    pub overflowed: u64,
    /// Packets that the switch marked.
    pub marked: u64,
}

/// The network. Clones are handles to the same one.
#[derive(Clone)]
pub struct Net(Arc<Mutex<World>>);

impl Net {
    /// A network with no hosts and no faults, at time zero.
    pub fn new(seed: u64, links: Links) -> Self {
        Self(Arc::new(Mutex::new(World::new(seed, links))))
    }

    fn world(&self) -> MutexGuard<'_, World> {
        // A test that has failed still drops its hosts.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a process on the machine `ip`. Dropping it kills it, and then another can start there.
    pub fn host(&self, ip: impl Into<IpAddr>, mtu: u16) -> Host {
        Host::new(self.clone(), ip.into(), mtu)
    }

    /// Sets what happens to packets from now on. `Faults::default()` is none.
    pub fn set_faults(&self, faults: Faults) {
        self.world().faults = faults;
    }

    /// Cuts two machines off from each other, or joins them again.
    pub fn set_partition(&self, a: IpAddr, b: IpAddr, is_cut: bool) {
        let (cuts, pair) = (&mut self.world().cuts, (a.min(b), a.max(b)));
        if is_cut {
            cuts.insert(pair)
        } else {
            cuts.remove(&pair)
        };
    }

    /// Has a firewall between two machines answer each packet with `why`, for `span`.
    pub fn reject(&self, a: IpAddr, b: IpAddr, why: IcmpError, span: std::time::Duration) {
        let until = self.now() + span;
        self.world().rejections.insert((a.min(b), a.max(b)), (why, until));
    }

    /// Starts a TCP flow that competes for the switch's way to `ip`, from as far away as any host.
    pub fn start_rival(&self, ip: IpAddr) {
        self.world().start_rival(ip);
    }

    /// The bytes of Ethernet payload that this flow has delivered.
    pub fn rival_bytes(&self) -> u64 {
        self.world().rival_bytes()
    }

    /// How long a packet for `ip` would now wait in the switch.
    pub fn queue_to(&self, ip: IpAddr) -> std::time::Duration {
        self.world().queue_to(ip)
    }

    /// Ends all faults and partitions.
    pub fn heal(&self) {
        let mut world = self.world();
        world.faults = Faults::default();
        world.cuts.clear();
        world.rejections.clear();
    }

    /// Shows `filter` each packet as it is sent, to record or change. It says whether to keep it.
    pub fn set_filter(&self, filter: impl FnMut(&mut Packet) -> bool + Send + 'static) {
        self.world().filter = Box::new(filter);
    }

    /// Has `packet` arrive now, past all faults.
    pub fn inject(&self, packet: Packet) {
        self.world().inject(packet);
    }

    /// When a packet next moves, if any is on its way.
    pub fn next_event(&self) -> Option<Instant> {
        self.world().next_event()
    }

    /// Lets time pass.
    pub fn advance_to(&self, time: Instant) {
        self.world().advance_to(time);
    }

    /// Whether anything waits for the process on `ip` to receive it.
    pub fn has_arrivals(&self, ip: IpAddr) -> bool {
        self.world().machines.get(&ip).is_some_and(|machine| !machine.arrivals.is_empty())
    }

    /// Whether `from` has yet to see an error about a packet that it sent `to`.
    pub fn has_unread_bounce(&self, from: IpAddr, to: IpAddr) -> bool {
        self.world().unread_bounces().any(|it| (it.from.ip(), it.to.ip()) == (from, to))
    }

    /// What has happened so far.
    pub fn tally(&self) -> Tally {
        self.world().tally
    }
}

impl Clock for Net {
    fn now(&self) -> Instant {
        self.world().now
    }

    fn pause(&self, span: std::time::Duration) {
        self.advance_to(self.now() + span);
    }
}
