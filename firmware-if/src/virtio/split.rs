//! Split rings (2.7): a descriptor table, an available ring and a used ring.
//!
//! Each ring is a header, its entries, and then the other side's event index.

use crate::Field;

/// A descriptor's size.
pub const DESCRIPTOR_LEN: usize = 16;
/// Descriptor: where the buffer is.
pub const ADDRESS: Field<u64> = Field::at(0);
/// Descriptor: a [`Control`].
pub const CONTROL: Field<u64> = Field::at(8);

bitfield::bitfield! {
    /// The second half of a descriptor.
    #[derive(Clone, Copy, Default)]
    pub struct Control(pub u64);
    /// The buffer's length.
    pub u32, length, set_length: 31, 0;
    /// [`NEXT`](super::NEXT) and [`WRITE`](super::WRITE).
    pub u16, flags, set_flags: 47, 32;
    /// The next descriptor of a chain.
    pub u16, next, set_next: 63, 48;
}

/// A ring header's size.
pub const HEADER_LEN: usize = 4;
/// Header: [`QUIET`] or zero.
pub const FLAGS: Field<u16> = Field::at(0);
/// Header: how many entries were ever added.
pub const INDEX: Field<u16> = Field::at(2);
/// The ring's writer wants no notifications. Unused with the event index.
pub const QUIET: u16 = 1;

/// An available entry's size, and an event index's.
pub const WORD_LEN: usize = 2;
/// An available entry, or an event index.
pub const WORD: Field<u16> = Field::at(0);

/// A used entry's size.
pub const USED_LEN: usize = 8;
/// A whole [`UsedEntry`].
pub const USED: Field<u64> = Field::at(0);

bitfield::bitfield! {
    /// What the device says of a buffer that it has finished with.
    #[derive(Clone, Copy)]
    pub struct UsedEntry(pub u64);
    /// The buffer's first descriptor.
    pub u32, id, _: 31, 0;
    /// How much the device wrote.
    pub u32, length, _: 63, 32;
}
