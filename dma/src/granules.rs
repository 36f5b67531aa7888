use core::ptr::NonNull;

/// Who holds a granule. Zero is nobody.
pub(crate) type Owner = u8;

/// A first-fit allocator for the control path. It frees by owner, never piece by piece.
pub(crate) struct Granules {
    pub start: NonNull<u8>,
    /// The size and alignment of a granule.
    pub size: usize,
    /// One entry a granule.
    pub owners: &'static mut [Owner],
}

impl Granules {
    /// Gives `owner` a run of at least `len` bytes.
    pub fn allocate(&mut self, len: usize, owner: Owner) -> Option<NonNull<u8>> {
        let wanted = len.div_ceil(self.size).max(1);
        let mut run = 0;
        let last = self.owners.iter().position(|&holder| {
            run = if holder == 0 { run + 1 } else { 0 };
            run == wanted
        })?;
        let first = last + 1 - wanted;
        self.owners[first..=last].fill(owner);
        // SAFETY: there is a granule of memory behind each entry of `owners`.
        Some(unsafe { self.start.add(first * self.size) })
    }

    pub fn free(&mut self, owner: Owner) {
        self.owners.iter_mut().filter(|holder| **holder == owner).for_each(|holder| *holder = 0);
    }
}
