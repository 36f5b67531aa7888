//! Transmitting.

use barewire_dma::{Burst, Cache, Frame, Lease};
use barewire_firmware_if::intel::descriptor::tx::{DONE, SHORTEST_FRAME, STATUS};
use barewire_firmware_if::intel::descriptor::{ADDRESS, COMMAND, Command, Context, Format};
use barewire_hal_core::barrier;
use barewire_port::{Fault, SetupError, TxQueue};
use barewire_wire::checksum::segment as offload;
use barewire_wire::ethernet::longest_frame;

use super::plan::Plan;
use super::ring::Ring;

/// What one tail write handed over. Only its last descriptor is written back.
#[derive(Clone, Copy, Default)]
struct Batch {
    descriptors: u16,
    frames: u16,
}

pub(super) struct Tx<'m> {
    ring: Ring<'m>,
    format: Format,
    /// No descriptor crosses a page. Hardware would not mind, but behind an IOMMU, QEMU's models
    /// drop a frame whose buffer is not contiguous in physical memory.
    page_size: usize,
    /// The most that one frame takes: a context, and a piece in each page.
    most_descriptors: usize,
    /// The batch that starts at each descriptor.
    batches: &'m mut [Batch],
    frames_in_flight: usize,
    /// What the last context descriptor said.
    context: Option<Context>,
}

impl<'m> Tx<'m> {
    pub fn new(ring: Ring<'m>, plan: &Plan, lease: &Lease<'m>) -> Result<Self, SetupError> {
        let page_size = lease.region().page_size;
        Ok(Self {
            batches: lease.table(ring.size(), |_| Batch::default())?,
            ring,
            format: plan.family.format,
            page_size,
            most_descriptors: 2 + longest_frame(plan.mtu).div_ceil(page_size),
            frames_in_flight: 0,
            context: None,
        })
    }

    #[inline(always)]
    fn batch_at(&mut self, position: usize) -> &mut Batch {
        &mut self.batches[position & (self.ring.size() - 1)]
    }

    /// How far into a page `bytes` start.
    #[inline(always)]
    fn page_offset(&self, bytes: &[u8]) -> usize {
        bytes.as_ptr().addr() & (self.page_size - 1)
    }

    /// Whether one descriptor will do, with no more thought.
    #[inline(always)]
    fn is_plain(&self, frame: &Frame<'m>) -> bool {
        frame.len() >= SHORTEST_FRAME
            && !frame.checksum_requested()
            && self.page_offset(frame) + frame.len() <= self.page_size
    }

    /// How many of `frames` there is sure to be room for.
    #[inline(always)]
    fn room_for(&self, frames: &[Frame<'m>]) -> usize {
        let (room, mut needed) = (self.ring.cursor.room(), 0);
        if room >= self.most_descriptors * frames.len() {
            return frames.len();
        }
        let fits = |frame: &&Frame<'m>| {
            needed += if self.is_plain(frame) { 1 } else { self.most_descriptors };
            needed <= room
        };
        frames.iter().take_while(fits).count()
    }

    /// Posts up to `most` plain frames from the front of `burst`, stopping at any other or where the
    /// ring wraps. Says how many.
    ///
    /// # Safety
    ///
    /// The frames must be of the ring's pool.
    #[inline(always)]
    unsafe fn post_plain(&mut self, position: usize, most: usize, burst: &mut Burst<'m>) -> usize {
        let count = burst[..most].iter().take_while(|frame| self.is_plain(frame)).count();
        // A command grows evenly with its length.
        let empty = self.format.data(0).0;
        let per_byte = self.format.data(1).0 - empty;
        let Ring { descriptors, shadow, .. } = &mut self.ring;
        let entries = descriptors.run(position, count);
        // SAFETY: the caller's promise.
        unsafe {
            shadow.post_run(position, count, burst, |frames| {
                for (entry, (address, len)) in entries.iter().zip(frames.spans()) {
                    entry.write(ADDRESS, address.0);
                    entry.write(COMMAND, empty + per_byte * len as u64);
                }
            })
        }
    }

