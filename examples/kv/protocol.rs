//! What client and server agree on.
//!
//! A request is a tagged message, and its reply has the same tag. A small value travels in them. For
//! a large one, the request holds the key of a region of the client's, which the server reads or
//! writes, and the message's completion data is the value's length.

/// The longest value that travels in a message, and the longest of all.
pub const SMALL: usize = 1 << 10;
pub const LARGEST: usize = 1 << 20;

/// The completion data of a reply that has found no value.
pub const MISSING: u64 = u64::MAX;

/// A tag is this bit or not, then 31 bits that tell a client's requests apart, then the value's name.
pub const PUT: u64 = 1 << 63;
