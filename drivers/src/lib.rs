//! barewire's poll-mode NIC drivers.
