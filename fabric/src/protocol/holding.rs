//! What happens when the unexpected store is full. It must not block a message that is expected.
//!
//! The receiver *refuses* the first message that does not fit. From then on the sender *holds* each of
//! its messages and sends only the header, and the receiver stores none. A header can match only a
//! receive that is *checked*: one that is known to want no earlier held message. So order holds.
//!
//! The receives that were posted at the refusal are checked. For each later one, and each peek, the
//! receiver *seeks*: it sends the filter, and the sender answers with the envelope of the oldest held
//! message that fits, found by hash. The cost does not grow with the number that are held.
//!
//! Once the store has room, the receiver sets some aside and asks for a *sweep*. The sender waits until
//! nothing is in flight, and *resumes* with as many of the oldest as fit, sent as if they were new. When
//! it holds no more, messages flow freely again.
//!
//! One question is asked at a time. This is the receiver's side, and [`offering`](super::offering) is
//! the sender's.

use core::mem;

use barewire_queues::Bump;
use barewire_transport::link::Delivery;

use super::control::Control;
use super::deliver::{Step, valid};
use super::message::Offer;
use super::offering::{FOUND, FOUND_DATA, FOUND_TAG};
use super::peek::Probes;
use super::wire::{Header, Kind};
use crate::engine::Engine;
use crate::list::Chain;
use crate::matching::{Credit, Envelope, Filter, Receives};
use crate::{Endpoint, Limits};

/// The oldest message that a sender holds, and the room that it would take in a store.
#[derive(Clone, Copy)]
pub struct Head {
    pub id: u32,
    pub cost: Credit,
}

impl Head {
    pub fn encode(head: Option<Self>) -> u64 {
        head.map_or(u64::MAX, |it| u64::from(it.cost.cells) << 32 | u64::from(it.id))
    }

    fn decode(bits: u64) -> Option<Self> {
        let cost = Credit { messages: 1, cells: (bits >> 32) as u32 };
        (bits != u64::MAX).then_some(Self { id: bits as u32, cost })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Question {
    #[default]
    None,
    /// A `Seek` is to be pulled, if a receive is still unchecked by then.
    ToSeek,
    /// It has been, for the receive whose serial number is `checked`.
    Seeking(Seeker),
    ToSweep,
    Sweeping,
}

/// What we know of the messages that one peer holds for us.
#[derive(Default)]
pub struct Holding {
    /// Its messages are refused.
    is_refusing: bool,
    /// Receives and probes with lower serial numbers are checked.
    checked: u64,
    has_unchecked: bool,
    question: Question,
    /// A held message has gone since the question was pulled, so the answer may tell of that one.
    is_spoilt: bool,
    /// Unless it may have changed.
    head: Option<Head>,
    /// The room that the store has set aside for a sweep, and how many messages of it are to come.
    credit: Credit,
    resumed: u32,
    /// How many claims of held messages the peer has yet to be told of.
    pub keeps: u32,
}

impl Holding {
    /// Whether the peer's messages need any care.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.is_refusing || self.resumed > 0
    }

    #[inline(always)]
    pub fn has_question(&self) -> bool {
        matches!(self.question, Question::ToSeek | Question::ToSweep)
    }

    /// The serial number below which receives can match the next message, unless any can.
    pub fn limit(&self) -> Option<u64> {
        (self.is_refusing && self.resumed == 0).then_some(self.checked)
    }

    /// Whether any held message may be on its way again.
    pub fn is_sweeping(&self) -> bool {
        self.question == Question::Sweeping || self.resumed > 0
    }
}

/// The index of a receive, or of a probe with the high bit set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Seeker(u32);

impl Seeker {
    const PROBE: u32 = 1 << 31;

    pub const fn receive(index: u32) -> Self {
        Self(index)
    }

    pub const fn probe(index: u32) -> Self {
        Self(index | Self::PROBE)
    }

    /// Its serial number, its endpoint and its filter, if it is waiting for a message.
    fn wants(self, receives: &Receives, probes: &Probes) -> Option<(u64, Endpoint, Filter)> {
        if self.0 & Self::PROBE != 0 {
            return probes.wants(self.0 & !Self::PROBE);
        }
        let posted = receives.slab.at(self.0).filter(|it| it.is_waiting())?;
        Some((posted.serial, posted.endpoint, posted.filter))
    }
}

/// The receives and probes that some peer has had to be asked about, in the order posted. One that has
/// ended stays until room is needed, so matching never looks here.
pub struct Seekers<'m> {
    serials: &'m mut [u64],
    seekers: &'m mut [u32],
    len: usize,
}

