//! What must hold of every refusal and completion, whatever its operation.

use barewire::DropReason;
use barewire::fabric::{Completion, Failure, Operation, Refused};

use super::Run;
use super::ledger::Entry;

impl Run {
    /// Takes the outcome of a post, whose buffer held `bytes` if it had one.
    pub(super) fn is_accepted(
        &mut self,
        context: usize,
        outcome: Result<(), Refused<'static>>,
        bytes: Option<&[u8]>,
    ) -> bool {
        let entry = self.ledger.entry(context);
        entry.is_open = outcome.is_ok();
        entry.peer_life =
            entry.peer.map(|it| &self.nodes[it]).filter(|it| it.is_open()).map(|it| it.life);
        entry.is_exposed |= entry.peer.is_some() && entry.peer_life.is_none();
        let (node, is_transmit) = (entry.node, entry.is_transmit());
        let Err(refused) = outcome else {
            self.nodes[node].transmits += u64::from(is_transmit);
            return true;
        };
        self.trace(format_args!("#{context} is refused: {refused}"));
        assert_eq!(refused.failure(), Failure::Again, "why #{context} was refused");
        let statistics = self.nodes[node].statistics();
        let is_full = match is_transmit {
            true => statistics.sends >= self.scenario.sends,
            false => statistics.receives == self.scenario.receives,
        };
        assert!(is_full, "#{context} was refused with room to spare");
        if bytes.is_some() {
            self.ledger.take_back(context, refused.into_buffer(), bytes);
        }
        self.tally.add("posts refused", 1);
        false
    }

    /// Decides whether the transmit `context` has a fence.
    pub(super) fn fence(&mut self, context: usize) -> bool {
        let is_fenced = self.random.chance(self.scenario.fences);
        self.ledger.entry(context).is_fenced = is_fenced;
        is_fenced.then(|| self.trace(format_args!("#{context} has a fence"))).is_some()
    }

    pub(super) fn flush(&mut self, node: usize, to: usize) {
        let context = self.ledger.open(node, Operation::Flush, Some(to));
        self.trace(format_args!("{node} posts #{context} to {to}: Flush"));
        self.ledger.entry(context).is_fenced = true;
        let peer = self.nodes[node].peers[to];
        let outcome = self.nodes[node].worker().flush(peer).context(context as u64).post();
        self.is_accepted(context, outcome, None);
    }

    pub(super) fn complete(&mut self, node: usize, done: Completion<'static>) {
        let (context, operation, result) =
            (done.context() as usize, done.operation(), done.result());
        let (len, data) = (done.len(), done.data());
        self.trace(format_args!(
            "{node} completes #{context}: {operation:?} of {len}, {result:?}, data {data:?}"
        ));
        if operation == Operation::RemoteWrite {
            return self.written_to(node, &done);
        }
        let entry = self.ledger.complete(node, &done);
        let is_final = operation == entry.operation;
        let was_cancelled = is_final && self.nodes[node].cancelled.contains(&context);
        assert!(!was_cancelled || result == Err(Failure::Cancelled), "#{context} was cancelled");
        let peer = done.peer().map(|peer| self.nodes[node].node_of(peer));
        match result {
            Ok(()) => self.note_success(node, entry),
            Err(Failure::Cancelled) if was_cancelled || self.nodes[node].is_closed => {}
            Err(Failure::Truncated) if operation == Operation::Receive => {}
            Err(Failure::Withdrawn)
                if peer.is_some_and(|peer| self.withdrawals.contains(&(peer, node))) =>
            {
                self.tally.add("receives whose sender cancelled", 1)
            }
            Err(Failure::Access) if self.deserves_denial(context, entry.peer) => {
                self.tally.add("denials", 1)
            }
            Err(failure) => self.check_excuse(entry, peer.or(entry.peer), context, failure),
        }
        self.nodes[node].failures += u64::from(result.is_err() && entry.is_transmit());
        match operation {
            Operation::Send => self.sent(node, done, entry.is_silent),
            Operation::Flush => self.tally.add("flushes", 1),
            Operation::Receive if is_final => self.received(node, done),
            Operation::Receive => self.received_one_of_many(node, &done),
            Operation::Release => {
                self.close_inbox(node, context);
                self.mail.end(node, context);
            }
            _ => self.visited(entry.peer.expect("it has a target"), done),
        }
    }

