//! Messages between endpoints, over any port.
//!
//! A [`Worker`] owns one queue of a port. Open [`Endpoint`]s on it, post operations, poll it, and
//! read each operation's [`Completion`] from a [`CompletionQueue`].
//!
//! ```
//! use std::time::Duration;
//! use barewire::fabric::{Buffer, EndpointOptions, Worker};
//!
//! let mut worker = Worker::open(&"udp".parse()?)?;
//! let mut queue = worker.completion_queue(16)?;
//! let endpoint = worker.endpoint(EndpointOptions::reliable(&queue))?;
//! let myself = worker.insert(endpoint, worker.address(endpoint)?)?;
//!
//! worker.receive(endpoint, Buffer::zeroed(64)).tag(7).post()?;
//! worker.inject(myself, b"hello").tag(7).post()?;
//!
//! let done = worker.next(&mut queue, Duration::from_secs(5))?.expect("a message");
//! assert_eq!(done.bytes(), b"hello");
//! # Ok::<(), barewire::Error>(())
//! ```
//!
//! # What does not compile
//!
//! A posted buffer cannot be touched, through its handle or behind it:
//!
//! ```compile_fail,E0382
//! # use barewire::fabric::*;
//! # fn post<'m>(worker: &mut Worker<'m>, endpoint: Endpoint, mut buffer: Buffer<'m>) {
//! let _ = worker.receive(endpoint, buffer).post();
//! buffer[0] = 1;
//! # }
//! ```
//!
//! ```compile_fail,E0506
//! # use barewire::fabric::*;
//! # fn post<'m>(worker: &mut Worker<'m>, peer: Peer, bytes: &'m mut [u8; 8]) {
//! let _ = worker.send(peer, &*bytes).post();
//! bytes[0] = 1;
//! # }
//! ```
//!
//! Nor can it be freed before the worker:
//!
//! ```compile_fail,E0597
//! # use barewire::fabric::*;
//! # fn post(worker: &mut Worker<'_>, endpoint: Endpoint) {
//! let mut bytes = [0; 8];
//! let _ = worker.receive(endpoint, &mut bytes).post();
//! # }
//! ```
//!
//! Shared bytes cannot be received into:
//!
//! ```compile_fail,E0277
//! # use barewire::fabric::*;
//! # fn post(worker: &mut Worker<'_>, endpoint: Endpoint) {
//! let _ = worker.receive(endpoint, b"read only").post();
//! # }
//! ```
//!
//! And on the frame path, a frame that has gone into a burst to be sent is out of reach:
//!
//! ```compile_fail,E0382
//! # use barewire::{Burst, Frame, Queue};
//! # fn send<'m>(queue: &mut Queue<'m>, burst: &mut Burst<'m>, mut frame: Frame<'m>) {
//! let _ = burst.push(frame);
//! let _ = queue.send(burst);
//! frame[0] = 1;
//! # }
//! ```
//!
//! ```compile_fail,E0499
//! # use barewire::{Burst, Queue};
//! # fn send<'m>(queue: &mut Queue<'m>, burst: &mut Burst<'m>) {
//! let bytes: &mut [u8] = &mut burst[0];
//! let _ = queue.send(burst);
//! bytes[0] = 1;
//! # }
//! ```

mod backend;
mod connection;
mod endpoint;
#[cfg(feature = "std")]
mod linux;
mod memory;
mod plan;
mod post;
mod queue;
mod receive;
#[cfg(feature = "std")]
mod shared;
#[cfg(feature = "mock")]
mod simulated;
#[cfg(feature = "std")]
mod windows;
mod worker;

pub use barewire_dma::borrowed::{Buffer, Buffers, RawBuffer, Sink, Source};
pub use barewire_fabric::{
    Access, Address, Atomic, AtomicOp, BadAddress, Claim, Completion, ConnectionEvent,
    ConnectionEventKind, Count, Counter, Datatype, Destination, Element, Endpoint, Envelope,
    Failure, Operation, Path, Peer, PeerStatistics, Refused, Region, RemoteAddress, Sender,
    Statistics,
};

pub use self::endpoint::EndpointOptions;
#[cfg(feature = "std")]
pub use self::linux::{Location, locate, resolve};
pub use self::memory::Registration;
pub use self::plan::WorkerPlan;
pub use self::post::Transmit;
pub use self::queue::CompletionQueue;
pub use self::receive::{Peek, Receive};
#[cfg(feature = "std")]
pub use self::shared::SharedWorker;
pub use self::worker::Worker;
