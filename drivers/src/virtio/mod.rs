//! The virtio-net driver. Section numbers are those of Virtual I/O Device (VIRTIO) Version 1.2.
//!
//! It reaches the device through a [`Transport`], which is PCI here and vhost-user in the host
//! crate. It is generic over the ring format, so that neither pays for the other.

mod control;
mod device;
mod format;
mod negotiate;
mod packed;
mod pci;
mod rx;
mod split;
mod transport;
mod tx;
mod virtqueue;

pub use device::open;
pub(crate) use pci::MODELS;
pub use transport::{Areas, Limits, Transport};
