//! Reliable links between workers: one over UDP, and one through shared memory.
//!
//! **Internal to barewire.** Any release may change it: depend on the crate `barewire` instead.
//!
//! This crate knows nothing of tags, matching or remote memory. It reads no clock and draws no
//! random number: both are arguments.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(test)]
extern crate std;

pub mod admission;
pub mod link;
pub mod reliable;
pub mod shm;
