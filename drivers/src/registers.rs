use barewire_firmware_if::Field;
use barewire_hal_core::{Mmio, Register};

/// Access to registers by their definitions, which fix the width.
pub(crate) trait Registers {
    fn get<R: Register>(&self, register: Field<R>) -> R;
    fn set<R: Register>(&self, register: Field<R>, value: R);
}

impl Registers for Mmio<'_> {
    fn get<R: Register>(&self, register: Field<R>) -> R {
        self.read(register.offset())
    }

    fn set<R: Register>(&self, register: Field<R>, value: R) {
        self.write(register.offset(), value);
    }
}
