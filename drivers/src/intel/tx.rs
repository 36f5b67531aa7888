//! Transmitting.

use barewire_dma::{Burst, Cache, Frame, Lease};
use barewire_firmware_if::intel::descriptor::tx::{DONE, SHORTEST_FRAME, STATUS};
use barewire_firmware_if::intel::descriptor::{COMMAND, Command, Context, Format};
use barewire_hal_core::barrier;

use super::plan::Plan;
use super::ring::Ring;
use crate::{Fault, SetupError, TxQueue, offload};

/// What one tail write handed over. Only its last descriptor is written back.
#[derive(Clone, Copy, Default)]
struct Batch {
    descriptors: u16,
    frames: u16,
}

pub(super) struct Tx<'m> {
    ring: Ring<'m>,
    format: Format,
    /// The batch that starts at each descriptor.
    batches: &'m mut [Batch],
    frames_in_flight: usize,
    /// What the last context descriptor said.
    context: Option<Context>,
}

impl<'m> Tx<'m> {
    pub fn new(ring: Ring<'m>, plan: &Plan, lease: &Lease<'m>) -> Result<Self, SetupError> {
        let batches = lease.table(ring.size(), |_| Batch::default())?;
        Ok(Self { ring, format: plan.family.format, batches, frames_in_flight: 0, context: None })
    }

    #[inline(always)]
    fn batch_at(&mut self, position: usize) -> &mut Batch {
        &mut self.batches[position & (self.ring.size() - 1)]
    }

    /// How many of `frames` there is room for, if each checksum needs a context descriptor.
    #[inline(always)]
    fn room_for(&self, frames: &[Frame<'m>]) -> usize {
        let (room, mut needed) = (self.ring.cursor.room(), 0);
        if room >= 2 * frames.len() {
            return frames.len();
        }
        let fits = |frame: &&Frame<'m>| {
            needed += 1 + usize::from(frame.checksum_requested());
            needed <= room
        };
        frames.iter().take_while(fits).count()
    }

    /// Writes the descriptor for `frame` at `position`.
    ///
    /// # Safety
    ///
    /// The frame must be of the ring's pool.
    #[inline(always)]
    unsafe fn describe(&mut self, position: usize, frame: Frame<'m>, checksum: bool) {
        let mut command = self.format.data(frame.len() as u16);
        command.set_insert_checksum(checksum);
        // SAFETY: the caller's promise.
        let address = unsafe { self.ring.shadow.post(position, frame) };
        self.ring.write(position, address.0, command.0);
    }

    /// Writes the descriptors for a frame that needs padding or a checksum, and says how many.
    ///
    /// # Safety
    ///
    /// As for [`describe`](Self::describe).
    #[cold]
    unsafe fn describe_any(&mut self, position: usize, mut frame: Frame<'m>) -> usize {
        pad(&mut frame);
        let context = if frame.checksum_requested() { context_for(&frame) } else { None };
        let changed = context.filter(|_| context != self.context);
        if let Some((headers, command)) = changed.map(|context| self.format.context(context)) {
            self.ring.write(position, headers, command.0);
            self.context = context;
        }
        let contexts = usize::from(changed.is_some());
        // SAFETY: the caller's promise.
        unsafe { self.describe(position.wrapping_add(contexts), frame, context.is_some()) };
        contexts + 1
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
        if self.ring.cursor.room() < 2 * burst.len() + self.ring.size() / 2 {
            // SAFETY: the caller's promise.
            unsafe { self.reclaim(cache) }?;
        }
        let (first, frames) = (self.ring.cursor.head(), self.room_for(burst));
        if frames == 0 {
            return Ok(());
        }
        let mut end = first;
        for frame in burst.take_front(frames) {
            // SAFETY: the caller says that the frames are of the ring's pool.
            end = end.wrapping_add(unsafe {
                if frame.len() < SHORTEST_FRAME || frame.checksum_requested() {
                    self.describe_any(end, frame)
                } else {
                    self.describe(end, frame, false);
                    1
                }
            });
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
