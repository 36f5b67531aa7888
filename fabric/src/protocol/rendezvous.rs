//! The rest of a message that has matched.
//!
//! The first bytes of a message follow its header. If it is long, the sender waits for a grant, which
//! asks for as much as the receive has room for, and sends that on the reply lane.

use barewire_buffers::VolatileSlice;

use super::{Step, cancel, receive, require, valid};
use crate::connection::{Closing, Connection, Target};
use crate::ids::ArrivalId;
use crate::matching::{Arrival, Offer};
use crate::record::{Header, Kind, VOID};
use crate::services::{Detail, Regions, Services, TxFlags};
use crate::{Completion, Failure};

/// Notes what an arrival that has `filled` bytes still needs from the peer, and gives the place for the
/// rest of its eager ones. If it needs nothing, it completes.
pub fn expect(
    conn: &mut Connection,
    cx: &mut Services,
    id: ArrivalId,
    &Offer { wire_id, eager, needs_grant, .. }: &Offer,
    filled: u32,
) -> Target {
    let awaits_eager = filled < eager;
    if !(awaits_eager || needs_grant) {
        complete(cx, id, None);
        return Target::Discard;
    }
    let (arrival, eager) = (&mut cx.arrivals[id], u64::from(eager));
    (arrival.awaits_eager, arrival.awaits_granted) = (awaits_eager, needs_grant);
    arrival.granted = eager..eager.max(cx.cq.deferred(arrival.completion).len as u64);
    conn.rx.owed += 1;
    conn.rx.notices += u32::from(arrival.parent.is_some());
    cx.arrivals.attach(&mut conn.rx.arrivals, id, (conn.id, wire_id));
    if needs_grant {
        cx.arrivals.queue_grant(&mut conn.rx.grants, id);
        conn.wake(cx);
    }
    if awaits_eager { Target::Arrival(id) } else { Target::Discard }
}

/// Copies the bytes at `offset` of an arrival's message to their place, as far as they fit.
#[inline]
pub fn place(
    (arrival, completion): (&Arrival, &mut Completion),
    regions: &mut Regions,
    offset: u64,
    bytes: VolatileSlice,
) {
    let Completion { buffer, start, len, .. } = completion;
    if offset < *len as u64 {
        let (at, bytes) = (*start + offset as usize, bytes.prefix(*len - offset as usize));
        match arrival.parent {
            Some((_, region)) => regions[region].buffer.write(at, bytes),
            None => buffer.write(at, bytes),
        }
    }
}

/// Takes the eager `bytes` at `offset` of an arrival's message.
pub fn on_eager(
    conn: &mut Connection,
    cx: &mut Services,
    id: ArrivalId,
    (offset, bytes): (u64, VolatileSlice),
    is_last: bool,
) {
    let arrival = &mut cx.arrivals[id];
    place((arrival, cx.cq.deferred(arrival.completion)), &mut cx.regions, offset, bytes);
    arrival.awaits_eager = !is_last;
    end_if_whole(conn, cx, id);
}

/// The peer has matched a message of ours, and wants its bytes.
pub fn on_grant(conn: &mut Connection, cx: &mut Services, grant: &Header) -> Step {
    let id = valid(cx.transmits.named(conn.id, grant.id, TxFlags::EXPECTING))?;
    let request = &mut cx.transmits[id];
    if request.flags.contains(TxFlags::CANCELLED) {
        // Its header's acknowledgement may be waiting for this very arrival to end.
        cancel::withdraw(conn, cx, id);
        return Ok(());
    }
    let (from, until, name) = (valid(grant.offset)?, valid(grant.total)?, valid(grant.extra)?);
    require(request.kind == Kind::Message && request.flags.contains(TxFlags::STARTED))?;
    require(from <= until && until <= request.len as u64)?;
    let (from, until) = (from as usize, until as usize);
    request.detail = Detail::Reply { id: name as u32, from, until, region: None };
    request.flags = (request.flags - TxFlags::EXPECTING) | TxFlags::REPLYING;
    cx.transmits.unhold(id);
    cx.transmits.enqueue(&mut conn.tx.replies, id);
    Ok(())
}

/// Takes bytes that we granted. There is one such record even if we granted none.
pub fn on_granted(
    conn: &mut Connection,
    cx: &mut Services,
    header: &Header,
    bytes: VolatileSlice,
) -> Step {
    let id = ArrivalId(header.id);
    let is_due = |it: &Arrival| {
        it.is_granted_to(conn.id) && bytes.len() as u64 <= it.granted.end - it.granted.start
    };
    if !cx.arrivals.get(id).is_some_and(is_due) {
        // Closing has cancelled the receive.
        return require(conn.closing != Closing::No);
    } else if header.flags & VOID != 0 {
        spoil(cx, id);
    }
    let arrival = &mut cx.arrivals[id];
    let completion = cx.cq.deferred(arrival.completion);
    place((arrival, completion), &mut cx.regions, arrival.granted.start, bytes);
    arrival.granted.start += bytes.len() as u64;
    arrival.awaits_granted = !arrival.granted.is_empty();
    end_if_whole(conn, cx, id);
    Ok(())
}

/// Has an arrival take no more bytes, and fail when it ends, since its sender has cancelled it.
pub fn spoil(cx: &mut Services, id: ArrivalId) {
    cx.cq.deferred(cx.arrivals[id].completion).fail(Failure::Withdrawn);
}

#[inline]
pub fn end_if_whole(conn: &mut Connection, cx: &mut Services, id: ArrivalId) {
    if !(cx.arrivals[id].awaits_eager || cx.arrivals[id].awaits_granted) {
        end(conn, cx, id, None);
    }
}

/// Completes an arrival that the peer owed bytes to.
pub fn end(conn: &mut Connection, cx: &mut Services, id: ArrivalId, failure: Option<Failure>) {
    conn.rx.owed -= 1;
    conn.rx.notices -= u32::from(cx.arrivals[id].parent.is_some());
    cx.arrivals.detach(&mut conn.rx.arrivals, id);
    cx.arrivals.dequeue_grant(&mut conn.rx.grants, id);
    complete(cx, id, failure);
}

/// Completes an arrival that is in no list.
pub fn complete(cx: &mut Services, id: ArrivalId, failure: Option<Failure>) {
    if let Some(Arrival { completion, silent, parent, .. }) = cx.arrivals.remove(id)
        && let Some((slot, done)) = cx.cq.undefer(completion)
    {
        cx.complete(slot, silent, done.unless(failure));
        if let Some((receive, _)) = parent {
            receive::change_multi(cx, receive, |multi| multi.arriving -= 1);
        }
    }
}
