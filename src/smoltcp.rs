//! A queue as a smoltcp device.
