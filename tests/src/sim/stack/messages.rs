//! Sending and receiving at random.

use barewire::fabric::{Access, Completion, Failure, Operation, Peer};

use super::ledger::{blank, framed};
use super::mail::{Cover, Lives};
use super::{Run, scenario};
use crate::sim::matcher::{Envelope, Selector};
use crate::sim::payload::payload;

/// A receive has room for at least the bytes that tell which message it got.
const MIN_ROOM: usize = 4;

/// Gives a receive or a peek the options of a [`Selector`], whose sender is the peer `source`.
macro_rules! select {
    ($builder:expr, $selector:expr, $source:expr) => {{
        let mut builder = $builder;
        if let Some(tag) = $selector.tag {
            builder = builder.tag(tag).ignore($selector.ignore);
        }
        if let Some(source) = $source {
            builder = builder.from(source);
        }
        builder
    }};
}

impl Run {
    fn tag(&mut self) -> Option<u64> {
        // Tags differ in their highest bits too.
        let tag = self.random.below(self.scenario.tags).rotate_right(1);
        self.random.chance(0.75).then_some(tag)
    }

    pub(super) fn selector(&mut self) -> Selector {
        let (tag, sender) = (self.tag(), self.any_node());
        let ignore = tag.map_or(0, |_| self.random.pick(&[0, 0, 0, 1, 1 << 63 | 2, u64::MAX]));
        Selector { sender: self.random.chance(0.4).then_some(sender), tag, ignore }
    }

    fn room(&mut self) -> usize {
        let fits_all = self.random.chance(0.6);
        if fits_all {
            scenario::LONGEST
        } else {
            self.scenario.length(&mut self.random).max(MIN_ROOM)
        }
    }

    pub(super) fn send(&mut self, node: usize, to: usize, injects: bool) {
        self.send_to(node, (self.nodes[node].peers[to], to, None), injects);
    }

    /// Answers one of the messages that `node` has received.
    pub(super) fn reply(&mut self, node: usize) {
        let askers = &self.nodes[node].askers;
        if let Some(&(peer, to, life)) = askers.get(self.random.index(askers.len())) {
            let injects = self.random.chance(0.3);
            self.tally
                .add("replies to a life that has ended", (self.nodes[to].life != life).into());
            self.send_to(node, (peer, to, Some(life)), injects);
        }
    }

    fn send_to(
        &mut self,
        node: usize,
        (peer, to, asker): (Peer, usize, Option<usize>),
        injects: bool,
    ) {
        let len = match injects {
            true => self.random.index(self.nodes[node].worker().max_inject() + 1),
            false => self.scenario.length(&mut self.random),
        };
        let context = self.ledger.open(node, Operation::Send, Some(to));
        let data = (len < MIN_ROOM || self.random.chance(0.2)).then_some(context as u64);
        let cover = Cover { envelope: Envelope { sender: node, tag: self.tag() }, len, data };
        self.trace(format_args!(
            "{node} sends #{context} to {to}: {cover:x?}, injected: {injects}, for life {asker:?}"
        ));
        let entry = self.ledger.entry(context);
        (entry.is_silent, entry.is_exposed) =
            (injects, asker.is_some_and(|it| it != self.nodes[to].life));
        let is_fenced = !injects && self.fence(context);

        let (bytes, it) = (payload(context, len), &mut self.nodes[node]);
        let ((buffer, range), sender) = (framed(&bytes), it.life);
        let mut send = match injects {
            true => it.worker().inject(peer, &bytes),
            false => it.worker().send(peer, buffer).range(range),
        };
        if let Some(tag) = cover.envelope.tag {
            send = send.tag(tag);
        }
        if let Some(data) = data {
            send = send.data(data);
        }
        if self.random.chance(0.2) {
            send = send.more();
        }
        if self.random.chance(0.05) {
            send = send.until_matched();
        }
        let outcome = if is_fenced { send.fence() } else { send }.context(context as u64).post();
        if self.is_accepted(context, outcome, (!injects).then_some(&bytes)) {
            self.mail.send(context, to, cover, Lives { sender, asker });
        }
    }

    pub(super) fn sent(&mut self, node: usize, done: Completion<'static>, was_injected: bool) {
        let (context, it) = (done.context() as usize, &self.nodes[node]);
        let is_orphan = it.is_lingering
            && done.result() == Err(Failure::Cancelled)
            && !it.cancelled.contains(&context);
        let cover = match is_orphan {
            true => self.mail.cover(context),
            false => self.mail.sent(context, done.result().is_ok()),
        };
        self.tally.add("sends that outlive their endpoint", is_orphan.into());
        if !done.may_have_taken_effect() {
            self.mail.void(context);
        }
        assert!(done.result().is_err() || done.len() == cover.len, "the length of #{context}");
        if !was_injected {
            self.ledger.take_back(context, done.into_buffer(), Some(&payload(context, cover.len)));
        }
    }

