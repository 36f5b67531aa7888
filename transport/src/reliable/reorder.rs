//! Room for fragments that arrive before their turn, shared by all peers.
//!
//! A lane holds them in *runs* of consecutive numbers, which are its SACK ranges. Most arrivals extend
//! the last run, and most repeats join the first.

use core::num::NonZeroU16;

use barewire_queues::list::{Fifo, Link};
use barewire_queues::{Bump, Slab, queued};

use super::wire::{MAX_RANGES, SackRange};
use crate::link::Seq;

/// The index of a lane's [`Held`] plus one, while it holds anything.
pub(super) type Holding = Option<NonZeroU16>;

/// About what the records of one fragment take.
const RECORD_BYTES: usize = 80;
/// The last slots, one in so many, are for lanes that hold few, so that no peer can take all.
const RESERVE: usize = 8;
const FEW: u32 = 4;

/// What one lane holds.
#[derive(Default)]
struct Held {
    /// In order, with a gap after each.
    runs: Fifo,
    run_count: u32,
    fragments: u32,
}

#[derive(Clone, Copy)]
struct Run {
    start: Seq,
    end: Seq,
    slots: Fifo,
    next: Link,
}

/// One fragment, whose bytes are at the same index.
struct Slot {
    len: u16,
    next: Link,
}

queued!(Run, u32, 0, next);
queued!(Slot, u32, 0, next);

pub(super) struct Reorder<'m> {
    lanes: Slab<'m, Held>,
    runs: Slab<'m, Run>,
    slots: Slab<'m, Slot>,
    bytes: &'m mut [u8],
    stride: usize,
}

#[inline]
fn index(holding: Holding) -> u32 {
    u32::from(holding.map_or(0, NonZeroU16::get)).wrapping_sub(1)
}

impl<'m> Reorder<'m> {
    /// Takes about `bytes`, and always room for one fragment of the `longest`.
    pub fn new(bump: &mut Bump<'m>, bytes: usize, longest: usize, peers: usize) -> Self {
        let stride = longest.next_multiple_of(64);
        let slots = (bytes / (stride + RECORD_BYTES)).max(1);
        Self {
            lanes: bump.slab(slots.min(2 * peers).min(u16::MAX.into())),
            runs: bump.slab(slots),
            slots: bump.slab(slots),
            bytes: bump.zeroed(slots * stride),
            stride,
        }
    }

    pub fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    pub fn held(&self) -> usize {
        self.slots.len()
    }

    fn runs(&self, holding: Holding) -> Fifo {
        self.lanes.at(index(holding)).map_or_else(Fifo::default, |held| held.runs)
    }

    /// What a lane holds, counted from the fragment that it has `expected`.
    pub fn ranges(&self, holding: Holding, expected: Seq) -> impl Iterator<Item = SackRange> {
        let offset = move |seq: Seq| ((seq - expected) as u16).into();
        let runs = self.runs(holding).iter(&self.runs);
        runs.map(move |(_, run)| SackRange { start: offset(run.start), end: offset(run.end) })
    }

    /// The last of `runs` that starts no later than `seq`.
    fn run_before(&self, runs: Fifo, seq: Seq) -> Option<u32> {
        let last = runs.last().filter(|&last| self.runs[last].start <= seq);
        last.or_else(|| Some(runs.iter(&self.runs).take_while(|it| it.1.start <= seq).last()?.0))
    }

    pub fn has(&self, holding: Holding, seq: Seq) -> bool {
        self.run_before(self.runs(holding), seq).is_some_and(|run| seq < self.runs[run].end)
    }

    /// The lane's lowest fragment, if that is `seq`.
    pub fn first(&self, holding: Holding, seq: Seq) -> Option<&[u8]> {
        let run = &self.runs[self.runs(holding).first()?];
        let slot = run.slots.first().filter(|_| run.start == seq)?;
        Some(&self.bytes[slot as usize * self.stride..][..self.slots[slot].len.into()])
    }

