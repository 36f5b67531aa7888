//! The NVM, from which a controller loads its address and its settings at each reset.

use core::time::Duration;

use barewire_firmware_if::intel::mac::{EERD, NVM_CHECKED_WORDS, NVM_SUM, NvmRead};

use super::bar::Bar;
use crate::SetupError;

const READ_TIME: Duration = Duration::from_millis(500);

/// Fails unless the settings that the controller loaded are intact.
pub(super) fn verify(bar: &Bar<'_>) -> Result<(), SetupError> {
    let mut sum = 0u16;
    for address in 0..NVM_CHECKED_WORDS {
        sum = sum.wrapping_add(read(bar, address)?);
    }
    (sum == NVM_SUM).then_some(()).ok_or(SetupError::Unusable(
        "the checksum of the NIC's NVM is wrong, so its settings cannot be trusted; \
         restore the NVM with the vendor's tool",
    ))
}

/// The hardware arbitrates these reads with the firmware's, so they need no semaphore.
fn read(bar: &Bar<'_>, address: u16) -> Result<u16, SetupError> {
    let mut request = NvmRead::default();
    request.set_address(address);
    request.set_start(true);
    bar.write(EERD, request.0);
    Ok(NvmRead(bar.wait("reading its NVM", READ_TIME, EERD, |it| NvmRead(it).done())?).data())
}
