//! Handing fragments to the engine, once and in order.

use barewire_port::DropReason;

use super::clock::Span;
use super::connection::{Marks, Session};
use super::wire::{OVERHEAD, SPAN};
use crate::link::{Delivery, Engine, Failure, Lane, Seq};

/// How soon a fragment that the engine put off is offered again, if nothing else causes a poll.
const RETRY: Span = Span::micros(1000);

impl Session<'_, '_> {
    /// Checks that a fragment is one that we can use, and do not have.
    #[inline]
    pub fn check_fragment(&mut self, lane: Lane, seq: Seq, len: usize) -> Result<(), DropReason> {
        let (expected, held) = (self.it.lanes[lane as usize].expected, self.it.held[lane as usize]);
        if len == 0 || len + OVERHEAD > self.it.agreed_payload.into() {
            return Err(DropReason::Violation);
        }
        if seq == expected && held.is_none() {
            return Ok(());
        }
        // The sender needs to hear of anything out of the ordinary.
        self.it.marks.insert(Marks::ACK_IS_DUE);
        if seq < expected {
            Err(DropReason::Duplicate)
        } else if seq - expected >= SPAN as u32 {
            Err(DropReason::Violation)
        } else if self.shared.reorder.has(held, seq) {
            Err(DropReason::Duplicate)
        } else {
            Ok(())
        }
    }

    #[inline]
    pub fn receive_fragment(
        &mut self,
        lane: Lane,
        seq: Seq,
        fragment: &[u8],
        engine: &mut impl Engine,
    ) -> Result<(), DropReason> {
        self.check_fragment(lane, seq, fragment.len())?;
        if seq == self.it.lanes[lane as usize].expected {
            let delivery = engine.deliver(self.peer(), lane, fragment.into());
            if self.conclude(lane, delivery, engine)? {
                return self.deliver_held(lane, engine);
            }
        }
        let held = &mut self.it.held[lane as usize];
        self.shared.reorder.insert(held, seq, fragment).ok_or(DropReason::NoRoom)
    }

    /// Acts on what the engine did with the lane's next fragment, and says whether it took it.
    #[inline]
    fn conclude(
        &mut self,
        lane: Lane,
        delivery: Delivery,
        engine: &mut impl Engine,
    ) -> Result<bool, DropReason> {
        if delivery == Delivery::Malformed {
            self.give_up(Failure::Violation, engine);
            return Err(DropReason::Violation);
        }
        let is_taken = delivery == Delivery::Taken;
        let expected = &mut self.it.lanes[lane as usize].expected;
        *expected = *expected + is_taken.into();
        self.stop(lane, !is_taken);
        Ok(is_taken)
    }

    /// Stops a lane or lets it run, and has the sender told of a change.
    #[inline]
    pub fn stop(&mut self, lane: Lane, stops: bool) {
        if self.it.marks.contains(Marks::stops(lane)) != stops {
            self.it.marks.toggle(Marks::stops(lane));
            self.it.marks.insert(Marks::OWES_ACK | Marks::ACK_IS_DUE);
        }
    }

    /// Offers the fragments whose turn has come.
    #[inline]
    pub fn deliver_held(&mut self, lane: Lane, engine: &mut impl Engine) -> Result<(), DropReason> {
        while self.it.held[lane as usize].is_some() {
            let seq = self.it.lanes[lane as usize].expected;
            let Some(fragment) = self.shared.reorder.get(self.it.held[lane as usize], seq) else {
                break;
            };
            let delivery = engine.deliver(self.peer(), lane, fragment.into());
            if !self.conclude(lane, delivery, engine)? {
                self.shared.ready.push(self.index, RETRY);
                break;
            }
            self.shared.reorder.remove(&mut self.it.held[lane as usize], seq);
        }
        Ok(())
    }
}
