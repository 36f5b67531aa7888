//! Registers that may stop answering, and waiting on them.

use core::time::Duration;

use barewire_firmware_if::intel::mac::{STATUS, speed, status};
use barewire_firmware_if::intel::{Register, Table};
use barewire_hal_core::{Clock, Mmio, PciFunction};
use barewire_port::{Fault, Link, SetupError};

use crate::registers::Registers;

/// How a step went. Nearly every access can fail, and always with a constant, so errors go by
/// reference. That is much less code than moving them, which a bare-metal image has no room for.
pub(super) type Outcome<T = ()> = Result<T, &'static SetupError>;

/// A deadline, and what is going on until then.
pub(super) struct Limit(Duration, SetupError);

impl Limit {
    pub const fn millis(time: u64, doing: &'static str) -> Self {
        Self(Duration::from_millis(time), SetupError::Timeout(doing))
    }
}

/// A function's registers.
#[derive(Clone, Copy)]
pub(super) struct Bar<'m> {
    pub registers: Mmio<'m>,
    pub clock: &'m dyn Clock,
}

impl<'m> Bar<'m> {
    pub fn new(function: &'m dyn PciFunction) -> Result<Self, SetupError> {
        Ok(Self { registers: function.bar(0)?, clock: function.clock() })
    }

    /// Some registers can hold all ones, but STATUS cannot, so it has the last word.
    pub fn read(&self, register: Register) -> Outcome<u32> {
        match self.registers.get(register) {
            u32::MAX if self.registers.get(STATUS) == u32::MAX => {
                Err(&SetupError::Fault(Fault::Gone))
            }
            value => Ok(value),
        }
    }

    pub fn write(&self, register: Register, value: u32) {
        self.registers.set(register, value);
    }

    /// Clears some bits, then sets some.
    pub fn change(&self, register: Register, clear: u32, set: u32) -> Outcome {
        self.write(register, self.read(register)? & !clear | set);
        Ok(())
    }

    /// Writes `word(n)` to each register `n` of a table. Some bridges would join writes to neighbours
    /// into one, which the controllers mishandle, so a read follows each.
    pub fn fill(&self, table: Table, word: &dyn Fn(usize) -> u32) {
        for (index, register) in table.iter().enumerate() {
            self.write(register, word(index));
            self.registers.get(STATUS);
        }
    }

    /// Makes attempts until one says that it succeeded.
    pub fn retry(
        &self,
        limit: &'static Limit,
        attempt: &mut dyn FnMut() -> Outcome<bool>,
    ) -> Outcome {
        let settled = || attempt().map(|done| done.then_some(())).transpose();
        self.clock.wait_for(limit.0, settled).unwrap_or(Err(&limit.1))
    }

    /// Waits until `bits` of a register are all set, or all clear.
    pub fn wait(&self, limit: &'static Limit, register: Register, bits: u32, set: bool) -> Outcome {
        self.retry(limit, &mut || Ok(self.read(register)? & bits == when(set, bits)))
    }

    pub fn link(&self) -> Result<Link, Fault> {
        let value = self.read(STATUS).or(Err(Fault::Gone))?;
        let up = value & status::LU != 0;
        Ok(Link::new(up, up.then(|| speed(value))))
    }
}

/// Says whether a step finished in time, for one whose running out of time is no failure.
pub(super) fn in_time(outcome: Outcome) -> Outcome<bool> {
    match outcome {
        Err(SetupError::Timeout(_)) => Ok(false),
        outcome => outcome.and(Ok(true)),
    }
}

/// Whether a device that was told to stop, with this outcome, will touch no more memory.
pub(super) fn has_stopped(outcome: Outcome) -> bool {
    matches!(outcome, Ok(()) | Err(SetupError::Fault(Fault::Gone)))
}

/// `bits` if `on`, and otherwise none.
pub(super) const fn when(on: bool, bits: u32) -> u32 {
    if on { bits } else { 0 }
}
