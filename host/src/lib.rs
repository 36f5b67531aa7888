//! The barewire ports that Linux provides.
