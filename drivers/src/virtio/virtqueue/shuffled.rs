//! The runs of a ring whose ids and slots have parted. Each method has the rules of its namesake.

use core::ops::RangeInclusive;

use barewire_dma::{Burst, Cache};
use barewire_firmware_if::virtio::WRITE;
use barewire_firmware_if::virtio::net::HEADER_LEN;
use barewire_hal_core::{Iova, barrier};
use barewire_port::Fault;

use super::{Descriptor, Format, Virtqueue, frame_len, header_of};

#[inline(always)]
fn describe(id: u16, data: Iova, len: usize, flags: u16) -> Descriptor {
    Descriptor { address: header_of(data), len: len as u32, id, flags }
}

/// Gives the id of `entry`, and notes it for the next lap. The ring does not move past a wrong one, so
/// that is never offered.
#[inline(always)]
fn note_id(entry: u64, next_lap: &mut u16) -> usize {
    let id = (entry >> 32) as usize;
    *next_lap = id as u16;
    id
}

impl<'m, F: Format<'m>> Virtqueue<'m, F> {
    /// # Safety
    ///
    /// As for [`lend`](Self::lend).
    #[inline(never)]
    pub(super) unsafe fn lend_shuffled(
        &mut self,
        mut count: usize,
        len: usize,
        cache: &mut Cache<'m>,
    ) {
        while count > 0 {
            let (head, slot) = (self.cursor.head(), self.slot(self.cursor.head()));
            let (ids, shadow) = (&self.ids[slot..], &mut self.shadow);
            let descriptors =
                ids.iter().zip(cache.take(count.min(ids.len()))).map(|(&id, buffer)| {
                    // SAFETY: the caller's promise.
                    describe(id, unsafe { shadow.lend(id.into(), buffer) }, len, WRITE)
                });
            let lent = descriptors.len();
            self.format.offer_each(head, descriptors);
            self.cursor.post(lent);
            count = if lent == 0 { 0 } else { count - lent };
        }
    }

    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[inline(never)]
    pub(super) unsafe fn post_shuffled(&mut self, burst: &mut Burst<'m>) {
        while !burst.is_empty() && self.cursor.room() > 0 {
            let (head, ids) = (self.cursor.head(), &self.ids[self.slot(self.cursor.head())..]);
            let ids = &ids[..ids.len().min(self.cursor.room()).min(burst.len())];
            // SAFETY: the caller's promise.
            unsafe {
                self.shadow.post_each(ids, burst, |frames| {
                    let spans = ids.iter().zip(frames.spans());
                    let descriptors =
                        spans.map(|(&id, (data, len))| describe(id, data, HEADER_LEN + len, 0));
                    self.format.offer_each(head, descriptors);
                });
            }
            self.cursor.post(ids.len());
        }
    }

    /// # Safety
    ///
    /// As for [`take_run`](Self::take_run).
    #[inline(never)]
    pub(super) unsafe fn take_shuffled(
        &mut self,
        burst: &mut Burst<'m>,
        good: RangeInclusive<usize>,
    ) -> Result<usize, Fault> {
        let (tail, most) = (self.cursor.tail(), self.format.most_finished(&self.cursor)?);
        let slot = self.slot(tail);
        let entries = self.format.entries(tail, most).zip(&mut self.ids[slot..]);
        let finished = |(entry, next_lap)| {
            Some((note_id(entry, next_lap), frame_len(entry & u64::from(u32::MAX), &good)?))
        };
        // SAFETY: only a finished entry has an id in the ring, and the caller says that good lengths fit.
        let taken = unsafe { self.shadow.take_each(burst, entries, finished) };
        barrier::after_status();
        self.cursor.retire(taken);
        Ok(taken)
    }

    /// # Safety
    ///
    /// As for [`release_run`](Self::release_run).
    #[inline(never)]
    pub(super) unsafe fn release_shuffled(
        &mut self,
        cache: &mut Cache<'m>,
    ) -> Result<usize, Fault> {
        let (tail, most) = (self.cursor.tail(), self.format.most_finished(&self.cursor)?);
        let slot = self.slot(tail);
        let entries = self.format.entries(tail, most).zip(&mut self.ids[slot..]);
        let finished = entries.map(|(entry, next_lap)| note_id(entry, next_lap));
        // SAFETY: only a finished entry has an id in the ring; and the caller's promise.
        let count = unsafe { self.shadow.release_each(finished, cache) };
        barrier::after_status();
        self.cursor.retire(count);
        Ok(count)
    }
}
