//! Every message of a run: that each arrives once, at the receive that the reference matcher picks.

use std::collections::{BTreeMap, VecDeque};

use crate::sim::matcher::{Envelope, Matcher, Selector};

/// All that a peek tells of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cover {
    pub envelope: Envelope,
    pub len: usize,
    pub data: Option<u64>,
}

/// The life that sent a message, and the only one that may get it, if it is a reply.
#[derive(Clone, Copy)]
pub struct Lives {
    pub sender: usize,
    pub asker: Option<usize>,
}

/// Its number is the context of its send.
struct Message {
    to: usize,
    cover: Cover,
    lives: Lives,
    /// Its send has succeeded.
    is_confirmed: bool,
    /// Its send failed, or an end of it died too soon.
    may_be_lost: bool,
    /// It was cancelled or failed before it had started.
    is_void: bool,
    is_received: bool,
    /// A receive that should have had it, and got a later one. That is right only if it is lost.
    passed_over_by: Option<usize>,
}

impl Message {
    fn is_owed(&self) -> bool {
        !self.is_received && !self.may_be_lost
    }
}

/// A receive, or a peek that found something.
struct Turn {
    context: usize,
    selector: Selector,
    /// What the peek saw.
    seen: Option<Cover>,
    /// The messages that it received, each with its place in the buffer.
    taken: Vec<(usize, usize)>,
    is_over: bool,
}

#[derive(Default)]
struct Mailbox {
    matcher: Matcher,
    /// Those that the matcher has not judged, in the order posted.
    turns: VecDeque<Turn>,
}

pub struct Mail {
    messages: BTreeMap<usize, Message>,
    mailboxes: Vec<Mailbox>,
}

impl Mail {
    pub fn new(nodes: usize) -> Self {
        Self {
            messages: BTreeMap::new(),
            mailboxes: (0..nodes).map(|_| Mailbox::default()).collect(),
        }
    }

    pub fn send(&mut self, number: usize, to: usize, cover: Cover, lives: Lives) {
        let (is_confirmed, may_be_lost, is_void, is_received, passed_over_by) = Default::default();
        let message = Message {
            to,
            cover,
            lives,
            is_confirmed,
            may_be_lost,
            is_void,
            is_received,
            passed_over_by,
        };
        self.messages.insert(number, message);
        self.mailboxes[to].matcher.send(number, cover.envelope);
    }

    /// Notes how a send ended, and gives its message.
    pub fn sent(&mut self, number: usize, has_succeeded: bool) -> Cover {
        let message = self.messages.get_mut(&number).expect("a send has a message");
        message.is_confirmed = has_succeeded;
        message.may_be_lost |= !has_succeeded;
        message.cover
    }

    pub fn cover(&self, number: usize) -> Cover {
        self.messages[&number].cover
    }

    pub fn lives(&self, number: usize) -> Lives {
        self.messages[&number].lives
    }

    /// Notes that a send has said that it had no effect.
    pub fn void(&mut self, number: usize) {
        let message = self.messages.get_mut(&number).expect("a send has a message");
        assert!(!message.is_received, "#{number} says that it had no effect, and was received");
        message.is_void = true;
    }

    /// Notes that the closed endpoint of `from` has given up what it had for `to`.
    pub fn give_up(&mut self, from: usize, to: usize) {
        for message in self.messages.values_mut().filter(|it| !it.is_confirmed) {
            message.may_be_lost |= (message.cover.envelope.sender, message.to) == (from, to);
        }
    }

    /// Notes a receive, or a peek that saw `seen`. It stays until it is [ended](Self::end).
    pub fn post(&mut self, node: usize, context: usize, selector: Selector, seen: Option<Cover>) {
        let turn = Turn { context, selector, seen, taken: Vec::new(), is_over: false };
        self.mailboxes[node].turns.push_back(turn);
    }

    fn position(&self, node: usize, context: usize) -> usize {
        let mut turns = self.mailboxes[node].turns.iter();
        turns.position(|it| it.context == context).expect("a receive has a turn")
    }