    /// Once the present life of a peer has answered, nothing of its earlier ones excuses a failure.
    fn note_success(&mut self, node: usize, entry: Entry) {
        let has_answered = entry.is_transmit() && entry.operation != Operation::Flush;
        let is_present = |&peer: &usize| {
            self.nodes[peer].is_open() && entry.peer_life == Some(self.nodes[peer].life)
        };
        if let Some(peer) = entry.peer.filter(|it| has_answered && is_present(it)) {
            self.nodes[node].suspects.remove(&peer);
            self.firewalled.remove(&(node, peer));
        }
    }

    /// Checks that the node of `entry` had reason to give up on `peer`.
    fn check_excuse(
        &mut self,
        entry: Entry,
        peer: Option<usize>,
        context: usize,
        failure: Failure,
    ) {
        let has_died = entry.is_exposed
            || peer.is_some_and(|peer| self.nodes[entry.node].suspects.contains(&peer));
        let was_dead = peer.is_some_and(|peer| self.nodes[entry.node].mourned.contains(&peer));
        // A connection that is lost for another reason may have to be opened through a firewall's errors.
        let is_firewalled = peer.is_some_and(|peer| self.firewalled.contains(&(entry.node, peer)));
        let is_rejected = (has_died || is_firewalled || self.scenario.is_impatient())
            && peer.is_some_and(|peer| self.rejected_at(entry.node, peer).is_some());
        let is_excused = match failure {
            Failure::Reset | Failure::Silent => has_died || self.scenario.is_impatient(),
            Failure::Closed | Failure::NotAdmitted => has_died,
            // It is the best explanation of a silence that began while the peer was dead.
            Failure::NoEndpoint => {
                has_died || is_rejected || (self.scenario.is_impatient() && was_dead)
            }
            Failure::Unreachable | Failure::Prohibited => is_rejected,
            _ => false,
        };
        assert!(is_excused && !self.is_calm, "#{context} failed for no reason: {failure}");
        self.tally.add("operations that failed with their peer", 1);
    }

    /// A completion that waits for room keeps its slot, so the sums are exact only if `is_read`.
    pub(super) fn check_pools(&self, node: usize, is_read: bool) {
        let it = &self.nodes[node];
        let statistics = it.statistics();
        assert!(statistics.stored_bytes <= self.scenario.stored_bytes, "{node} stores too much");
        let unended = it.transmits.checked_sub(it.count().succeeded + it.count().failed);
        let unended = unended.unwrap_or_else(|| panic!("{node} counted a transmit twice"));
        if is_read && !it.is_lingering {
            // One that is cancelled keeps a slot until its peer is done with it.
            let most = unended + it.cancelled.len() as u64;
            assert!(
                (unended..=most).contains(&(statistics.sends as u64)),
                "{node} has {} sends in use, not {unended}",
                statistics.sends
            );
            assert_eq!(statistics.receives, self.receives(node).count(), "the receives of {node}");
        }
    }

    /// The receives of `node` that have not been seen to end.
    pub(super) fn receives(&self, node: usize) -> impl Iterator<Item = usize> {
        self.ledger.pending(node).filter(|it| !it.1.is_transmit()).map(|it| it.0)
    }

    pub(super) fn tally_statistics(&mut self, node: usize) {
        let worker = self.nodes[node].worker();
        let (statistics, drops) = (worker.statistics(), worker.port_counters().drops);
        self.tally.add("retransmits", statistics.retransmits);
        self.tally.add("messages held back by a full store", statistics.messages_refused);
        self.tally.add("corrupt packets dropped", drops.get(DropReason::BadChecksum));
        self.tally.add("stale packets dropped", drops.get(DropReason::Stale));
        assert!(drops.get(DropReason::Violation) == 0, "{node} saw the protocol broken");
    }
}
