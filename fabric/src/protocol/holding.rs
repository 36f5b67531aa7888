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

use core::{iter, mem};

use super::control::{self, Control};
use super::offering::{FOUND, FOUND_DATA, FOUND_TAG, Head};
use super::{Step, message, require, valid};
use crate::connection::Connection;
use crate::engine::Engine;
use crate::matching::{Credit, Envelope, Filter, Offer, Seeker, Want};
use crate::record::{Header, Kind};
use crate::services::Services;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Question {
    #[default]
    None,
    /// A `Seek` is to be pulled, if a receive is still unchecked by then.
    ToSeek,
    /// It has been, for the seeker whose serial number is `checked`.
    Seeking(Seeker),
    ToSweep,
    Sweeping,
}

/// What we know of the messages that one peer holds for us.
#[derive(Default)]
pub struct Holding {
    is_refusing: bool,
    /// Receives and probes with lower serial numbers are checked.
    checked: u64,
    has_unchecked: bool,
    question: Question,
    /// A held message has gone since the question was pulled, so the answer may tell of that one, or of
    /// nothing in its place.
    is_spoilt: bool,
    /// The oldest held message, unless that may have changed.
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

    /// Whether the next message, which has `eager` bytes, is one of a sweep. It must then fit what is
    /// left of the room that was set aside.
    #[inline]
    pub fn is_resumed(&self, eager: usize) -> Step<bool> {
        Ok(self.resumed > 0 && valid(self.credit.less(Credit::of(eager))).map(|_| true)?)
    }
}

/// Declines to keep a message.
pub fn refuse(conn: &mut Connection, cx: &mut Services, offer: &Offer) {
    cx.statistics.messages_refused += 1;
    if !mem::replace(&mut conn.holding.is_refusing, true) {
        log::debug!("the store is full, so {} holds its messages", cx.av.address(conn.peer.id()));
        conn.holding.checked = cx.receives.next_serial();
        let cost = Credit::of(offer.eager as usize);
        conn.holding.head = Some(Head { wire_id: offer.wire_id, cost });
        cx.holders.push(conn.id);
        control::object(conn, cx, Kind::Refuse, offer.wire_id);
    }
    cx.probes.show_refused(conn.inbox, &offer.held(), conn.holding.checked);
}

/// Forgets that the peer holds anything, and frees the room that was set aside for it.
pub fn stop(conn: &mut Connection, cx: &mut Services) {
    let holding = mem::take(&mut conn.holding);
    cx.unexpected.repay(holding.credit);
    if holding.is_refusing {
        cx.holders.remove(conn.id);
    }
}

/// Notes that the held message `wire_id` has been granted, claimed or withdrawn.
pub fn forget_held(conn: &mut Connection, cx: &mut Services, wire_id: u32) {
    conn.holding.is_spoilt = true;
    conn.holding.head.take_if(|head| head.wire_id == wire_id);
    ask(conn, cx);
}

/// Has the peers that may hold a message for a new receive or probe asked for one.
pub fn seek(Engine { connections, cx, .. }: &mut Engine, seeker: Seeker) {
    let Some(Want { serial, inbox, filter }) = seeker.want(&cx.receives, &cx.probes) else {
        return;
    };
    cx.holders.add_seeker(serial, seeker, |serial, it| {
        it.want(&cx.receives, &cx.probes).is_some_and(|it| it.serial == serial)
    });
    let named = filter.source.map(|source| connections.of(cx, source.id()).map(|it| it.id));
    let mut next = named.unwrap_or(cx.holders.first());
    while let Some(id) = next {
        next = if named.is_some() { None } else { cx.holders.after(id) };
        let conn = &mut connections[id];
        if conn.holding.is_refusing && conn.inbox == inbox && !conn.holding.has_unchecked {
            (conn.holding.has_unchecked, conn.holding.checked) = (true, serial);
            ask(conn, cx);
        }
    }
}

/// Whether every peer has answered for every receive and probe.
pub fn has_checked_all(Engine { connections, cx, .. }: &Engine) -> bool {
    iter::successors(cx.holders.first(), |&id| cx.holders.after(id))
        .all(|id| !connections[id].holding.has_unchecked)
}

/// Sweeps the peers whose oldest message fits, once the store has a good deal of room again.
#[inline(always)]
pub fn refill_store(engine: &mut Engine) {
    #[inline(never)]
    fn sweep(Engine { connections, cx, .. }: &mut Engine) {
        let mut next = cx.holders.first().filter(|_| cx.unexpected.has_freed_room());
        while let Some(id) = next {
            next = cx.holders.after(id);
            ask(&mut connections[id], cx);
        }
    }
    if engine.cx.holders.first().is_some() {
        sweep(engine);
    }
}

/// Chooses the next question for a peer, unless one is under way. A sweep always makes progress, or
/// finds out whether anything is still held, so it can go first.
fn ask(conn: &mut Connection, cx: &mut Services) {
    let holding = &mut conn.holding;
    let is_free = matches!(holding.question, Question::None | Question::ToSeek);
    if !(holding.is_refusing && is_free && holding.resumed == 0) {
        return;
    }
    let credit = cx.unexpected.lend(holding.head.map_or(Credit::of(0), |it| it.cost));
    if credit.is_some() || holding.head.is_none() {
        (holding.question, holding.credit) = (Question::ToSweep, credit.unwrap_or_default());
    } else if holding.has_unchecked {
        holding.question = Question::ToSeek;
    } else {
        return;
    }
    conn.wake(cx);
}

