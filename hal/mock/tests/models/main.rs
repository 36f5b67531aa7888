//! The models, driven by hand: small drivers that follow the specifications, or break one rule.

mod bench;
mod cables;
mod intel;
mod intel_driver;
mod platform;
mod virtio;
mod virtio_driver;
