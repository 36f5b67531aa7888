//! The ignore masks that posted receives have.
//!
//! Receives with the same mask form a class, and are hashed by the bits of their tags that matter. A
//! message then looks in one bucket for each class that is in use. MPI libraries use up to five.

use super::Filter;

/// How many masks can be hashed at once. Receives with any other are searched in turn.
const MASKS: u8 = 16;

/// A group of receives that are found in the same way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Class(u8);

impl Class {
    /// Those with no tag.
    pub const PLAIN: Self = Self(MASKS);
    /// Those that are in their endpoint's list, and in no bucket.
    pub const LISTED: Self = Self(MASKS + 1);

    /// The scope of its hash keys on an endpoint, whose index has 12 bits.
    #[inline(always)]
    pub fn scope(self, endpoint: u32) -> u32 {
        u32::from(self.0) << 16 | endpoint
    }

    /// The remainder spares a check of bounds.
    #[inline(always)]
    fn index(self) -> usize {
        usize::from(self.0 % 32)
    }
}

pub struct Masks {
    /// The mask of each class, and how many receives are in it.
    masks: [u64; 32],
    counts: [u32; 32],
    /// A bit for each tagged class that may have receives. That of `recent` is always set.
    in_use: u16,
    recent: Class,
}

impl Masks {
    pub const fn new() -> Self {
        Self { masks: [0; _], counts: [0; _], in_use: 1, recent: Class(0) }
    }

    #[inline(always)]
    pub fn mask(&self, class: Class) -> u64 {
        self.masks[class.index()]
    }

    /// Counts a receive with `filter`, and gives its class. A datagram endpoint's have a mask and no tag.
    #[inline(always)]
    pub fn add(&mut self, filter: &Filter) -> Class {
        let class = match filter.tag {
            None if filter.ignore == 0 => Class::PLAIN,
            Some(_) if crate::HAS_RELIABLE && self.mask(self.recent) == filter.ignore => {
                self.recent
            }
            Some(_) if crate::HAS_RELIABLE => self.choose(filter.ignore),
            _ => Class::LISTED,
        };
        self.counts[class.index()] += 1;
        class
    }

    #[inline(always)]
    pub fn remove(&mut self, class: Class) {
        self.counts[class.index()] -= 1;
    }

    #[inline(never)]
    fn choose(&mut self, mask: u64) -> Class {
        let is_empty = |class: &Class| self.counts[class.index()] == 0;
        let same = self.tagged().find(|&class| self.mask(class) == mask);
        let Some(class) = same.or_else(|| (0..MASKS).map(Class).find(is_empty)) else {
            return Class::LISTED;
        };
        (self.masks[class.index()], self.recent) = (mask, class);
        self.in_use |= 1 << class.0;
        class
    }

    /// The classes that may have a receive for a tagged message.
    #[inline(always)]
    pub fn tagged(&self) -> impl Iterator<Item = Class> + use<> {
        let rests = core::iter::successors(Some(self.in_use), |bits| {
            Some(bits & bits.wrapping_sub(1)).filter(|&rest| rest != 0)
        });
        rests.map(|bits| Class(bits.trailing_zeros() as u8))
    }

    /// The class of all the hashed receives that have tags, if that is one.
    #[inline(always)]
    pub fn sole(&mut self) -> Option<Class> {
        if !self.in_use.is_power_of_two() {
            for class in self.tagged().filter(|&class| class != self.recent) {
                self.in_use &= !(u16::from(self.counts[class.index()] == 0) << class.0);
            }
        }
        self.in_use.is_power_of_two().then_some(self.recent)
    }
}
