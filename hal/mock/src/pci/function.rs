//! The driver's handle on a NIC.

use std::mem;
use std::sync::OnceLock;
use std::time::Duration;

use barewire_hal_core::{
    Clock, Error, Interrupt, Iova, Mmio, PciAddress, PciFunction, Region, Simulator, Trap,
};

use crate::card::{Bus, Card, Device};
use crate::violation::{Checked, require};
use crate::{Fault, Nic};

const ENOMEM: i32 = 12;

/// An open NIC.
pub struct Function {
    nic: Nic,
    vectors: OnceLock<Vec<Vector>>,
}

impl Function {
    pub fn open(nic: &Nic) -> Self {
        let (held, address) =
            nic.with(|card| (mem::replace(&mut card.slot.seen.open, true), card.slot.address));
        assert!(!held, "the mock NIC at {address} is open already; close its port first");
        Self { nic: nic.clone(), vectors: OnceLock::new() }
    }

    /// One register access, which has no result if the device is gone.
    fn access<T>(
        &self,
        count: impl FnOnce(&mut crate::Observed),
        serve: impl FnOnce(&mut dyn Device, &mut Bus) -> Checked<T>,
    ) -> Option<T> {
        self.nic.lab.0.with(|world| {
            let slot = &mut world.cards[self.nic.index].slot;
            count(&mut slot.seen);
            if slot.faults.count_down(Fault::GoneAfter) {
                slot.faults.add(Fault::Gone);
            }
            world.operate(self.nic.index, |device, bus| {
                require!(bus.slot.config.decodes_memory(), "register access with memory space off");
                serve(device, bus)
            })
        })
    }
}

impl Trap for Function {
    fn read(&self, offset: usize, width: usize) -> u32 {
        // A read crosses the bus and back, which takes about a step.
        self.nic.lab.0.step();
        self.access(|seen| seen.register_reads += 1, |device, bus| device.read(bus, offset, width))
            .unwrap_or(u32::MAX)
    }

    fn write(&self, offset: usize, width: usize, value: u32) {
        self.access(
            |seen| seen.register_writes += 1,
            |device, bus| device.write(bus, offset, width, value),
        );
    }
}

// SAFETY: the models reach memory only through this function's IOMMU, which translates the address
// that `map` returned to the region, and refuses anything outside it.
unsafe impl PciFunction for Function {
    fn address(&self) -> PciAddress {
        self.nic.with(|card| card.slot.address)
    }

    fn read_config(&self, offset: u16) -> u32 {
        let read = |_: &mut dyn Device, bus: &mut Bus| {
            require!(offset.is_multiple_of(4), "misaligned configuration read at {offset:#x}");
            Ok(bus.slot.config.read(offset))
        };
        self.nic.lab.0.with(|world| world.operate(self.nic.index, read)).unwrap_or(u32::MAX)
    }

    fn write_config(&self, offset: u16, value: u16) {
        let write = |_: &mut dyn Device, bus: &mut Bus| {
            require!(offset.is_multiple_of(2), "misaligned configuration write at {offset:#x}");
            bus.slot.config.write(offset, value);
            Ok(())
        };
        self.nic.lab.0.with(|world| world.operate(self.nic.index, write));
    }

    fn bar(&self, index: u8) -> Result<Mmio<'_>, Error> {
        self.nic.with(|Card { slot, .. }| match slot.config.registers {
            _ if slot.faults.count_down(Fault::BarFailsAfter) => {
                Err(Error::Os { step: "mapping a BAR", errno: ENOMEM })
            }
            (bar, len) if bar == index => Ok(Mmio::trapped(self, len)),
            _ => Err(Error::NoBar(index)),
        })
    }

    unsafe fn map(&self, region: &Region) -> Result<Iova, Error> {
        self.nic.with(|Card { slot, .. }| {
            if slot.faults.count_down(Fault::MapFailsAfter) {
                return Err(Error::Os { step: "mapping memory for DMA", errno: ENOMEM });
            }
            // SAFETY: the caller keeps the region until `unmap`, or until `drop` unmaps it.
            Ok(unsafe { slot.iommu.map(*region) })
        })
    }

    fn unmap(&self, iova: Iova, len: usize) {
        self.nic.lab.0.with(|world| {
            // The IOMMU is the platform's, and works even when the device is gone.
            let unmapped = world.cards[self.nic.index].slot.iommu.unmap(iova, len);
            world.operate(self.nic.index, |_, _| unmapped);
        });
    }

    fn clock(&self) -> &dyn Clock {
        &*self.nic.lab.0
    }

    fn enable_interrupts(&self, count: u16) -> bool {
        let vectors = (0..count).map(|number| Vector { nic: self.nic.clone(), number }).collect();
        self.nic.with(|Card { slot, .. }| {
            let enabled =
                (1..=slot.config.vectors).contains(&count) && self.vectors.set(vectors).is_ok();
            if enabled {
                slot.raised = vec![false; count.into()];
            }
            enabled
        })
    }

    fn interrupt(&self, vector: u16) -> Option<&dyn Interrupt> {
        Some(self.vectors.get()?.get(usize::from(vector))?)
    }

    fn release_requested(&self) -> bool {
        self.nic.with(|card| card.slot.faults.has(Fault::ReleaseRequested))
    }

    fn simulator(&self) -> Option<&dyn Simulator> {
        Some(&*self.nic.lab.0)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        self.nic.with(|Card { slot, device }| {
            let unstopped = device.is_running() && !slot.faults.has(Fault::ResetHangs);
            let active = !slot.is_gone() && (unstopped || slot.config.is_bus_master());
            slot.seen.unclean_closes += u64::from(active || slot.iommu.live_maps() > 0);
            slot.seen.open = false;
            slot.config.clear_command();
            slot.iommu.unmap_all();
            slot.raised.clear();
            device.function_level_reset();
        });
    }
}

struct Vector {
    nic: Nic,
    number: u16,
}

impl Interrupt for Vector {
    fn wait(&self, timeout: Duration) {
        self.nic.lab.0.sleep(timeout, |world| {
            mem::take(&mut world.cards[self.nic.index].slot.raised[usize::from(self.number)])
        });
    }

    fn raise(&self) {
        self.nic.with(|card| card.slot.raised[usize::from(self.number)] = true);
    }
}
