//! Memory that has no name, and ends with the last process that has it.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;

use barewire_queues::lanes::Mapping;
use barewire_transport::shm::MEMORY;
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::{
    MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create,
};
use rustix::param::page_size;

/// A mapping of a sealed memfd. A page costs nothing until it is touched.
#[derive(Debug)]
pub(super) struct Pages(MmapRaw);

impl Pages {
    /// Makes `len` zeros, and a descriptor by which another process can map them.
    pub(super) fn create(name: &str, len: usize, others_write: bool) -> Option<(Self, OwnedFd)> {
        let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).ok()?;
        ftruncate(&file, len as u64).ok()?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW).ok()?;
        let memory = Self::map(&file, len, true)?;
        let no_writers = if others_write { SealFlags::empty() } else { SealFlags::FUTURE_WRITE };
        fcntl_add_seals(&file, no_writers | SealFlags::SEAL).ok()?;
        Some((memory, file))
    }

    /// Maps a peer's memory, unless the peer could take any of the `len` bytes away again: touching
    /// them would then be a bus error.
    pub(super) fn map(file: &OwnedFd, len: usize, writes: bool) -> Option<Self> {
        let is_sealed = fcntl_get_seals(file).ok()?.contains(SealFlags::SHRINK);
        (is_sealed && u64::try_from(fstat(file).ok()?.st_size) == Ok(len as u64)).then_some(())?;
        let (mut options, file) = (MmapOptions::new(), &file.as_fd());
        let options = options.len(len);
        let map =
            if writes { options.map_raw(file) } else { options.map_raw_read_only(file) }.ok()?;
        // A kernel that refuses the advice has no hugepages to make resident.
        let _ = map.advise(Advice::NoHugePage);
        Some(Self(map))
    }

    #[inline]
    pub(super) fn bytes(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.0.as_mut_ptr()).expect("a mapping has an address");
        NonNull::slice_from_raw_parts(start, self.0.len())
    }
}

/// The pages of a pair's lanes, which both sides write.
#[derive(Debug)]
pub struct Memory(Pages);

impl Memory {
    pub(super) fn create() -> Option<(Self, OwnedFd)> {
        Pages::create("barewire-lanes", MEMORY, true).map(|(pages, file)| (Self(pages), file))
    }

    pub(super) fn map(file: &OwnedFd) -> Option<Self> {
        Pages::map(file, MEMORY, true).map(Self)
    }
}

// SAFETY: the mapping is writable and lasts until it is dropped, and its file cannot shrink.
unsafe impl Mapping for Memory {
    #[inline]
    fn bytes(&self) -> NonNull<[u8]> {
        self.0.bytes()
    }

    fn discard(&self, range: Range<usize>) {
        let page = page_size();
        let (start, end) =
            (range.start.next_multiple_of(page), range.end.min(MEMORY) / page * page);
        if start < end {
            // SAFETY: the pages are inside the mapping, and no reference to them exists. If the kernel
            // refuses, they only stay resident.
            let _ = unsafe {
                self.0.0.unchecked_advise_range(UncheckedAdvice::Remove, start, end - start)
            };
        }
    }
}
