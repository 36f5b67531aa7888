//! Nodes that close, die and start again, firewalls, and packets that come back from the past.

use std::time::Duration;

use barewire::fabric::Failure;
use barewire_hal_core::{Clock, Instant};
use barewire_net::datagram::IcmpError;

use super::Run;
use super::node::{Node, ip};
use crate::sim::net::Packet;
use crate::sim::warnings;

/// The first kind of packet that only an end which has opened a connection sends.
const READY: u8 = 5;
/// The kind and the reason of the packet with which a closed endpoint turns a caller away.
const NOT_ADMITTED: (u8, u8) = (2, 3);
/// The longest run of errors that an open connection must outlive.
const OUTAGE: Duration = Duration::from_secs(2);

impl Run {
    /// Has `node` close its endpoint and end, at once or after it `delivers` what is left.
    pub(super) fn close(&mut self, node: usize, delivers: bool) {
        self.trace(format_args!("{node} closes its endpoint, and delivers: {delivers}"));
        for (context, _) in self.ledger.pending(node).collect::<Vec<_>>() {
            self.ledger.entry(context).is_orphaned_behind_fence =
                self.ledger.is_behind_fence(context);
        }
        self.mourn(node);
        let (endpoint, it) = (self.nodes[node].endpoint, &mut self.nodes[node]);
        (it.is_closed, it.is_lingering) = (true, delivers);
        (it.reads_from, it.polls_from) = (Instant(0), Instant(0));
        match delivers {
            true => it.worker().close_in_background(endpoint).unwrap(),
            false => it.worker().close(endpoint, Duration::ZERO).unwrap(),
        }
        while self.nodes[node].is_stirred {
            self.wake(node);
        }
        let left = self.ledger.pending(node).find(|it| !it.1.is_silent);
        assert_eq!(left.map(|it| it.0), None, "an operation outlasted its endpoint");
        if delivers {
            self.mail.bury(node, true);
            self.end_if_delivered(node);
        } else {
            assert_eq!(self.pool_in_use(node), None);
            self.kill(node, false);
        }
    }

    pub(super) fn end_if_delivered(&mut self, node: usize) {
        if self.nodes[node].is_lingering && self.nodes[node].statistics().peers == 0 {
            assert_eq!(self.pool_in_use(node), None);
            self.kill(node, true);
        }
    }

    /// Takes what the closed endpoint of `node` says that it has given up, for which it needs a reason.
    pub(super) fn take_warnings(&mut self, node: usize) {
        for line in warnings::take() {
            self.trace(format_args!("{node} warns: {line}"));
            let is_named =
                |&to: &usize| line.contains(&format!("may not have reached {}:", ip(to)));
            let Some(to) = (0..self.nodes.len()).find(is_named) else { continue };
            // The receives of a node may all be waiting for the rest of a dead one's messages.
            let is_tied_up = line.ends_with(&Failure::Cancelled.to_string())
                && self.nodes[to].mourned.iter().any(|&it| it != node);
            // A new life cannot tell a firewall's errors from those of a peer that is not there.
            let is_firewalled = self.firewalled.contains(&(node, to))
                && [Failure::NoEndpoint, Failure::Unreachable, Failure::Prohibited]
                    .iter()
                    .any(|why| line.ends_with(&why.to_string()));
            let is_excused = self.nodes[node].mourned.contains(&to)
                || is_tied_up
                || is_firewalled
                || self.scenario.is_impatient();
            assert!(is_excused, "{node} gave up for no reason: {line}");
            self.mail.give_up(node, to);
            self.tally.add("closes that gave up on a peer", 1);
        }
    }

    /// Lets the operations that wait for `node` fail, since its life is ending.
    fn mourn(&mut self, node: usize) {
        for other in 0..self.nodes.len() {
            self.nodes[other].mourned.insert(node);
            let waiting: Vec<_> =
                self.ledger.pending(other).filter(|it| it.1.peer == Some(node)).collect();
            waiting
                .into_iter()
                .for_each(|(context, _)| self.ledger.entry(context).is_exposed = true);
        }
        self.suspect(node);
    }

