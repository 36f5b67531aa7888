//! Capture files, in the pcap and pcapng formats.
//!
//! On the way in, `input` gives a file's bytes, `parse` finds its packets, and `link` makes Ethernet
//! frames of them. `read` goes through all three twice: to check the file, and to replay it.

mod input;
mod link;
mod parse;
mod read;
mod survey;
#[cfg(test)]
mod tests;
mod write;

pub use self::link::Addresses;
pub use self::read::{Batch, Capture, Frames};
pub use self::survey::Survey;
pub use self::write::{Destination, Recorder};
