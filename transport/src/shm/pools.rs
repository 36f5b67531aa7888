//! One budget for the pools of all a worker's channels, so that their memory does not grow with its peers.
//!
//! The channels that have long fragments to send share it evenly, and one that gets none sends them
//! through its lanes. Each pool stays in its pair's own memory, where no other peer can reach it.

use core::time::Duration;

use barewire_hal_core::Instant;
use barewire_queues::Slab;
use barewire_queues::lanes::{BLOCKS, Lanes, Mapping};

use super::channel::Channel;

/// The blocks of all pools together.
const BUDGET: usize = 2 * BLOCKS;
/// With fewer, both cores could not copy at once.
const MIN_QUOTA: usize = 2;
/// Moving a block costs page faults on both sides, so they are shared out no more often than this.
const PERIOD: Duration = Duration::from_millis(50);

pub(super) struct Pools {
    /// The blocks that no channel holds.
    spare: usize,
    due: Instant,
}

impl Pools {
    pub const fn new() -> Self {
        Self { spare: BUDGET, due: Instant(0) }
    }

    /// Gives a new channel what it can use of the spare blocks.
    pub fn admit(&mut self, lanes: &mut Lanes<impl Mapping>) {
        lanes.set_pool_quota(if self.spare >= MIN_QUOTA { self.spare } else { 0 });
        self.spare -= lanes.pool_blocks();
    }

    /// Takes back those of a channel that is closing.
    pub fn release(&mut self, lanes: &Lanes<impl Mapping>) {
        self.spare += lanes.pool_blocks();
    }

    /// Shares the blocks out anew if that is due, and one of the `hot` channels could use more.
    pub fn share<M: Mapping>(
        &mut self,
        now: Instant,
        channels: &mut Slab<'_, Channel<M>>,
        hot: &[u16],
    ) {
        if now < self.due || !hot.iter().any(|&index| channels[index.into()].lanes.is_pool_short())
        {
            return;
        }
        self.due = now + PERIOD;
        let users = channels.iter().filter(|it| it.1.lanes.is_pool_wanted()).count();
        let fair = (BUDGET / users).max(MIN_QUOTA);
        // Those that have too many go first, so that the others can have what they give back.
        for is_giving in [true, false] {
            for index in channels.indices() {
                let Some(Channel { lanes, .. }) = channels.at_mut(index) else { continue };
                let (held, due) =
                    (lanes.pool_blocks(), if lanes.is_pool_wanted() { fair } else { 0 });
                if if is_giving { held >= due } else { due > 0 } {
                    let quota = due.min(held + self.spare);
                    lanes.set_pool_quota(if quota >= MIN_QUOTA { quota } else { 0 });
                    self.spare = self.spare + held - lanes.pool_blocks();
                }
            }
        }
    }
}
