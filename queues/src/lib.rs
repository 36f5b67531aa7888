//! Doorbells, slabs and lock-free queues for barewire.
