//! Registers that may stop answering, and waiting on them.

use core::time::Duration;

use barewire_firmware_if::intel::mac::{STATUS, speed, status};
use barewire_firmware_if::intel::{Register, Table};
use barewire_hal_core::{Clock, Mmio, PciFunction};

use crate::registers::Registers;
use crate::{Fault, Link, SetupError};

pub(super) const SHORT_BAR: SetupError =
    SetupError::Unusable("the device's first BAR is too short for its registers");

/// A function's registers, or a block of them.
#[derive(Clone, Copy)]
pub(super) struct Bar<'m> {
    pub registers: Mmio<'m>,
    pub clock: &'m dyn Clock,
    whole: Mmio<'m>,
}

impl<'m> Bar<'m> {
    pub fn new(function: &'m dyn PciFunction) -> Result<Self, SetupError> {
        let whole = function.bar(0)?;
        Ok(Self { registers: whole, clock: function.clock(), whole })
    }

    /// The `len` bytes of registers at `offset`.
    pub fn block(&self, offset: usize, len: usize) -> Result<Self, SetupError> {
        Ok(Self { registers: self.registers.window(offset, len).ok_or(SHORT_BAR)?, ..*self })
    }

    /// Some registers can hold all ones, but STATUS cannot, so it has the last word.
    pub fn read(&self, register: Register) -> Result<u32, Fault> {
        match self.registers.get(register) {
            u32::MAX if self.whole.get(STATUS) == u32::MAX => Err(Fault::Gone),
            value => Ok(value),
        }
    }

    pub fn write(&self, register: Register, value: u32) {
        self.registers.set(register, value);
    }

    /// Clears some bits, then sets some.
    pub fn change(&self, register: Register, clear: u32, set: u32) -> Result<(), Fault> {
        self.write(register, self.read(register)? & !clear | set);
        Ok(())
    }

    /// Writes `word(n)` to each register `n` of a table.
    pub fn fill(&self, table: Table, word: impl Fn(usize) -> u32) {
        table.iter().enumerate().for_each(|(index, register)| self.write(register, word(index)));
    }

    /// Tries `attempt` until it has an answer. `doing` names the step, for when `limit` passes first.
    pub fn retry<T>(
        &self,
        doing: &'static str,
        limit: Duration,
        attempt: &mut dyn FnMut() -> Result<Option<T>, SetupError>,
    ) -> Result<T, SetupError> {
        let outcome = self.clock.wait_for(limit, || attempt().transpose());
        outcome.unwrap_or(Err(SetupError::Timeout(doing)))
    }

    /// Reads a register until `ready` likes its value, and returns that.
    pub fn wait(
        &self,
        doing: &'static str,
        limit: Duration,
        register: Register,
        ready: impl Fn(u32) -> bool,
    ) -> Result<u32, SetupError> {
        self.retry(doing, limit, &mut || Ok(Some(self.read(register)?).filter(|&it| ready(it))))
    }

    pub fn link(&self) -> Result<Link, Fault> {
        let value = self.read(STATUS)?;
        let up = value & status::LU != 0;
        Ok(Link::new(up, up.then(|| speed(value))))
    }
}

/// For a step that the next can do without: running out of time is no failure.
pub(super) fn allow_timeout<T>(outcome: Result<T, SetupError>) -> Result<Option<T>, SetupError> {
    match outcome {
        Err(SetupError::Timeout(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Whether a device that was told to stop, with this outcome, will touch no more memory.
pub(super) fn has_stopped(outcome: Result<(), SetupError>) -> bool {
    matches!(outcome, Ok(()) | Err(SetupError::Fault(Fault::Gone)))
}

/// `bits` if `on`, and otherwise none.
pub(super) const fn when(on: bool, bits: u32) -> u32 {
    if on { bits } else { 0 }
}
