//! Room for fragments that arrive before their turn, shared by all peers.

use core::num::NonZeroU16;

use barewire_queues::{Bump, Slab};
use zerocopy::FromZeros;

use super::wire::{Bitmap, SPAN};
use crate::link::Seq;

/// A lane's rack plus one, while it holds anything.
pub(super) type Holding = Option<NonZeroU16>;

/// There is a rack for every so many slots.
const SLOTS_A_RACK: usize = 8;
/// The last slots, one in so many, are for lanes that hold few, so that no peer can take all.
const RESERVE: usize = 8;
const FEW: u16 = 4;

/// Which fragments one lane holds, and where.
#[derive(FromZeros)]
struct Rack {
    bitmap: Bitmap,
    slots: [u16; SPAN],
    count: u16,
}

pub(super) struct Reorder<'m> {
    racks: Slab<'m, Rack>,
    /// The length of the fragment in each slot.
    slots: Slab<'m, u16>,
    bytes: &'m mut [u8],
    stride: usize,
}

#[inline]
fn index(holding: Holding) -> u32 {
    u32::from(holding.map_or(0, NonZeroU16::get)).wrapping_sub(1)
}

impl<'m> Reorder<'m> {
    /// Takes about `bytes`, and always room for one fragment of the `longest`.
    pub fn carve(bump: &mut Bump<'m>, bytes: usize, longest: usize, peers: usize) -> Self {
        let stride = longest.next_multiple_of(64);
        let slots = (bytes / (stride + size_of::<Rack>() / SLOTS_A_RACK)).clamp(1, u16::MAX.into());
        Self {
            racks: bump.slab(slots.div_ceil(SLOTS_A_RACK).min(2 * peers)),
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

    #[inline]
    pub fn bitmap(&self, holding: Holding) -> Option<&Bitmap> {
        self.racks.at(index(holding)).map(|rack| &rack.bitmap)
    }

    #[inline]
    pub fn has(&self, holding: Holding, seq: Seq) -> bool {
        self.bitmap(holding).is_some_and(|bitmap| bitmap.get(seq))
    }

    pub fn get(&self, holding: Holding, seq: Seq) -> Option<&[u8]> {
        let rack = self.racks.at(index(holding)).filter(|rack| rack.bitmap.get(seq))?;
        let slot = rack.slots[seq.0 as usize % SPAN];
        let len = *self.slots.at(slot.into())?;
        Some(&self.bytes[usize::from(slot) * self.stride..][..len.into()])
    }

    /// Keeps a fragment that is not held yet, unless there is no room.
    pub fn insert(&mut self, holding: &mut Holding, seq: Seq, fragment: &[u8]) -> Option<()> {
        let has_few = self.racks.at(index(*holding)).is_none_or(|rack| rack.count < FEW);
        if self.slots.room() <= if has_few { 0 } else { self.capacity() / RESERVE } {
            return None;
        }
        if holding.is_none() {
            let key = self.racks.insert(Rack::new_zeroed()).ok()?;
            *holding = NonZeroU16::new(key.index() as u16 + 1);
        }
        let rack = self.racks.at_mut(index(*holding))?;
        let slot = self.slots.insert(fragment.len() as u16).ok()?.index();
        self.bytes[slot as usize * self.stride..][..fragment.len()].copy_from_slice(fragment);
        rack.bitmap.flip(seq);
        rack.slots[seq.0 as usize % SPAN] = slot as u16;
        rack.count += 1;
        Some(())
    }

    pub fn remove(&mut self, holding: &mut Holding, seq: Seq) {
        let Some(rack) = self.racks.at_mut(index(*holding)).filter(|rack| rack.bitmap.get(seq))
        else {
            return;
        };
        rack.bitmap.flip(seq);
        rack.count -= 1;
        self.slots.remove(rack.slots[seq.0 as usize % SPAN].into());
        if rack.count == 0 {
            self.racks.remove(index(holding.take()));
        }
    }

    pub fn clear(&mut self, holding: &mut Holding) {
        let mut seq = Seq(0);
        while holding.is_some() {
            self.remove(holding, seq);
            seq = seq + 1;
        }
    }
}
