//! Serving a ready peer: repeats, new fragments, and then an acknowledgement if none rode on those.

use core::mem::offset_of;

use barewire_net::datagram::{Network, SendError};
use zerocopy::IntoBytes;

use super::clock::Span;
use super::connection::{Marks, Session, State};
use super::sent::Sent;
use super::wire::{self, Flags, HEADER_LEN, Header, Kind, OVERHEAD, SPAN};
use crate::admission::Secret;
use crate::link::{Engine, Failure, Lane, Seq};

/// The most packets that a peer sends before the others have a turn. If none is waiting, twice that.
const QUANTUM: u16 = 128;
/// A stream asks for an acknowledgement every so many packets, or every eighth of a larger window.
const ACK_EVERY: u16 = 16;
/// How long an acknowledgement that nobody waits for may wait to ride on a fragment.
pub(super) const ACK_DELAY: Span = Span::micros(25);
/// How soon to try again when the transmit queue is full.
const QUEUE_RETRY: Span = Span::micros(10);
/// How soon to try again when something slower is in the way.
const SLOW_RETRY: Span = Span::micros(1000);

impl Session<'_, '_> {
    /// Does all that is to be done for the peer, and sees to it that it is served again if need be.
    #[inline(never)]
    pub fn serve(&mut self, network: &mut impl Network, engine: &mut impl Engine) {
        self.shared.grants.fit(network.backlog());
        if self.it.state != State::Open {
            self.serve_unopened(network, engine);
        }
        if self.it.marks.intersects(Marks::STOPS) {
            for lane in Lane::BOTH {
                self.deliver_held(lane, engine).unwrap_or_else(|reason| network.count_drop(reason));
            }
        }
        if self.it.state == State::Open {
            match self.send_all(network, engine) {
                Ok(()) => {}
                Err(SendError::Full) => self.shared.ready.push(self.index, QUEUE_RETRY),
                Err(_) => self.shared.ready.push(self.index, SLOW_RETRY),
            }
        }
        if self.it.state == State::Open {
            self.watch(network, engine);
        }
        if self.it.marks.contains(Marks::TIMED) {
            self.shared.timers.set(self.index, self.it.probe_at);
        }
        if self.it.marks.contains(Marks::OWES_ACK) {
            self.shared.timers.set(self.index, self.now() + ACK_DELAY);
        }
    }

    #[inline]
    fn send_all(
        &mut self,
        network: &mut impl Network,
        engine: &mut impl Engine,
    ) -> Result<(), SendError> {
        if self.it.marks.contains(Marks::OWES_READY) {
            self.greet(Kind::Ready, Secret::NONE, network)?;
            self.it.marks.remove(Marks::OWES_READY);
        }
        // Only an `Ack` has room for bitmaps, and it should not wait behind a burst.
        if self.it.marks.contains(Marks::ACK_IS_DUE) && self.it.is_holding() {
            self.send_ack(Flags::empty(), network)?;
        }
        self.send_fragments(network, engine)?;
        if self.it.marks.contains(Marks::ACK_IS_DUE) {
            self.send_ack(Flags::empty(), network)?;
        }
        Ok(())
    }

    #[inline]
    fn send_fragments(
        &mut self,
        network: &mut impl Network,
        engine: &mut impl Engine,
    ) -> Result<(), SendError> {
        let (window, before) = (self.it.window.packets(), self.it.in_flight);
        let quantum = QUANTUM << u16::from(self.shared.ready.is_empty());
        let limit = window.min(before + quantum);
        let outcome = self.fill_flight(limit, network, engine);
        if before == 0 && self.it.in_flight > 0 {
            self.restart_probes();
        }
        self.allow_for_burst(self.it.in_flight.saturating_sub(before));
        if self.it.in_flight == limit && limit < window {
            self.wake();
        }
        outcome
    }

