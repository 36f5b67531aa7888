//! One function's view of memory. Every DMA of every model passes through here.

use std::sync::atomic::Ordering;

use barewire_hal_core::{Iova, Region};
use vm_memory::{
    AtomicAccess, Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryError, GuestMemoryRegion,
    GuestMemoryRegionBytes, MemoryRegionAddress, VolatileSlice,
};

use crate::violation::{Checked, require, violation};

/// The maps of one function.
///
/// Each function has addresses of its own, above 4 GiB so that a lost high half shows. None is
/// used twice, and a hole follows each map, so a stale or overrunning access always faults.
pub struct Iommu {
    maps: Vec<Map>,
    next: u64,
}

/// A region, and where the device sees it.
pub struct Map {
    iova: u64,
    region: Region,
}

impl Iommu {
    pub fn new(function_number: u32) -> Self {
        Self { maps: Vec::new(), next: u64::from(function_number) << 36 | 0x1234_5000 }
    }

    /// # Safety
    ///
    /// `region` must stay valid for reads and writes until it is unmapped.
    pub unsafe fn map(&mut self, region: Region) -> Iova {
        let iova = self.next;
        self.next += (region.len.next_multiple_of(Region::ALIGN) + Region::ALIGN) as u64;
        self.maps.push(Map { iova, region });
        Iova(iova)
    }

    /// Removes the map at `iova`, even if the length is wrong: its memory may be about to go.
    pub fn unmap(&mut self, Iova(iova): Iova, len: usize) -> Checked {
        let found = self.maps.iter().position(|map| map.iova == iova);
        let mapped = found.map(|at| self.maps.remove(at).region.len);
        require!(mapped == Some(len), "unmap of {len} bytes at {iova:#x}, which is not a map");
        Ok(())
    }

    pub fn unmap_all(&mut self) {
        self.maps.clear();
    }

    pub fn live_maps(&self) -> usize {
        self.maps.len()
    }

    /// Checks that the device could reach all `len` bytes at `iova`.
    pub fn check(&self, iova: u64, len: usize) -> Checked {
        self.slice(iova, len).map(drop)
    }

    /// Reads `len` bytes onto the end of `bytes`.
    pub fn append(&self, iova: u64, len: usize, bytes: &mut Vec<u8>) -> Checked {
        let (source, start) = (self.slice(iova, len)?, bytes.len());
        bytes.resize(start + len, 0);
        source.copy_to(&mut bytes[start..]);
        Ok(())
    }

    pub fn put(&self, iova: u64, bytes: &[u8]) -> Checked {
        self.slice(iova, bytes.len()).map(|target| target.copy_from(bytes))
    }

    /// Reads a word, and after it whatever the driver wrote before it.
    pub fn load<T: AtomicAccess>(&self, iova: u64) -> Checked<T> {
        let word = self.slice(iova, size_of::<T>())?.load(0, Ordering::Acquire);
        word.map_err(|_| violation!("misaligned DMA at {iova:#x}"))
    }

    /// Writes a word, after all that the device wrote before it.
    pub fn store<T: AtomicAccess>(&self, iova: u64, value: T) -> Checked {
        let stored = self.slice(iova, size_of::<T>())?.store(value, 0, Ordering::Release);
        stored.map_err(|_| violation!("misaligned DMA at {iova:#x}"))
    }

    fn slice(&self, iova: u64, len: usize) -> Checked<VolatileSlice<'_>> {
        let found = self.maps.iter().find_map(|map| map.slice(iova.checked_sub(map.iova)?, len));
        found.ok_or_else(|| violation!("DMA to unmapped memory: {len} bytes at {iova:#x}"))
    }
}

impl Map {
    fn slice(&self, offset: u64, len: usize) -> Option<VolatileSlice<'_>> {
        let offset = usize::try_from(offset).ok()?;
        // SAFETY: the range lies inside the region, which the caller of `Iommu::map` keeps valid
        // for as long as this map exists.
        (offset.checked_add(len)? <= self.region.len)
            .then(|| unsafe { VolatileSlice::new(self.region.start.as_ptr().add(offset), len) })
    }
}

// These let virtio-queue walk split rings through the IOMMU.

impl GuestMemoryBackend for Iommu {
    type R = Map;

    fn iter(&self) -> impl Iterator<Item = &Map> {
        self.maps.iter()
    }
}

impl GuestMemoryRegionBytes for Map {}

impl GuestMemoryRegion for Map {
    type B = ();

    fn len(&self) -> u64 {
        self.region.len as u64
    }

    fn start_addr(&self) -> GuestAddress {
        GuestAddress(self.iova)
    }

    fn bitmap(&self) {}

    fn get_slice(
        &self,
        offset: MemoryRegionAddress,
        len: usize,
    ) -> Result<VolatileSlice<'_>, GuestMemoryError> {
        self.slice(offset.0, len).ok_or(GuestMemoryError::InvalidBackendAddress)
    }
}
