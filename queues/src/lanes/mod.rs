//! Lanes of fragments between two processes, in any memory that both have mapped.
//!
//! A fragment starts on a cache line, with a *stamp* that is written last. So a short one costs the
//! transfer of one line, which its reader never writes. The reader says how far it has got on a line
//! of its own, at which the writer looks only when it cares. A long fragment has only its stamp in the
//! lane, and its bytes in its writer's *pool*. `docs/shared-memory.md` has the layout.
//!
//! The peer may write anything anywhere at any time. Each position that is used to reach memory is
//! a private copy, and each length that comes from the peer is checked first.

mod pool;
mod read;
#[cfg(test)]
mod tests;
mod write;

use core::convert::Infallible;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(loom))]
use core::sync::atomic::{AtomicU32, fence};

#[cfg(loom)]
use loom::sync::atomic::{AtomicU32, fence};

pub use self::pool::BLOCKS;
use self::pool::Pool;
pub use self::read::Fragment;
use self::read::Reader;
use self::write::Writer;

/// The least room that a fragment is given.
pub const MIN_ROOM: usize = 5 * LINE - STAMP;
/// The most.
pub const MAX_ROOM: usize = u16::MAX as usize;

const LINE: usize = 64;
/// A stamp, and then a word that is zero, or one more than the line of the pool that has its bytes.
const STAMP: usize = 8;
const PLACE: usize = 4;
/// The most lines of a fragment that are asked for before they are needed.
const AHEAD: u32 = 32;
/// Words that change at different times are this far apart, since lines are fetched in twos.
const APART: usize = 2 * LINE;
/// Each side has two such places, and they come before the lanes.
const HEADER: usize = 4 * APART;

// A position is a lap above a line, and a stamp is the same lap above two flags and a length.
const LAP_SHIFT: u32 = 18;
const LINE_MASK: u32 = (1 << LAP_SHIFT) - 1;
/// Laps are odd, so that no stamp is zero.
const FIRST: u32 = 1 << LAP_SHIFT;
const LAP: u32 = 2 << LAP_SHIFT;
/// The next fragment is on the lane's first line.
const WRAPS: u32 = 1 << 16;
const AWAITED: u32 = 1 << 17;

#[inline(always)]
const fn lines_for(len: usize) -> u32 {
    ((len + STAMP).div_ceil(LINE)) as u32
}

#[inline(always)]
const fn next_lap(position: u32) -> u32 {
    (position & !LINE_MASK).wrapping_add(LAP)
}

/// Memory that another process may have mapped too.
///
/// # Safety
///
/// The bytes stay in one place, readable and writable, until it is dropped, and no reference to them
/// exists.
pub unsafe trait Mapping: Send {
    /// Where they are.
    fn bytes(&self) -> NonNull<[u8]>;

    /// Gives back the pages that lie wholly in `range`, which may then read as zeros.
    fn discard(&self, _range: Range<usize>) {}

    /// loom's stand-in for the word at `address`.
    #[cfg(loom)]
    fn word(&self, address: NonNull<u8>) -> &AtomicU32;
}

// SAFETY: there is no such value.
unsafe impl Mapping for Infallible {
    fn bytes(&self) -> NonNull<[u8]> {
        match *self {}
    }

    #[cfg(loom)]
    fn word(&self, _: NonNull<u8>) -> &AtomicU32 {
        match *self {}
    }
}

/// Which half of the memory is ours to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The first.
    First,
    /// The second.
    Second,
    /// The first, which we read too: a process that sends to itself.
    Alone,
}

/// The peer wrote something that no correct one would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// One end of two lanes in each direction, which are numbered 0 and 1.
#[repr(C)]
pub struct Lanes<M> {
    // Invariant: each pointer is into `memory`, each lane has its number of `lines`, and each pool `pool_len` bytes.
    readers: [Reader; 2],
    /// Each side's part of the header.
    ours: NonNull<u8>,
    theirs: NonNull<u8>,
    lines: [u32; 2],
    writers: [Writer; 2],
    their_pool: NonNull<u8>,
    pool_len: usize,
    pool: Pool,
    memory: M,
}

// SAFETY: the pointers are into `memory`, which moves with them.
unsafe impl<M: Mapping> Send for Lanes<M> {}

// Where a side's words are in its part of the header.
const TAKEN: [usize; 2] = [0, 4];
const ASLEEP: usize = APART;
const FAREWELL: usize = APART + 4;