    #[inline]
    fn fill_flight(
        &mut self,
        limit: u16,
        network: &mut impl Network,
        engine: &mut impl Engine,
    ) -> Result<(), SendError> {
        while self.it.in_flight < limit && !self.it.lost.is_empty() {
            let marks = self.it.marks;
            let can_go = |sent: &Sent| !marks.contains(Marks::stopped(sent.lane));
            let Some(sent) = self.shared.ledger.take(&mut self.it.lost, can_go) else { break };
            if self.has_struck_out(&sent) {
                self.give_up(Failure::Mtu, engine);
                return Ok(());
            }
            self.resend(sent, network, engine)?;
        }
        for lane in Lane::BOTH {
            while self.it.in_flight < limit
                && self.is_open(lane)
                && engine.has_more(self.peer(), lane)
            {
                let numbers = &self.it.lanes[lane as usize];
                if self.shared.ledger.share() <= self.it.in_flight.into()
                    && !self.shared.ledger.has_own_record(numbers.next - numbers.unacknowledged)
                {
                    if self.it.in_flight == 0 {
                        self.shared.ready.push(self.index, SLOW_RETRY);
                    }
                    break;
                }
                if !self.send_new(lane, network, engine)? {
                    break;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn is_open(&self, lane: Lane) -> bool {
        let numbers = &self.it.lanes[lane as usize];
        numbers.next - numbers.unacknowledged < SPAN as u32
            && !self.it.marks.intersects(Marks::stopped(lane) | Marks::UNPROVEN)
    }

    /// The flags that the next packet needs to keep the window moving.
    #[inline]
    pub fn pressure(&self, seq: Seq) -> Flags {
        let in_flight = self.it.in_flight + 1;
        let window = self.it.window.packets();
        let every = ACK_EVERY.max((window / 8).next_power_of_two());
        if in_flight >= window {
            Flags::ACK_NOW | Flags::LIMITED
        } else if in_flight >= ACK_EVERY / 2 && seq.0 & u32::from(every - 1) == 0
            || usize::from(in_flight) + 1 >= self.shared.ledger.share()
        {
            Flags::ACK_NOW
        } else {
            Flags::empty()
        }
    }

    /// Pulls a fragment and sends it. False if the engine had none after all.
    #[inline]
    fn send_new(
        &mut self,
        lane: Lane,
        network: &mut impl Network,
        engine: &mut impl Engine,
    ) -> Result<bool, SendError> {
        let (peer, seq) = (self.peer(), self.it.lanes[lane as usize].next);
        let header = self.header(Kind::Data, Flags::of(lane) | self.pressure(seq), seq);
        let (mut pulled, most) = (None, usize::from(self.it.path_payload));
        network.send(&mut self.it.route, most, |room| {
            let (head, body) = room.split_at_mut(HEADER_LEN);
            head.copy_from_slice(header.as_bytes());
            pulled = engine.pull(peer, lane, seq, (&mut body[..most - OVERHEAD]).into());
            let pulled = pulled?;
            if pulled.awaited {
                head[offset_of!(Header, flags)] |= Flags::ACK_NOW.bits();
            }
            Some(wire::seal(room, HEADER_LEN + pulled.len))
        })?;
        let Some(pulled) = pulled else { return Ok(false) };
        self.it.lanes[lane as usize].next = seq + 1;
        let (ticket, len, stamp) = (pulled.ticket, pulled.len as u16, self.it.stamp);
        self.launch(Sent { ticket, seq, stamp, len, lane, strikes: 0, is_repair: false });
        Ok(true)
    }

    /// Sends a fragment again, or leaves it among the lost.
    #[inline(never)]
    pub fn resend(
        &mut self,
        sent: Sent,
        network: &mut impl Network,
        engine: &mut impl Engine,
    ) -> Result<(), SendError> {
        let (peer, len) = (self.peer(), usize::from(sent.len));
        let flags = Flags::of(sent.lane) | self.pressure(sent.seq) | Flags::ACK_NOW | Flags::REPEAT;
        let outcome = if self.needs_pieces(&sent) {
            self.send_pieces(&sent, flags, network, engine)
        } else {
            let header = self.header(Kind::Data, flags, sent.seq);
            network.send(&mut self.it.route, len + OVERHEAD, |room| {
                room[..HEADER_LEN].copy_from_slice(header.as_bytes());
                engine.pull_again(
                    peer,
                    sent.lane,
                    sent.ticket,
                    (&mut room[HEADER_LEN..][..len]).into(),
                );
                Some(wire::seal(room, HEADER_LEN + len))
            })
        };
        outcome.inspect_err(|_| self.shared.ledger.push(&mut self.it.lost, sent))?;
        self.it.counts.resent = self.it.counts.resent.saturating_add(1);
        self.shared.statistics.retransmits += 1;
        self.launch(Sent { stamp: self.it.stamp, ..sent });
        Ok(())
    }

    #[inline]
    fn launch(&mut self, sent: Sent) {
        self.shared.ledger.push(&mut self.it.flight, sent);
        self.it.in_flight += 1;
        if !self.it.is_holding() {
            self.it.marks.remove(Marks::OWES_ACK | Marks::ACK_IS_DUE);
        }
        self.note_sent();
    }

    #[inline]
    pub fn note_sent(&mut self) {
        self.it.counts.sent += 1;
        self.shared.statistics.packets_sent += 1;
        self.reconsider_length();
    }

    pub fn send_ack(&mut self, flags: Flags, network: &mut impl Network) -> Result<(), SendError> {
        let header = self.header(Kind::Ack, flags, Seq(0));
        let [requests, replies] = self
            .it
            .held
            .map(|held| self.shared.reorder.bitmap(held).map_or(&[][..], IntoBytes::as_bytes));
        wire::send(network, &mut self.it.route, &[header.as_bytes(), requests, replies])?;
        self.it.marks.remove(Marks::OWES_ACK | Marks::ACK_IS_DUE);
        self.note_sent();
        Ok(())
    }
}
