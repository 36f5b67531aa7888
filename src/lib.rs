//! A kernel-bypass network stack: poll-mode NIC drivers under a small fabric API.
//!
//! There are two ways in:
//!
//! - **Frames**, for DPDK-style programs. Make an [`Arena`], open a [`Port`], take a [`Queue`], and
//!   move [`Burst`]s of [`Frame`]s with no copy.
//! - **Messages**, through the endpoints of [`fabric`].
//!
//! ```
//! use barewire::{Arena, Burst, Port, PortSpec};
//!
//! // On hardware: "pci:0000:3b:00.0". A mock port has a loopback plug in it.
//! let spec: PortSpec = "mock:virtio".parse()?;
//! # #[cfg(feature = "mock")] {
//! let arena = Arena::for_port(&spec)?;
//! let mut queue = Port::open(&spec, &arena)?.queue(0)?;
//!
//! let mut burst = Burst::with_limit(1);
//! queue.allocate_burst(&mut burst, 64);
//! burst[0].fill(0xff);
//! queue.send(&mut burst)?;
//!
//! while queue.receive(&mut burst)? == 0 {}
//! assert_eq!(*burst[0], [0xff; 64]);
//! # }
//! # Ok::<(), barewire::Error>(())
//! ```
//!
//! | Feature | Gives |
//! |---|---|
//! | `std` (default) | Linux's ports and memory. Without it the crate is `no_std`, and never allocates |
//! | `reliable` (with `std`) | Reliable and connected endpoints |
//! | `mock` | NICs in software, to test programs with no hardware |
//! | `smoltcp` | A queue as a smoltcp device |

#![no_std]

#[cfg(any(feature = "std", test))]
extern crate std;

mod arena;
#[cfg(feature = "std")]
pub mod devices;
mod error;
pub mod fabric;
#[cfg(feature = "mock")]
pub mod mock;
pub mod platform;
mod port;
#[cfg(feature = "smoltcp")]
pub mod smoltcp;
mod spec;

pub use arena::{Arena, ArenaPlan};
pub use barewire_dma::{Burst, Frame, NoRoom};
pub use barewire_drivers::{
    Capability, Counters, DropReason, Drops, Event, Fault, Link, PortInfo, Queue,
};
pub use barewire_firmware_if::ethernet::{BadMacAddress, MacAddress};
pub use barewire_hal_core::pci::{BadPciAddress, PciAddress};
pub use error::{Error, ErrorKind};
pub use port::Port;
pub use spec::{PortKind, PortSpec, parse_size};

/// The manual's example is a test.
#[cfg(doctest)]
#[doc = include_str!("../docs/fabric.md")]
struct Manual;
