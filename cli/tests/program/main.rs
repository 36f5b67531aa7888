//! The `barewire` program as a user runs it, on mock ports and loopback `udp`.

mod captures;
mod devices;
mod packets;
mod process;
mod usage;
