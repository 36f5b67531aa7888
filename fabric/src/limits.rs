//! The capacities of a worker.

use crate::SetupError;

/// The most operations of one kind. It keeps every sum of them inside an index.
const MOST_OPERATIONS: usize = 1 << 28;

macro_rules! limits {
    ($($(#[$doc:meta])* $name:ident: $small:expr, $default:expr, $bounds:expr;)*) => {
        /// The capacities of a worker, which are fixed when it is made.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Limits {
            $($(#[$doc])* pub $name: usize,)*
        }

        impl Limits {
            /// Enough for a small node.
            pub const SMALL: Self = Self { $($name: $small,)* };
            /// Enough for a rank of a large job.
            pub const DEFAULT: Self = Self { $($name: $default,)* };

            /// Fails, naming the first that is out of bounds.
            pub fn check(&self) -> Result<(), SetupError> {
                [$((stringify!($name), self.$name, $bounds),)*]
                    .into_iter()
                    .try_for_each(|(name, value, bounds)| SetupError::bound(name, value, bounds))
            }
        }
    };
}

limits! {
    /// Endpoints that are open at once.
    endpoints: 4, 64, (1, 4096);
    /// Entries of all address vectors together.
    peers: 16, 16_384, (1, 65_535);
    /// Sends, and other operations that this side starts, until their completions are queued.
    sends: 32, 1024, (1, MOST_OPERATIONS);
    /// Receives, until their completions are queued.
    receives: 32, 10_240, (1, MOST_OPERATIONS);
    /// Completion queues that are open at once.
    completion_queues: 2, 8, (1, 4096);
    /// The entries of the largest completion queue.
    completions: 64, 1024, (1, MOST_OPERATIONS);
    /// Counters that are open at once.
    counters: 4, 256, (0, 1 << 20);
    /// The bytes of the longest inject.
    inject_size: 64, 256, (32, 1 << 15);
}
