//! Intel's gigabit controllers: the 82574L, the 82576, and the 82576's virtual functions.
//!
//! Registers have their datasheet names. Each one's bits are in the module of the same name.

use crate::Field;

/// Declares registers as `NAME = offset;` or `NAME = offset, name { BIT = value, }`.
macro_rules! registers {
    ($(
        $(#[$doc:meta])* $name:ident = $offset:literal
        $(, $module:ident { $($(#[$bit_doc:meta])* $bit:ident = $value:expr,)* })?;
    )*) => {$(
        $(#[$doc])*
        pub const $name: super::Register = super::Register::at($offset);
        $(
            #[doc = concat!("The bits of [`", stringify!($name), "`].")]
            pub mod $module {
                $($(#[$bit_doc])* pub const $bit: u32 = $value;)*
            }
        )?
    )*};
}

pub mod descriptor;
pub mod e1000e;
pub mod express;
pub mod igb;
pub mod igbvf;
pub mod mac;
pub mod phy;
pub mod queue;
pub mod statistics;

/// Intel's PCI vendor id.
pub const VENDOR: u16 = 0x8086;
/// The frame check sequence, which the controllers count in a frame's length.
pub const CRC_LEN: usize = 4;

/// Every register is 32 bits wide.
pub type Register = Field<u32>;

/// Registers in a row.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    start: usize,
    len: usize,
}

impl Table {
    const fn new(start: usize, len: usize) -> Self {
        Self { start, len }
    }

    /// The register at `index`, which is taken modulo the length.
    pub const fn at(self, index: usize) -> Register {
        Register::at(self.start + index % self.len * size_of::<u32>())
    }

    /// Each register in turn.
    pub fn iter(self) -> impl Iterator<Item = Register> {
        (0..self.len).map(move |index| self.at(index))
    }
}
