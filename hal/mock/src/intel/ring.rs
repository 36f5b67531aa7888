//! One descriptor ring, and its block of registers.

use std::time::Duration;

use barewire_hal_core::Instant;

use super::Chip;
use crate::Direction;
use crate::card::Bus;
use crate::time::{LATENCY, Schedule};
use crate::violation::{Checked, Violation, require, violation};

const BASE_LOW: usize = 0x00;
const BASE_HIGH: usize = 0x04;
const LEN: usize = 0x08;
pub const SRRCTL: usize = 0x0c;
const HEAD: usize = 0x10;
const TAIL: usize = 0x18;
pub const DCTL: usize = 0x28;
const RQDPC: usize = 0x30;
const TDWBAL: usize = 0x38;

const QUEUE_ENABLE: u32 = 1 << 25;
/// In SRRCTL.
pub const DROP_ENABLE: u32 = 1 << 31;

const DESCRIPTOR: u32 = 16;
const SWITCHING_TIME: Duration = Duration::from_micros(10);

pub struct Ring {
    chip: Chip,
    direction: Direction,
    number: usize,
    registers: [u32; 16],
    /// The 82574's queues are always on. The 82576's follow their enable bit, a little later.
    enabled: bool,
    switching: Option<Instant>,
    /// The tail as far as the device has noticed it, and when it will look again.
    noticed_tail: u32,
    doorbell: Option<Instant>,
}

impl Ring {
    pub fn new(chip: Chip, direction: Direction, number: usize) -> Self {
        let enabled = chip == Chip::I82574 || number == 0;
        let mut registers = [0; 16];
        if chip == Chip::I82576 {
            registers[DCTL / 4] = if enabled { QUEUE_ENABLE } else { 0 };
            registers[SRRCTL / 4] = if enabled { 0 } else { DROP_ENABLE };
        }
        let (switching, doorbell) = (None, None);
        Self { chip, direction, number, registers, enabled, switching, noticed_tail: 0, doorbell }
    }

    /// Names this ring in a violation.
    pub fn blame(&self, Violation(rule): Violation) -> Violation {
        violation!("{:?} queue {}: {rule}", self.direction, self.number)
    }

    pub fn get(&self, at: usize) -> u32 {
        self.registers[at / 4]
    }

    fn wide(&self, low: usize) -> u64 {
        u64::from(self.get(low)) | u64::from(self.get(low + 4)) << 32
    }

    pub fn size(&self) -> u32 {
        self.get(LEN) / DESCRIPTOR
    }

    fn ahead_of_head(&self, index: u32) -> u32 {
        (index + self.size() - self.get(HEAD)).checked_rem(self.size()).unwrap_or(0)
    }

    pub fn is_usable(&self) -> bool {
        self.enabled && self.size() > 0
    }

    /// How many descriptors the device knows that it has.
    pub fn owned(&self) -> u32 {
        if self.enabled { self.ahead_of_head(self.noticed_tail) } else { 0 }
    }

    /// The address of the descriptor that is `nth` from the head.
    pub fn descriptor(&self, nth: u32) -> u64 {
        let index = (self.get(HEAD) + nth) % self.size();
        self.wide(BASE_LOW).wrapping_add((index * DESCRIPTOR).into())
    }

    /// Moves the head on by one, and says where it is.
    pub fn advance(&mut self) -> u32 {
        self.registers[HEAD / 4] = (self.get(HEAD) + 1) % self.size();
        self.get(HEAD)
    }

    /// Where the 82576 writes a transmit head, if it is to do that in place of descriptors.
    pub fn head_write_back(&self) -> Option<u64> {
        (self.chip == Chip::I82576 && self.get(TDWBAL) & 1 != 0).then(|| self.wide(TDWBAL) & !3)
    }

    pub fn count_drop(&mut self) {
        self.registers[RQDPC / 4] = self.get(RQDPC).saturating_add(1);
    }

    pub fn run(&mut self, schedule: &mut Schedule) {
        if schedule.expired(&mut self.switching) {
            self.enabled = self.get(DCTL) & QUEUE_ENABLE != 0;
        }
        if schedule.expired(&mut self.doorbell) {
            self.noticed_tail = self.get(TAIL);
            schedule.run_again();
        }
    }

    pub fn read(&mut self, at: usize) -> u32 {
        match (at, self.chip) {
            (DCTL, Chip::I82576) => self.get(DCTL) & !QUEUE_ENABLE | u32::from(self.enabled) << 25,
            (RQDPC, _) => std::mem::take(&mut self.registers[RQDPC / 4]),
            _ => self.get(at),
        }
    }

    /// Serves a write. `mac_enabled` is the enable bit in RCTL or TCTL.
    pub fn write(&mut self, bus: &mut Bus, at: usize, value: u32, mac_enabled: bool) -> Checked {
        let active = mac_enabled && self.enabled;
        match at {
            BASE_LOW | BASE_HIGH | LEN | HEAD => self.place(at, value, active)?,
            TAIL => self.move_tail(bus, value, active)?,
            DCTL if self.chip == Chip::I82576 && (value ^ self.get(DCTL)) & QUEUE_ENABLE != 0 => {
                self.switching = Some(bus.schedule.after(SWITCHING_TIME));
                if value & QUEUE_ENABLE != 0 && !self.enabled {
                    (self.registers[HEAD / 4], self.registers[TAIL / 4]) = (0, 0);
                    self.noticed_tail = 0;
                }
            }
            _ => {}
        }
        self.registers[at / 4] = value;
        Ok(())
    }

    fn place(&mut self, at: usize, value: u32, active: bool) -> Checked {
        require!(
            !active || self.ahead_of_head(self.get(TAIL)) == 0 || value == self.get(at),
            "its base, length or head changed while it was running and had descriptors"
        );
        let alignment = self.chip.pick(16, 128);
        match at {
            BASE_LOW => {
                require!(value.is_multiple_of(alignment), "its base is not aligned to {alignment}");
            }
            LEN => {
                require!(value & !0xf_ff80 == 0, "a length of {value}: not 128 times 0 to 8191");
                self.registers[HEAD / 4] = self.get(HEAD).min((value / DESCRIPTOR).max(1) - 1);
            }
            HEAD => self.check_index("head", value)?,
            _ => {}
        }
        Ok(())
    }

    fn check_index(&self, name: &str, index: u32) -> Checked {
        let size = self.size();
        require!(index == 0 || index < size, "a {name} of {index} in a ring of {size}");
        Ok(())
    }

    fn move_tail(&mut self, bus: &mut Bus, tail: u32, active: bool) -> Checked {
        bus.slot.seen.doorbells += 1;
        self.check_index("tail", tail)?;
        require!(self.enabled || tail == 0, "its tail moved before its enable bit read as set");
        if !active {
            self.noticed_tail = tail;
            return Ok(());
        }
        require!(
            self.ahead_of_head(tail) >= self.ahead_of_head(self.get(TAIL)),
            "its tail ran into its head; one descriptor must stay with the driver"
        );
        self.doorbell.get_or_insert(bus.schedule.after(LATENCY));
        Ok(())
    }
}
