/// The driver's two positions in a ring: where it posts next, and the oldest post not yet back.
///
/// Positions run freely and wrap at 2³², so a full ring and an empty one differ, and the bit above
/// the slot tells one lap from the next.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    head: u32,
    tail: u32,
    capacity: u32,
}

impl Cursor {
    /// The cursor of an empty ring that may have `capacity` posts out at once.
    pub const fn new(capacity: u16) -> Self {
        Self { head: 0, tail: 0, capacity: capacity as u32 }
    }

    /// Goes back to the start, for a ring that was cleared.
    pub const fn rewind(&mut self) {
        (self.head, self.tail) = (0, 0);
    }

    /// The position of the next post.
    #[inline(always)]
    pub const fn head(&self) -> usize {
        self.head as usize
    }

    /// The position of the oldest post that is still out.
    #[inline(always)]
    pub const fn tail(&self) -> usize {
        self.tail as usize
    }

    /// How many posts are out.
    #[inline(always)]
    pub const fn in_flight(&self) -> usize {
        self.head.wrapping_sub(self.tail) as usize
    }

    /// How many more may be posted.
    #[inline(always)]
    pub const fn room(&self) -> usize {
        self.capacity as usize - self.in_flight()
    }

    /// Counts posts, at most [`room`](Self::room).
    #[inline(always)]
    pub const fn post(&mut self, count: usize) {
        debug_assert!(count <= self.room());
        self.head = self.head.wrapping_add(count as u32);
    }

    /// Counts posts that came back, at most [`in_flight`](Self::in_flight).
    #[inline(always)]
    pub const fn retire(&mut self, count: usize) {
        debug_assert!(count <= self.in_flight());
        self.tail = self.tail.wrapping_add(count as u32);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn counts_stay_right_across_the_wrap(steps in prop::collection::vec((0..40usize, 0..40usize), 0..100)) {
            let start = u32::MAX - 100;
            let mut cursor = Cursor { head: start, tail: start, capacity: 64 };
            let mut out = 0;
            for (posts, returns) in steps {
                let posts = posts.min(64 - out);
                let returns = returns.min(out + posts);
                cursor.post(posts);
                cursor.retire(returns);
                out = out + posts - returns;
                prop_assert_eq!((cursor.in_flight(), cursor.room()), (out, 64 - out));
                prop_assert_eq!((cursor.tail() + out) % 128, cursor.head() % 128);
            }
        }
    }
}
