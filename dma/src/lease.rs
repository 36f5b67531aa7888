use core::ptr::NonNull;

use barewire_hal_core::{Iova, Region};

use crate::arena::TABLE_ALIGN;
use crate::granules::Owner;
use crate::{Arena, Block, Exhausted, Pool};

pub(crate) const MAX_LEASES: usize = 32;

/// The arena's record of a lease.
#[derive(Default)]
pub(crate) struct Tenant {
    frames: usize,
    newest: Option<NonNull<Finalizer>>,
}

/// Drops one placed value. They form a list, newest first.
struct Finalizer {
    run: unsafe fn(NonNull<Finalizer>),
    older: Option<NonNull<Finalizer>>,
}

#[repr(C)]
struct Placed<T> {
    finalizer: Finalizer,
    value: T,
}

/// One port's share of an arena: its rings, its tables and the driver itself.
///
/// Nothing is freed piece by piece. It all goes at once in [`end`](Self::end), when the device has
/// stopped, so a set-up that fails half-way has nothing to unwind. Dropping a lease leaks it.
pub struct Lease<'m> {
    arena: &'m Arena,
    index: usize,
    base: Iova,
    is_abandoned: bool,
}

impl<'m> Lease<'m> {
    /// Starts a lease.
    pub fn new(arena: &'m Arena) -> Result<Self, Exhausted> {
        let tenants = &mut arena.allocations.lock().tenants;
        let index = tenants.iter().position(Option::is_none).ok_or(Exhausted::Ports)?;
        tenants[index] = Some(Tenant::default());
        Ok(Self { arena, index, base: Iova(0), is_abandoned: false })
    }

    /// Says where the device sees the arena. Call it before taking rings or making shadows.
    pub fn set_base(&mut self, base: Iova) {
        self.base = base;
    }

    /// Where the device sees the arena.
    pub const fn base(&self) -> Iova {
        self.base
    }

    /// The memory that devices are given.
    pub const fn region(&self) -> &'m Region {
        self.arena.region()
    }

    /// The arena's buffers.
    pub const fn pool(&self) -> &'m Pool {
        self.arena.pool()
    }

    /// Declares how many frames the port can hold, and fails if the pool cannot serve every port.
    pub fn reserve_frames(&self, frames: usize) -> Result<(), Exhausted> {
        let tenants = &mut self.arena.allocations.lock().tenants;
        let minimum = frames + tenants.iter().flatten().map(|tenant| tenant.frames).sum::<usize>();
        let capacity = self.pool().capacity();
        if minimum > capacity {
            return Err(Exhausted::Frames { minimum, capacity });
        }
        tenants[self.index].get_or_insert_default().frames += frames;
        Ok(())
    }

    /// Takes zeroed, page-aligned memory that the device can reach.
    pub fn block(&self, len: usize) -> Result<Block<'m>, Exhausted> {
        let start = self.arena.allocations.lock().rings.allocate(len, self.owner());
        let start = start.ok_or(Exhausted::Room(len))?;
        let offset = start.addr().get() - self.region().start.addr().get();
        // SAFETY: the `len` bytes at `start` are this lease's alone until it ends.
        unsafe {
            start.write_bytes(0, len);
            Ok(Block::new(start, len, self.base + offset))
        }
    }

    /// Takes a table that no device can reach, with entry `n` set to `entry(n)`. Its entries are
    /// never dropped.
    pub fn table<T>(
        &self,
        len: usize,
        mut entry: impl FnMut(usize) -> T,
    ) -> Result<&'m mut [T], Exhausted> {
        let start = self.allocate::<T>(len)?;
        // SAFETY: the room is aligned and this lease's alone, and each entry is written first.
        unsafe {
            (0..len).for_each(|index| start.add(index).write(entry(index)));
            Ok(NonNull::slice_from_raw_parts(start, len).as_mut())
        }
    }

    /// Moves `value` to where no device can reach it. It is dropped when the lease ends, before
    /// anything that was placed earlier.
    pub fn place<T: Send + 'm>(&self, value: T) -> Result<&'m mut T, Exhausted> {
        unsafe fn run<T>(finalizer: NonNull<Finalizer>) {
            // SAFETY: a `Placed<T>` starts with its finalizer, which is run once.
            unsafe { finalizer.cast::<Placed<T>>().drop_in_place() }
        }

        let placed = self.allocate::<Placed<T>>(1)?;
        let older = self.swap_newest(Some(placed.cast()));
        // SAFETY: the room is aligned and this lease's alone.
        unsafe {
            placed.write(Placed { finalizer: Finalizer { run: run::<T>, older }, value });
            Ok(&mut (*placed.as_ptr()).value)
        }
    }

    /// Keeps the memory leased for ever, for a device that did not stop.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    /// Drops what was placed, newest first, and gives the memory back to the arena.
    ///
    /// # Safety
    ///
    /// Nothing from this lease may be used again. Unless it has been [abandoned](Self::abandon), the
    /// device must be unable to reach the arena once those values are dropped.
    pub unsafe fn end(self) {
        let mut next = self.swap_newest(None);
        while let Some(finalizer) = next {
            // SAFETY: `place` wrote the finalizer for its value, which nothing uses any more.
            unsafe {
                let Finalizer { run, older } = finalizer.read();
                run(finalizer);
                next = older;
            }
        }
        if !self.is_abandoned {
            let mut allocations = self.arena.allocations.lock();
            allocations.rings.free(self.owner());
            allocations.tables.free(self.owner());
            allocations.tenants[self.index] = None;
        }
    }

    fn allocate<T>(&self, count: usize) -> Result<NonNull<T>, Exhausted> {
        const { assert!(align_of::<T>() <= TABLE_ALIGN) };
        Ok(self.allocate_bytes(size_of::<T>().saturating_mul(count))?.cast())
    }

    // These two are not generic, so that each placed type does not get its own copy of the lock.
    fn allocate_bytes(&self, len: usize) -> Result<NonNull<u8>, Exhausted> {
        self.arena.allocations.lock().tables.allocate(len, self.owner()).ok_or(Exhausted::Room(len))
    }

    fn swap_newest(&self, newest: Option<NonNull<Finalizer>>) -> Option<NonNull<Finalizer>> {
        let tenants = &mut self.arena.allocations.lock().tenants;
        core::mem::replace(&mut tenants[self.index].get_or_insert_default().newest, newest)
    }

    const fn owner(&self) -> Owner {
        self.index as Owner + 1
    }
}
