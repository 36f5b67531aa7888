use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use barewire_hal_core::{DmaMemory, Region};
use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};

use super::{region_of, whole_pages};
use crate::{Error, Host};

/// The largest page that is used, unasked, for less memory than fills it.
const MODEST_PAGE: usize = 2 << 20;

/// Whether to use hugepages, which spare the TLBs of both the CPU and the IOMMU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hugepages {
    /// If enough are free.
    #[default]
    Auto,
    /// Or fail.
    On,
    /// Never.
    Off,
}

/// Zeroed memory for a device, with every page already backed.
///
/// It is a memfd, so a vhost-user back end can map it and a fork does not copy it from under the
/// device. Its size is sealed, so whoever shares it cannot cause a bus error by truncating it.
#[derive(Debug)]
pub struct PinnedMemory {
    map: MmapRaw,
    file: File,
    page_size: usize,
}

impl PinnedMemory {
    /// At least `len` bytes, from any NUMA node.
    pub fn new(len: usize, hugepages: Hugepages) -> Result<Self, Error> {
        Self::on_node(len, hugepages, None)
    }

    /// At least `len` bytes, from `node` while that has memory.
    pub fn on_node(len: usize, hugepages: Hugepages, node: Option<u32>) -> Result<Self, Error> {
        Self::on_host(&Host::system(), len, hugepages, node)
    }

    fn on_host(
        host: &Host,
        len: usize,
        hugepages: Hugepages,
        node: Option<u32>,
    ) -> Result<Self, Error> {
        super::supply::check_process_limits(len)?;
        let huge = host.hugepage_sizes().into_iter().filter(|&size| match hugepages {
            Hugepages::Auto => size <= len.max(MODEST_PAGE),
            Hugepages::On => true,
            Hugepages::Off => false,
        });
        for size in huge {
            let log2 = MemfdFlags::from_bits_retain(size.ilog2() << libc::MFD_HUGE_SHIFT);
            if let Ok(memory) = Self::back(len, size, MemfdFlags::HUGETLB | log2, node) {
                return Ok(memory);
            }
        }
        if hugepages == Hugepages::On {
            return Err(host.hugepage_shortfall(len, MODEST_PAGE));
        }
        host.check_memory_available(len)?;
        Self::back(len, rustix::param::page_size(), MemfdFlags::empty(), node)
            .map_err(Error::os(format_args!("backing {len} bytes of memory")))
    }

    fn back(len: usize, page_size: usize, kind: MemfdFlags, node: Option<u32>) -> io::Result<Self> {
        let len = whole_pages(len, page_size);
        let flags = kind | MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(rustix::fs::memfd_create("barewire", flags)?);
        file.set_len(len as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let map = MmapOptions::new().len(len).map_raw(&file)?;
        if let Some(node) = node {
            prefer_node(&map, node);
        }
        match map.advise(Advice::PopulateWrite) {
            // Kernels before 5.14 do not know the advice.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, len as u64)?;
            }
            populated => populated?,
        }
        Ok(Self { map, file, page_size })
    }
}

/// A preference only: containers forbid the call, and some nodes have no memory.
fn prefer_node(map: &MmapRaw, node: u32) {
    let mut nodes = [0u64; 16];
    let Some(word) = nodes.get_mut(node as usize / 64) else { return };
    *word = 1 << (node % 64);
    let (policy, bits) = (libc::MPOL_PREFERRED as usize, nodes.len() * 64);
    // SAFETY: the call reads `bits` bits of `nodes`, and changes only where our own pages go.
    unsafe {
        libc::syscall(libc::SYS_mbind, map.as_ptr(), map.len(), policy, &nodes, bits, 0usize)
    };
}

// SAFETY: the mapping is fresh, zeroed and writable, and stays put until `map` is dropped. Linux
// gives VFIO only to devices whose DMA is coherent.
unsafe impl DmaMemory for PinnedMemory {
    fn region(&self) -> Region {
        region_of(&self.map, self.page_size, Some(self.file.as_raw_fd()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::host::tree::Tree;

    #[test]
    fn memory_is_backed_at_open_and_cannot_be_truncated() {
        let memory = PinnedMemory::on_node(100_000, Hugepages::Off, Some(0)).unwrap();
        let Region { len, page_size, .. } = memory.region();
        assert_eq!(
            (len, page_size),
            (100_000usize.next_multiple_of(page_size), rustix::param::page_size())
        );
        assert!(memory.file.metadata().unwrap().blocks() * 512 >= len as u64);
        assert!(memory.file.set_len(0).is_err());
    }

    #[test]
    fn without_hugepages_auto_works_and_on_gives_the_counts() {
        let host = Tree::new();
        let memory = PinnedMemory::on_host(&host, 5 << 20, Hugepages::Auto, Some(u32::MAX));
        assert_eq!(memory.unwrap().region().page_size, rustix::param::page_size());
        let error = PinnedMemory::on_host(&host, 5 << 20, Hugepages::On, None).unwrap_err();
        assert!(error.to_string().contains("needs 3 hugepages of 2048 KiB, and 0 are free"));
    }

    #[test]
    fn more_memory_than_the_machine_has_is_an_error_at_open() {
        for len in [1 << 50, usize::MAX] {
            let error = PinnedMemory::new(len, Hugepages::Auto).unwrap_err();
            assert!(matches!(error, Error::NoMemory { .. }), "{error}");
        }
    }
}
