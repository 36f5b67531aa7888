//! A ring of descriptors, in either direction.

use barewire_dma::{Cache, Lease, Shadow};
use barewire_firmware_if::intel::descriptor;
use barewire_firmware_if::intel::queue::{Block, TAIL};
use barewire_port::SetupError;
use barewire_queues::{Cursor, Doorbell};

use super::bar::Bar;

pub(super) struct Ring<'m> {
    pub descriptors: barewire_dma::Ring<'m, { descriptor::LEN }>,
    pub cursor: Cursor,
    /// The buffer behind each descriptor.
    pub shadow: Shadow<'m>,
    tail: Doorbell<'m, u32>,
}

impl<'m> Ring<'m> {
    /// An empty ring of `size` descriptors, whose registers are `block`.
    pub fn new(
        lease: &Lease<'m>,
        bar: &Bar<'m>,
        block: Block,
        size: u16,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            descriptors: lease.block(usize::from(size) * descriptor::LEN)?.ring(0, size.into()),
            // To the device, a full ring would look empty.
            cursor: Cursor::new(size - 1),
            shadow: Shadow::new(lease, size.into())?,
            tail: Doorbell::new(bar.registers, block.at(TAIL).offset())
                .ok_or(SetupError::Unusable("the device's BAR is too short for its registers"))?,
        })
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.descriptors.size()
    }

    #[inline(always)]
    pub fn write(&self, position: usize, address: u64, command: u64) {
        self.descriptors.write(position, descriptor::ADDRESS, address);
        self.descriptors.write(position, descriptor::COMMAND, command);
    }

    /// Hands the device the next `count` descriptors.
    #[inline(always)]
    pub fn post(&mut self, count: usize) {
        self.cursor.post(count);
        self.tail.ring((self.cursor.head() & (self.size() - 1)) as u32);
    }

    /// # Safety
    ///
    /// As for [`RxQueue::reset`](crate::RxQueue::reset).
    pub unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        // SAFETY: the caller's promise.
        unsafe { self.shadow.release_all(cache) };
        self.cursor.rewind();
    }
}
