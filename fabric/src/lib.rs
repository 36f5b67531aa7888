//! Endpoints, addresses and completions, over any network.
//!
//! **Internal to barewire.** Any release may change it: depend on the crate `barewire` instead.
//!
//! A [`Worker`] is a network and the tables of everything posted on it, all carved from one block of
//! memory. This crate knows no device and no operating system, and reads no clock: time and
//! randomness are arguments.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(test)]
extern crate std;

mod address;
mod atomic;
mod completion;
mod datagram;
mod endpoint;
mod engine;
mod failure;
mod finder;
mod handle;
mod limits;
mod list;
mod matching;
mod peers;
mod protocol;
mod regions;
mod reports;
mod request;
mod secret;
mod statistics;
mod worker;

pub use address::{Address, BadAddress};
pub use atomic::{Atomic, AtomicOp, Datatype, Element};
pub use completion::{Completion, Operation};
pub use endpoint::{EndpointConfig, EndpointKind};
pub use failure::{Failure, Refused, SetupError};
pub use handle::{Counter, Destination, Endpoint, Peer, Region, Sender};
pub use limits::{Limits, Links, Settings};
pub use matching::{Envelope, Filter};
pub use protocol::{Claim, ConnectionEvent, ConnectionEventKind, Copier, Undelivered};
pub use regions::{Access, Registration, RemoteAddress};
pub use reports::{CompletionQueue, Count};
pub use request::{Flags, Post, Receive, Transmit};
pub use secret::derive;
pub use statistics::{Path, PeerStatistics, Statistics};
pub use worker::{Tables, Worker};

/// Whether this build can open any endpoint but a datagram one. Testing it on the ways into the link
/// and the protocol lets the compiler leave those out.
const HAS_RELIABLE: bool = cfg!(feature = "reliable");
