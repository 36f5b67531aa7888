//! The private record of the buffers that the kernel has, in one direction.
//!
//! The kernel names a buffer by an address in the UMEM, and returns buffers in any order. An address
//! only selects a record here; the frame is made from the record.

use barewire_dma::{Buffer, Cache, Exhausted, Frame, Lease, Pool, Shadow};
use barewire_port::Fault;

use super::socket::CHUNK;

/// The bytes that the kernel has yet to give back, counted from the chunk that they begin in.
#[derive(Clone, Copy, Default)]
struct Extent {
    slot: u16,
    start: u16,
    end: u16,
}

pub(super) struct Posted<'m> {
    shadow: Shadow<'m>,
    /// One for each chunk of the pool. Most are empty.
    extents: Box<[Extent]>,
    /// The shadow's slots. Those from `count` on are vacant.
    slots: Box<[u16]>,
    count: usize,
}

impl<'m> Posted<'m> {
    /// A record of up to `size` buffers. The pool's buffers are whole chunks.
    pub fn new(lease: &Lease<'m>, size: u16) -> Result<Self, Exhausted> {
        Ok(Self {
            shadow: Shadow::new(lease, size.into())?,
            extents: vec![
                Extent::default();
                lease.pool().capacity() * lease.pool().stride() / CHUNK
            ]
            .into(),
            slots: (0..size).collect(),
            count: 0,
        })
    }

    /// How many buffers can be out.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// How many buffers are out.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    /// Lends an empty buffer's first chunk, and gives its address.
    ///
    /// # Safety
    ///
    /// The buffer must be from the lease's pool.
    #[inline(always)]
    pub unsafe fn lend(&mut self, buffer: Buffer) -> u64 {
        let (address, slot) = (buffer.offset() as u64, self.slots[self.count]);
        // SAFETY: the caller's promise.
        unsafe { self.shadow.lend(slot.into(), buffer) };
        self.open(slot, address + Pool::HEADROOM as u64, CHUNK - Pool::HEADROOM);
        address
    }

    /// Takes back a lent buffer, as a frame of the `len` bytes at `address`.
    ///
    /// # Safety
    ///
    /// The address must come from the receive ring.
    #[inline(always)]
    pub unsafe fn take(&mut self, address: u64, len: u32) -> Result<Frame<'m>, Fault> {
        let (index, head) = locate(address);
        let extent =
            self.extents.get(index).filter(|extent| (extent.start..extent.end).contains(&head));
        let extent = *extent.ok_or(unknown(address))?;
        if len > u32::from(extent.end - head) {
            return Err(Fault::BadLength(len));
        }
        self.close(index);
        // SAFETY: the kernel has said that it is done with the buffer.
        let frame = unsafe { self.shadow.take(extent.slot.into(), head.into(), len as usize) };
        frame.ok_or(unknown(address))
    }

    /// Lends a frame to be sent, and gives the address of its first byte.
    ///
    /// # Safety
    ///
    /// The frame must be from the lease's pool.
    #[inline(always)]
    pub unsafe fn post(&mut self, frame: Frame<'m>) -> u64 {
        let (len, slot) = (frame.len(), self.slots[self.count]);
        // SAFETY: the caller's promise.
        let address = unsafe { self.shadow.post(slot.into(), frame) }.0;
        self.open(slot, address, len);
        address
    }

    /// Notes that the piece of a frame at `address` was sent, and frees the frame after its last.
    ///
    /// # Safety
    ///
    /// The address must come from the completion ring.
    #[inline(always)]
    pub unsafe fn complete(&mut self, address: u64, cache: &mut Cache<'m>) -> Result<(), Fault> {
        let (index, head) = locate(address);
        // Some kernels use the lowest bit as a mark of their own, and return it clear.
        let extent =
            self.extents.get(index).filter(|extent| extent.end > 0 && extent.start | 1 == head | 1);
        let Extent { slot, end, .. } = *extent.ok_or(unknown(address))?;
        self.close(index);
        if usize::from(end) > CHUNK {
            self.open(slot, ((index + 1) * CHUNK) as u64, usize::from(end) - CHUNK);
        } else {
            // SAFETY: the kernel has said that it is done with every piece.
            let frame = unsafe { self.shadow.take(slot.into(), Pool::HEADROOM, 0) };
            cache.free(frame.ok_or(unknown(address))?);
        }
        Ok(())
    }

    /// Frees every buffer.
    ///
    /// # Safety
    ///
    /// The kernel must have let go of them, and `cache` must be of the lease's pool.
    pub unsafe fn recall(&mut self, cache: &mut Cache<'m>) {
        // SAFETY: the caller's promise.
        unsafe { self.shadow.release_all(cache) };
        self.extents.fill(Extent::default());
        self.slots.iter_mut().zip(0..).for_each(|(slot, number)| *slot = number);
        self.count = 0;
    }

    #[inline(always)]
    fn open(&mut self, slot: u16, address: u64, len: usize) {
        let (index, start) = locate(address);
        self.extents[index] = Extent { slot, start, end: start + len as u16 };
        self.count += 1;
    }

    #[inline(always)]
    fn close(&mut self, index: usize) {
        self.count -= 1;
        self.slots[self.count] = std::mem::take(&mut self.extents[index]).slot;
    }
}

