//! A virtio-net PCI device. Section numbers are those of virtio 1.2.

mod control;
mod net;
mod options;
mod packed;
mod queue;
mod registers;
mod split;

pub use net::VirtioNet;
pub use options::{VirtioFeature, VirtioOptions};
