use core::ops::Add;
use core::ptr::NonNull;

/// An address as a device sees it. It is rarely the address that the CPU uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Iova(pub u64);

impl Iova {
    /// The low and high halves, for devices with 32-bit registers.
    #[doc(hidden)]
    pub const fn halves(self) -> (u32, u32) {
        (self.0 as u32, (self.0 >> 32) as u32)
    }
}

impl Add<usize> for Iova {
    type Output = Self;

    #[inline]
    fn add(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }
}

/// Where a piece of memory is. A description only: it grants no access.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Region {
    /// The first byte, aligned to [`Region::ALIGN`].
    pub start: NonNull<u8>,
    /// The length, a multiple of [`Region::ALIGN`].
    pub len: usize,
    /// The size of the pages behind it.
    pub page_size: usize,
    /// The file that it maps from offset zero, for sharing it with another process.
    pub descriptor: Option<i32>,
}

impl Region {
    /// The smallest page that an IOMMU maps.
    pub const ALIGN: usize = 4096;

    /// For those who supply memory.
    #[doc(hidden)]
    pub const fn new(
        start: NonNull<u8>,
        len: usize,
        page_size: usize,
        descriptor: Option<i32>,
    ) -> Self {
        Self { start, len, page_size, descriptor }
    }
}

// SAFETY: a `Region` never touches the memory that it describes.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

/// A source of memory that devices can be given.
///
/// # Safety
///
/// The region must be initialised, readable, writable, coherent with devices, and used by nothing
/// else. It must stay where it is until `self` is dropped, even if `self` moves.
pub unsafe trait DmaMemory: Send + Sync {
    /// Where the memory is. Always the same.
    fn region(&self) -> Region;
}