    /// Keeps a fragment that is not held yet, unless there is no room for it or for its SACK range.
    pub fn insert(&mut self, holding: &mut Holding, seq: Seq, fragment: &[u8]) -> Option<()> {
        let has_few = self.lanes.at(index(*holding)).is_none_or(|held| held.fragments < FEW);
        if self.slots.room() <= if has_few { 0 } else { self.capacity() / RESERVE } {
            return None;
        }
        if holding.is_none() {
            *holding = NonZeroU16::new(self.lanes.add(Held::default())? as u16 + 1);
        }
        let runs = self.runs(*holding);
        let before = self.run_before(runs, seq);
        let after = before.map_or(runs.first(), |run| self.runs[run].next.get());
        let extended = before.filter(|&run| self.runs[run].end == seq);
        let joined = after.filter(|&run| self.runs[run].start == seq + 1);
        let held = &mut self.lanes[index(*holding)];
        if extended.or(joined).is_none() && held.run_count as usize == MAX_RANGES {
            return None;
        }

        let slot = self.slots.add(Slot { len: fragment.len() as u16, next: Link::NONE })?;
        self.bytes[slot as usize * self.stride..][..fragment.len()].copy_from_slice(fragment);
        held.fragments += 1;
        let id = match extended {
            Some(id) => id,
            None => {
                let empty = Run { start: seq, end: seq, slots: Fifo::default(), next: Link::NONE };
                let id = self.runs.add(empty)?;
                held.runs.insert(&mut self.runs, before.into(), id);
                held.run_count += 1;
                id
            }
        };
        self.runs[id].slots.push(&mut self.slots, slot);
        self.runs[id].end = seq + 1;
        if let Some(next) = joined {
            held.runs.unlink(&mut self.runs, Link::to(id), next);
            held.run_count -= 1;
            let (next, run) = (self.runs.remove(next)?, &mut self.runs[id]);
            (run.end, run.slots) = (next.end, run.slots.then(&mut self.slots, next.slots));
        }
        Some(())
    }

    /// Frees the lane's lowest fragment, if it holds any.
    pub fn remove_first(&mut self, holding: &mut Holding) -> Option<()> {
        let held = self.lanes.at_mut(index(*holding))?;
        let run = &mut self.runs[held.runs.first()?];
        let slot = run.slots.pop(&mut self.slots)?;
        self.slots.remove(slot);
        (run.start, held.fragments) = (run.start + 1, held.fragments - 1);
        if run.slots.is_empty() {
            let id = held.runs.pop(&mut self.runs)?;
            self.runs.remove(id);
            held.run_count -= 1;
        }
        if held.fragments == 0 {
            self.lanes.remove(index(holding.take()));
        }
        Some(())
    }

    pub fn clear(&mut self, holding: &mut Holding) {
        while self.remove_first(holding).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use core::mem::MaybeUninit;
    use std::collections::BTreeSet;
    use std::vec::Vec;

    use barewire_net::datagram::mix;

    use super::*;

    #[test]
    fn fragments_in_any_order_come_out_in_order_and_their_ranges_tell_what_is_held() {
        let mut block = std::vec![MaybeUninit::uninit(); 1 << 17];
        let mut reorder = Reorder::new(&mut Bump::new(&mut block), 1 << 16, 4, 1);
        let (first, mut holding) = (Seq(u32::MAX - 500), None);
        let (mut model, mut taken, mut refused) = (BTreeSet::new(), 0, 0);
        for step in 0..10_000 {
            let number = taken + (mix(step) % 300) as u32;
            assert_eq!(reorder.has(holding, first + number), model.contains(&number));
            if !model.contains(&number) {
                match reorder.insert(&mut holding, first + number, &number.to_le_bytes()) {
                    Some(()) => _ = model.insert(number),
                    None => refused += 1,
                }
            }
            while let Some(bytes) = reorder.first(holding, first + taken) {
                assert!(bytes == taken.to_le_bytes() && model.remove(&taken));
                reorder.remove_first(&mut holding);
                taken += 1;
            }
            let ranges: Vec<_> = reorder.ranges(holding, first + taken).collect();
            let told = ranges.iter().flat_map(|it| it.start.get()..it.end.get());
            assert!(told.map(|offset| taken + u32::from(offset)).eq(model.iter().copied()));
            assert!(ranges.len() <= MAX_RANGES && ranges.is_sorted_by(|a, b| a.end < b.start));
        }
        assert!(taken > 500 && refused > 0, "{taken} were taken and {refused} refused");
        reorder.clear(&mut holding);
        assert_eq!((holding, reorder.held(), reorder.runs.len()), (None, 0, 0));
    }
}
