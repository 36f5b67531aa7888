//! barewire's HAL on Linux VFIO.
