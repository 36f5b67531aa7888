//! What lies between NICs: cables, switches and taps.

mod handles;
mod impairments;
mod network;

pub use handles::{Cable, Switch, Tap};
pub use impairments::Impairments;
pub use network::{End, LARGEST_FRAME, Network};
