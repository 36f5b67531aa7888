//! Packed rings (2.8): one ring of descriptors that both sides write, and an event word each.

use crate::Field;

/// A descriptor's size.
pub const DESCRIPTOR_LEN: usize = 16;
/// Descriptor: where the buffer is.
pub const ADDRESS: Field<u64> = Field::at(0);
/// Descriptor: a [`Control`], which is the next three fields at once.
pub const CONTROL: Field<u64> = Field::at(8);
/// Descriptor: the buffer's length, or how much the device wrote.
pub const LENGTH: Field<u32> = Field::at(8);
/// Descriptor: the driver's name for the buffer.
pub const ID: Field<u16> = Field::at(12);
/// Descriptor: who owns it, and how.
pub const FLAGS: Field<u16> = Field::at(14);

/// A flag that the driver sets to its wrap counter.
pub const AVAIL: u16 = 1 << 7;
/// A flag that the device makes equal to [`AVAIL`] when it is done.
pub const USED: u16 = 1 << 15;

/// The second half of a descriptor, as one word.
#[derive(Clone, Copy)]
pub struct Control(pub u64);

impl Control {
    /// What to add to the word to add one to its id.
    pub const ONE_ID: u64 = Self::new(0, 1, 0).0;

    /// The word with this [`LENGTH`], [`ID`] and [`FLAGS`].
    #[inline(always)]
    pub const fn new(length: u32, id: u16, flags: u16) -> Self {
        Self(length as u64 | (id as u64) << 32 | (flags as u64) << 48)
    }
}

/// An event suppression structure's size.
pub const EVENT_LEN: usize = 4;
/// The whole structure, an [`Event`].
pub const EVENT: Field<u32> = Field::at(0);

bitfield::bitfield! {
    /// When one side wants to be notified (2.8.14).
    #[derive(Clone, Copy, Default)]
    pub struct Event(pub u32);
    /// For [`Event::AT_SLOT`]: the descriptor.
    pub u16, slot, _: 14, 0;
    /// For [`Event::AT_SLOT`]: the wrap counter of the lap.
    pub wrap, _: 15;
    /// One of the three modes.
    pub u8, mode, set_mode: 17, 16;
}

impl Event {
    /// Notify of everything.
    pub const ALWAYS: u8 = 0;
    /// Notify of nothing.
    pub const NEVER: u8 = 1;
    /// Notify when one descriptor is reached. Needs the event index feature.
    pub const AT_SLOT: u8 = 2;
}
