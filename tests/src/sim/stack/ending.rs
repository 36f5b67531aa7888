//! The end of a run: faults stop, and then all work must.

use std::time::Duration;

use barewire::fabric::Operation;
use barewire_hal_core::{Clock, Instant};

use super::{NEVER, Run};
use crate::sim::matcher::Selector;

/// Between them these take every message.
const CATCH_ALLS: [Selector; 2] = [
    Selector { sender: None, tag: None, ignore: 0 },
    Selector { sender: None, tag: Some(0), ignore: u64::MAX },
];
/// Long enough for timers that have backed off as far as they go to run several times.
const GRACE: Duration = Duration::from_secs(10);
/// A peek that misses is made again at least this often.
const PEEK_INTERVAL: Duration = Duration::from_millis(2);

impl Run {
    pub(super) fn end(&mut self) {
        self.trace(format_args!("faults stop"));
        self.net.heal();
        self.go_on_without_the_stalled();
        for node in 0..self.nodes.len() {
            (self.nodes[node].polls_from, self.nodes[node].reads_from) = (Instant(0), Instant(0));
            self.nodes[node].is_stirred = true;
            if self.nodes[node].process.is_none() && self.random.chance(0.5) {
                self.restart(node);
            }
        }
        self.finish_what_can_match();
        self.cancel_receives();
        self.finish_everything();
        // One exchange may still meet a connection that has ended at its far end. The next may not.
        self.exchange();
        self.is_calm = true;
        self.idle(self.scenario.idling[1]);
        self.exchange();
        self.settle(|run| run.living().find_map(|node| run.pool_in_use(node)));
        self.ledger.check_returned_buffers();
        for node in self.living() {
            self.check_window(node);
            self.tally_statistics(node);
        }
        let net = self.net.tally();
        self.tally.add("packets", net.sent);
        self.tally.add("packets lost", net.lost);
        self.tally.add("packets that a firewall rejected", net.rejected);
        self.tally.add("packets that overflowed the switch", net.overflowed);
    }

    fn living(&self) -> std::vec::IntoIter<usize> {
        let living = (0..self.nodes.len()).filter(|&node| self.nodes[node].is_open());
        living.collect::<Vec<_>>().into_iter()
    }

    /// Has the other nodes write to and read from each other, long before they could give up on one that
    /// has stalled. They first cancel what they have for each other, which may be waiting for receives.
    fn go_on_without_the_stalled(&mut self) {
        let (stalled, others): (Vec<_>, Vec<_>) =
            self.living().partition(|&it| self.nodes[it].polls_from == NEVER);
        if stalled.is_empty() {
            return;
        }
        let among = |run: &Self, node| -> Vec<_> {
            let is_among = |peer: Option<usize>| peer.is_some_and(|it| others.contains(&it));
            run.ledger
                .pending(node)
                .filter(|it| it.1.is_transmit() && is_among(it.1.peer))
                .collect()
        };
        for &node in &others {
            (self.nodes[node].polls_from, self.nodes[node].reads_from) = (Instant(0), Instant(0));
            among(self, node).into_iter().for_each(|(context, _)| self.cancel(node, context));
            self.nodes[node].is_stirred = true;
        }
        let pairs = others.iter().flat_map(|&node| others.iter().map(move |&to| (node, to)));
        let mut left: Vec<_> =
            pairs.flat_map(|it| [(it, Operation::Read), (it, Operation::Write)]).collect();
        self.tally.add("operations beside a stalled peer", left.len() as u64);
        self.settle_within(GRACE, |run| {
            left.retain(|&((node, to), operation)| {
                let (accepted, was_stirred) =
                    (run.nodes[node].transmits, run.nodes[node].is_stirred);
                run.visit(node, to, operation, true);
                let is_refused = run.nodes[node].transmits == accepted;
                run.nodes[node].is_stirred = was_stirred || !is_refused;
                is_refused
            });
            let mut pending = others.iter().flat_map(|&node| among(run, node));
            let unended = pending.find(|it| !it.1.is_silent).map(|it| format!("#{} waits", it.0));
            let what = unended.or_else(|| left.first().map(|it| format!("{it:?} is refused")))?;
            Some(format!("{what} because {stalled:?} stalled"))
        });
    }

    /// Runs until `outstanding` has nothing to name. It may post more work.
    fn settle(&mut self, outstanding: impl FnMut(&mut Self) -> Option<String>) {
        self.settle_within(self.scenario.silence_limit + GRACE, outstanding);
    }

