//! A virtqueue of either layout: the buffers that the device holds, and how it gives them back.

use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};

use barewire_hal_core::Instant;
use fastrand::Rng;

use super::VirtioFeature::{EventIndex, InOrder, Packed};
use super::options::Features;
use super::packed::PackedRing;
use super::split::SplitRing;
use crate::card::Bus;
use crate::fault::Faults;
use crate::pci::Iommu;
use crate::time::LATENCY;
use crate::violation::{Checked, require};
use crate::{Direction, Fault};

pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;
pub const INDIRECT: u16 = 4;

/// Where the driver put a queue.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub size: u16,
    pub descriptors: u64,
    pub driver_area: u64,
    pub device_area: u64,
}

impl Layout {
    /// Checks each area against its alignment and length.
    pub fn check(&self, memory: &Iommu, rules: [(u64, usize); 3]) -> Checked {
        let areas = [self.descriptors, self.driver_area, self.device_area];
        for (start, (alignment, len)) in areas.into_iter().zip(rules) {
            require!(
                start % alignment == 0,
                "the ring at {start:#x} is not aligned to {alignment}"
            );
            memory.check(start, len)?;
        }
        Ok(())
    }
}

/// The memory that one descriptor names.
#[derive(Clone, Copy)]
pub struct Segment {
    pub iova: u64,
    pub len: usize,
    pub writable: bool,
}

/// A chain of descriptors.
pub struct Buffer {
    id: u16,
    pub segments: Vec<Segment>,
}

impl Buffer {
    /// How much the device may write.
    pub fn capacity(&self) -> usize {
        self.segments.iter().filter(|segment| segment.writable).map(|segment| segment.len).sum()
    }

    /// Replaces `bytes` with all that the device may read, which must fit its capacity.
    pub fn read(&self, memory: &Iommu, bytes: &mut Vec<u8>) -> Checked {
        bytes.clear();
        for segment in self.segments.iter().filter(|segment| !segment.writable) {
            let len = bytes.len() + segment.len;
            require!(len <= bytes.capacity(), "a buffer of {len} bytes is too long for any frame");
            memory.append(segment.iova, segment.len, bytes)?;
        }
        Ok(())
    }

    /// Writes as much of `bytes` as fits, and says how much that was.
    pub fn write(&self, memory: &Iommu, bytes: &[u8]) -> Checked<usize> {
        let mut rest = bytes;
        for segment in self.segments.iter().filter(|segment| segment.writable) {
            let (part, after) = rest.split_at(segment.len.min(rest.len()));
            memory.put(segment.iova, part)?;
            rest = after;
        }
        Ok(bytes.len() - rest.len())
    }
}

/// One used entry, which under in-order use may stand for a batch of buffers.
#[derive(Clone, Copy)]
pub struct Used {
    pub id: u16,
    pub len: u32,
    pub buffers: u16,
    pub descriptors: u16,
    /// The device wrote to the end of the last buffer.
    is_full: bool,
}

impl Used {
    /// One entry for this batch and the next.
    fn and(self, last: Self) -> Self {
        Self {
            buffers: self.buffers + last.buffers,
            descriptors: self.descriptors + last.descriptors,
            ..last
        }
    }
}

/// What differs between split and packed rings.
pub trait Ring: Send {
    /// Reads the next available buffer's descriptors into `segments`, and gives its id.
    fn pop(&mut self, memory: &Iommu, segments: &mut Vec<Segment>) -> Checked<Option<u16>>;
    /// Says whether the device wants a doorbell for the next buffer.
    fn want_doorbell(&mut self, memory: &Iommu, wanted: bool) -> Checked;
    /// Shows the driver all of `used` at once, and says whether it wants an interrupt for them.
    fn publish(&mut self, memory: &Iommu, used: &[Used]) -> Checked<bool>;
}

/// An enabled virtqueue.
pub struct Queue {
    ring: Box<dyn Ring>,
    size: u16,
    features: Features,
    /// Which way frames go, unless this is the control queue.
    direction: Option<Direction>,
    held: VecDeque<Buffer>,
    spare: Vec<Vec<Segment>>,
    /// By id, whether the device has taken that buffer and not yet shown it as used.
    posted: Vec<bool>,
    used: Vec<Used>,
    doorbell: Option<Instant>,
    /// A fault has struck, so the ring no longer means anything.
    wrecked: bool,
    rng: Rng,
}

impl Queue {
    pub fn new(
        memory: &Iommu,
        layout: Layout,
        features: Features,
        direction: Option<Direction>,
    ) -> Checked<Self> {
        let size = usize::from(layout.size);
        Ok(Self {
            ring: if features.has(Packed) {
                Box::new(PackedRing::new(memory, layout, features.has(EventIndex))?)
            } else {
                Box::new(SplitRing::new(memory, layout, features)?)
            },
            size: layout.size,
            features,
            direction,
            held: VecDeque::with_capacity(size),
            spare: (0..=size).map(|_| Vec::with_capacity(8)).collect(),
            posted: vec![false; 1 << 16],
            used: Vec::with_capacity(size + 1),
            doorbell: None,
            wrecked: false,
            rng: Rng::with_seed(layout.descriptors),
        })
    }

    /// The driver rang. The device will look a little later, and needs no more doorbells till then.
    pub fn ring_doorbell(&mut self, bus: &mut Bus) -> Checked {
        self.doorbell.get_or_insert(bus.schedule.after(LATENCY));
        self.ring.want_doorbell(bus.memory()?, false)
    }