    pub(super) fn receive(&mut self, node: usize, selector: Selector) {
        let (context, room) =
            (self.ledger.open(node, Operation::Receive, selector.sender), self.room());
        self.trace(format_args!("{node} posts #{context} with room for {room}: {selector:x?}"));
        let ((buffer, range), it) = (blank(room), &mut self.nodes[node]);
        let (endpoint, source) = (it.endpoint, selector.sender.map(|sender| it.peers[sender]));
        let receive = it.worker().receive(endpoint, buffer).range(range).context(context as u64);
        let outcome = select!(receive, selector, source).post();
        if self.is_accepted(context, outcome, Some(&[])) {
            self.mail.post(node, context, selector, None);
        }
    }

    pub(super) fn receive_many(&mut self, node: usize, selector: Selector) {
        let (context, room) =
            (self.ledger.open(node, Operation::Release, selector.sender), self.room());
        self.trace(format_args!(
            "{node} posts #{context} for many, with room for {room}: {selector:x?}"
        ));
        let ((buffer, range), it) = (blank(room), &mut self.nodes[node]);
        let (endpoint, source) = (it.endpoint, selector.sender.map(|sender| it.peers[sender]));
        // One that has been released keeps its region until its completion is read.
        let Ok(region) = it.worker().register(buffer, Access::Local).post() else {
            return self.ledger.entry(context).is_open = false;
        };
        let least_room = self.random.pick(&[MIN_ROOM, 1000]);
        let receive = it.worker().receive_many(endpoint, region, least_room).range(range);
        let outcome = select!(receive, selector, source).context(context as u64).post();
        it.inboxes.insert(context, (region, Vec::new()));
        if self.is_accepted(context, outcome, None) {
            self.mail.post(node, context, selector, None);
        } else {
            self.close_inbox(node, context);
        }
    }

    /// Peeks, and says whether it found a message.
    pub(super) fn peek(&mut self, node: usize, selector: Selector, claims: bool) -> bool {
        let it = &mut self.nodes[node];
        let (endpoint, source) = (it.endpoint, selector.sender.map(|sender| it.peers[sender]));
        let peek = select!(it.worker().peek(endpoint), selector, source);
        let found = match claims {
            true => peek.claim().unwrap().map(|(message, claim)| (message, Some(claim))),
            false => peek.look().unwrap().map(|message| (message, None)),
        };
        let Some((message, claim)) = found else { return false };
        let envelope = Envelope { sender: it.node_of(message.peer()), tag: message.tag() };
        let cover = Cover { envelope, len: message.len() as usize, data: message.data() };

        let context = self.ledger.open(node, Operation::Receive, Some(envelope.sender));
        // Nothing is posted yet.
        self.ledger.entry(context).is_open = false;
        self.trace(format_args!(
            "{node} peeks as #{context}: {selector:x?} finds {cover:x?}, {claim:x?}"
        ));
        self.mail.post(node, context, selector, Some(cover));
        self.tally.add("peeks that found a message", 1);
        match claim {
            Some(claim) => self.nodes[node].claims.push_back((context, claim)),
            None => self.mail.end(node, context),
        }
        true
    }

    /// Receives the oldest message that `node` has claimed.
    pub(super) fn redeem(&mut self, node: usize) {
        let Some((context, claim)) = self.nodes[node].claims.pop_front() else { return };
        let (buffer, range) = blank(self.room());
        self.trace(format_args!("{node} redeems #{context} with room for {}", range.len()));
        self.ledger.entry(context).is_open = true;
        let (endpoint, worker) = (self.nodes[node].endpoint, self.nodes[node].worker());
        match worker
            .receive(endpoint, buffer)
            .range(range)
            .claimed(claim)
            .context(context as u64)
            .post()
        {
            // Its sender has cancelled it, or has been lost and the rest of the message with it.
            Err(refused) if refused.failure() == Failure::Stale => {
                let entry = self.ledger.entry(context);
                entry.is_open = false;
                let sender = entry.peer.expect("a claim has a sender");
                let is_excused = self.nodes[node].mourned.contains(&sender)
                    || self.withdrawals.contains(&(sender, node))
                    || self.scenario.is_impatient();
                assert!(is_excused, "the claim of #{context} went stale for no reason");
                self.mail.end(node, context);
            }
            outcome => {
                if !self.is_accepted(context, outcome, Some(&[])) {
                    self.nodes[node].claims.push_front((context, claim));
                }
            }
        }
    }

    /// Cancels an operation, which may have matched or completed already.
    pub(super) fn cancel(&mut self, node: usize, context: usize) {
        let endpoint = self.nodes[node].endpoint;
        if self.nodes[node].worker().cancel(endpoint, context as u64) {
            self.trace(format_args!("{node} cancels #{context}"));
            assert!(
                self.ledger.entry(context).is_open,
                "#{context} was cancelled after it completed"
            );
            assert!(self.nodes[node].cancelled.insert(context), "#{context} was cancelled twice");
            let entry = *self.ledger.entry(context);
            if let Some(to) = entry.peer.filter(|_| entry.is_transmit()) {
                self.withdrawals.insert((node, to));
                self.tally.add("cancelled transmits", 1);
            } else {
                self.mail.cancel(node, context);
                self.tally.add("cancelled receives", 1);
            }
        }
    }
}
