//! Poll-mode NIC drivers, and the burst interface that they all serve.
//!
//! **Internal to barewire.** Any release may change it: depend on the crate `barewire` instead.
//!
//! A driver is a [`Device`] with an [`RxQueue`] and a [`TxQueue`] for each queue pair. It works its
//! rings and nothing else. [`Port`] and [`Queue`] add what is the same for every driver: checking
//! and counting frames, VLAN tags, noticing a dead device, and shutting down in the right order.
//!
//! This crate knows no operating system, and looks into a frame only to offload its checksum.

#![no_std]

#[cfg(test)]
extern crate std;

mod config;
mod counters;
mod driver;
mod error;
mod info;
mod intel;
mod port;
pub mod probe;
mod registers;
mod rss;
pub mod virtio;

pub use barewire_dma::checksum::segment as offload;
pub use config::{Config, Filter};
pub use counters::{Counters, DropReason, Drops};
pub use driver::{
    Device, Driver, MOST_HARDWARE_COUNTERS, MOST_QUEUES, QueuePair, RxQueue, TxQueue,
};
pub use error::{Fault, SetupError};
pub use info::{Capability, Event, Link, PortInfo};
pub use port::{Port, ProcessId, Queue, group, vlan};
