//! Users' own memory, lent to the fabric for the length of an operation.
//!
//! No device sees it: only the CPU touches it, inside calls on the worker. Each kind of handle
//! becomes a [`Loan`] when it is posted, and those that are exclusive come back out of it.

mod bypass;
mod copy;
mod handles;
mod loan;
#[cfg(all(test, not(loom)))]
mod tests;
mod view;
mod window;

pub use self::bypass::Bypass;
pub use self::handles::{Buffer, Buffers, RawBuffer, Sink, Source};
pub use self::loan::Loan;
pub use self::view::{Room, View, copy};
