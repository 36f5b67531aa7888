use barewire_firmware_if::Field;
use barewire_hal_core::{Mmio, Register, barrier};

/// Access to registers by their definitions, which fix the width.
///
/// Each is ordered against memory: a write may start the device on a ring that was just cleared, and a
/// read may be its word that it has let go of one.
pub(crate) trait Registers {
    fn get<R: Register>(&self, register: Field<R>) -> R;
    fn set<R: Register>(&self, register: Field<R>, value: R);
}

impl Registers for Mmio<'_> {
    fn get<R: Register>(&self, register: Field<R>) -> R {
        let value = self.read(register.offset());
        barrier::after_status();
        value
    }

    fn set<R: Register>(&self, register: Field<R>, value: R) {
        barrier::before_publish();
        self.write(register.offset(), value);
    }
}
