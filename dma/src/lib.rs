//! Fixed-capacity memory for barewire: the arena and the frame pool.
