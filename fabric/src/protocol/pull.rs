//! Writing fragments for the link.
//!
//! A fragment is one [control record](super::control), or a run of records from consecutive operations of an outbox.
//! A run depends only on where it starts and on its room, and its operations stay where they are until
//! it is acknowledged. So its start is all the ticket needs, to write it again.

use barewire_queues::Key;
use barewire_transport::link::{Lane, MIN_ROOM, Pulled, Seq, Ticket, VolatileSliceMut};

use super::control::Control;
use super::conversation::{Conversation, Outbox, REPLIES, REQUESTS, Sending};
use super::outbound::{Marks, Outbound, Outbounds};
use super::wire::{Header, Kind, LONGEST_HEADER, VOID};
use crate::engine::Engine;
use crate::list::Link;
use crate::regions::{Regions, Window};
use crate::{Atomic, Failure};

/// A record's length has 16 bits.
const MAX_ROOM: usize = u16::MAX as usize;

// What cannot be split fits any fragment.
const _: () = assert!(LONGEST_HEADER + 2 * Atomic::MOST_BYTES <= MIN_ROOM);

impl Conversation {
    /// Whether the request at the cursor can go on, or start.
    #[inline(always)]
    fn may_send(&self, op: &Outbound) -> bool {
        let is_clear =
            || self.requests.oldest_sent().is_none() && self.lingering == 0 && !op.is_flush();
        self.requests.offset > 0
            || (matches!(self.sending, Sending::Freely | Sending::Headers)
                && (!op.marks.contains(Marks::FENCED) || is_clear()))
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
                    || matches!(it.sending, Sending::Answering(_) | Sending::Resuming(_))
            }
        }
    }

    pub(super) fn write_fragment(
        &mut self,
        talk: u32,
        lane: Lane,
        seq: Seq,
        room: VolatileSliceMut,
    ) -> Option<Pulled> {
        if let Some(control) = self.next_control(talk, lane, seq) {
            let (ticket, awaited) = (control.ticket(), control.is_awaited());
            return Some(Pulled {
                len: self.write_control(control, room),
                ticket,
                awaited,
                is_split: false,
            });
        }
        self.runs_pulled = self.runs_pulled.wrapping_add(1);
        let Self { talks, outbound, regions, .. } = self;
        let it = &mut talks.slab[talk];
        match lane {
            Lane::Request => write_run(it, |it| &mut it.requests, outbound, regions, seq, room),
            Lane::Reply => write_run(it, |it| &mut it.replies, outbound, regions, seq, room),
        }
    }

    pub(super) fn rewrite_fragment(
        &mut self,
        lane: Lane,
        ticket: Ticket,
        mut room: VolatileSliceMut,
    ) {
        if let Some(control) = Control::from_ticket(ticket) {
            self.write_control(control, room);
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
    room: VolatileSliceMut,
) -> Option<Pulled> {
    let whole = room.len().min(MAX_ROOM);
    let (mut room, mut marks) = (room.prefix(whole), Marks::empty());
    let ticket = [outbox(talk).cursor.get()?.into(), outbox(talk).offset as u64];
    if LANE == REQUESTS && talk.requests.offset == 0 && talk.sending == Sending::Freely {
        marks = write_messages(&mut talk.requests.cursor, outbound, seq, &mut room);
    }
    while let Some(index) = outbox(talk).cursor.get() {
        let op = &outbound.slab[index];
        if op.marks.contains(Marks::CANCELLED) || (LANE == REQUESTS && !talk.may_send(op)) {
            break;
        }
        // A message that has been resumed has started before.
        let is_new = op.kind == Kind::Message && !op.marks.contains(Marks::STARTED);
        if LANE == REQUESTS && is_new && talk.sending == Sending::Headers {
            if room.len() < LONGEST_HEADER {
                break;
            }
            outbound.slab[index].eager = 0;
            outbound.hold(index);
        }
        let (outbox, op) = (outbox(talk), &outbound.slab[index]);
        let written = write_record::<LANE>(op, index, outbox.offset, outbound, regions, &mut room);
        let op = &mut outbound.slab[index];
        match written {
            Written::Nothing => break,
            Written::Upto(offset) => {
                (outbox.offset, op.marks) = (offset, op.marks | Marks::STARTED);
                break;
            }
            Written::All => {
                (outbox.cursor, outbox.offset) = (op.next[LANE], 0);
                (op.seq[LANE], op.marks) = (seq, op.marks | Marks::STARTED);
                marks |= op.marks;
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
fn write_messages(
    cursor: &mut Link,
    outbound: &mut Outbounds,
    seq: Seq,
    room: &mut VolatileSliceMut,
) -> Marks {
    let (mut next, mut marks) = (*cursor, Marks::empty());
    while let Some(index) = next.get() {
        let (op, scratch) = outbound.with_scratch(index);
        let (len, is_copied) = (op.len, op.marks.contains(Marks::COPIED));
        let is_special = op.marks.intersects(Marks::FENCED | Marks::MATCH | Marks::CANCELLED);
        if op.kind != Kind::Message || is_special || op.eager != len {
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
        op.marks |= Marks::STARTED;
        if is_copied {
            payload.copy_from(&scratch[..len])
        } else {
            op.buffer.read(op.start, payload)
        }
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
    room: &mut VolatileSliceMut,
) -> Written {
    let (first, end) =
        if LANE == REQUESTS { (0, op.eager) } else { (op.offset as usize, op.reach) };
    let (at, left) = (first + offset, end - first - offset);
    let region = region_of::<LANE>(op, regions);
    let is_void =
        op.marks.contains(Marks::CANCELLED) && matches!(op.kind, Kind::Message | Kind::Write);
    let plain = |is_split| match (LANE, op.kind, region) {
        (REQUESTS, ..) if offset == 0 => op.header(index, is_split),
        (REQUESTS, ..) => Header::new(Kind::More, index),
        (_, Kind::Message, _) => Header::new(Kind::Granted, op.extra),
        (.., Some(None)) => Header::new(Kind::Revoked, op.extra),
        _ => Header::new(Kind::Result, op.extra),
    };
    let header = |is_split| {
        let header = plain(is_split);
        Header { flags: header.flags | if is_void { VOID } else { 0 }, ..header }
    };
    let copy = |payload: VolatileSliceMut| match region {
        None if is_void => payload.fill(0),
        None if op.marks.contains(Marks::COPIED) => {
            let bytes = &outbound.scratch(index)[at..][..payload.len()];
            payload.copy_from(bytes);
        }
        None => op.buffer.read(op.start + at, payload),
        Some(Some(window)) => window.buffer.read(op.start + at, payload),
        Some(None) => payload.fill(0),
    };

    let whole = header(false);
    if left <= room.len() && whole.len() <= room.len() - left {
        copy(whole.write(room, left));
        Written::All
    } else if room.len() >= MIN_ROOM || (left > MIN_ROOM && room.len() > LONGEST_HEADER) {
        // What is long may start in a corner, since only full packets share a system call.
        let split = header(true);
        let len = room.len() - split.len();
        region.flatten().map_or(&op.buffer, |window| &window.buffer).read_ahead(op.start + at, len);
        copy(split.write(room, len));
        Written::Upto(offset + len)
    } else {
        Written::Nothing
    }
}