    fn settle_within(
        &mut self,
        limit: Duration,
        mut outstanding: impl FnMut(&mut Self) -> Option<String>,
    ) {
        let deadline = self.net.now() + limit;
        while let Some(what) = outstanding(self) {
            assert!(self.net.now() < deadline, "faults have stopped, and yet {what}");
            let is_peeking = self.scenario.ends_by_peeking;
            let end = if is_peeking { self.net.now() + PEEK_INTERVAL } else { deadline };
            if !self.advance(end) {
                self.net.advance_to(end);
            }
        }
    }

    /// With no new receive to stir things, so that none can make up for a message that is stuck.
    fn finish_what_can_match(&mut self) {
        self.settle(|run| {
            for node in run.living() {
                if run.nodes[node].claims.front().is_some() && run.has_room_to_receive(node) {
                    run.redeem(node);
                }
            }
            // A message that is claimed stays where it is until there is room to redeem it.
            let is_blocked = run.living().any(|node| !run.nodes[node].claims.is_empty());
            let (message, receive) =
                run.mail.matchable().find(|it| !is_blocked && !run.ledger.is_behind_fence(it.0))?;
            Some(format!("message #{message} does not reach #{receive}"))
        });
    }

    fn has_room_to_receive(&self, node: usize) -> bool {
        self.receives(node).count() < self.scenario.receives
    }

    fn cancel_receives(&mut self) {
        for node in self.living() {
            let receives: Vec<_> = self.receives(node).collect();
            receives.into_iter().for_each(|context| self.cancel(node, context));
        }
        self.settle(|run| {
            let receive = run.living().find_map(|node| run.receives(node).next())?;
            Some(format!("#{receive} neither ends nor can be cancelled"))
        });
    }

    /// Takes every message that is left, and waits for every transmit.
    fn finish_everything(&mut self) {
        self.settle(|run| {
            run.living().for_each(|node| run.catch_all(node));
            let transmit = run.living().find_map(|node| run.unended_transmit(node));
            let is_storing = |node: &usize| run.nodes[*node].statistics().stored_messages > 0;
            transmit
                .or_else(|| Some(format!("message #{} is never received", run.mail.owed()?)))
                .or_else(|| {
                    Some(format!(
                        "{} never finishes closing",
                        run.nodes.iter().position(|it| it.is_lingering)?
                    ))
                })
                .or_else(|| Some(format!("{} keeps a message", run.living().find(is_storing)?)))
        });
        self.cancel_receives();
    }

    fn catch_all(&mut self, node: usize) {
        for selector in CATCH_ALLS {
            if !self.has_room_to_receive(node) {
                return;
            } else if !self.nodes[node].claims.is_empty() {
                self.redeem(node);
            } else if self.scenario.ends_by_peeking {
                if self.peek(node, selector, true) {
                    self.redeem(node);
                } else {
                    // It may have a sweep to ask for.
                    self.wake(node);
                }
            } else if !self.mail.is_waiting(node, selector) {
                self.receive(node, selector);
            }
        }
    }

    fn unended_transmit(&self, node: usize) -> Option<String> {
        let it = &self.nodes[node];
        let mut transmits = self.ledger.pending(node).filter(|it| it.1.is_transmit());
        let count = it.count();
        if let Some((context, _)) = transmits.find(|it| !it.1.is_silent) {
            Some(format!("#{context} never completes"))
        } else if (count.succeeded, count.failed) != (it.transmits - it.failures, it.failures) {
            Some(format!(
                "{node} counts {count:?}, having seen {} of {} fail",
                it.failures, it.transmits
            ))
        } else if it.statistics().sends > 0 {
            // Until then a cancelled message may yet arrive.
            Some(format!("{node} never hears the last of a send"))
        } else {
            Some(format!("{node} is never told of write #{}", self.memory.unreported(it.life)?))
        }
    }

    /// Has every living node send to every other.
    fn exchange(&mut self) {
        for shift in 0..self.living().len() {
            for (node, to) in self.living().zip(self.living().cycle().skip(shift)) {
                self.send(node, to, false);
            }
            self.finish_everything();
        }
    }

    pub(super) fn pool_in_use(&self, node: usize) -> Option<String> {
        let it = self.nodes[node].statistics();
        let is_whole = [it.sends, it.receives, it.replies, it.stored_messages, it.stored_bytes]
            == [0; 5]
            && (it.packets_in_flight, it.packets_held) == (0, 0);
        (!is_whole).then(|| format!("the pools of {node} are not whole: {it:?}"))
    }
}
