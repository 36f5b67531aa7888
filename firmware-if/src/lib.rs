//! What each device understands: its registers, descriptors, admin commands and mailboxes.
//!
//! **Internal to barewire.** Any release may change it: depend on the crate `barewire` instead.
//!
//! This crate only names things. It does no I/O, and knows nothing of memory or platforms.

#![no_std]
#![forbid(unsafe_code)]

mod field;
pub mod intel;
pub mod virtio;

pub use field::Field;
