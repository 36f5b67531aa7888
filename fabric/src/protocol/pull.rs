//! Writing fragments for the link.
//!
//! A fragment is one control record, or a run of records from consecutive operations of an outbox.
//! A run depends only on where it starts and on its room, and its operations stay where they are until
//! it is acknowledged. So its start is all the ticket needs, to write it again.

use barewire_queues::Key;
use barewire_transport::link::{LEAST_ROOM, Lane, Pulled, Room, Seq, Ticket};

use super::conversation::{Conversation, Objection, Outbox, REPLIES, REQUESTS, Sending, Taking};
use super::outbound::{Marks, Outbound, Outbounds};
use super::wire::{Header, Kind, LONGEST_HEADER};
use crate::engine::Engine;
use crate::list::Link;
use crate::regions::{Regions, Window};
use crate::{Atomic, Failure};

/// A record's length has 16 bits.
const MOST_ROOM: usize = u16::MAX as usize;
/// Marks the ticket of a control record, which holds its prefix and the index of its arrival.
const CONTROL: u64 = 1 << 63;

// What cannot be split fits any fragment.
const _: () = assert!(LONGEST_HEADER + 2 * Atomic::MOST_BYTES <= LEAST_ROOM);

impl Conversation {
    /// Whether the request at the cursor can go on, or start.
    #[inline(always)]
    fn may_send(&self, op: &Outbound) -> bool {
        let is_clear =
            || self.requests.oldest_sent().is_none() && self.lingering == 0 && !op.is_flush();
        self.requests.offset > 0
            || (self.sending != Sending::Draining
                && (!op.marks.contains(Marks::FENCED) || is_clear()))
    }

    #[inline(always)]
    fn has_control(&self) -> bool {
        self.objection.is_some_and(|it| it.sent_as.is_none())
            || !self.grants.is_empty()
            || self.taking == Taking::None { has_asked: false }
    }
}

impl Engine<'_> {
    #[inline(always)]
    pub(super) fn has_fragment(&self, talk: u32, lane: Lane) -> bool {
        let it = &self.talks.slab[talk];
        match lane {
            Lane::Reply => it.replies.cursor != Link::NONE || it.has_control(),
            Lane::Request => {
                it.requests.cursor.get().is_some_and(|op| it.may_send(&self.outbound.slab[op]))
                    || matches!(it.sending, Sending::Resuming(_))
            }
        }
    }

    pub(super) fn write_fragment(
        &mut self,
        talk: u32,
        lane: Lane,
        seq: Seq,
        room: Room,
    ) -> Option<Pulled> {
        if let Some((kind, id, arrival)) = self.next_control(talk, lane, seq) {
            let ticket = [CONTROL | (kind as u64) << 32 | u64::from(id), arrival.into()];
            let awaited = matches!(kind, Kind::Deny | Kind::Refuse);
            let len = self.write_control(ticket, room);
            return Some(Pulled { len, ticket, awaited, is_split: false });
        }
        let Self { talks, outbound, regions, .. } = self;
        let it = &mut talks.slab[talk];
        match lane {
            Lane::Request => write_run(it, |it| &mut it.requests, outbound, regions, seq, room),
            Lane::Reply => write_run(it, |it| &mut it.replies, outbound, regions, seq, room),
        }
    }

    /// The order matters: the peer must learn of a refusal before the grants that follow from it,
    /// and of those before a sweep.
    #[inline(always)]
    fn next_control(&mut self, talk: u32, lane: Lane, seq: Seq) -> Option<(Kind, u32, u32)> {
        let it = &mut self.talks.slab[talk];
        if lane == Lane::Request {
            let Sending::Resuming(count) = it.sending else { return None };
            it.sending = Sending::Freely;
            Some((Kind::Resume, count, 0))
        } else if let Some(Objection { kind, id, sent_as: sent_as @ None }) = &mut it.objection {
            *sent_as = Some(seq);
            Some((*kind, *id, 0))
        } else if let Some(arrival) = it.grants.pop(&mut self.arrivals) {
            self.arrivals[arrival].is_granted = true;
            Some((Kind::Grant, self.arrivals[arrival].id, arrival))
        } else if let Taking::None { has_asked: has_asked @ false } = &mut it.taking {
            *has_asked = true;
            Some((Kind::Sweep, 0, 0))
        } else {
            None
        }
    }

    fn write_control(&self, [prefix, arrival]: Ticket, mut room: Room) -> usize {
        let kind = Kind::from_byte((prefix >> 32) as u8).expect("the ticket is our own");
        let mut header = Header::new(kind, prefix as u32);
        if kind == Kind::Grant {
            // If the arrival has ended then the peer has had this grant, and will drop the copy.
            let bytes = self.arrivals.at(arrival as u32).map_or(0..0, |it| it.granted.clone());
            (header.offset, header.total) = (Some(bytes.start), Some(bytes.end));
            header.extra = Some(arrival);
        }
        header.write(&mut room, 0);
        header.len()
    }

    pub(super) fn rewrite_fragment(&mut self, lane: Lane, ticket: Ticket, mut room: Room) {
        if ticket[0] & CONTROL != 0 {
            self.write_control(ticket, room);
            return;
        }
        let (mut next, mut offset) = (Link::to(ticket[0] as u32), ticket[1] as usize);
        let (outbound, regions) = (&self.outbound, &self.regions);
        while let Some(index) = next.get().filter(|_| !room.is_empty()) {
            let op = &outbound.slab[index];
            match lane {
                Lane::Request => {
                    write_record::<REQUESTS>(op, index, offset, outbound, regions, &mut room)
                }
                Lane::Reply => {
                    write_record::<REPLIES>(op, index, offset, outbound, regions, &mut room)
                }
            };
            (next, offset) = (op.next[lane as usize], 0);
        }
    }
}

