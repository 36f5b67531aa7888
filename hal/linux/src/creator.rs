/// The process that made something.
///
/// A forked child inherits descriptors and shared mappings, so its destructors would act on its
/// parent's device. They ask this first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Creator(u32);

impl Creator {
    /// The calling process.
    pub fn current() -> Self {
        Self(std::process::id())
    }

    /// Whether the caller is that process, and not a fork of it. This is a system call.
    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}
