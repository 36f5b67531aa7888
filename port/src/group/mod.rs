//! What the queues of one port share, so that a host on each gets its own frames wherever the NIC
//! puts them. A port with one queue has none of this.
//!
//! A queue joins as a [`Member`]. Each frame that it takes from a receive ring, it keeps or hands to
//! the inbox of the member that the [`Directory`] names. It also takes frames from the rings of queues
//! that nobody is polling, so that a member which stalls or leaves holds up no other.

mod directory;
mod flows;
mod member;
mod notices;
mod ring;

use barewire_dma::{Cache, Exhausted, Lease};
use barewire_queues::Slot;

pub use self::directory::Directory;
pub use self::flows::{Claim, Flow};
pub use self::member::{Member, Steer};
pub use self::notices::Notices;
pub(super) use self::ring::SharedRing;
use crate::{PortInfo, QueuePair};

/// The bytes of private memory that a port with several queues takes, beyond what its driver does:
/// for each ring entry, each queue, and the port.
pub const GROUP_BYTES: [usize; 3] = [
    size_of::<Slot<barewire_dma::Frame<'static>>>(),
    Directory::BYTES_A_QUEUE + size_of::<SharedRing<'static>>() + 512,
    size_of::<Group<'static>>() + 1024,
];

pub(super) struct Group<'m> {
    /// By queue.
    pub rings: heapless::Vec<&'m SharedRing<'m>, { crate::MAX_QUEUES }>,
    directory: Directory<'m>,
}

impl<'m> Group<'m> {
    /// Takes the receive ring of each of `queues`, and leaves a proxy for it in its place.
    pub fn new(
        lease: &Lease<'m>,
        info: &PortInfo,
        queues: &mut [QueuePair<'m>],
    ) -> Result<&'m Self, Exhausted> {
        // The inbox of a stalled member must not take the frames that the others' rings need.
        let ring = usize::from(info.ring).next_power_of_two().max(8);
        let is_roomy = lease.pool().capacity() >= queues.len() * (3 * ring + Cache::CAPACITY);
        let inbox = if is_roomy { ring } else { ring / 4 };
        let mut rings = heapless::Vec::new();
        for pair in queues.iter_mut() {
            // A driver has no more queues than fit.
            _ = rings.push(SharedRing::take_over(lease, &mut pair.rx, inbox)?);
        }
        Ok(lease.place(Self { rings, directory: Directory::new(lease, queues.len())? })?)
    }
}
