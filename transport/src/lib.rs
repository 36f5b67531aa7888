//! Ethernet, ARP, IPv4 and UDP for barewire.
