//! Flow control: a receiver has one budget of packets, split evenly among the peers that could use more.
//!
//! A full switch drops the packets of the same few senders again and again, so the others see no
//! reason to slow down. The receiver sees all the repeats, and in a crowd it cuts the budget.

use super::congestion::{INITIAL_WINDOW, MAX_WINDOW};
use super::wire::Flags;

/// From this many claimants a receiver is crowded.
const CROWD: u16 = 3;
/// A crowd's budget shrinks while more than one packet in so many is a repeat.
const PACKETS_A_REPEAT: u32 = 32;

pub(super) struct Grants {
    /// What our reorder space allows.
    max_window: u16,
    /// What the network can hold as well.
    ceiling: u16,
    budget: u16,
    share: u16,
    /// Peers are counted afresh each round, which is two budgets' worth of packets.
    round: u8,
    packets: u32,
    repeats: u32,
    /// The peers that have claimed a share, in the last round and in this.
    claimants: [u16; 2],
}

impl Grants {
    pub fn new(reorder_slots: usize) -> Self {
        let max_window =
            (reorder_slots / 3).clamp((INITIAL_WINDOW / 2).into(), MAX_WINDOW.into()) as u16;
        Self {
            max_window,
            ceiling: max_window,
            budget: max_window,
            share: max_window,
            round: 1,
            packets: 0,
            repeats: 0,
            claimants: [0; 2],
        }
    }

    #[inline]
    pub fn share(&self) -> u16 {
        self.share
    }

    /// The most that a peer may have in flight, however long its path.
    pub fn max_window(&self) -> u16 {
        self.max_window
    }

    /// Keeps the budget to what the network can hold while we are not polling.
    #[inline]
    pub fn fit(&mut self, backlog: usize) {
        let ceiling = backlog.clamp(1, self.max_window.into()) as u16;
        if core::mem::replace(&mut self.ceiling, ceiling) != ceiling {
            self.budget = ceiling;
            self.divide();
        }
    }

    fn claimants(&self) -> u16 {
        self.claimants[0].max(self.claimants[1]).max(1)
    }

    fn divide(&mut self) {
        self.share = (self.budget / self.claimants()).max(1);
    }

    #[inline]
    pub fn note_packet(&mut self, flags: Flags, claimed_in: &mut u8) {
        if flags.contains(Flags::LIMITED)
            && core::mem::replace(claimed_in, self.round) != self.round
        {
            self.claimants[1] = self.claimants[1].saturating_add(1);
            self.divide();
        }
        self.packets += 1;
        self.repeats += u32::from(flags.contains(Flags::REPEAT));
        if self.packets >= 2 * u32::from(self.budget.max(self.claimants[1])) {
            self.end_round();
        }
    }

    fn end_round(&mut self) {
        let budget = if self.claimants() < CROWD {
            self.ceiling
        } else if self.repeats > 1 + self.packets / PACKETS_A_REPEAT {
            (self.budget - self.budget / 4).max(self.claimants())
        } else {
            self.budget + 1
        };
        self.budget = budget.min(self.ceiling);
        (self.round, self.packets, self.repeats) = (self.round.wrapping_add(1), 0, 0);
        self.claimants = [self.claimants[1], 0];
        self.divide();
    }
}