#[inline(always)]
fn write_run<const LANE: usize>(
    talk: &mut Conversation,
    outbox: impl Fn(&mut Conversation) -> &mut Outbox<LANE>,
    outbound: &mut Outbounds,
    regions: &Regions,
    seq: Seq,
    room: Room,
) -> Option<Pulled> {
    let whole = room.len().min(MOST_ROOM);
    let (mut room, mut marks) = (room.prefix(whole), Marks::empty());
    let ticket = [outbox(talk).cursor.get()?.into(), outbox(talk).offset as u64];
    if LANE == REQUESTS && talk.requests.offset == 0 && talk.sending == Sending::Freely {
        marks = write_messages(&mut talk.requests.cursor, outbound, seq, &mut room);
    }
    while let Some(index) = outbox(talk).cursor.get() {
        let op = &outbound.slab[index];
        if LANE == REQUESTS && !talk.may_send(op) {
            break;
        }
        let outbox = outbox(talk);
        match write_record::<LANE>(op, index, outbox.offset, outbound, regions, &mut room) {
            Written::Nothing => break,
            Written::Upto(offset) => {
                outbox.offset = offset;
                break;
            }
            Written::All => {
                (outbox.cursor, outbox.offset) = (op.next[LANE], 0);
                marks |= op.marks;
                let op = &mut outbound.slab[index];
                op.seq[LANE] = seq;
                if matches!(region_of::<LANE>(op, regions), Some(None)) {
                    op.failure = Some(Failure::Access);
                }
            }
        }
    }
    // A run that stops short of the outbox's end may have stopped at a fence.
    let awaited = marks.contains(Marks::WATCHED) || (LANE == REQUESTS && is_fenced(talk, outbound));
    let is_split = outbox(talk).offset > 0;
    (room.len() < whole).then(|| Pulled { len: whole - room.len(), ticket, awaited, is_split })
}

