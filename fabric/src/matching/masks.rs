//! The ignore masks that indexed receives have.
//!
//! Receives with the same mask form a class, and are hashed by the bits of their tags that matter. A
//! message then looks in one bucket for each class that is in use. MPI libraries use up to five.

use zerocopy::FromZeros;

use super::Filter;
use crate::HAS_RELIABLE;

/// How many masks can be hashed at once. Receives with any other are searched in turn.
const MASKS: u8 = 16;

/// A group of receives that are found in the same way.
#[derive(Clone, Copy, PartialEq, Eq, FromZeros)]
pub struct Class(u8);

impl Class {
    /// Those with no tag.
    const PLAIN: Self = Self(MASKS);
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
    /// A bit for each class that has receives.
    in_use: u32,
}

impl Masks {
    pub const fn new() -> Self {
        Self { masks: [0; _], counts: [0; _], in_use: 0 }
    }

    #[inline(always)]
    pub fn mask(&self, class: Class) -> u64 {
        self.masks[class.index()]
    }

    /// Counts a receive with `filter`, and gives its class.
    pub fn add(&mut self, filter: &Filter) -> Class {
        let class = match filter.tag {
            _ if !HAS_RELIABLE => Class::LISTED,
            None => Class::PLAIN,
            Some(_) => {
                let same = self.classes(true).find(|&class| self.mask(class) == filter.ignore);
                let free = Some(Class(self.in_use.trailing_ones() as u8)).filter(|it| it.0 < MASKS);
                same.or(free).unwrap_or(Class::LISTED)
            }
        };
        self.masks[class.index()] = filter.ignore;
        self.counts[class.index()] += 1;
        self.in_use |= 1 << class.index();
        class
    }

    pub fn remove(&mut self, class: Class) {
        self.counts[class.index()] -= 1;
        self.in_use &= !(u32::from(self.counts[class.index()] == 0) << class.index());
    }

    /// The hashed classes that may have a receive for a message that `is_tagged`, or for a plain one.
    #[inline(always)]
    pub fn classes(&self, is_tagged: bool) -> impl Iterator<Item = Class> + use<> {
        let wanted = if is_tagged { (1 << MASKS) - 1 } else { 1 << Class::PLAIN.0 };
        let mut left = if HAS_RELIABLE { self.in_use & wanted } else { 0 };
        core::iter::from_fn(move || {
            let class = (left != 0).then(|| Class(left.trailing_zeros() as u8))?;
            left &= left - 1;
            Some(class)
        })
    }
}
