//! Checking what a receive says that it got, and what it left in its buffer.

use barewire::fabric::{Completion, Failure, Peer};

use super::Run;
use super::ledger::{BLANK, MARGIN};
use super::mail::Cover;
use crate::sim::matcher::Envelope;
use crate::sim::payload::{assert_same, number_of, payload};

impl Run {
    /// Checks a message that has come into `room`, which is all from its start to the end of what
    /// was posted. Gives the bytes that it should have left there.
    fn check_message(&mut self, node: usize, report: Report, room: &[u8]) -> Vec<u8> {
        let Report { context, peer, cover, moved, offset } = report;
        let number = cover.data.map(|data| data as usize).or(number_of(&room[..moved]));
        let number = number.unwrap_or_else(|| panic!("#{context} got a message that nobody sent"));
        let sent = self.mail.receive(node, context, number, offset);
        let (lives, it) = (self.mail.lives(number), &mut self.nodes[node]);
        assert!(
            lives.asker.is_none_or(|asker| asker == it.life),
            "the reply #{number} reached another life"
        );
        it.askers.push((peer, sent.envelope.sender, lives.sender));
        assert_eq!(cover, sent, "what #{context} says of message #{number}");
        assert_eq!(moved, sent.len.min(room.len()), "the length of #{context}");
        self.tally.add(if moved < sent.len { "truncated messages" } else { "whole messages" }, 1);
        payload(number, moved)
    }

    /// What `done` says of its message, unless it has none.
    fn report(&self, node: usize, done: &Completion<'_>) -> Option<Report> {
        let peer =
            done.peer().filter(|_| matches!(done.result(), Ok(()) | Err(Failure::Truncated)))?;
        assert_eq!(
            done.result().is_err(),
            done.overflow() > 0,
            "the overflow of #{}",
            done.context()
        );
        let envelope = Envelope { sender: self.nodes[node].node_of(peer), tag: done.tag() };
        let cover =
            Cover { envelope, len: done.len() + done.overflow() as usize, data: done.data() };
        Some(Report {
            context: done.context() as usize,
            peer,
            cover,
            moved: done.len(),
            offset: done.offset(),
        })
    }

    pub(super) fn received(&mut self, node: usize, done: Completion<'static>) {
        let (context, report) = (done.context() as usize, self.report(node, &done));
        let untouched = self.nodes[node].cancelled.contains(&context).then(Vec::new);
        let buffer = done.into_buffer();
        let expected = report.zip(buffer.as_ref()).map(|(report, buffer)| {
            self.check_message(node, report, &buffer[MARGIN..buffer.len() - MARGIN])
        });
        self.ledger.take_back(context, buffer, expected.or(untouched).as_deref());
        self.mail.end(node, context);
    }

    /// Checks one message of a multi-receive.
    pub(super) fn received_one_of_many(&mut self, node: usize, done: &Completion<'_>) {
        let (context, report) = (done.context() as usize, self.report(node, done));
        let it = &mut self.nodes[node];
        let (region, parts) = it.inboxes.get_mut(&context).expect("a multi-receive has an inbox");
        let (region, place) = (*region, done.offset()..done.offset() + done.len());
        let overlaps =
            |it: &&std::ops::Range<usize>| it.start.max(place.start) < it.end.min(place.end);
        assert_eq!(parts.iter().flatten().find(overlaps), None, "#{context} reused {place:?}");
        parts.push(report.map(|_| place.clone()));
        if let Some(report) = report {
            let inbox = it.worker().region(region).unwrap();
            let room = inbox[place.start..inbox.len() - MARGIN].to_vec();
            let expected = self.check_message(node, report, &room);
            assert_same(&room[..place.len()], &expected, format_args!("a message in #{context}"));
            self.tally.add("messages in multi-receives", 1);
        }
    }

    /// Takes back the memory of a multi-receive.
    pub(super) fn close_inbox(&mut self, node: usize, context: usize) {
        let it = &mut self.nodes[node];
        let (region, parts) = it.inboxes.remove(&context).expect("a multi-receive has an inbox");
        let mut buffer = it.worker().deregister(region).unwrap().expect("a buffer was registered");
        // A message that failed may have left any part of itself.
        let is_known = parts.iter().all(Option::is_some);
        parts.into_iter().flatten().for_each(|place| buffer[place].fill(BLANK));
        self.ledger.take_back(context, Some(buffer), is_known.then_some(&[]));
    }
}

/// What a completion says of the message that it received.
#[derive(Clone, Copy)]
struct Report {
    context: usize,
    peer: Peer,
    cover: Cover,
    moved: usize,
    offset: usize,
}
