use barewire_dma::{Exhausted, Lease};
use barewire_hal_core::Iova;
use barewire_queues::Cursor;

use super::Areas;
use crate::Fault;

/// Each side's part of a ring starts on its own pair of cache lines, which the CPU fetches together.
pub(super) const APART: usize = 128;

/// A buffer for the device.
#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    pub address: Iova,
    pub len: u32,
    pub id: u16,
    pub flags: u16,
}

/// What the device says of a buffer that it has finished with. None of it is to be trusted.
#[derive(Clone, Copy)]
pub(super) struct Used {
    pub id: u32,
    pub len: u32,
}

/// A layout of a virtqueue in memory. It keeps no state: positions are those of a [`Cursor`].
pub(super) trait Format<'m>: Sized + Send + 'm {
    /// An empty ring, with interrupts off.
    fn new(lease: &Lease<'m>, size: u16, event_index: bool) -> Result<Self, Exhausted>;

    fn areas(&self) -> Areas;

    /// Makes the ring as new.
    fn clear(&self);

    /// Writes a descriptor that follows one not yet published, so the device cannot reach it.
    fn stage(&self, position: usize, descriptor: Descriptor);

    /// Writes the descriptor at `position`, and shows the device everything from there to `end`.
    fn publish(&self, position: usize, descriptor: Descriptor, end: usize);

    /// Whether the device wants a doorbell for the descriptors from `first` to `end`.
    fn wants_doorbell(&self, first: usize, end: usize) -> bool;

    /// At most how many buffers are finished. Ask before [`used`](Self::used).
    fn finished(&self, cursor: &Cursor) -> Result<usize, Fault>;

    /// The entry at `position`, within what [`finished`](Self::finished) said, if it is finished.
    fn used(&self, position: usize) -> Option<Used>;

    /// Asks for an interrupt when the buffer at `position` is finished.
    fn arm(&self, position: usize);

    /// Asks for no interrupts.
    fn disarm(&self, position: usize);

    /// Offers command number `serial` of a control queue, as a chain of a request and an answer.
    fn publish_command(&self, serial: usize, chain: [Descriptor; 2]);

    /// Whether that command is finished.
    fn command_finished(&self, serial: usize) -> bool;
}
