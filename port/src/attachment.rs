use core::mem::ManuallyDrop;

use barewire_dma::{Arena, Lease};
use barewire_hal_core::PciFunction;

use crate::SetupError;

/// Tells processes apart, so that a forked child leaves its parent's device alone. Where there are
/// no processes, any constant will do.
pub type ProcessId = fn() -> u32;

/// The process that opened a port.
#[derive(Clone, Copy)]
pub(super) struct Opener(ProcessId, u32);

impl Opener {
    /// Whether the caller is a forked child of it.
    pub fn is_another(self) -> bool {
        self.0() != self.1
    }
}

/// What a port holds of its platform. Dropping it shuts the device out of memory, and then frees
/// the lease, so it is also how a failed set-up is undone.
pub(super) struct Attachment<'m> {
    lease: ManuallyDrop<Lease<'m>>,
    /// A function that has the arena mapped.
    pub function: Option<&'m dyn PciFunction>,
    pub opener: Opener,
}

impl<'m> Attachment<'m> {
    pub fn new(arena: &'m Arena, process: ProcessId) -> Result<Self, SetupError> {
        let lease = ManuallyDrop::new(Lease::new(arena)?);
        Ok(Self { lease, function: None, opener: Opener(process, process()) })
    }

    pub fn lease(&mut self) -> &mut Lease<'m> {
        &mut self.lease
    }

    /// Keeps `function` for as long as the attachment lasts, and lets it reach the arena.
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
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        if self.opener.is_another() {
            return;
        }
        if let Some(function) = self.function {
            function.set_bus_master(false);
            function.unmap(self.lease.base(), self.lease.region().len);
        }
        // SAFETY: the attachment is the last part of a port to go, so nothing uses the lease again. Unless
        // that is abandoned, the device has stopped, was just shut out, or stops when its driver drops.
        unsafe { ManuallyDrop::take(&mut self.lease).end() }
    }
}