    /// The nodes that `node` has opened a connection to, or turned away, may act on that for a while. A
    /// handshake that it left half done excuses nothing.
    fn suspect(&mut self, node: usize) {
        let history = self.history.lock().unwrap();
        for other in 0..self.nodes.len() {
            let since = self.nodes[node].born_at.max(self.nodes[other].born_at);
            let mut sent = history[since..]
                .iter()
                .filter(|it| (it.from.ip(), it.to.ip()) == (ip(node), ip(other)));
            let is_telling = |it: &Packet| {
                it.payload[1] >= READY || (it.payload[1], it.payload[8]) == NOT_ADMITTED
            };
            if other == node || sent.any(is_telling) {
                self.nodes[other].suspects.insert(node);
            }
        }
    }

    pub(super) fn kill(&mut self, node: usize, has_delivered: bool) {
        self.trace(format_args!("{node} is killed"));
        self.check_window(node);
        self.tally_statistics(node);
        self.tally.add("deaths", 1);
        (self.nodes[node].process, self.nodes[node].is_lingering) = (None, false);
        warnings::take();
        self.mourn(node);
        self.ledger.bury(node);
        self.mail.bury(node, has_delivered);
    }

    pub(super) fn restart(&mut self, node: usize) {
        self.trace(format_args!("{node} starts again"));
        self.nodes[node] =
            Node::start(node, &self.net, &self.scenario, &mut self.memory, self.random.word());
        self.nodes[node].born_at = self.history.lock().unwrap().len();
        self.nodes[node].mourned =
            (0..self.nodes.len()).filter(|&it| !self.nodes[it].is_open()).collect();
        // An error that was true when it was made may be the one that ends a call.
        for other in 0..self.nodes.len() {
            if self.net.has_unread_bounce(ip(other), ip(node)) {
                self.nodes[other].suspects.insert(node);
            }
            if self.rejected_at(node, other).is_some_and(|start| self.net.now() < start + OUTAGE) {
                self.firewalled.extend([(node, other), (other, node)]);
            }
        }
    }

    /// Has the packets of an open connection come back as errors for a while.
    pub(super) fn reject(&mut self, node: usize, other: usize) {
        let is_connected = |from: usize, to: usize| {
            let (it, is_present) = (&self.nodes[from], !self.nodes[from].suspects.contains(&to));
            let figures =
                it.process.as_ref().map(|process| process.worker.peer_statistics(it.peers[to]));
            it.is_open() && is_present && figures.is_some_and(|it| it.unwrap().is_connected)
        };
        let now = self.net.now();
        let is_apart = self.rejected_at(node, other).is_none_or(|last| now - last > 2 * OUTAGE);
        if !(is_apart && is_connected(node, other) && is_connected(other, node)) {
            return;
        }
        let why =
            self.random.pick(&[IcmpError::Refused, IcmpError::Unreachable, IcmpError::Prohibited]);
        let span = self.random.pick(&[OUTAGE / 40, OUTAGE]);
        self.trace(format_args!("{node} and {other} get {why:?} for {span:?}"));
        self.net.reject(ip(node), ip(other), why, span);
        self.rejections.insert((node.min(other), node.max(other)), now);
        if self.random.chance(0.3) {
            self.pass(span);
        }
    }

    /// When a firewall last started to reject the packets of two nodes.
    pub(super) fn rejected_at(&self, a: usize, b: usize) -> Option<Instant> {
        self.rejections.get(&(a.min(b), a.max(b))).copied()
    }

    pub(super) fn replay(&mut self) {
        let packets: Vec<_> = {
            let history = self.history.lock().unwrap();
            history.iter().skip(self.random.index(history.len())).take(32).cloned().collect()
        };
        self.trace(format_args!("{} old packets arrive again", packets.len()));
        self.tally.add("packets replayed", packets.len() as u64);
        packets.into_iter().for_each(|packet| self.net.inject(packet));
    }
}
