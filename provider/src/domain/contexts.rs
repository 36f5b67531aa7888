//! What an operation's 64 bits of context say.
//!
//! As a rule they are the application's own pointer. An operation that needs more to be kept for it has an
//! [`OpContext`], and they hold the index of that.

use barewire::fabric::{RawBuffer, Region};
use slab::Slab;

use crate::abi::*;

const IS_KEPT: u64 = 1 << 63;

/// The bits for `context`, unless they would pass for an index.
#[inline(always)]
pub fn pack(context: Context) -> Option<u64> {
    Some(context as u64).filter(|&bits| bits < IS_KEPT)
}

/// The inverse of [`pack`], unless the bits are an index.
#[inline(always)]
pub fn unpack(bits: u64) -> Option<Context> {
    (bits < IS_KEPT).then_some(bits as Context)
}

/// An operation that has one always completes in the worker, so that the operation context is freed.
#[derive(Default)]
pub struct OpContext {
    pub context: Context,
    /// The application is not to be told of its success.
    pub is_silent: bool,
    /// It takes a message into no room, on purpose.
    pub discards: bool,
    /// Its scatter-gather list, which the worker borrows.
    pub parts: Vec<RawBuffer>,
    /// The region of a multi-receive, and the address of that.
    pub many: Option<(Region, usize)>,
}

#[derive(Default)]
pub struct OpContexts {
    slab: Slab<OpContext>,
    silent: usize,
}

impl OpContexts {
    /// Stores `kept`, and gives its bits and its list.
    ///
    /// # Safety
    ///
    /// The list is not used after the operation context is [ended](Self::end).
    pub unsafe fn issue(&mut self, kept: OpContext) -> (u64, &'static [RawBuffer]) {
        let parts = &raw const *kept.parts.as_slice();
        self.silent += usize::from(kept.is_silent);
        // SAFETY: the list is on the heap, where it stays unchanged until then.
        (self.slab.insert(kept) as u64 | IS_KEPT, unsafe { &*parts })
    }

    pub fn get(&self, bits: u64) -> Option<&OpContext> {
        self.slab.get(bits.checked_sub(IS_KEPT)? as usize)
    }

    pub fn end(&mut self, bits: u64) -> Option<OpContext> {
        let kept = self.slab.try_remove(bits.checked_sub(IS_KEPT)? as usize)?;
        self.silent -= usize::from(kept.is_silent);
        Some(kept)
    }

    /// Whether any will end in a completion that the application has no reason to read.
    #[inline(always)]
    pub fn has_unread(&self) -> bool {
        self.silent > 0
    }

    /// All the bits that an operation with `context` may have.
    pub fn aliases(&self, context: Context) -> impl Iterator<Item = u64> {
        let contexts = self.slab.iter().filter(move |(_, it)| it.context == context);
        pack(context).into_iter().chain(contexts.map(|(index, _)| index as u64 | IS_KEPT))
    }
}
