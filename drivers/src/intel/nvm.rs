//! The NVM, from which a controller loads its address and its settings at each reset.

use barewire_firmware_if::intel::mac::{EERD, NVM_CHECKED_WORDS, NVM_SUM, NvmRead, eerd};

use super::bar::{Bar, Limit, Outcome};
use crate::SetupError;

const READ: &Limit = &Limit::millis(500, "reading its NVM");

/// Fails unless the settings that the controller loaded are intact.
pub(super) fn verify(bar: &Bar<'_>) -> Outcome {
    let mut sum = 0u16;
    for address in 0..NVM_CHECKED_WORDS {
        sum = sum.wrapping_add(read(bar, address)?);
    }
    (sum == NVM_SUM).then_some(()).ok_or(&SetupError::Unusable(
        "the checksum of the NIC's NVM is wrong, so its settings cannot be trusted; \
         restore the NVM with the vendor's tool",
    ))
}

/// The hardware arbitrates these reads with the firmware's, so they need no semaphore.
fn read(bar: &Bar<'_>, address: u16) -> Outcome<u16> {
    let mut request = NvmRead::default();
    request.set_address(address);
    request.set_start(true);
    bar.write(EERD, request.0);
    bar.wait(READ, EERD, eerd::DONE, true)?;
    Ok(NvmRead(bar.read(EERD)?).data())
}
