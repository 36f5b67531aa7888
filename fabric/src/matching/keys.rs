//! The keys of the hash tables that matching uses.
//!
//! MPI libraries keep flags in a few bits of each tag, and have every receive ignore those. So a table
//! can go *blind* to a few bits. A mask within them is then as quick as none.

use super::Filter;
use crate::{Endpoint, Peer};

/// Tags that differ only in blind bits share a bucket, so there are few.
const MOST_BLIND: u32 = 4;

#[derive(Clone, Copy, Default)]
pub struct Keys {
    blind: u64,
}

impl Keys {
    #[inline(always)]
    pub fn of(self, endpoint: Endpoint, tag: Option<u64>, source: Option<Peer>) -> u64 {
        let source = source.map_or(0, |peer| u64::from(peer.0.index()) + 1);
        let scope = source << 16 | u64::from(endpoint.0.index());
        // Plain messages share their key with a tag that is unlikely to be used.
        let tag = tag.map_or(0x5851_f42d_4c95_7f2d, |tag| tag & !self.blind);
        tag.wrapping_add(scope.wrapping_mul(0xd6e8_feb8_6659_fd93))
    }

    /// The key of every message that `filter` accepts, if they have just one.
    #[inline(always)]
    pub fn of_filter(self, endpoint: Endpoint, filter: &Filter) -> Option<u64> {
        (filter.ignore & !self.blind == 0).then_some(self.of(endpoint, filter.tag, filter.source))
    }

    /// Keys that would give `filter` one, if these do not, and few more bits need be blind.
    #[inline(always)]
    pub fn widened_for(self, filter: &Filter) -> Option<Self> {
        let blind = self.blind | filter.ignore;
        if crate::HAS_RELIABLE && blind != self.blind {
            core::hint::cold_path();
            return (blind.count_ones() <= MOST_BLIND).then_some(Self { blind });
        }
        None
    }
}
