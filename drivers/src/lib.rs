//! Poll-mode NIC drivers. Each works a device's rings, behind the traits of `barewire-port`.
//!
//! **Internal to barewire.** Any release may change it: depend on the crate `barewire` instead.
//!
//! This crate knows no operating system.

#![no_std]

#[cfg(test)]
extern crate std;

mod intel;
pub mod probe;
mod registers;
mod rss;
pub mod virtio;
