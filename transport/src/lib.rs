//! Moving bytes between workers: lossy datagrams, and reliable links on top of them.
//!
//! This crate knows nothing of tags, matching or remote memory. It reads no clock and draws no
//! random number: both are arguments.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(test)]
extern crate std;

pub mod datagram;
pub mod inet;
pub mod link;
pub mod reliable;
