//! The platform: all that barewire needs to know of QEMU's q35 machine, and a console.

use core::arch::asm;
use core::fmt;
use core::ops::Range;
use core::ptr::{self, NonNull};

use barewire::platform::{Clock, Ecam, Instant, Mmio};

/// The top of the first 4 GiB, where the firmware puts devices. `boot.s` maps it uncached.
pub const DEVICES: Range<usize> = 2 << 30..4 << 30;
/// Where QEMU's firmware puts configuration space. On other machines, ACPI's MCFG table says.
const ECAM: Range<usize> = 0xb000_0000..0xc000_0000;
const HPET: Range<usize> = 0xfed0_0000..0xfed0_0400;
const SERIAL_PORT: u16 = 0x3f8;
const RESET_PORT: u16 = 0xcf9;

fn registers(range: Range<usize>) -> Mmio<'static> {
    assert!(DEVICES.start <= range.start && range.end <= DEVICES.end);
    let base = NonNull::new(ptr::with_exposed_provenance_mut(range.start)).unwrap();
    // SAFETY: the range is mapped uncached for ever, and holds no Rust value.
    unsafe { Mmio::mapped(base, range.len()) }
}

/// The PCI bus.
///
/// # Safety
///
/// Call it once.
pub unsafe fn pci() -> Ecam<'static> {
    registers(HPET).write(Hpet::CONFIGURATION, Hpet::ENABLE);
    // SAFETY: `boot.s` maps devices and memory at their physical addresses, a PC's DMA is coherent,
    // no IOMMU is on, and the caller promises that nothing else has the NICs.
    unsafe { Ecam::new(registers(ECAM), DEVICES, &Hpet) }
}

/// The high precision event timer.
struct Hpet;

impl Hpet {
    const FEMTOSECONDS_A_TICK: usize = 0x04;
    const CONFIGURATION: usize = 0x10;
    const ENABLE: u32 = 1;
    const COUNTER: usize = 0xf0;
}

impl Clock for Hpet {
    fn now(&self) -> Instant {
        let read = |offset| u128::from(registers(HPET).read::<u32>(offset));
        loop {
            let [high, low, again] = [4, 0, 4].map(|half| read(Self::COUNTER + half));
            if high == again {
                let femtoseconds = (high << 32 | low) * read(Self::FEMTOSECONDS_A_TICK);
                return Instant((femtoseconds / 1_000_000) as u64);
            }
        }
    }
}

/// Bits that no peer can guess, to seed a worker.
pub fn random() -> u128 {
    let half = || loop {
        let mut bits = 0;
        // SAFETY: the machine's CPU has the instruction.
        if unsafe { core::arch::x86_64::_rdrand64_step(&mut bits) } == 1 {
            return u128::from(bits);
        }
    };
    half() << 64 | half()
}

fn output(port: u16, byte: u8) {
    // SAFETY: neither of this module's ports touches memory.
    unsafe { asm!("out dx, al", in("dx") port, in("al") byte, options(nomem, nostack)) }
}

/// The first serial line. QEMU's is never busy.
pub struct Console;

impl fmt::Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| output(SERIAL_PORT, byte));
        Ok(())
    }
}

/// Resets the machine, which under `-no-reboot` ends QEMU.
pub fn reset() -> ! {
    loop {
        output(RESET_PORT, 0x06);
    }
}
