//! Cancelling sends, reads, writes and atomics.
//!
//! The completion comes at once, whatever the peer is doing. A request that has not started simply
//! leaves its send queue. One that has stays behind without its memory, until the peer is done with its id:
//!
//! - A record of it that has to be sent again is *void*, and has zeros for its bytes.
//! - An `Abort` stands in for the rest of its bytes on the request lane.
//! - A message that waits for a grant, or is sending what was granted, ends with a `Withdraw`. Once the
//!   peer has confirmed that, no grant for it can be on its way.
//! - The result of a read is dropped as it comes.

use core::mem;

use barewire_transport::link::{Lane, Seq};

use super::control::Control;
use super::{Step, holding, rendezvous, require, retire, valid};
use crate::connection::{Connection, Inbound, Target};
use crate::engine::Engine;
use crate::ids::{TxId, UnexpectedId};
use crate::record::Kind;
use crate::services::{Owner, Services, Slot, TxFlags, TxRequest};
use crate::{Endpoint, Failure};

/// Cancels a request that `endpoint` has started with `context`, and says whether there was one.
/// Silent ones that have context 0 were most likely given none, and are left alone.
pub fn by_context(engine: &mut Engine, endpoint: Endpoint, context: u64) -> bool {
    let Engine { connections, cx, .. } = engine;
    let found = cx.transmits.with_context(context, |it| {
        matches!(it.owner, Owner::User(_))
            && (context != 0 || !it.flags.contains(TxFlags::SILENT))
            && connections[it.connection].endpoint == endpoint
    });
    let Some(id) = found else { return false };
    cancel(&mut connections[cx.transmits[id].connection], cx, id, Failure::Cancelled);
    true
}

/// Fails one of the application's requests, and leaves the rest of its connection going.
pub fn cancel(conn: &mut Connection, cx: &mut Services, id: TxId, why: Failure) {
    let flags = &mut cx.transmits[id].flags;
    if flags.contains(TxFlags::STARTED) {
        *flags |= TxFlags::CANCELLED;
        disown(conn, cx, id, Some(why));
        cx.transmits.unhold(id);
        withdraw_if_due(conn, cx, id);
    } else {
        cx.transmits.dequeue(&mut conn.tx.requests, id);
        retire::complete(conn, cx, id, Some(why));
        retire::complete_flushes(conn, cx);
    }
    conn.wake(cx);
}

/// Takes a request that is to stay from the application, which gets its memory back in a completion if
/// there is a `failure`.
pub fn disown(conn: &Connection, cx: &mut Services, id: TxId, failure: Option<Failure>) {
    let request = &mut cx.transmits[id];
    let TxRequest { owner, context, len, flags, .. } = *request;
    let bytes = (mem::take(&mut request.buffer), mem::take(&mut request.start), len);
    cx.transmits.disown(id);
    if let (Owner::User(operation), Some(_)) = (owner, failure) {
        // It is told as one that may have taken effect. Its completion needs a slot of its own.
        cx.cq.take(Slot::Send);
        retire::report(conn, cx, (operation, flags | TxFlags::STARTED, context), bytes, failure);
    }
}

/// Queues the `Withdraw` of a cancelled message whose header the peer has taken, and that it may yet grant.
pub fn withdraw_if_due(conn: &mut Connection, cx: &mut Services, id: TxId) {
    let TxRequest { flags, .. } = cx.transmits[id];
    if flags.contains(TxFlags::CANCELLED | TxFlags::EXPECTING)
        && !flags.contains(TxFlags::REQUESTING)
    {
        withdraw(conn, cx, id);
    }
}

/// Queues the `Withdraw` of a cancelled message, unless it has one. The peer is known to have its header.
pub fn withdraw(conn: &mut Connection, cx: &mut Services, id: TxId) {
    let TxRequest { kind, flags, .. } = &mut cx.transmits[id];
    if *kind == Kind::Message && !flags.intersects(TxFlags::REPLYING | TxFlags::WITHDRAWN) {
        *flags |= TxFlags::REPLYING;
        cx.transmits.enqueue(&mut conn.tx.replies, id);
    }
}