/// Which chunk an address is in, and how far in.
#[inline(always)]
fn locate(address: u64) -> (usize, u16) {
    let index = usize::try_from(address / CHUNK as u64).unwrap_or(usize::MAX);
    (index, (address % CHUNK as u64) as u16)
}

#[inline(always)]
fn unknown(address: u64) -> Fault {
    Fault::BadId(address.try_into().unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use barewire_dma::{Arena, Layout};
    use barewire_hal_core::DmaMemory;
    use barewire_hal_linux::{Hugepages, PinnedMemory, PrivateMemory};

    use super::*;

    const FRAMES: usize = 8;
    const STRIDE: u64 = 3 * CHUNK as u64;

    /// Runs `test`, which plays the kernel, and checks that no buffer is lost or freed twice.
    fn with_posted(test: impl for<'m> FnOnce(&mut Posted<'m>, &mut Cache<'m>)) {
        let layout = Layout::new(FRAMES, STRIDE as usize, 0, 4096).unwrap();
        let dma = PinnedMemory::new(layout.dma_len(), Hugepages::Off).unwrap();
        let private = PrivateMemory::new(layout.private_len()).unwrap();
        // SAFETY: both are fresh, and outlive the arena.
        let arena = unsafe { Arena::new(layout, dma.region(), private.region()) }.unwrap();
        let mut extents = Posted::new(&Lease::new(&arena).unwrap(), 4).unwrap();
        let mut cache = Cache::new(arena.pool());
        test(&mut extents, &mut cache);
        // SAFETY: no kernel has the buffers.
        unsafe { extents.recall(&mut cache) };
        cache.flush();
        assert_eq!(arena.pool().free(), FRAMES);
    }

    #[test]
    fn a_received_address_must_be_in_a_lent_chunk_and_comes_back_once() {
        // SAFETY: there is one pool, and no kernel.
        with_posted(|posted, cache| unsafe {
            let lent: Vec<_> = cache.take(3).map(|buffer| posted.lend(buffer)).collect();
            let unlent = (0..).map(|n| n * STRIDE).find(|it| !lent.contains(it)).unwrap();
            let (good, beyond) = (lent[1] + 256, FRAMES as u64 * STRIDE);
            let (in_headroom, next_chunk) = (lent[1] + 8, good + CHUNK as u64);
            for bad in [unlent + 256, beyond + 256, good + (1 << 48), in_headroom, next_chunk] {
                assert_eq!(posted.take(bad, 60).err(), Some(unknown(bad)));
            }
            for len in [3841, 1 << 16, u32::MAX] {
                assert_eq!(posted.take(good, len).err(), Some(Fault::BadLength(len)));
            }
            assert_eq!(posted.take(good, 3840).unwrap().len(), 3840);
            assert_eq!(posted.take(good, 60).err(), Some(unknown(good)));
            assert_eq!(posted.count(), 2);
        });
    }

    #[test]
    fn a_sent_frame_is_freed_once_after_each_of_its_pieces() {
        // SAFETY: there is one pool, and no kernel.
        with_posted(|posted, cache| unsafe {
            let [long, short] = [9000, 60].map(|len| posted.post(cache.allocate(len).unwrap()));
            let [second, third] = [1, 2].map(|n| long / STRIDE * STRIDE + n * CHUNK as u64);
            for bad in [short + 2, short / STRIDE * STRIDE, third, u64::MAX] {
                assert_eq!(posted.complete(bad, cache), Err(unknown(bad)));
            }
            for (address, still_out) in [(short, 1), (long, 1), (second, 1), (third, 0)] {
                assert_eq!((posted.complete(address, cache), posted.count()), (Ok(()), still_out));
                assert_eq!(posted.complete(address, cache), Err(unknown(address)));
            }
        });
    }
}
