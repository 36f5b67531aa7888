//! barewire's endpoints, addresses and completions.