/// If the request that is next on `lane` has been cancelled, the record that ends it there, as `seq`.
#[inline(always)]
pub fn cut_short(
    conn: &mut Connection,
    cx: &mut Services,
    lane: Lane,
    seq: Seq,
) -> Option<Control> {
    let tx = &mut conn.tx;
    let (cursor, offset) = match lane {
        Lane::Request => (&mut tx.requests.cursor, &mut tx.requests.offset),
        Lane::Reply => (&mut tx.replies.cursor, &mut tx.replies.offset),
    };
    let id = cursor.get()?;
    let request = Some(&mut cx.transmits[id]).filter(|it| it.flags.contains(TxFlags::CANCELLED))?;
    core::hint::cold_path();
    let wire_id = request.wire_id;
    (*cursor, *offset, request.last_seq[lane as usize]) = (request.after(lane as usize), 0, seq);
    if lane == Lane::Request {
        return Some(Control::new(Kind::Abort, wire_id));
    }
    request.flags |= TxFlags::WITHDRAWN | TxFlags::EXPECTING;
    cx.transmits.push_withdrawal(&mut tx.withdrawals, id);
    Some(Control::new(Kind::Withdraw, wire_id))
}

/// The peer has taken `count` more of our `Withdraw`s.
pub fn on_withdrawn(conn: &mut Connection, cx: &mut Services, count: u32) -> Step {
    for _ in 0..count {
        let id = valid(cx.transmits.pop_withdrawal(&mut conn.tx.withdrawals))?;
        retire::settle(conn, cx, id, TxFlags::EXPECTING);
    }
    Ok(())
}

/// Drops the message or write that is coming in, and has the rest of its bytes discarded.
pub fn spoil_inbound(conn: &mut Connection, cx: &mut Services) {
    match mem::take(&mut conn.rx.inbound.target) {
        Target::Arrival(id) => {
            rendezvous::spoil(cx, id);
            cx.arrivals[id].awaits_eager = false;
            rendezvous::end_if_whole(conn, cx, id);
        }
        Target::Unexpected(id) => discard(conn, cx, id),
        Target::Discard | Target::Region { .. } => {}
    }
}

pub fn on_abort(conn: &mut Connection, cx: &mut Services, wire_id: u32) -> Step {
    if conn.rx.inbound.is_done() {
        require(conn.holding.is_resumed(0)?)?;
        holding::count_resumed(conn, cx, wire_id);
    } else {
        spoil_inbound(conn, cx);
        conn.rx.inbound = Inbound::default();
    }
    Ok(())
}

pub fn on_withdraw(conn: &mut Connection, cx: &mut Services, wire_id: u32) -> Step {
    conn.rx.withdrawn = valid(conn.rx.withdrawn.checked_add(1))?;
    if let Some(id) = cx.unexpected.named(conn.peer.id(), wire_id) {
        let is_coming = matches!(conn.rx.inbound.target, Target::Unexpected(it) if it == id);
        require(!is_coming || conn.rx.inbound.is_done())?;
        discard(conn, cx, id);
    } else if let Some(id) = cx.arrivals.named(conn.id, wire_id) {
        cx.arrivals.dequeue_grant(&mut conn.rx.grants, id);
        rendezvous::spoil(cx, id);
        cx.arrivals[id].awaits_granted = false;
        rendezvous::end_if_whole(conn, cx, id);
    } else {
        conn.holding.keeps -= cx.probes.withdraw(conn.peer.id(), wire_id);
        holding::forget_held(conn, cx, wire_id);
    }
    Ok(())
}

fn discard(conn: &mut Connection, cx: &mut Services, id: UnexpectedId) {
    cx.unexpected.discard(id);
    conn.rx.owed -= 1;
}