    /// Notes that a receive has message `number` at `offset`, and gives that message.
    pub fn receive(&mut self, node: usize, context: usize, number: usize, offset: usize) -> Cover {
        let position = self.position(node, context);
        let turn = &mut self.mailboxes[node].turns[position];
        let message = self.messages.get_mut(&number).filter(|it| it.to == node);
        let message =
            message.unwrap_or_else(|| panic!("#{context} got a message that nobody sent it"));
        assert!(!message.is_received, "message #{number} was received twice, now by #{context}");
        assert!(!message.is_void, "#{context} got #{number}, which said that it had no effect");
        assert!(turn.selector.fits(message.cover.envelope), "#{context} does not take #{number}");
        assert!(
            turn.seen.is_none_or(|it| it == message.cover),
            "#{context} claimed another than #{number}"
        );
        message.is_received = true;
        turn.taken.push((offset, number));
        message.cover
    }

    /// Checks that a receive which could still be cancelled had let no message go by.
    pub fn cancel(&self, node: usize, context: usize) {
        let mut turns = self.mailboxes[node].turns.range(self.position(node, context)..);
        let selector = turns.next().expect("it is at its position").selector;
        for (later, number) in
            turns.flat_map(|it| it.taken.iter().map(|taken| (it.context, taken.1)))
        {
            let fits = selector.fits(self.messages[&number].cover.envelope);
            assert!(
                !fits,
                "#{later} got message #{number}, which the older #{context} was waiting for"
            );
        }
    }

    /// Notes that a turn takes nothing more, and judges all that no longer wait for an older one.
    pub fn end(&mut self, node: usize, context: usize) {
        let position = self.position(node, context);
        self.mailboxes[node].turns[position].is_over = true;
        while let Some(turn) = self.mailboxes[node].turns.pop_front_if(|it| it.is_over) {
            self.judge(node, turn);
        }
    }

    fn judge(&mut self, node: usize, mut turn: Turn) {
        if let Some(seen) = turn.seen.filter(|_| turn.taken.is_empty()) {
            self.pick(node, &turn, seen.envelope.sender, |_, it| it.cover == seen);
        }
        turn.taken.sort_unstable();
        for &(_, number) in &turn.taken {
            let message = &self.messages[&number];
            if let Some(earlier) = message.passed_over_by {
                panic!(
                    "message #{number} was overtaken: #{earlier} got a later one of its sender's"
                );
            }
            self.pick(node, &turn, message.cover.envelope.sender, |it, _| it == number);
            self.mailboxes[node].matcher.take(number);
        }
    }

    /// Finds the message that a turn got among those that it might have, and marks those before it.
    fn pick(
        &mut self,
        node: usize,
        turn: &Turn,
        sender: usize,
        is_it: impl Fn(usize, &Message) -> bool,
    ) {
        for number in self.mailboxes[node].matcher.candidates(turn.selector, sender) {
            let message = self.messages.get_mut(&number).expect("the matcher has only messages");
            if is_it(number, message) {
                return;
            }
            message.passed_over_by.get_or_insert(turn.context);
        }
        panic!("#{} saw a message that was not there to see: {:?}", turn.context, turn.seen);
    }

    /// Notes that `node` receives no more. Unless it `has_delivered`, what it was sending may be lost.
    pub fn bury(&mut self, node: usize, has_delivered: bool) {
        for message in self.messages.values_mut() {
            let was_sending =
                message.cover.envelope.sender == node && !message.is_confirmed && !has_delivered;
            message.may_be_lost |= was_sending || message.to == node;
        }
        while let Some(turn) = self.mailboxes[node].turns.pop_front() {
            self.judge(node, turn);
        }
    }

    /// A message that must still arrive.
    pub fn owed(&self) -> Option<usize> {
        self.messages.iter().find(|it| it.1.is_owed()).map(|it| *it.0)
    }

    /// Such messages, each with a receive that waits for it.
    pub fn matchable(&self) -> impl Iterator<Item = (usize, usize)> {
        self.messages.iter().filter(|it| it.1.is_owed()).filter_map(|(&number, message)| {
            let mut waiting = self.mailboxes[message.to].turns.iter().filter(|it| !it.is_over);
            Some((number, waiting.find(|it| it.selector.fits(message.cover.envelope))?.context))
        })
    }

    /// Whether `node` has a receive with `selector` that has not ended.
    pub fn is_waiting(&self, node: usize, selector: Selector) -> bool {
        self.mailboxes[node].turns.iter().any(|it| !it.is_over && it.selector == selector)
    }
}
