//! The `barewire` program.

fn main() {}
