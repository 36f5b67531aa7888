//! An exact `--count` over several threads, without a shared write for each burst.
//!
//! A thread leases a large part of what is left, and comes back only when it has spent that or has
//! no use for it. Leases shrink geometrically, so a run takes a few dozen of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Quota {
    unleased: AtomicU64,
    /// What is left as of the leases that have been settled.
    unspent: AtomicU64,
    threads: u64,
    contended: bool,
}

impl Quota {
    pub fn new(count: Option<u64>, threads: usize) -> Self {
        let contended = count.is_some() && threads > 1;
        let count = count.unwrap_or(u64::MAX);
        Self { unleased: count.into(), unspent: count.into(), threads: threads as u64, contended }
    }

    /// Takes a share of what is left. It is empty if other threads hold the rest.
    pub fn lease(&self) -> u64 {
        let share = |left: u64| left.div_ceil(self.threads);
        let take = |left| (left > 0).then(|| left - share(left));
        self.unleased.fetch_update(Relaxed, Relaxed, take).map_or(0, share)
    }

    /// Ends a lease, of which `unused` may go to other threads.
    pub fn settle(&self, lease: u64, unused: u64) {
        if lease > 0 {
            self.unleased.fetch_add(unused, Relaxed);
            self.unspent.fetch_sub(lease - unused, Relaxed);
        }
    }

    /// Whether one thread's idle lease could hold up another.
    pub fn is_contended(&self) -> bool {
        self.contended
    }

    pub fn is_spent(&self) -> bool {
        self.unspent.load(Relaxed) == 0
    }
}
