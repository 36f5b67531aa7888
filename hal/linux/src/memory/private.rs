use barewire_hal_core::Region;
use memmap2::{MmapOptions, MmapRaw};
use rustix::param::page_size;

use super::{address_space, region_of, whole_pages};
use crate::Error;

/// Zeroed memory that no device sees. A page costs nothing until it is touched.
#[derive(Debug)]
pub struct PrivateMemory(MmapRaw);

impl PrivateMemory {
    /// Reserves addresses for at least `len` bytes.
    pub fn new(len: usize) -> Result<Self, Error> {
        let map =
            MmapOptions::new().len(whole_pages(len, page_size())).no_reserve_swap().map_anon();
        let map = MmapRaw::from(map.map_err(|cause| match address_space() {
            Some((available, limit)) if available < len as u64 => {
                Error::NoAddressSpace { needed: len as u64, available, limit }
            }
            _ => Error::os(format_args!("reserving {len} bytes"))(cause),
        })?);
        // Transparent hugepages would make 2 MiB resident for each table that is touched. A kernel
        // that refuses the advice has none.
        let _ = map.advise(memmap2::Advice::NoHugePage);
        Ok(Self(map))
    }

    /// Where the memory is. It stays there until `self` is dropped.
    pub fn region(&self) -> Region {
        region_of(&self.0, page_size(), None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_touched_pages_are_resident() {
        let memory = PrivateMemory::new(1 << 30).unwrap();
        let Region { start, len, page_size, .. } = memory.region();
        let mut resident = vec![0u8; len / page_size];
        // SAFETY: both addresses lie in the region, and `resident` has a byte for each page.
        unsafe {
            start.add(len / 2).write(1);
            assert_eq!(libc::mincore(start.as_ptr().cast(), len, resident.as_mut_ptr()), 0);
        }
        assert_eq!(resident.iter().filter(|&&page| page & 1 == 1).count(), 1);
    }
}
