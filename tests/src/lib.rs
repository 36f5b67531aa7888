//! Suites that cross barewire's crates.
