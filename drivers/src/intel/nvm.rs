//! The NVM, from which a controller loads its address and its settings at each reset.

use barewire_firmware_if::intel::mac::{
    EERD, NVM_ALTERNATE_ADDRESS, NVM_CHECKED_WORDS, NVM_SUM, NvmRead, eerd,
};
use barewire_port::SetupError;
use barewire_wire::ethernet::MacAddress;

use super::bar::{Bar, Limit, Outcome};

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

/// The address that a blade's chassis or a boot ROM has given port number `port`, in place of the one
/// from the factory. The controller does not load it.
pub(super) fn alternate_address(bar: &Bar<'_>, port: u32) -> Outcome<Option<MacAddress>> {
    let pointer = read(bar, NVM_ALTERNATE_ADDRESS)?;
    if matches!(pointer, 0 | u16::MAX) {
        return Ok(None);
    }
    let mut address = [0; 6];
    for (word, bytes) in (3 * port as u16..).zip(address.as_chunks_mut().0) {
        *bytes = read(bar, pointer.wrapping_add(word))?.to_le_bytes();
    }
    Ok(Some(MacAddress::new(address)).filter(|address| address.is_unicast()))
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