    /// Takes the available buffers, if a doorbell is due or the device is `polling`.
    pub fn fetch(&mut self, bus: &mut Bus, polling: bool) -> Checked {
        if !(bus.schedule.expired(&mut self.doorbell) || polling) || self.wrecked {
            return Ok(());
        }
        let (before, memory) = (self.held.len(), bus.memory()?);
        loop {
            while self.take_available(memory)? {}
            self.ring.want_doorbell(memory, !polling)?;
            // Another thread may have added a buffer just before it could see that request.
            fence(Ordering::SeqCst);
            if !self.take_available(memory)? {
                break;
            }
        }
        if self.held.len() > before {
            bus.schedule.run_again();
        }
        Ok(())
    }

    fn take_available(&mut self, memory: &Iommu) -> Checked<bool> {
        let mut segments = self.spare.pop().unwrap_or_default();
        segments.clear();
        let Some(id) = self.ring.pop(memory, &mut segments)? else {
            self.spare.push(segments);
            return Ok(false);
        };
        let again = std::mem::replace(&mut self.posted[usize::from(id)], true);
        require!(!again, "buffer {id} was made available while the device still held it");
        for segment in &segments {
            memory.check(segment.iova, segment.len)?;
        }
        let (first, last) = (segments[0].writable, segments[segments.len() - 1].writable);
        let permitted = match self.direction {
            Some(Direction::Receive) => first,
            Some(Direction::Transmit) => !last,
            None => !first && last,
        };
        require!(
            permitted && segments.is_sorted_by_key(|segment| segment.writable),
            "buffer {id} has the wrong WRITE flags for its queue (2.7.4.2)"
        );
        self.held.push_back(Buffer { id, segments });
        Ok(true)
    }

    /// The buffers that the device holds, in the order that it will use them.
    pub fn held(&self) -> impl Iterator<Item = &Buffer> {
        self.held.iter().filter(|_| !self.wrecked)
    }

    /// Whether it holds as many descriptors as the driver could ever post.
    pub fn is_full(&self) -> bool {
        self.held().map(|buffer| buffer.segments.len()).sum::<usize>() >= usize::from(self.size)
    }

    /// Moves one of the first few buffers to the front, unless they must be used in order.
    pub fn choose_next(&mut self) {
        if !self.features.has(InOrder) && !self.held.is_empty() {
            self.held.swap(0, self.rng.usize(..self.held.len().min(4)));
        }
    }

    /// Is done with the first held buffer, having written `len` bytes to it.
    pub fn complete(&mut self, len: usize) {
        if let Some(buffer) = self.held.pop_front() {
            let (is_full, Buffer { id, segments }) = (len == buffer.capacity(), buffer);
            let descriptors = segments.len() as u16;
            self.used.push(Used { id, len: len as u32, buffers: 1, descriptors, is_full });
            self.spare.push(segments);
        }
    }

    /// Shows the driver what is complete, and says whether to interrupt it.
    pub fn publish(&mut self, bus: &mut Bus) -> Checked<bool> {
        if self.used.is_empty() {
            return Ok(false);
        }
        self.wrecked = self.direction.is_some_and(|way| self.sabotage(way, &mut bus.slot.faults));
        if !self.wrecked {
            self.used.iter().for_each(|used| self.posted[usize::from(used.id)] = false);
            self.direction.inspect(|&way| self.rearrange(way));
        }
        let interrupt = self.ring.publish(bus.memory()?, &self.used);
        self.used.clear();
        interrupt
    }

    /// Uses the freedom that a device has: any order, or else one entry for a buffer and those before it
    /// that were used to their ends (2.7.9).
    fn rearrange(&mut self, way: Direction) {
        if self.features.has(InOrder) {
            self.used.dedup_by(|last, batch| {
                let skips = batch.is_full;
                *batch = if skips { batch.and(*last) } else { *batch };
                skips
            });
        } else if way == Direction::Transmit {
            self.rng.shuffle(&mut self.used);
        }
    }

    /// Spoils the first used entry if a fault says so, and says whether one did.
    fn sabotage(&mut self, way: Direction, faults: &mut Faults) -> bool {
        let receiving = way == Direction::Receive;
        let candidates = [Fault::BadId, Fault::RepeatedId, Fault::UnpostedId, Fault::IndexJump]
            .map(|kind| kind(way))
            .into_iter()
            .chain(
                [Fault::OversizeLength, Fault::UndersizeLength].into_iter().filter(|_| receiving),
            );
        let Some(fault) = { candidates }.find(|&fault| faults.take(fault)) else { return false };
        let unposted = (0..self.size).rfind(|&id| !self.posted[usize::from(id)]);
        self.used.truncate(1);
        let first = &mut self.used[0];
        match (fault, unposted) {
            (Fault::OversizeLength, _) => first.len = 0x1_0040,
            (Fault::UndersizeLength, _) => first.len = 1,
            (Fault::IndexJump(_), _) if !self.features.has(Packed) => first.buffers = self.size + 1,
            (Fault::BadId(_) | Fault::IndexJump(_), _) => first.id += self.size,
            (Fault::UnpostedId(_), Some(id)) => first.id = id,
            _ => self.used.extend_from_within(..),
        }
        true
    }
}
