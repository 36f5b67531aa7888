//! The copper PHY. Whoever calls this must hold its semaphore.

use barewire_firmware_if::intel::mac::{MDIC, mdic};
use barewire_firmware_if::intel::phy::*;
use barewire_port::SetupError;

use super::bar::{Bar, Limit, Outcome};

const ACCESS: &Limit = &Limit::millis(100, "reaching its PHY");

/// Powers the PHY up, and has it negotiate the best mode that the MAC can use, without flow control.
///
/// Negotiating takes seconds, so a PHY that is set up like this already keeps its link, unless
/// something else has `changed`.
pub(super) fn negotiate(bar: &Bar<'_>, changed: bool) -> Outcome {
    let changed = changed
        | change(bar, ADVERTISEMENT, PAUSE, SLOW_MODES)?
        | change(bar, GIGABIT_CONTROL, GIGABIT_HALF, GIGABIT_FULL)?
        | change(bar, CONTROL, OFF_THE_WIRE, NEGOTIATE)?;
    if changed {
        change(bar, CONTROL, 0, RESTART_NEGOTIATION)?;
    }
    Ok(())
}

/// Clears some bits of a register and sets some, and says whether that made a difference.
pub(super) fn change(bar: &Bar<'_>, register: u8, clear: u16, set: u16) -> Outcome<bool> {
    let old = access(bar, register, None)?;
    let new = old & !clear | set;
    if new != old {
        access(bar, register, Some(new))?;
    }
    Ok(new != old)
}

/// Writes `data` to a register, or else reads it.
pub(super) fn access(bar: &Bar<'_>, register: u8, data: Option<u16>) -> Outcome<u16> {
    let mut command = Mdic::default();
    command.set_phy(ADDRESS);
    command.set_register(register);
    command.set_read(data.is_none());
    command.set_write(data.is_some());
    command.set_data(data.unwrap_or(0));
    bar.write(MDIC, command.0);
    bar.wait(ACCESS, MDIC, mdic::READY, true)?;
    let result = Mdic(bar.read(MDIC)?);
    if result.error() { Err(&SetupError::Refused("access to its PHY")) } else { Ok(result.data()) }
}
