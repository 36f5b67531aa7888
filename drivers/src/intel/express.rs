//! A controller's PCI Express capability, where two errata are worked around.

use barewire_firmware_if::intel::express::*;
use barewire_hal_core::PciFunction;
use barewire_port::SetupError;

use super::bar::Outcome;

/// Changes a register of the capability, and gives what it then holds, unless there is no answer.
fn change(function: &dyn PciFunction, register: u16, change: fn(u16) -> u16) -> Option<u16> {
    let at = function.capabilities().find(|it| it.id == ID)?.offset + register;
    let read = || Some(function.read_config(at)).filter(|&word| word != u32::MAX);
    function.write_config(at, change(read()? as u16));
    read().map(|word| word as u16)
}

/// Keeps the link out of its power-saving states. VFIO does not pass that on to the device, so there
/// the host has to have done it.
pub(super) fn keep_link_awake(function: &dyn PciFunction) -> Outcome {
    let control = change(function, LINK_CONTROL, |it| it & !ASPM).unwrap_or(0);
    (control & ASPM == 0).then_some(()).ok_or(&SetupError::Unusable(
        "PCIe power saving (ASPM) is on, and can hang an 82574L; \
         run `barewire bind ADDRESS` as root",
    ))
}

/// Gives reads a longer time-out than the default, unless the platform has chosen one.
pub(super) fn lengthen_timeout(function: &dyn PciFunction) {
    let lengthen = |it| if it & COMPLETION_TIMEOUT == 0 { it | TIMEOUT_16_MS } else { it };
    change(function, DEVICE_CONTROL_2, lengthen);
}
