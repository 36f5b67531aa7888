//! PCI with no operating system: configuration space by ECAM, and devices that see physical memory.

use core::ops::Range;
use core::ptr::{self, NonNull};

use crate::{Clock, Error, Iova, Mmio, PciAddress, PciFunction, Region};

/// Each function has this much configuration space, and each bus this many functions.
const FUNCTION_LEN: usize = 4096;
const FUNCTIONS_A_BUS: usize = 256;

const COMMAND: u16 = 0x04;
/// For a bridge: pass memory accesses down, and DMA up.
const FORWARD: u16 = 0b110;

/// The top half of this word is the class and subclass.
const CLASS: u16 = 0x08;
const ETHERNET: u32 = 0x0200;
const PCI_BRIDGE: u32 = 0x0604;
/// The word with the header type, and its bit for a device that has functions besides the first.
const HEADER: u16 = 0x0c;
const MULTIFUNCTION: u32 = 1 << 23;

const FIRST_BAR: usize = 0x10;
const BARS: usize = 6;
const BAR_IS_IO: u32 = 1;
const BAR_IS_WIDE: u32 = 1 << 2;
const BAR_FLAGS: u64 = 0xf;

/// A PCI segment whose configuration space is memory, as PCI Express lays it out.
///
/// The firmware must have numbered the buses and placed the BARs.
pub struct Ecam<'p> {
    space: Mmio<'p>,
    devices: Range<usize>,
    clock: &'p dyn Clock,
}

impl<'p> Ecam<'p> {
    /// The segment whose configuration space is `space`, which has a MiB for each bus from zero.
    /// Only BARs that lie in `devices` are used.
    ///
    /// # Safety
    ///
    /// For `'p`, `devices` must be mapped uncached at its physical addresses, and no IOMMU may
    /// translate. Every arena must be mapped at its physical address too, and be coherent with
    /// devices. Nothing else may use the segment's NICs.
    pub unsafe fn new(space: Mmio<'p>, devices: Range<usize>, clock: &'p dyn Clock) -> Self {
        Self { space, devices, clock }
    }

    /// Scans the buses for Ethernet controllers, and lets each bridge on the way pass their DMA.
    pub fn nics(self) -> impl Iterator<Item = EcamFunction<'p>> {
        (0..self.space.size() / FUNCTION_LEN).filter_map(move |index| {
            let mut function = self.function(index)?;
            match function.read_config(CLASS) >> 16 {
                ETHERNET => {
                    function.find_bars(&self.devices);
                    return Some(function);
                }
                PCI_BRIDGE => function.set_command(function.command() | FORWARD),
                _ => {}
            }
            None
        })
    }

    fn function(&self, index: usize) -> Option<EcamFunction<'p>> {
        let config = |index| self.space.window(index * FUNCTION_LEN, FUNCTION_LEN);
        let (bus, device, number) = (index / FUNCTIONS_A_BUS, index / 8 % 32, index % 8);
        // A device with one function may answer at all eight numbers.
        let header: u32 = config(index - number)?.read(HEADER.into());
        if header == u32::MAX || number > 0 && header & MULTIFUNCTION == 0 {
            return None;
        }
        let address = PciAddress::new(0, bus.try_into().ok()?, device as u8, number as u8)?;
        Some(EcamFunction { address, config: config(index)?, bars: [None; _], clock: self.clock })
    }
}

/// A NIC that [`Ecam::nics`] found.
pub struct EcamFunction<'p> {
    address: PciAddress,
    config: Mmio<'p>,
    bars: [Option<Mmio<'p>>; BARS],
    clock: &'p dyn Clock,
}

impl EcamFunction<'_> {
    fn command(&self) -> u16 {
        self.read_config(COMMAND) as u16
    }

    fn set_command(&self, command: u16) {
        self.write_config(COMMAND, command);
    }

    /// Sizes the memory BARs (PCI Local Bus 3.0, 6.2.5.1), and keeps those that lie in `devices`.
    fn find_bars(&mut self, devices: &Range<usize>) {
        // While a BAR holds all ones, it must claim no address.
        let command = self.command();
        self.set_command(0);
        let mut indices = 0..BARS;
        while let Some(index) = indices.next() {
            let low = self.probe(index);
            let flags = low.0 as u32 & (BAR_IS_IO | BAR_IS_WIDE);
            if flags & BAR_IS_IO != 0 {
                continue;
            }
            let upper = if flags == BAR_IS_WIDE { indices.next() } else { None };
            let high = upper.map_or((0, 0), |index| self.probe(index));
            let [start, writable] =
                [high.0 << 32 | low.0, high.1 << 32 | low.1].map(|bits| bits & !BAR_FLAGS);
            // SAFETY: `Ecam::new` was promised that `devices` is mapped.
            self.bars[index] = unsafe { registers(start, writable, devices) };
        }
        self.set_command(command);
    }

    /// What a BAR holds, and what it holds after all ones are written. It is then put back.
    fn probe(&self, index: usize) -> (u64, u64) {
        let offset = FIRST_BAR + index * size_of::<u32>();
        let value: u32 = self.config.read(offset);
        self.config.write(offset, u32::MAX);
        let writable: u32 = self.config.read(offset);
        self.config.write(offset, value);
        (value.into(), writable.into())
    }
}

/// The BAR at `start`, whose size is its lowest writable bit, if it has a place in `devices`.
///
/// # Safety
///
/// `devices` must be mapped uncached at its physical addresses for `'p`.
unsafe fn registers<'p>(start: u64, writable: u64, devices: &Range<usize>) -> Option<Mmio<'p>> {
    let (start, len) =
        (usize::try_from(start).ok()?, 1usize.checked_shl(writable.trailing_zeros())?);
    let base = NonNull::new(ptr::with_exposed_provenance_mut(start))?;
    let inside = devices.start <= start && start.checked_add(len)? <= devices.end;
    // SAFETY: the BAR is in the mapped range, and the flags that were masked off align it to 16.
    inside.then(|| unsafe { Mmio::mapped(base, len) })
}

// SAFETY: `Ecam::new` was promised that devices see memory, and the CPU sees BARs, at their
// physical addresses. The scan consumes the `Ecam`, so it gives out each function once.
unsafe impl PciFunction for EcamFunction<'_> {
    fn address(&self) -> PciAddress {
        self.address
    }

    fn read_config(&self, offset: u16) -> u32 {
        self.config.read(offset.into())
    }

    fn write_config(&self, offset: u16, value: u16) {
        self.config.write(offset.into(), value);
    }

    fn bar(&self, index: u8) -> Result<Mmio<'_>, Error> {
        self.bars.get(usize::from(index)).copied().flatten().ok_or(Error::NoBar(index))
    }

    unsafe fn map(&self, region: &Region) -> Result<Iova, Error> {
        Ok(Iova(region.start.as_ptr().expose_provenance() as u64))
    }

    fn unmap(&self, _iova: Iova, _len: usize) {}

    fn translates_addresses(&self) -> bool {
        false
    }

    fn clock(&self) -> &dyn Clock {
        self.clock
    }
}

#[cfg(test)]
mod tests;
