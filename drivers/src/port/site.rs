use core::mem::ManuallyDrop;

use barewire_dma::{Arena, Lease};
use barewire_hal_core::PciFunction;

use crate::SetupError;

/// Tells processes apart, so that a forked child leaves its parent's device alone. Where there are
/// no processes, any constant will do.
pub type ProcessId = fn() -> u32;

/// What a port holds of its platform. Dropping it shuts the device out of memory, and then frees
/// the lease, so it is also how a failed set-up is undone.
pub(super) struct Site<'m> {
    lease: ManuallyDrop<Lease<'m>>,
    /// A function that has the arena mapped.
    pub function: Option<&'m dyn PciFunction>,
    /// The device would not stop, so its memory is never reused.
    pub runaway: bool,
    process: (ProcessId, u32),
}

impl<'m> Site<'m> {
    pub fn new(arena: &'m Arena, process: ProcessId) -> Result<Self, SetupError> {
        let lease = ManuallyDrop::new(Lease::new(arena)?);
        Ok(Self { lease, function: None, runaway: false, process: (process, process()) })
    }

    pub fn lease(&mut self) -> &mut Lease<'m> {
        &mut self.lease
    }

    /// Keeps `function` for as long as the site lasts, and lets it reach the arena.
    pub fn attach(
        &mut self,
        function: impl PciFunction + 'm,
    ) -> Result<&'m dyn PciFunction, SetupError> {
        let function: &dyn PciFunction = self.lease.place(function)?;
        function.set_bus_master(false);
        function.enable_registers();
        // SAFETY: an arena's memory lasts while it is leased, and `drop` unmaps before the lease ends.
        let base = unsafe { function.map(self.lease.region()) }?;
        self.lease.set_base(base);
        self.function = Some(function);
        Ok(function)
    }

    /// Whether this is a copy in a forked child.
    pub fn is_inherited(&self) -> bool {
        let (current, opener) = self.process;
        current() != opener
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        if let Some(function) = self.function {
            function.set_bus_master(false);
            function.unmap(self.lease.base(), self.lease.region().len);
        }
        // SAFETY: the site is the last part of a port to go, so nothing uses the lease again. Unless
        // it ran away, the device has stopped, was just shut out, or stops when its driver drops.
        unsafe {
            let lease = ManuallyDrop::take(&mut self.lease);
            if self.runaway { lease.abandon() } else { lease.end() }
        }
    }
}
