//! The queues that everything else is built from: ring cursors and doorbells for devices, and slabs
//! and lock-free queues for the fabric.
//!
//! This crate knows no device and no protocol.

#![no_std]

#[cfg(test)]
extern crate std;

mod cursor;
mod doorbell;

pub use cursor::Cursor;
pub use doorbell::Doorbell;
