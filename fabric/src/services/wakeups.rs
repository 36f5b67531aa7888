//! The peers for which the engine has something new, until their links have been told.

use barewire_queues::{Bump, Id};

use crate::Limits;
use crate::ids::PeerId;

/// A set of peers. An entry may outlast its peer, which does no harm.
pub struct Wakeups<'m> {
    stack: &'m mut [u16],
    len: usize,
    is_in: &'m mut [bool],
}

impl<'m> Wakeups<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        Self { stack: bump.zeroed(limits.peers), len: 0, is_in: bump.zeroed(limits.peers) }
    }

    /// Has the link of `peer` look at it by the end of the next poll.
    #[inline]
    pub fn add(&mut self, peer: PeerId) {
        if !core::mem::replace(&mut self.is_in[peer.at()], true) {
            self.stack[self.len] = peer.0 as u16;
            self.len += 1;
        }
    }

    #[inline(always)]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<PeerId> {
        self.len = self.len.checked_sub(1)?;
        let peer = PeerId(self.stack[self.len].into());
        self.is_in[peer.at()] = false;
        Some(peer)
    }
}
