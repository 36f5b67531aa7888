//! barewire's HAL in software: NIC models, cables and faults.
