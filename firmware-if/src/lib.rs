//! Registers, descriptors and admin commands of the NICs that barewire drives.