/// The usual start of a run, and often all of it: messages that fit whole. It writes what
/// [`write_record`] would, and gives their marks.
#[inline(always)]
fn write_messages(cursor: &mut Link, outbound: &mut Outbounds, seq: Seq, room: &mut Room) -> Marks {
    let (mut next, mut marks) = (*cursor, Marks::empty());
    while let Some(index) = next.get() {
        let (op, scratch) = outbound.with_scratch(index);
        let (len, is_copied) = (op.len, op.marks.contains(Marks::COPIED));
        if op.kind != Kind::Message || op.marks.contains(Marks::FENCED) || op.eager != len {
            break;
        }
        // The usual shape is apart, so that its length is known.
        let payload = if op.marks & (Marks::TAGGED | Marks::HAS_DATA) == Marks::TAGGED {
            Header::message(index, Some(op.tag), None).try_write(room, len)
        } else {
            let (tag, data) =
                (op.marks.contains(Marks::TAGGED), op.marks.contains(Marks::HAS_DATA));
            Header::message(index, tag.then_some(op.tag), data.then_some(op.data))
                .try_write(room, len)
        };
        let Some(payload) = payload else { break };
        (op.seq[REQUESTS], next, marks) = (seq, op.next[REQUESTS], marks | op.marks);
        if is_copied { payload.copy_from(&scratch[..len]) } else { op.loan.read(op.start, payload) }
    }
    *cursor = next;
    marks
}

fn is_fenced(talk: &Conversation, outbound: &Outbounds) -> bool {
    talk.requests.cursor.get().is_some_and(|op| !talk.may_send(&outbound.slab[op]))
}

/// If `op` answers a read, the region that it reads, unless that has been deregistered.
#[inline(always)]
fn region_of<'a, 'm, const LANE: usize>(
    op: &Outbound,
    regions: &'a Regions<'m>,
) -> Option<Option<&'a Window<'m>>> {
    let is_read = LANE == REPLIES && op.kind == Kind::Result && !op.marks.contains(Marks::COPIED);
    is_read.then(|| regions.slab.get(Key::from_bits(op.tag)))
}

/// How much of an operation a record took.
enum Written {
    Nothing,
    Upto(usize),
    All,
}

/// Writes the record that starts `offset` bytes into what `op` has for the lane. Unless it has all the
/// rest, it fills the room.
#[inline(always)]
fn write_record<const LANE: usize>(
    op: &Outbound,
    index: u32,
    offset: usize,
    outbound: &Outbounds,
    regions: &Regions,
    room: &mut Room,
) -> Written {
    let (first, end) =
        if LANE == REQUESTS { (0, op.eager) } else { (op.offset as usize, op.reach) };
    let (at, left) = (first + offset, end - first - offset);
    let region = region_of::<LANE>(op, regions);
    let header = |is_split| match (LANE, op.kind, region) {
        (REQUESTS, ..) if offset == 0 => op.header(index, is_split),
        (REQUESTS, ..) => Header::new(Kind::More, index),
        (_, Kind::Message, _) => Header::new(Kind::Granted, op.extra),
        (.., Some(None)) => Header::new(Kind::Revoked, op.extra),
        _ => Header::new(Kind::Result, op.extra),
    };
    let copy = |payload: Room| match region {
        None if op.marks.contains(Marks::COPIED) => {
            let bytes = &outbound.scratch(index)[at..][..payload.len()];
            payload.copy_from(bytes);
        }
        None => op.loan.read(op.start + at, payload),
        Some(Some(window)) => window.loan.read(op.start + at, payload),
        Some(None) => payload.fill(0),
    };

    let whole = header(false);
    if left <= room.len() && whole.len() <= room.len() - left {
        copy(whole.write(room, left));
        Written::All
    } else if room.len() >= LEAST_ROOM || (left > LEAST_ROOM && room.len() > LONGEST_HEADER) {
        // What is long may start in a corner, since only full packets share a system call.
        let split = header(true);
        let len = room.len() - split.len();
        region.flatten().map_or(&op.loan, |window| &window.loan).read_ahead(op.start + at, len);
        copy(split.write(room, len));
        Written::Upto(offset + len)
    } else {
        Written::Nothing
    }
}
