//! Causes, masks and their way to MSI-X vectors.

use std::mem;

use super::Chip;
use super::map::{CTRL_EXT, RegisterFile};
use crate::Direction;
use crate::card::Bus;

const ICR: usize = 0x00c0;
const ICS: usize = 0x00c8;
const IMS: usize = 0x00d0;
pub const IMC: usize = 0x00d8;

const EIAC_82574: usize = 0x00dc;
const IAM_82574: usize = 0x00e0;
const IVAR_82574: usize = 0x00e4;

const ICR_82576: usize = 0x1500;
const ICS_82576: usize = 0x1504;
const IMS_82576: usize = 0x1508;
pub const IMC_82576: usize = 0x150c;
const GPIE: usize = 0x1514;
const EICS: usize = 0x1520;
const EIMS: usize = 0x1524;
pub const EIMC: usize = 0x1528;
const EIAC: usize = 0x152c;
const EIAM: usize = 0x1530;
const EICR: usize = 0x1580;
const IVAR: usize = 0x1700;
const IVAR_MISC: usize = 0x1740;

const TRANSMIT_DONE: u32 = 1;
const LINK_CHANGE: u32 = 1 << 2;
const RECEIVE_DONE: u32 = 1 << 7;
/// The 82574's five MSI-X causes start here: two receive queues, two transmit queues, and the rest.
const FIRST_VECTOR_CAUSE: usize = 20;
const OTHER: u32 = 1 << 24;
const ASSERTED: u32 = 1 << 31;

/// A cause register and its mask.
#[derive(Default)]
struct Causes {
    raised: u32,
    unmasked: u32,
    /// Those that have been signalled, and have been neither cleared nor masked since.
    signalled: u32,
}

impl Causes {
    fn pending(&self) -> u32 {
        self.raised & self.unmasked
    }

    /// Those that need a message now.
    fn take_new(&mut self) -> u32 {
        let pending = self.pending();
        pending & !mem::replace(&mut self.signalled, pending)
    }

    fn clear(&mut self, bits: u32) {
        self.raised &= !bits;
        self.signalled &= !bits;
    }

    fn mask(&mut self, bits: u32) {
        self.unmasked &= !bits;
        self.signalled &= !bits;
    }

    fn read_and_clear(&mut self) -> u32 {
        self.signalled = 0;
        mem::take(&mut self.raised)
    }
}

pub struct Interrupts {
    chip: Chip,
    /// ICR and IMS.
    basic: Causes,
    /// The 82576's EICR and EIMS, which have a bit for each vector.
    extended: Causes,
}

impl Interrupts {
    pub fn new(chip: Chip) -> Self {
        Self { chip, basic: Causes::default(), extended: Causes::default() }
    }

    pub fn read(&mut self, offset: usize) -> Option<u32> {
        match (offset, self.chip) {
            (ICR, _) | (ICR_82576, Chip::I82576) => {
                let asserted = if self.basic.pending() != 0 { ASSERTED } else { 0 };
                Some(self.basic.read_and_clear() | asserted)
            }
            (IMS, _) | (IMS_82576, Chip::I82576) => Some(self.basic.unmasked),
            (EICR, Chip::I82576) => Some(self.extended.read_and_clear()),
            (EIMS, Chip::I82576) => Some(self.extended.unmasked),
            _ => None,
        }
    }

    pub fn write(&mut self, offset: usize, bits: u32) {
        match (offset, self.chip) {
            (ICR, _) | (ICR_82576, Chip::I82576) => self.basic.clear(bits),
            (ICS, _) | (ICS_82576, Chip::I82576) => self.basic.raised |= bits,
            (IMS, _) | (IMS_82576, Chip::I82576) => self.basic.unmasked |= bits,
            (IMC, _) | (IMC_82576, Chip::I82576) => self.basic.mask(bits),
            (EICR, Chip::I82576) => self.extended.clear(bits),
            (EICS, Chip::I82576) => self.extended.raised |= bits,
            (EIMS, Chip::I82576) => self.extended.unmasked |= bits,
            (EIMC, Chip::I82576) => self.extended.mask(bits),
            _ => {}
        }
    }

    pub fn link_changed(&mut self) {
        self.basic.raised |= LINK_CHANGE;
    }

    /// A queue has written a descriptor back.
    pub fn queue_done(&mut self, file: &RegisterFile, direction: Direction, queue: usize) {
        let transmits = usize::from(direction == Direction::Transmit);
        self.basic.raised |= [RECEIVE_DONE, TRANSMIT_DONE][transmits];
        match self.chip {
            Chip::I82574 => self.basic.raised |= 1 << (FIRST_VECTOR_CAUSE + 2 * transmits + queue),
            // A word has the entries of queues n and n + 8.
            Chip::I82576 => {
                self.route(file.table_byte(IVAR, queue % 8 * 4 + queue / 8 * 2 + transmits))
            }
        }
    }

    fn route(&mut self, entry: u8) {
        const VALID: u8 = 0x80;
        if entry & VALID != 0 {
            self.extended.raised |= 1 << (entry & 0x1f);
        }
    }

    /// Sends a message for each cause that has just become both raised and unmasked.
    pub fn signal(&mut self, file: &RegisterFile, bus: &mut Bus) {
        match self.chip {
            Chip::I82574 => self.signal_82574(file, bus),
            Chip::I82576 => self.signal_82576(file, bus),
        }
    }

    fn signal_82574(&mut self, file: &RegisterFile, bus: &mut Bus) {
        const AUTO_MASK: u32 = 1 << 24;
        if self.basic.pending() & !self.basic.signalled & LINK_CHANGE != 0 {
            self.basic.raised |= OTHER;
        }
        let new = self.basic.take_new();
        for slot in 0..5 {
            let (cause, entry) = (1 << (FIRST_VECTOR_CAUSE + slot), file[IVAR_82574] >> (4 * slot));
            if new & cause != 0 && entry & 8 != 0 {
                bus.interrupt(entry as u16 & 7);
                self.basic.clear(cause & file[EIAC_82574]);
                if file.has(CTRL_EXT, AUTO_MASK) {
                    self.basic.mask(cause & file[IAM_82574]);
                }
            }
        }
    }

    fn signal_82576(&mut self, file: &RegisterFile, bus: &mut Bus) {
        const SEVERAL_VECTORS: u32 = 1 << 4;
        const AUTO_MASK: u32 = 1 << 30;
        if self.basic.take_new() != 0 {
            self.route(file.table_byte(IVAR_MISC, 1));
        }
        let new = self.extended.take_new();
        if new == 0 {
            return;
        }
        for vector in (0..25).filter(|vector| new >> vector & 1 != 0) {
            bus.interrupt(if file.has(GPIE, SEVERAL_VECTORS) { vector } else { 0 });
        }
        self.extended.clear(new & file[EIAC]);
        if file.has(GPIE, AUTO_MASK) {
            self.extended.mask(new & file[EIAM]);
        }
    }
}
