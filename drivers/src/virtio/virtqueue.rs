//! A ring of single-descriptor buffers, in either format.

use barewire_dma::{Cache, Lease, Shadow};
use barewire_hal_core::{Iova, barrier};
use barewire_queues::{Cursor, Doorbell};

use super::Transport;
use super::format::{Descriptor, Format, Used};
use super::negotiate::Plan;
use crate::{Fault, SetupError};

pub(super) struct Virtqueue<'m, F> {
    pub format: F,
    pub cursor: Cursor,
    /// The buffer behind each id.
    pub shadow: Shadow<'m>,
    /// The id to use at each position. A device may finish buffers in any order, so the id that
    /// comes back at a position goes out there on the next lap.
    ids: &'m mut [u16],
    doorbell: Doorbell<'m, u16>,
    index: u16,
}

impl<'m, F: Format<'m>> Virtqueue<'m, F> {
    /// Makes an empty ring, and gives it to the device.
    pub fn new(
        transport: &mut impl Transport<'m>,
        lease: &Lease<'m>,
        plan: &Plan,
        index: u16,
    ) -> Result<Self, SetupError> {
        let format = F::new(lease, plan.ring, plan.event_index())?;
        Ok(Self {
            cursor: Cursor::new(plan.ring),
            shadow: Shadow::new(lease, plan.ring.into())?,
            ids: lease.table(plan.ring.into(), |id| id as u16)?,
            doorbell: transport.add_ring(index, &format.areas())?,
            format,
            index,
        })
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.ids.len()
    }

    #[inline(always)]
    fn id_at(&mut self, position: usize) -> &mut u16 {
        let mask = self.ids.len() - 1;
        // SAFETY: the format took the length as a power of two, so the masked index is below it.
        unsafe { self.ids.get_unchecked_mut(position & mask) }
    }

    /// Offers `items`, for which there must be room, and rings once if the device wants it.
    /// `record` puts an item in the shadow under its id, and gives its address and length.
    #[inline(always)]
    pub fn offer<T>(
        &mut self,
        mut items: impl ExactSizeIterator<Item = T> + DoubleEndedIterator,
        flags: u16,
        record: impl Fn(&mut Shadow<'m>, usize, T) -> (Iova, usize),
    ) {
        let (first, count) = (self.cursor.head(), items.len());
        let end = first.wrapping_add(count);
        let Some(head) = items.next() else { return };
        let describe = |this: &mut Self, position, item| {
            let id = *this.id_at(position);
            let (address, len) = record(&mut this.shadow, id.into(), item);
            Descriptor { address, len: len as u32, id, flags }
        };
        // Back to front, so that the cache line which an idle device polls is taken from it once.
        let mut position = end;
        for item in items.rev() {
            position = position.wrapping_sub(1);
            let descriptor = describe(self, position, item);
            self.format.stage(position, descriptor);
        }
        let descriptor = describe(self, first, head);
        self.format.publish(first, descriptor, end);
        self.cursor.post(count);
        // The device asks for doorbells and then looks at the ring; this is the mirror image.
        barrier::write_then_read();
        if self.format.wants_doorbell(first, end) {
            self.doorbell.ring(self.index);
        }
    }

    /// Checks that an id from the device could be one of ours.
    #[inline(always)]
    pub fn slot_of(&self, used: Used) -> Result<usize, Fault> {
        Some(used.id as usize).filter(|&id| id < self.size()).ok_or(Fault::BadId(used.id))
    }

    /// Moves past the oldest entry, whose buffer was in `slot`.
    #[inline(always)]
    pub fn retire(&mut self, slot: usize) {
        *self.id_at(self.cursor.tail()) = slot as u16;
        self.cursor.retire(1);
    }

    /// # Safety
    ///
    /// As for [`RxQueue::reset`](crate::RxQueue::reset).
    pub unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        // SAFETY: the caller's promise.
        unsafe { self.shadow.release_all(cache) };
        self.ids.iter_mut().enumerate().for_each(|(position, id)| *id = position as u16);
        self.cursor.rewind();
        self.format.clear();
    }
}