    /// Writes the descriptors of any frame from `position`, and returns the position after them.
    ///
    /// # Safety
    ///
    /// The frame must be of the ring's pool.
    #[inline(never)]
    unsafe fn describe(&mut self, mut position: usize, mut frame: Frame<'m>) -> usize {
        pad(&mut frame);
        let context = if frame.checksum_requested() { context_for(&frame) } else { None };
        if let Some(changed) = context.filter(|_| context != self.context) {
            let (headers, command) = self.format.context(changed);
            self.ring.write(position, headers, command.0);
            self.context = context;
            position = position.wrapping_add(1);
        }
        let (mut left, mut in_page) = (frame.len(), self.page_size - self.page_offset(&frame));
        let mut command = self.format.data(left as u16);
        command.set_insert_checksum(context.is_some());
        // SAFETY: the caller's promise.
        let mut address = unsafe { self.ring.shadow.post(position, frame) };
        while left > 0 {
            let piece = left.min(in_page);
            command.set_length(piece as u16);
            command.set_end_of_packet(piece == left);
            self.ring.write(position, address.0, command.0);
            position = position.wrapping_add(1);
            (address, left, in_page) = (address + piece, left - piece, self.page_size);
        }
        position
    }
}

fn context_for(frame: &[u8]) -> Option<Context> {
    // One tag and the longest IPv4 header keep every position under 128.
    offload::locate(frame).map(|segment| Context {
        network: segment.network as u8,
        start: segment.start as u8,
        field: segment.field as u8,
        ipv4: !segment.ipv6,
        tcp: segment.tcp,
    })
}

/// Adds zeros until the frame is long enough for the device to pad the rest.
fn pad(frame: &mut Frame<'_>) {
    let len = frame.len();
    let Some(missing @ 1..) = SHORTEST_FRAME.checked_sub(len) else { return };
    // A frame that was trimmed to the very end of its buffer has room only in front.
    if frame.set_len(SHORTEST_FRAME).is_err() && frame.grow_front(missing).is_ok() {
        frame.copy_within(missing.., 0);
    }
    frame[len..].fill(0);
}

impl<'m> TxQueue<'m> for Tx<'m> {
    unsafe fn send(&mut self, burst: &mut Burst<'m>, cache: &mut Cache<'m>) -> Result<(), Fault> {
        // Reclaiming reads what the device is writing, so wait until there is plenty to reclaim.
        if self.ring.cursor.room() < self.most_descriptors * burst.len() + self.ring.size() / 2 {
            // SAFETY: the caller's promise.
            unsafe { self.reclaim(cache) }?;
        }
        let (first, frames) = (self.ring.cursor.head(), self.room_for(burst));
        if frames == 0 {
            return Ok(());
        }
        let (mut end, mut left) = (first, frames);
        while left > 0 {
            // SAFETY: the caller says that the frames are of the ring's pool.
            let plain = unsafe { self.post_plain(end, left, burst) };
            (end, left) = (end.wrapping_add(plain), left - plain);
            if plain == 0 {
                for frame in burst.take_front(left) {
                    // SAFETY: as above.
                    end = unsafe { self.describe(end, frame) };
                }
                break;
            }
        }
        let (last, descriptors) = (end.wrapping_sub(1), end.wrapping_sub(first));
        let mut command = Command(self.ring.descriptors.read(last, COMMAND));
        command.set_report_status(true);
        self.ring.descriptors.write(last, COMMAND, command.0);

        *self.batch_at(first) = Batch { descriptors: descriptors as u16, frames: frames as u16 };
        self.frames_in_flight += frames;
        self.ring.post(descriptors);
        Ok(())
    }

    unsafe fn reclaim(&mut self, cache: &mut Cache<'m>) -> Result<(), Fault> {
        let (first, mut count) = (self.ring.cursor.tail() & (self.ring.size() - 1), 0);
        while count < self.ring.cursor.in_flight() {
            let batch = *self.batch_at(first + count);
            let end = count + usize::from(batch.descriptors);
            if self.ring.descriptors.read(first + end - 1, STATUS) & DONE == 0 {
                break;
            }
            self.frames_in_flight -= usize::from(batch.frames);
            count = end;
        }
        barrier::after_status();
        // SAFETY: the device works in order, and is done with the last; and the caller's promise.
        unsafe { self.ring.shadow.release(first, count, cache) };
        self.ring.cursor.retire(count);
        Ok(())
    }

    fn in_flight(&self) -> usize {
        self.frames_in_flight
    }

    unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        (self.frames_in_flight, self.context) = (0, None);
        // SAFETY: the caller's promise.
        unsafe { self.ring.reset(cache) }
    }
}
