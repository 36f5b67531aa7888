//! The copper PHY's standard registers (IEEE 802.3, 22.2.4), and the way to them.

/// The integrated PHY's address on its management bus.
pub const ADDRESS: u8 = 1;

/// The control register.
pub const CONTROL: u8 = 0;
/// Control: negotiate again. It clears itself.
pub const RESTART_NEGOTIATION: u16 = 1 << 9;
/// Control: isolate, power down and loop back, each of which keeps frames off the wire.
pub const OFF_THE_WIRE: u16 = 1 << 10 | 1 << 11 | 1 << 14;
/// Control: negotiate the speed and the duplex.
pub const NEGOTIATE: u16 = 1 << 12;

/// What is advertised to the link partner.
pub const ADVERTISEMENT: u8 = 4;
/// Advertisement: 10 and 100 Mbit/s, at half and full duplex.
pub const SLOW_MODES: u16 = 0xf << 5;
/// Advertisement: symmetric and asymmetric pause.
pub const PAUSE: u16 = 3 << 10;

/// What is advertised for 1000BASE-T.
pub const GIGABIT_CONTROL: u8 = 9;
/// Gigabit control: half duplex, which the MACs cannot do.
pub const GIGABIT_HALF: u16 = 1 << 8;
/// Gigabit control: full duplex.
pub const GIGABIT_FULL: u16 = 1 << 9;

bitfield::bitfield! {
    /// One access to a PHY register.
    #[derive(Clone, Copy, Default)]
    pub struct Mdic(pub u32);
    /// What to write, or what was read.
    pub u16, data, set_data: 15, 0;
    /// Which register.
    pub u8, _, set_register: 20, 16;
    /// Which PHY.
    pub u8, _, set_phy: 25, 21;
    /// Makes the access a write.
    pub _, set_write: 26;
    /// Makes the access a read.
    pub _, set_read: 27;
    /// The PHY did not answer.
    pub error, _: 30;
}
