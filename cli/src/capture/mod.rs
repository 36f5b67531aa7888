//! Capture files, in the pcap and pcapng formats.

mod read;
mod write;

pub use self::read::{Capture, Packet};
pub use self::write::{Destination, Recorder};

/// An error with all of its causes, since `pcap_file` keeps the telling part in the last.
fn explain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