/// The `Sweep` or `Seek` that is to be sent, if any.
pub fn next_question(conn: &mut Connection, cx: &mut Services) -> Option<Control> {
    let holding = &mut conn.holding;
    match holding.question {
        Question::ToSweep => {
            (holding.question, holding.is_spoilt) = (Question::Sweeping, false);
            let Credit { messages, cells } = holding.credit;
            Some(Control { kind: Kind::Sweep, id: messages, detail: cells.into() })
        }
        Question::ToSeek => {
            let is_due = |&(serial, seeker): &(u64, Seeker)| {
                seeker.want(&cx.receives, &cx.probes).is_some_and(|want| {
                    (want.serial, want.inbox) == (serial, conn.inbox)
                        && want.filter.source.is_none_or(|it| it.names(conn.peer))
                })
            };
            let Some((serial, seeker)) = cx.holders.seekers_from(holding.checked).find(is_due)
            else {
                (holding.question, holding.has_unchecked) = (Question::None, false);
                holding.checked = cx.receives.next_serial();
                return None;
            };
            (holding.question, holding.is_spoilt) = (Question::Seeking(seeker), false);
            holding.checked = serial;
            Some(Control { kind: Kind::Seek, id: 0, detail: seeker.to_bits().into() })
        }
        _ => None,
    }
}

/// The `Seek` for the filter of `seeker`. Its id says whether that has a tag.
pub fn seek_header(cx: &Services, seeker: Seeker) -> Header {
    let want = seeker.want(&cx.receives, &cx.probes);
    let Filter { tag, ignore, .. } = want.map_or(Filter::PLAIN, |it| it.filter);
    let header = Header::new(Kind::Seek, tag.is_some().into());
    Header { tag: tag.or(Some(0)), offset: Some(ignore), ..header }
}

pub fn on_found(conn: &mut Connection, cx: &mut Services, found: &Header) -> Step {
    let Holding { question: Question::Seeking(seeker), checked, is_spoilt, .. } = conn.holding
    else {
        return require(false);
    };
    let has = valid(found.extra)?;
    let envelope = Envelope {
        peer: conn.peer,
        endpoint: conn.endpoint,
        tag: found.tag.filter(|_| has & FOUND_TAG != 0),
        data: found.data.filter(|_| has & FOUND_DATA != 0),
        len: valid(found.total)?,
    };
    let offer = Offer { envelope, wire_id: found.id, eager: 0, needs_grant: true };
    match seeker.want(&cx.receives, &cx.probes).filter(|it| it.serial == checked && !is_spoilt) {
        Some(_) if has & FOUND == 0 => conn.holding.checked += 1,
        Some(Want { filter, .. }) => {
            require(filter.accepts(envelope.tag, envelope.peer))?;
            if let Seeker::Probe(probe) = seeker {
                cx.probes.set_seen(probe, offer);
            } else {
                let receive = valid(message::find_receive(cx, conn.inbox, &envelope))?;
                message::give(conn, cx, &offer, receive)?;
                forget_held(conn, cx, offer.wire_id);
            }
        }
        // It has ended, or is to be asked about again.
        None => {}
    }
    conn.holding.question = Question::None;
    ask(conn, cx);
    Ok(())
}

pub fn on_resume(conn: &mut Connection, cx: &mut Services, resume: &Header) -> Step {
    let (head, holding) = (Head::decode(valid(resume.extra)?), &mut conn.holding);
    require(holding.question == Question::Sweeping && resume.id <= holding.credit.messages)?;
    (holding.question, holding.resumed) = (Question::None, resume.id);
    holding.head = head.filter(|_| !holding.is_spoilt);
    // One that has had its turn goes behind the others.
    cx.holders.remove(conn.id);
    if head.is_some() {
        cx.holders.push(conn.id);
    } else {
        (holding.is_refusing, holding.has_unchecked) = (false, false);
    }
    end_sweep_if_done(conn, cx);
    Ok(())
}

/// Gives the store back the room of the next message of a sweep, for that to take.
pub fn spend_credit(conn: &mut Connection, cx: &mut Services, eager: usize) {
    conn.holding.credit = conn.holding.credit.less(Credit::of(eager)).unwrap_or_default();
    cx.unexpected.redeem(Credit::of(eager));
}

/// Notes that the message `wire_id` of a sweep has been dealt with.
pub fn count_resumed(conn: &mut Connection, cx: &mut Services, wire_id: u32) {
    cx.probes.forget(conn.peer.id(), wire_id);
    conn.holding.resumed -= 1;
    end_sweep_if_done(conn, cx);
}

fn end_sweep_if_done(conn: &mut Connection, cx: &mut Services) {
    if conn.holding.resumed == 0 {
        cx.unexpected.repay(mem::take(&mut conn.holding.credit));
        ask(conn, cx);
    }
}
