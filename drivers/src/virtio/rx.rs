//! Receiving (5.1.6.3 and 5.1.6.4).

use barewire_dma::{Burst, Cache, DriverFrame, Frame, Pool};
use barewire_firmware_if::virtio::Features;
use barewire_firmware_if::virtio::net::{HEADER_LEN, Header};
use barewire_hal_core::{Interrupt, barrier};
use barewire_port::{DropReason, Drops, Fault, RxQueue};
use barewire_wire::checksum::segment as offload;
use barewire_wire::ethernet::{self, longest_frame};

use super::format::Format;
use super::negotiate::Plan;
use super::virtqueue::Virtqueue;

/// With mergeable buffers, how much of each the device is offered.
const PIECE_LEN: usize = 2048;
/// Buffers go back in batches, to share a doorbell and fill whole cache lines of descriptors.
const BATCH: usize = 32;

pub(super) struct Rx<'m, F> {
    queue: Virtqueue<'m, F>,
    interrupt: Option<&'m dyn Interrupt>,
    /// What the device may write to a buffer, the header included.
    buffer_len: usize,
    longest: usize,
    mergeable: bool,
    checksums: bool,
    partial: Option<Partial<'m>>,
}

/// A frame whose later pieces are copied into its first buffer as they come.
struct Partial<'m> {
    frame: Result<Frame<'m>, DropReason>,
    header: Header,
    pieces_left: u16,
}

impl<'m, F: Format<'m>> Rx<'m, F> {
    pub fn new(
        queue: Virtqueue<'m, F>,
        plan: &Plan,
        pool: &Pool,
        interrupt: Option<&'m dyn Interrupt>,
    ) -> Self {
        let mergeable = plan.features.contains(Features::MRG_RXBUF);
        let whole = HEADER_LEN + pool.frame_size();
        Self {
            queue,
            interrupt,
            buffer_len: if mergeable { whole.min(PIECE_LEN) } else { whole },
            longest: longest_frame(plan.mtu).min(pool.frame_size()),
            mergeable,
            checksums: plan.features.contains(Features::GUEST_CSUM),
            partial: None,
        }
    }

    /// Takes buffers of any kind, reading their headers.
    #[inline(never)]
    fn take_any(&mut self, burst: &mut Burst<'m>, drops: &mut Drops) -> Result<(), Fault> {
        // It ends, since nothing is posted meanwhile.
        while let Some(used) = self.queue.oldest()?.filter(|_| burst.room() > 0) {
            let len = used.len as usize;
            if len > self.buffer_len {
                return Err(Fault::BadLength(used.len));
            }
            // A buffer is longer than the MTU calls for.
            drops.add(DropReason::Oversize, self.queue.discard_skipped(used)?);
            let piece = self.queue.claim(used, len.saturating_sub(HEADER_LEN))?;
            let partial = match self.partial.take() {
                Some(partial) => partial.append(piece, len),
                None => Partial::begin(piece, self.mergeable),
            };
            if partial.pieces_left > 0 {
                self.partial = Some(partial);
                continue;
            }
            match partial.frame.and_then(|frame| self.finish(frame, partial.header)) {
                // There was room, so nothing comes back.
                Ok(frame) => _ = burst.push(frame),
                Err(reason) => drops.add(reason, 1),
            }
        }
        Ok(())
    }

    fn finish(&self, mut frame: Frame<'m>, header: Header) -> Result<Frame<'m>, DropReason> {
        if frame.len() < ethernet::HEADER_LEN {
            return Err(DropReason::Runt);
        } else if frame.len() > self.longest {
            return Err(DropReason::Oversize);
        }
        let flags = if self.checksums { header.flags } else { 0 };
        if flags & Header::NEEDS_CSUM != 0 {
            // The sender is on this host and left the sum open. The frame may yet be forwarded.
            let start = usize::from(header.csum_start);
            let field = start + usize::from(header.csum_offset);
            offload::finish(&mut frame, start, field).ok_or(DropReason::Damaged)?;
        }
        if flags & (Header::NEEDS_CSUM | Header::DATA_VALID) != 0 {
            frame.set_checksum_verified();
        }
        Ok(frame)
    }
}

impl<'m> Partial<'m> {
    fn begin(mut frame: Frame<'m>, mergeable: bool) -> Self {
        let header = Header::from_bytes(frame.prefix());
        // An empty buffer has no header worth believing.
        let pieces = if mergeable && !frame.is_empty() { header.num_buffers } else { 1 };
        Self { frame: Ok(frame), header, pieces_left: pieces.saturating_sub(1) }
    }

    /// Adds a piece of `len` bytes. It has no header, so it starts where a header would.
    fn append(self, mut piece: Frame<'m>, len: usize) -> Self {
        let frame = self.frame.and_then(|mut frame| {
            let front = frame.extend_from_slice(&piece.prefix()[..len.min(HEADER_LEN)]);
            front.and_then(|()| frame.extend_from_slice(&piece)).or(Err(DropReason::Oversize))?;
            Ok(frame)
        });
        Self { frame, header: self.header, pieces_left: self.pieces_left - 1 }
    }
}

impl<'m, F: Format<'m>> RxQueue<'m> for Rx<'m, F> {
    fn receive(&mut self, burst: &mut Burst<'m>, drops: &mut Drops) -> Result<(), Fault> {
        if self.queue.oldest()?.is_none() {
            return Ok(());
        }
        // With no header to read, no byte of a frame is touched, so its lines stay with the device.
        let plain = !(self.mergeable || self.checksums);
        // SAFETY: `new` kept the longest length within the pool's frames.
        if plain && unsafe { self.queue.take_run(burst, ethernet::HEADER_LEN..=self.longest) }? > 0
        {
            return Ok(());
        }
        self.take_any(burst, drops)
    }

    unsafe fn refill(&mut self, cache: &mut Cache<'m>) -> bool {
        let (room, size, len) = (self.queue.cursor.room(), self.queue.size(), self.buffer_len);
        let batch = BATCH.min(size.div_ceil(2));
        if room < batch {
            return true;
        }
        // SAFETY: the caller's promise.
        unsafe { self.queue.lend(room & !(batch - 1), len, cache) };
        self.queue.cursor.in_flight() >= size.div_ceil(4) || !cache.is_dry()
    }

    fn interrupt(&self) -> Option<&'m dyn Interrupt> {
        self.interrupt
    }

    fn arm(&mut self) -> bool {
        self.queue.format.arm(self.queue.cursor.tail());
        barrier::write_then_read();
        !matches!(self.queue.oldest(), Ok(None))
    }

    fn disarm(&mut self) {
        self.queue.format.disarm(self.queue.cursor.tail());
    }

    unsafe fn reset(&mut self, cache: &mut Cache<'m>) {
        self.partial = None;
        // SAFETY: the caller's promise.
        unsafe { self.queue.reset(cache) }
    }
}
