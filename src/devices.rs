//! The host's NICs.
