use barewire_firmware_if::virtio::Features;
use barewire_hal_core::{Clock, Interrupt, Iova};
use barewire_port::{Fault, Link, SetupError};
use barewire_queues::Doorbell;
use barewire_wire::ethernet::MacAddress;

/// Where the three parts of a virtqueue are (2.6).
#[derive(Clone, Copy, Debug, Default)]
pub struct Areas {
    /// How many descriptors there are.
    pub size: u16,
    /// The descriptors.
    pub descriptors: Iova,
    /// What only the driver writes.
    pub driver: Iova,
    /// What only the device writes.
    pub device: Iova,
}

/// What a device says of itself. `None` is what it does not say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Its address.
    pub mac: Option<MacAddress>,
    /// Its largest MTU.
    pub mtu: Option<u16>,
    /// How many queue pairs it has.
    pub pairs: Option<u16>,
    /// For RSS: the longest key.
    pub rss_key_len: u8,
    /// For RSS: the longest table.
    pub rss_table_len: u16,
    /// For RSS: what it can hash.
    pub hash_types: u32,
}

/// The way to a virtio device: everything but the rings. Methods come in the order of set-up (3.1.1).
pub trait Transport<'m>: Send + 'm {
    /// Features that work here, but are taken only when asked for by name.
    const UNWISE: Features = Features::empty();

    /// The platform's clock.
    fn clock(&self) -> &'m dyn Clock;

    /// Resets the device, and reads what it offers.
    fn offered(&mut self) -> Result<Features, SetupError>;

    /// Settles the features, and reads the device's limits.
    fn accept(&mut self, features: Features) -> Result<Limits, SetupError>;

    /// The most descriptors that a virtqueue may have.
    fn largest_ring(&mut self, virtqueue: u16) -> u16;

    /// Prepares for this many queue pairs.
    fn use_pairs(&mut self, pairs: u16);

    /// What the receive ring of a queue pair can raise, if anything.
    fn interrupt(&self, pair: u16) -> Option<&'m dyn Interrupt>;

    /// Gives the device an empty virtqueue. Its doorbell takes the virtqueue's index.
    fn add_ring(&mut self, virtqueue: u16, areas: &Areas) -> Result<Doorbell<'m, u16>, SetupError>;

    /// Lets the device run.
    fn start(&mut self) -> Result<(), SetupError>;

    /// See [`Device::check`](barewire_port::Device::check).
    fn check(&mut self) -> Result<Link, Fault>;

    /// See [`Device::restarts`](barewire_port::Device::restarts).
    fn restarts(&self) -> u32 {
        0
    }

    /// Gives a restarted device the rings of a queue pair again.
    fn resume(&mut self, _pair: u16) {}

    /// See [`Device::stop`](barewire_port::Device::stop).
    fn stop(&mut self) -> bool;
}
