//! What a new platform supplies, to run the drivers with no operating system.
//!
//! Implement [`PciFunction`] and [`Clock`], make an arena with
//! [`ArenaPlan::build_in`](crate::ArenaPlan::build_in), and call
//! [`Port::from_pci`](crate::Port::from_pci).

pub use barewire_hal_core::{
    Clock, Ecam, EcamFunction, Error, Instant, Interrupt, Iova, Mmio, PciFunction, Region, Register,
};