impl<'m> Seekers<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        let most = limits.receives + Probes::capacity(limits);
        let capacity = if crate::HAS_RELIABLE { most + most / 4 + 1 } else { 0 };
        Self { serials: bump.zeroed(capacity), seekers: bump.zeroed(capacity), len: 0 }
    }

    fn push(&mut self, serial: u64, seeker: Seeker, is_waiting: impl Fn(u64, Seeker) -> bool) {
        if self.len == self.serials.len() {
            for at in 0..mem::take(&mut self.len) {
                (self.serials[self.len], self.seekers[self.len]) =
                    (self.serials[at], self.seekers[at]);
                self.len += usize::from(is_waiting(self.serials[at], Seeker(self.seekers[at])));
            }
        }
        (self.serials[self.len], self.seekers[self.len]) = (serial, seeker.0);
        self.len += 1;
    }

    fn since(&self, serial: u64) -> impl Iterator<Item = (u64, Seeker)> {
        let first = self.serials[..self.len].partition_point(|&it| it < serial);
        (first..self.len).map(|at| (self.serials[at], Seeker(self.seekers[at])))
    }
}

impl Engine<'_> {
    /// Declines to keep a message that has `eager` bytes, and gives the serial number below which
    /// probes are checked.
    pub(super) fn refuse(&mut self, talk: u32, id: u32, eager: usize) -> u64 {
        self.statistics.messages_refused += 1;
        let holding = &mut self.talks.slab[talk].holding;
        if !mem::replace(&mut holding.is_refusing, true) {
            holding.checked = self.receives.next_serial();
            holding.head = Some(Head { id, cost: Credit::of(eager) });
            self.talks.holders.push(self.talks.holder_links, talk);
            self.object(talk, Kind::Refuse, id);
        }
        self.talks.slab[talk].holding.checked
    }

    /// Forgets that the peer holds anything, and frees the room that was set aside for it.
    pub(super) fn stop_holding(&mut self, talk: u32) {
        let holding = mem::take(&mut self.talks.slab[talk].holding);
        self.store.repay(holding.credit);
        if holding.is_refusing {
            self.talks.holders.unlink(self.talks.holder_links, talk);
        }
    }

    /// Notes that the held message `id` has been granted, claimed or withdrawn.
    pub(super) fn lose_held(&mut self, talk: u32, id: u32) {
        let holding = &mut self.talks.slab[talk].holding;
        holding.is_spoilt = true;
        holding.head.take_if(|head| head.id == id);
        self.ask(talk);
    }

    /// Has the peers that may hold a message for a new receive or probe asked for one.
    pub(super) fn seek(&mut self, seeker: Seeker) {
        let Self { receives, probes, seekers, .. } = self;
        let Some((serial, endpoint, filter)) = seeker.wants(receives, probes) else { return };
        seekers.push(serial, seeker, |serial, it| {
            it.wants(receives, probes).is_some_and(|it| it.0 == serial)
        });
        let named = filter.source.map(|source| self.talk_with(source.index()));
        let mut next = named.unwrap_or(self.talks.holders.first());
        while let Some(talk) = next {
            next = named.map_or(Chain::after(self.talks.holder_links, talk), |_| None);
            let it = &mut self.talks.slab[talk];
            if it.holding.is_refusing && it.inbox == endpoint && !it.holding.has_unchecked {
                (it.holding.has_unchecked, it.holding.checked) = (true, serial);
                self.ask(talk);
            }
        }
    }

    /// Whether every peer has answered for every receive and probe.
    pub(super) fn has_checked_all(&self) -> bool {
        let mut holders = self.talks.holders.iter(self.talks.holder_links);
        holders.all(|talk| !self.talks.slab[talk].holding.has_unchecked)
    }

    /// Sweeps the peers whose oldest message fits, once the store has a good deal of room again.
    #[inline]
    pub fn refill_store(&mut self) {
        if self.talks.holders.first().is_some()
            && self.store.is_half_empty()
            && mem::take(&mut self.store.has_shrunk)
        {
            let mut next = self.talks.holders.first();
            while let Some(talk) = next {
                next = Chain::after(self.talks.holder_links, talk);
                self.ask(talk);
            }
        }
    }

    /// Chooses the next question for a peer, unless one is under way. A sweep always makes progress, or
    /// finds out whether anything is still held, so it can go first.
    fn ask(&mut self, talk: u32) {
        let holding = &mut self.talks.slab[talk].holding;
        let is_free = matches!(holding.question, Question::None | Question::ToSeek);
        if !(holding.is_refusing && is_free && holding.resumed == 0) {
            return;
        }
        let credit = self.store.lend(holding.head.map_or(Credit::of(0), |it| it.cost));
        if credit.is_some() || holding.head.is_none() {
            (holding.question, holding.credit) = (Question::ToSweep, credit.unwrap_or_default());
        } else if holding.has_unchecked {
            holding.question = Question::ToSeek;
        } else {
            return;
        }
        self.wake(talk);
    }

    pub(super) fn next_question(&mut self, talk: u32) -> Option<Control> {
        let Self { talks, receives, probes, seekers, .. } = self;
        let it = &mut talks.slab[talk];
        let (peer, inbox, holding) = (it.peer, it.inbox, &mut it.holding);
        match holding.question {
            Question::ToSweep => {
                (holding.question, holding.is_spoilt) = (Question::Sweeping, false);
                let Credit { messages, cells } = holding.credit;
                Some(Control { kind: Kind::Sweep, id: messages, detail: cells.into() })
            }
            Question::ToSeek => {
                let is_due = |&(serial, seeker): &(u64, Seeker)| {
                    seeker.wants(receives, probes).is_some_and(|(own, endpoint, filter)| {
                        (own, endpoint) == (serial, inbox)
                            && filter.source.is_none_or(|it| it.names(peer))
                    })
                };
                let Some((serial, seeker)) = seekers.since(holding.checked).find(is_due) else {
                    (holding.question, holding.has_unchecked) = (Question::None, false);
                    holding.checked = receives.next_serial();
                    return None;
                };
                (holding.question, holding.is_spoilt) = (Question::Seeking(seeker), false);
                holding.checked = serial;
                Some(Control { kind: Kind::Seek, id: 0, detail: seeker.0.into() })
            }
            _ => None,
        }
    }

    /// The `Seek` for the filter of `seeker`. Its id says whether that has a tag.
    pub(super) fn seek_header(&self, seeker: u32) -> Header {
        let wants = Seeker(seeker).wants(&self.receives, &self.probes);
        let Filter { tag, ignore, .. } = wants.map_or(Filter::PLAIN, |it| it.2);
        let header = Header::new(Kind::Seek, tag.is_some().into());
        Header { tag: tag.or(Some(0)), offset: Some(ignore), ..header }
    }

    pub(super) fn take_found(&mut self, talk: u32, found: &Header) -> Step {
        let it = &self.talks.slab[talk];
        let Holding { question: Question::Seeking(seeker), checked, is_spoilt, .. } = it.holding
        else {
            return Err(Delivery::Malformed);
        };
        let (has, len, inbox) = (valid(found.extra)?, valid(found.total)?, it.inbox);
        let (tag, data) = (
            found.tag.filter(|_| has & FOUND_TAG != 0),
            found.data.filter(|_| has & FOUND_DATA != 0),
        );
        let envelope = Envelope { peer: it.peer, endpoint: it.endpoint, tag, data, len };
        let offer = Offer { envelope, id: found.id, eager: 0, needs_grant: true };
        match seeker.wants(&self.receives, &self.probes).filter(|it| it.0 == checked) {
            Some(_) if has & FOUND == 0 => self.talks.slab[talk].holding.checked += 1,
            Some((.., filter)) if !is_spoilt => {
                valid(filter.accepts(&envelope).then_some(()))?;
                if seeker.0 & Seeker::PROBE != 0 {
                    self.probes.show(seeker.0 & !Seeker::PROBE, offer);
                } else {
                    let receive = valid(self.find_receive(inbox, &envelope))?;
                    self.match_offer(talk, &offer, receive)?;
                    self.lose_held(talk, offer.id);
                }
            }
            // It has ended, or is to be asked about again.
            _ => {}
        }
        self.talks.slab[talk].holding.question = Question::None;
        self.ask(talk);
        Ok(())
    }

    pub(super) fn take_resume(&mut self, talk: u32, resume: &Header) -> Step {
        let (head, holding) =
            (Head::decode(valid(resume.extra)?), &mut self.talks.slab[talk].holding);
        let is_asked =
            holding.question == Question::Sweeping && resume.id <= holding.credit.messages;
        valid(is_asked.then_some(()))?;
        (holding.question, holding.resumed) = (Question::None, resume.id);
        holding.head = head.filter(|_| !holding.is_spoilt);
        // One that has had its turn goes behind the others.
        self.talks.holders.unlink(self.talks.holder_links, talk);
        if head.is_some() {
            self.talks.holders.push(self.talks.holder_links, talk);
        } else {
            (holding.is_refusing, holding.has_unchecked) = (false, false);
        }
        self.end_sweep_if_done(talk);
        Ok(())
    }

    /// Whether the next message, which has `eager` bytes, is one of a sweep. It must fit what is left
    /// of the room that was set aside.
    #[inline]
    pub(super) fn is_resumed(&self, talk: u32, eager: usize) -> Step<bool> {
        let holding = &self.talks.slab[talk].holding;
        Ok(holding.resumed > 0 && valid(holding.credit.less(Credit::of(eager))).map(|_| true)?)
    }

    /// Gives the store back the room of the next message of a sweep, for it to take.
    pub(super) fn spend_credit(&mut self, talk: u32, eager: usize) {
        let credit = &mut self.talks.slab[talk].holding.credit;
        *credit = credit.less(Credit::of(eager)).unwrap_or_default();
        self.store.repay(Credit::of(eager));
    }

    /// Notes that a message of a sweep has been dealt with.
    pub(super) fn count_resumed(&mut self, talk: u32) {
        self.talks.slab[talk].holding.resumed -= 1;
        self.end_sweep_if_done(talk);
    }

    fn end_sweep_if_done(&mut self, talk: u32) {
        let holding = &mut self.talks.slab[talk].holding;
        if holding.resumed == 0 {
            let left = mem::take(&mut holding.credit);
            self.store.repay(left);
            // Another peer may have gone without.
            self.store.has_shrunk |= left != Credit::default();
            self.ask(talk);
        }
    }
}
