//! Register accesses, and the reset that they must wait for.

use std::time::Duration;

use barewire_hal_core::Instant;

use super::interrupts::{EIMC, IMC, IMC_82576, Interrupts};
use super::map::*;
use super::ring::Ring;
use super::{Chip, Intel};
use crate::card::Bus;
use crate::violation::{Checked, require, violation};
use crate::{Direction, Fault};

const FULL_DUPLEX: u32 = 1;
const MASTER_DISABLE: u32 = 1 << 2;
const RESET: u32 = 1 << 26;
const PHY_RESET: u32 = 1 << 31;

const LINK_UP: u32 = 1 << 1;
const MASTER_ENABLED: u32 = 1 << 19;
const NVM_PRESENT: u32 = 1 << 8;
const AUTO_READ_DONE: u32 = 1 << 9;
const NVM_IS_FLASH: u32 = 3 << 15;
const NVM_RESET: u32 = 1 << 13;
const CONFIG_DONE: u32 = 1 << 18;

const MASTER_DISABLE_TIME: Duration = Duration::from_micros(20);

/// The last software reset.
#[derive(Clone, Copy)]
pub struct Reset {
    started: Instant,
    hung: bool,
}

/// How far a reset has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// The device does not answer at all.
    Deaf,
    Resetting,
    ReadingNvm,
    ConfiguringPhy,
    Done,
}

impl Intel {
    fn phase(&self, now: Instant) -> Phase {
        let Some(Reset { started, hung }) = self.reset else { return Phase::Done };
        match (now - started).as_micros() {
            0..=1 => Phase::Deaf,
            _ if hung => Phase::Resetting,
            2..500 => Phase::Resetting,
            500..2000 => Phase::ReadingNvm,
            micros if micros < self.chip.pick(25_000, 4000) => Phase::ConfiguringPhy,
            _ => Phase::Done,
        }
    }

    fn answering_phase(&self, bus: &Bus, offset: usize) -> Checked<Phase> {
        let phase = self.phase(bus.schedule.now);
        require!(phase > Phase::Deaf, "an access at {offset:#x} within 1 µs of CTRL.RST");
        Ok(phase)
    }

    fn master_has_stopped(&self, bus: &Bus) -> bool {
        self.master_stops.is_some_and(|moment| moment <= bus.schedule.now)
    }

    /// What CTRL.RST does. It leaves the PHY alone.
    pub(super) fn reset_mac(&mut self) {
        let chip = self.chip;
        let rings = |way| (0..chip.queues()).map(|queue| Ring::new(chip, way, queue)).collect();
        (self.receive_rings, self.transmit_rings) =
            (rings(Direction::Receive), rings(Direction::Transmit));
        self.contexts = vec![[None; 2]; chip.queues()];
        self.interrupts = Interrupts::new(chip);
        self.firmware.reset();
        (self.master_stops, self.link_up) = (None, false);
        self.file.reset();
        self.has_loaded_flash = false;
        self.transmit_fifo = 1024 * 40usize.saturating_sub(self.file[PBA] as usize & 0xffff);
        self.file[EECD] = chip.pick(NVM_IS_FLASH, 0);
        let [a, b, c, d, e, f] = self.mac;
        for (offset, value) in [
            (CTRL, FULL_DUPLEX),
            (VET, crate::packet::VLAN.into()),
            (RXCSUM, 0x300),
            (RLPML, 0x2600),
            (RA.start, u32::from_le_bytes([a, b, c, d])),
            (RA.start + 4, u32::from_le_bytes([e, f, 0, 0]) | ADDRESS_VALID),
        ] {
            self.file[offset] = value;
        }
    }

    /// The ring that has a register at `offset`, and where in the ring's block that is.
    fn ring_at(&mut self, offset: usize) -> Checked<Option<(&mut Ring, usize)>> {
        // The 82576 has a block for each queue, and the first four answer at the old places too.
        let (queue, at, is_new) = match offset {
            0x2800..0x2c00 | 0x3800..0x3c00 if offset % 0x100 < 0x40 => {
                (offset / 0x100 % 4, offset % 0x100, false)
            }
            0xc000..0xc400 | 0xe000..0xe400 => (offset / 0x40 % 16, offset % 0x40, true),
            _ => return Ok(None),
        };
        let exists = self.chip == Chip::I82576 || !is_new && queue < self.chip.queues();
        require!(exists, "an access at {offset:#x}, where this chip has no queue");
        let receives = matches!(offset >> 12, 0x2 | 0xc);
        let rings = if receives { &mut self.receive_rings } else { &mut self.transmit_rings };
        Ok(Some((&mut rings[queue], at)))
    }

