//! QEMU's virtio NIC, worked by hand, to make it do DMA that no driver of ours would ask for.
//!
//! A command on the control queue has the device write one byte where we say (virtio 1.2, 5.1.6.5).

use std::ptr::NonNull;

use barewire_hal_core::{DmaMemory, Iova, Mmio, PciFunction, barrier};
use barewire_hal_linux::{Hugepages, PinnedMemory};

use crate::machine::wait_until;

// Where QEMU puts the common configuration (4.1.4.3) and the doorbells.
const BAR: u8 = 4;
const DRIVER_FEATURE_SELECT: usize = 0x08;
const DRIVER_FEATURE: usize = 0x0c;
const STATUS: usize = 0x14;
const QUEUE_SELECT: usize = 0x16;
const QUEUE_MSIX_VECTOR: usize = 0x1a;
const QUEUE_ENABLE: usize = 0x1c;
const QUEUE_ADDRESSES: usize = 0x20;
const DOORBELLS: usize = 0x3000;

const CONTROL_QUEUE: u16 = 2;
/// CTRL_VQ and CTRL_RX; then VERSION_1 and ACCESS_PLATFORM.
const FEATURES: [u32; 2] = [0b11 << 17, 0b11];
const FEATURES_OK: u8 = 0b1011;
const DRIVER_OK: u8 = 0b1111;
const NEXT: u16 = 1;
const WRITE: u16 = 2;

// The layout of the page. The rings are all zeros, so each entry names descriptor 0, and so is the
// command, which then means "promiscuous mode off".
const DESCRIPTORS: usize = 0;
const AVAILABLE: usize = 0x400;
const USED: usize = 0x800;
const COMMAND: usize = 0xf00;

pub const VECTOR: u16 = 1;

/// A page of memory whose first byte is 0xff, until a command's acknowledgement makes it zero.
pub struct Target(pub PinnedMemory);

impl Target {
    pub fn new() -> Self {
        let target = Self(page());
        bytes(&target.0).write(0, 0xffu8);
        target
    }

    pub fn was_written(&self) -> bool {
        bytes(&self.0).read::<u8>(0) != 0xff
    }
}

fn page() -> PinnedMemory {
    PinnedMemory::new(4096, Hugepages::Off).unwrap()
}

fn bytes(memory: &PinnedMemory) -> Mmio<'_> {
    let start: NonNull<u8> = memory.region().start;
    // SAFETY: the page is aligned and lives as long as the window, and nothing refers to it.
    unsafe { Mmio::mapped(start, 4096) }
}

pub struct ControlQueue<'f> {
    function: &'f dyn PciFunction,
    registers: Mmio<'f>,
    memory: PinnedMemory,
    base: Iova,
}

impl<'f> ControlQueue<'f> {
    pub fn start(function: &'f dyn PciFunction) -> Self {
        function.enable_registers();
        function.set_bus_master(true);
        assert!(function.enable_interrupts(VECTOR + 1));
        let (registers, memory) = (function.bar(BAR).unwrap(), page());
        // SAFETY: `drop` unmaps the page before it goes.
        let base = unsafe { function.map(&memory.region()) }.unwrap();
        for (select, features) in (0u32..).zip(FEATURES) {
            registers.write(DRIVER_FEATURE_SELECT, select);
            registers.write(DRIVER_FEATURE, features);
        }
        registers.write(STATUS, FEATURES_OK);
        registers.write(QUEUE_SELECT, CONTROL_QUEUE);
        registers.write(QUEUE_MSIX_VECTOR, VECTOR);
        for (index, part) in [DESCRIPTORS, AVAILABLE, USED].into_iter().enumerate() {
            write_address(registers, QUEUE_ADDRESSES + 8 * index, base + part);
        }
        registers.write(QUEUE_ENABLE, 1u16);
        registers.write(STATUS, DRIVER_OK);
        Self { function, registers, memory, base }
    }

    /// Has the device write one byte at `target`, and waits until it says that it has.
    pub fn write_at(&self, target: Iova) {
        let ring = bytes(&self.memory);
        let chain = [(self.base + COMMAND, 3u32, NEXT), (target, 1, WRITE)];
        for (at, (address, len, flags)) in (DESCRIPTORS..).step_by(16).zip(chain) {
            write_address(ring, at, address);
            ring.write(at + 8, len);
            ring.write(at + 12, flags);
            ring.write(at + 14, 1u16);
        }
        let index = ring.read::<u16>(AVAILABLE + 2) + 1;
        ring.write(AVAILABLE + 2, index);
        barrier::before_publish();
        self.registers.write(DOORBELLS + 4 * usize::from(CONTROL_QUEUE), CONTROL_QUEUE);
        wait_until("the command completes", || ring.read::<u16>(USED + 2) == index);
    }

    /// Whether the device can write to a page that is mapped for it.
    pub fn works(&self) -> bool {
        let target = Target::new();
        let region = target.0.region();
        // SAFETY: the page is unmapped below.
        let iova = unsafe { self.function.map(&region) }.unwrap();
        self.write_at(iova);
        self.function.unmap(iova, region.len);
        target.was_written()
    }
}

impl Drop for ControlQueue<'_> {
    fn drop(&mut self) {
        self.registers.write(STATUS, 0u8);
        self.function.unmap(self.base, self.memory.region().len);
    }
}

fn write_address(window: Mmio<'_>, offset: usize, address: Iova) {
    let (low, high) = address.halves();
    window.write(offset, low);
    window.write(offset + 4, high);
}
