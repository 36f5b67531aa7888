//! Learning from a packet which of ours arrived, and which were lost.
//!
//! The peer echoes the stamp that last reached it. So a packet that was sent no later, and that it
//! neither took nor holds, is lost, even if that was a repeat.

use barewire_port::DropReason;
use zerocopy::FromBytes;

use super::clock::{Span, Tick};
use super::connection::{Marks, Numbers, Session};
use super::sent::{List, Sent};
use super::wire::{Bitmap, Flags, Header, Kind, SPAN};
use crate::link::{Engine, Lane, Seq};

/// What one packet says of ours.
struct Report<'a> {
    acks: [Seq; 2],
    bitmaps: [Option<&'a Bitmap>; 2],
    echo: Tick,
    /// It tells of all that the peer has, so what it leaves out has not arrived.
    is_complete: bool,
}

impl<'a> Report<'a> {
    #[inline]
    fn read(kind: Kind, header: &Header, mut body: &'a [u8]) -> Result<Self, DropReason> {
        let (flags, mut bitmaps) = (header.flags(), [None; 2]);
        if kind == Kind::Ack {
            for lane in [Lane::Request, Lane::Reply]
                .into_iter()
                .filter(|&it| flags.contains(Flags::holds(it)))
            {
                let (bitmap, rest) =
                    Bitmap::ref_from_prefix(body).map_err(|_| DropReason::Violation)?;
                (bitmaps[lane as usize], body) = (Some(bitmap), rest);
            }
        }
        Ok(Self {
            acks: header.acks.map(|ack| Seq(ack.get())),
            bitmaps,
            echo: Tick(header.echo.get()),
            is_complete: kind == Kind::Ack || !flags.intersects(Flags::HOLDS),
        })
    }

    #[inline]
    fn has(&self, sent: &Sent, lanes: &[Numbers; 2]) -> bool {
        let lane = sent.lane as usize;
        sent.seq < lanes[lane].unacknowledged
            || self.bitmaps[lane]
                .is_some_and(|it| sent.seq - self.acks[lane] < SPAN as u32 && it.get(sent.seq))
    }
}

impl Session<'_, '_> {
    #[inline]
    pub fn take_acknowledgements(
        &mut self,
        kind: Kind,
        header: &Header,
        body: &[u8],
        engine: &mut impl Engine,
    ) -> Result<(), DropReason> {
        let report = Report::read(kind, header, body)?;
        if report.acks.iter().zip(&self.it.lanes).any(|(&ack, lane)| ack > lane.next) {
            return Err(DropReason::Violation);
        }
        let marked = self.it.window.on_header(header.grant.get(), header.congestion);
        self.shared.statistics.congestion_marks += u64::from(marked);
        if !self.it.has_outstanding() {
            return Ok(());
        }
        let mut has_moved = false;
        for lane in Lane::BOTH {
            let (ack, numbers) = (report.acks[lane as usize], &mut self.it.lanes[lane as usize]);
            // A packet that was overtaken has old news.
            if ack - numbers.unacknowledged > numbers.next - numbers.unacknowledged {
                continue;
            }
            let is_stopped = header.flags().contains(Flags::stops(lane)) && ack != numbers.next;
            self.it.marks.set(Marks::stopped(lane), is_stopped);
            if core::mem::replace(&mut numbers.unacknowledged, ack) != ack {
                has_moved = true;
                engine.acknowledged(self.peer(), lane, ack);
            }
        }
        let in_flight = self.it.in_flight;
        let arrived = self.sift_lost(&report, has_moved) + self.sift_flight(&report);
        if arrived > 0 {
            self.it.window.on_arrivals(arrived, marked, in_flight);
            self.measure_round_trip(report.echo);
        }
        if arrived > 0 || has_moved {
            self.restart_probes();
        }
        Ok(())
    }

    /// Forgets packets that were given up for lost, and arrived after all.
    #[inline]
    fn sift_lost(&mut self, report: &Report<'_>, has_moved: bool) -> u32 {
        let it = &mut *self.it;
        if it.lost.is_empty() || !has_moved && report.bitmaps.iter().all(Option::is_none) {
            return 0;
        }
        self.shared.ledger.retain(&mut it.lost, |sent| {
            let has_arrived = report.has(sent, &it.lanes);
            if has_arrived && sent.is_repair {
                it.marks.insert(Marks::REORDERS);
                it.window.on_false_loss();
            }
            !has_arrived
        })
    }

    /// Forgets the packets in flight that arrived, and says how many. Sets aside those that are lost.
    #[inline]
    fn sift_flight(&mut self, report: &Report<'_>) -> u32 {
        // An echo that is not of the past is from so long ago that the stamps have wrapped.
        let can_judge = report.is_complete && report.echo <= self.it.stamp;
        let (mut arrived, mut doubtful) = (0, List::default());
        while let Some(&sent) = self.shared.ledger.first(self.it.flight) {
            let has_arrived = report.has(&sent, &self.it.lanes);
            let is_overtaken = can_judge && sent.stamp <= report.echo;
            if !has_arrived && !is_overtaken {
                break;
            }
            self.shared.ledger.pop(&mut self.it.flight);
            if has_arrived {
                arrived += 1;
                self.it.in_flight -= 1;
                if sent.is_repair && report.echo < sent.stamp {
                    // The repeat cannot be there yet, so it was the first sending that arrived.
                    self.it.marks.insert(Marks::REORDERS);
                    self.it.window.on_false_loss();
                }
            } else if report.echo.since(sent.stamp) < self.reordering() && sent.stamp != report.echo
            {
                self.shared.ledger.push(&mut doubtful, sent);
            } else {
                self.lose(sent);
            }
        }
        self.it.flight = self.shared.ledger.join(doubtful, self.it.flight);
        arrived
    }

    /// By how much a packet may be overtaken before it counts as lost. Once it has come to
    /// probes, nothing later will be sent to settle a doubt.
    fn reordering(&self) -> Span {
        let is_lenient = self.it.marks.contains(Marks::REORDERS) && self.it.backoff == 0;
        Span(if is_lenient { self.it.round_trip.0 / 2 } else { 0 })
    }

    #[cold]
    fn lose(&mut self, mut sent: Sent) {
        self.it.in_flight -= 1;
        // What a stopped lane turns away says nothing about the path.
        sent.is_repair = !self.it.marks.contains(Marks::stopped(sent.lane));
        if sent.is_repair {
            self.it.window.on_loss(sent.stamp, self.it.stamp);
        }
        if sent.seq != self.it.lanes[sent.lane as usize].unacknowledged {
            return self.shared.ledger.push(&mut self.it.lost, sent);
        }
        // Its whole lane waits for this one, so it goes first. And as the peer needs no room for it,
        // its loss is the path's doing.
        if sent.is_repair {
            self.suspect_length(&mut sent);
        }
        let mut front = List::default();
        self.shared.ledger.push(&mut front, sent);
        self.it.lost = self.shared.ledger.join(front, self.it.lost);
    }

    /// Takes a sample from the echo of one of our stamps.
    #[inline]
    pub fn measure_round_trip(&mut self, echo: Tick) {
        const LEAST: u32 = Span::micros(1).0;
        let sample = self.now().since(echo).min(self.shared.clock.longest_wait).0.max(LEAST);
        // Either side may have been away from its poll, for any time. So one long sample moves the
        // mean only so far, and one short sample undoes a mean that is wildly long.
        let mean = self.it.round_trip.0.min(16 * sample);
        self.it.round_trip =
            Span(if mean == 0 { sample } else { (7 * mean + sample.min(4 * mean) + 4) / 8 });
    }
}