    pub(super) fn read_register(&mut self, bus: &mut Bus, offset: usize) -> Checked<u32> {
        let phase = self.answering_phase(bus, offset)?;
        if let Some((ring, at)) = self.ring_at(offset)? {
            return Ok(ring.read(at));
        }
        let flag = |on: bool, bit: u32| if on { bit } else { 0 };
        Ok(match offset {
            CTRL => self.file[CTRL] | flag(phase == Phase::Resetting, RESET),
            STATUS => {
                let mode = self.phy.mode().filter(|_| self.link_up);
                let link = mode.map_or(0, |mode| LINK_UP | mode.speed << 6 | u32::from(mode.full));
                link | flag(!self.master_has_stopped(bus), MASTER_ENABLED)
            }
            EECD => self.file[EECD] | NVM_PRESENT | flag(phase > Phase::ReadingNvm, AUTO_READ_DONE),
            EEMNGCTL => flag(phase == Phase::Done || self.chip == Chip::I82574, CONFIG_DONE),
            EERD | SWSM | SW_FW_SYNC | EXTCNF_CTRL => self.firmware.read(bus, offset),
            MDIC => self.phy.read_mdic(bus),
            _ if STATISTICS.contains(&offset) => self.file.read_counter(offset),
            _ if RA.contains(&offset) && phase <= Phase::ReadingNvm => 0,
            _ => self.interrupts.read(offset).unwrap_or(self.file[offset]),
        })
    }

    pub(super) fn write_register(&mut self, bus: &mut Bus, offset: usize, value: u32) -> Checked {
        let phase = self.answering_phase(bus, offset)?;
        let harmless = matches!(offset, IMC | IMC_82576 | EIMC | SWSM | SW_FW_SYNC | EXTCNF_CTRL);
        if offset == CTRL_EXT && value & NVM_RESET != 0 {
            self.has_loaded_flash = true;
            return Ok(());
        }
        require!(
            phase > Phase::ReadingNvm || harmless || self.reset.is_some_and(|reset| reset.hung),
            "a write at {offset:#x} after a reset, before EECD showed the auto-read done"
        );
        let receives = matches!(offset >> 12, 0x2 | 0xc);
        let mac_enabled = self.is_enabled(if receives { RCTL } else { TCTL });
        if let Some((ring, at)) = self.ring_at(offset)? {
            return ring.write(bus, at, value, mac_enabled).map_err(|rule| ring.blame(rule));
        }
        if offset == TCTL && value & !self.file[TCTL] & ENABLE != 0 {
            self.check_errata(bus, value)?;
        }
        match offset {
            CTRL => self.write_control(bus, value)?,
            EERD | SWSM | SW_FW_SYNC | EXTCNF_CTRL => self.firmware.write(bus, offset, value)?,
            MDIC => {
                require!(phase == Phase::Done, "PHY access before its configuration was done");
                require!(self.firmware.driver_owns_phy(), "PHY access without its semaphore");
                require!(!self.file.has(CTRL, PHY_RESET), "PHY access with CTRL.PHY_RST held");
                self.phy.write_mdic(bus, value)?;
            }
            EECD => self.file[EECD] = value & !AUTO_READ_DONE,
            _ if STATISTICS.contains(&offset) => {}
            _ => {
                self.interrupts.write(offset, value);
                self.file[offset] = value;
            }
        }
        bus.schedule.run_again();
        Ok(())
    }

    fn write_control(&mut self, bus: &mut Bus, value: u32) -> Checked {
        if value & PHY_RESET != 0 {
            self.phy.reset();
        }
        if value & RESET == 0 {
            self.file[CTRL] = value;
            let stops = self.master_stops.unwrap_or(bus.schedule.now + MASTER_DISABLE_TIME);
            self.master_stops = (value & MASTER_DISABLE != 0).then_some(stops);
            return Ok(());
        }
        // A driver that writes back what it read from a hung CTRL is not asking for another reset.
        if !self.master_has_stopped(bus) && !self.reset.is_some_and(|reset| reset.hung) {
            return Err(violation!("CTRL.RST before STATUS showed that master disable was done"));
        }
        bus.reset_requested();
        let hung = bus.slot.faults.has(Fault::ResetHangs);
        self.reset = Some(Reset { started: bus.schedule.now, hung });
        if !hung {
            self.reset_mac();
        }
        Ok(())
    }
}
