/// Why a platform could not do what a driver asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The function has no memory BAR with this index.
    #[error("BAR {0} is missing, or is not memory that can be mapped")]
    NoBar(u8),
    /// Pinning the arena would pass the process's limit.
    #[error(
        "pinning the arena needs {needed} bytes of locked memory, and the limit is {limit}; \
         raise it with `ulimit -l {}` (memlock in limits.conf, LimitMEMLOCK under systemd), \
         or use smaller rings",
        needed.div_ceil(1024)
    )]
    LockedMemory {
        /// What the limit must be, in bytes, counting what is locked already.
        needed: u64,
        /// What it is.
        limit: u64,
    },
    /// No range of I/O addresses is long enough.
    #[error("the IOMMU has no free range of {0} bytes; use a smaller arena")]
    NoAddressSpace(u64),
    /// The operating system refused a step.
    #[error("{step} failed with OS error {errno}")]
    Os {
        /// What was tried, as a phrase that can begin a sentence.
        step: &'static str,
        /// The system's error number.
        errno: i32,
    },
}
