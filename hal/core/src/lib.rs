//! What a driver needs from its platform: registers, a PCI function, memory that a device can
//! reach, barriers, interrupts and time.
//!
//! **Internal to barewire.** Any release may change it: depend on the crate `barewire` instead.
//!
//! Linux's VFIO, the mock and bare metal each implement [`PciFunction`]. This crate knows no NIC.

#![no_std]

mod bare_metal;
pub mod barrier;
mod error;
mod memory;
mod mmio;
pub mod pci;
mod time;

pub use bare_metal::{Ecam, EcamFunction};
pub use error::Error;
pub use memory::{DmaMemory, Iova, Region};
pub use mmio::{Mmio, Register, Trap};
pub use pci::{PciAddress, PciFunction};
pub use time::{Clock, Instant, Interrupt, Simulator};
