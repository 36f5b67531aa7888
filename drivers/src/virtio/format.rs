use barewire_dma::{Exhausted, Lease};
use barewire_hal_core::Iova;
use barewire_port::Fault;
use barewire_queues::Cursor;

use super::Areas;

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

/// What a control queue needs of a [`Format`]. Commands are rare, so one copy of their code serves both.
pub(super) trait Commands: Send {
    fn areas(&self) -> Areas;

    /// Offers command number `serial`, as a chain of its header, its data and its answer.
    fn publish_command(&self, serial: usize, chain: [Descriptor; 3]);

    /// Whether that command is finished.
    fn command_finished(&self, serial: usize) -> bool;
}

/// A layout of a virtqueue in memory. It keeps no state: positions are those of a [`Cursor`].
pub(super) trait Format<'m>: Commands + Sized + 'm {
    /// An empty ring, with interrupts off.
    fn new(lease: &Lease<'m>, size: u16, event_index: bool) -> Result<Self, Exhausted>;

    /// Makes the ring as new.
    fn clear(&self);

    /// Offers buffers from `position`, all in one lap, each with its slot for an id.
    fn offer_run(
        &self,
        position: usize,
        flags: u16,
        buffers: impl ExactSizeIterator<Item = (Iova, usize)>,
    );

    /// The same, with any ids.
    fn offer_each(&self, position: usize, descriptors: impl ExactSizeIterator<Item = Descriptor>);

    /// Whether the device wants a doorbell for the descriptors from `first` to `end`.
    fn wants_doorbell(&self, first: usize, end: usize) -> bool;

    /// At most how many buffers are finished.
    fn most_finished(&self, cursor: &Cursor) -> Result<usize, Fault>;

    /// The entry at `position`, which is within what [`most_finished`](Self::most_finished) said, if
    /// it is finished.
    fn used(&self, position: usize) -> Option<Used>;

    /// The same for up to `most` entries of one lap, each as one number: its id above its length. The
    /// id of one that is not finished is beyond any ring. The caller needs a barrier before it reads
    /// the buffers.
    fn entries(&self, position: usize, most: usize) -> impl ExactSizeIterator<Item = u64>;

    /// Asks for an interrupt when the buffer at `position` is finished.
    fn arm(&self, position: usize);

    /// Asks for no interrupts.
    fn disarm(&self, position: usize);
}