/// The sizes of the parts of a pair's memory, in bytes. Each is a number of whole lines.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Each side's two lanes.
    pub lanes: [usize; 2],
    /// Each of the [`BLOCKS`] of each side's pool. No fragment there is longer.
    pub block: usize,
}

impl Shape {
    /// What one side writes: its two lanes, and its pool.
    pub const fn side(self) -> usize {
        self.lanes[0] + self.lanes[1] + BLOCKS * self.block
    }

    /// The whole.
    pub const fn memory(self) -> usize {
        HEADER + 2 * self.side()
    }

    fn is_valid(self) -> bool {
        let is_valid =
            |len: usize, most| (MIN_ROOM..=most).contains(&len) && len.is_multiple_of(LINE);
        self.lanes.iter().all(|&lane| is_valid(lane, LINE_MASK as usize * LINE))
            && is_valid(self.block, MAX_ROOM)
    }
}

impl<M: Mapping> Lanes<M> {
    /// One end of `memory`, which started as zeros. It fails if that is too short or is not aligned.
    pub fn new(memory: M, side: Side, shape: Shape) -> Option<Self> {
        let (start, len) = (memory.bytes().cast::<u8>(), memory.bytes().len());
        let is_aligned = start.addr().get().is_multiple_of(LINE);
        (shape.is_valid() && len >= shape.memory() && is_aligned).then_some(())?;
        let (ours, theirs) = match side {
            Side::First => (0, 1),
            Side::Second => (1, 0),
            Side::Alone => (0, 0),
        };
        // SAFETY: it is given only the starts of parts of the shape, which fits.
        let at = |offset| unsafe { start.add(offset) };
        let starts = [0, shape.lanes[0], shape.lanes[0] + shape.lanes[1]];
        let lane = |side: usize, lane: usize| at(HEADER + side * shape.side() + starts[lane]);
        Some(Self {
            readers: [0, 1].map(|it| Reader::new(lane(theirs, it))),
            writers: [0, 1].map(|it| Writer::new(lane(ours, it))),
            ours: at(ours * 2 * APART),
            theirs: at(theirs * 2 * APART),
            lines: shape.lanes.map(|len| (len / LINE) as u32),
            their_pool: lane(theirs, 2),
            pool_len: BLOCKS * shape.block,
            pool: Pool::new(lane(ours, 2), shape.block),
            memory,
        })
    }

    /// # Safety
    ///
    /// `address` is that of a word of the header, or of one of the first two of a lane's line.
    #[inline(always)]
    unsafe fn word(&self, address: NonNull<u8>) -> &AtomicU32 {
        #[cfg(loom)]
        return self.memory.word(address);
        // SAFETY: it is aligned, and mapped for as long as `self` lasts.
        #[cfg(not(loom))]
        return unsafe { address.cast().as_ref() };
    }

    #[inline(always)]
    fn ours(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the offset is one of the constants above.
        unsafe { self.word(self.ours.add(offset)) }
    }

    #[inline(always)]
    fn theirs(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the offset is one of the constants above.
        unsafe { self.word(self.theirs.add(offset)) }
    }

    /// Asks the peer to wake us when it next publishes or acknowledges. After a [`settle`], look for
    /// news once more before sleeping.
    pub fn ask_to_be_woken(&self) {
        if self.ours(ASLEEP).load(Relaxed) == 0 {
            self.ours(ASLEEP).store(1, Relaxed);
        }
    }

    /// Whether the peer has asked to be woken, which the caller must then do. A no is to be believed
    /// only after a [`settle`].
    #[inline(always)]
    pub fn must_wake(&self) -> bool {
        let asleep = self.theirs(ASLEEP);
        asleep.load(Relaxed) != 0 && asleep.swap(0, Relaxed) != 0
    }

    /// Leaves a number for the peer to find once we have gone.
    pub fn say_farewell(&self, why: u32) {
        self.ours(FAREWELL).store(why, Release);
    }

    /// The peer's number, or zero if it left none.
    pub fn farewell(&self) -> u32 {
        self.theirs(FAREWELL).load(Acquire)
    }
}

/// Goes between what one side has written to any lanes, and its look at what the other has. Of two
/// sides that do this, at least one sees the other's writes: so no wake-up is lost.
#[inline(always)]
pub fn settle() {
    fence(SeqCst);
}
