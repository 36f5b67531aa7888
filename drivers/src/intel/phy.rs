//! The copper PHY. Whoever calls this must hold its semaphore.

use core::time::Duration;

use barewire_firmware_if::intel::mac::MDIC;
use barewire_firmware_if::intel::phy::*;

use super::bar::Bar;
use crate::SetupError;

const ACCESS_TIME: Duration = Duration::from_millis(100);

/// Powers the PHY up, and has it negotiate the best mode that the MAC can use, without flow control.
///
/// Negotiating takes seconds, so a PHY that is set up like this already keeps its link.
pub(super) fn negotiate(bar: &Bar<'_>) -> Result<(), SetupError> {
    let changed = change(bar, ADVERTISEMENT, PAUSE, SLOW_MODES)?
        | change(bar, GIGABIT_CONTROL, GIGABIT_HALF, GIGABIT_FULL)?
        | change(bar, CONTROL, OFF_THE_WIRE, NEGOTIATE)?;
    if changed {
        change(bar, CONTROL, 0, RESTART_NEGOTIATION)?;
    }
    Ok(())
}

/// Clears some bits of a register and sets some, and says whether that made a difference.
pub(super) fn change(
    bar: &Bar<'_>,
    register: u8,
    clear: u16,
    set: u16,
) -> Result<bool, SetupError> {
    let old = access(bar, register, None)?;
    let new = old & !clear | set;
    if new != old {
        access(bar, register, Some(new))?;
    }
    Ok(new != old)
}

/// Writes `data` to a register, or else reads it.
fn access(bar: &Bar<'_>, register: u8, data: Option<u16>) -> Result<u16, SetupError> {
    let mut command = Mdic::default();
    command.set_phy(ADDRESS);
    command.set_register(register);
    command.set_read(data.is_none());
    command.set_write(data.is_some());
    command.set_data(data.unwrap_or(0));
    bar.write(MDIC, command.0);
    let result = Mdic(bar.wait("reaching its PHY", ACCESS_TIME, MDIC, |it| Mdic(it).ready())?);
    if result.error() { Err(SetupError::Refused("access to its PHY")) } else { Ok(result.data()) }
}
