//! A message comes in: it is matched, stored or refused.

use barewire_buffers::VolatileSlice;
use barewire_transport::link::Delivery;

use super::{Step, control, deliver, holding, receive, rendezvous, require, valid};
use crate::completion::Origin;
use crate::connection::{Connection, Inbound, Target};
use crate::ids::RxId;
use crate::matching::{Envelope, Offer, Query};
use crate::record::{Header, Kind, VOID, WANTS_GRANT};
use crate::services::{Services, Slot};
use crate::{Endpoint, Limits, Operation};

/// The usual case: takes messages that are all here, and whose receives are, off the front of `records`.
/// Gives the rest.
#[inline(never)]
pub fn take_expected<'a>(
    conn: &Connection,
    cx: &mut Services,
    mut records: VolatileSlice<'a>,
) -> VolatileSlice<'a> {
    let (&Connection { peer: source, endpoint, inbox, .. }, state) =
        (conn, &mut cx.av[conn.peer.id()]);
    let binding = cx.endpoints[endpoint].binding(Operation::Receive);
    let is_usual = conn.is_undisturbed() && state.takes_traffic;
    let Some(mut cq) = cx.cq.writer(binding, Slot::Receive).filter(|_| is_usual) else {
        return records;
    };
    while let mut rest = records
        && let Some((Header { tag, data, .. }, payload)) = Header::read_message(&mut rest)
        && cq.has_room()
        && let query = (Query { inbox, tag, source, is_directed: state.directed > 0 })
        && let Some(mut receive) = cx.receives.take_whole(query, payload.len())
    {
        state.directed -= u32::from(receive.filter.source.is_some());
        receive.buffer.write(receive.start, payload);
        let (silent, origin) = (receive.silent, Origin::peer(source, tag, data));
        cq.finish(silent, receive.received(endpoint, origin, payload.len(), payload.len() as u64));
        records = rest;
    }
    records
}

pub fn on_message(
    conn: &mut Connection,
    cx: &mut Services,
    header: &Header,
    payload: VolatileSlice,
) -> Step {
    let len = header.total.unwrap_or(payload.len() as u64);
    let eager = if header.total.is_some() { valid(header.extra)? } else { len };
    require(eager <= len.min(Limits::MAX_EAGER as u64))?;
    let offer = Offer {
        envelope: Envelope {
            peer: conn.peer,
            endpoint: conn.endpoint,
            tag: header.tag,
            data: header.data,
            len,
        },
        wire_id: header.id,
        eager: eager as u32,
        needs_grant: eager < len || header.flags & WANTS_GRANT != 0,
    };
    let is_resumed = conn.holding.is_resumed(eager as usize)?;
    let target = match conn.holding.limit() {
        _ if header.flags & VOID != 0 => Target::Discard,
        None => on_offer(conn, cx, &offer, is_resumed)?,
        Some(limit) => on_held(conn, cx, &offer.held(), limit).map(|()| Target::Discard)?,
    };
    if is_resumed {
        holding::count_resumed(conn, cx, offer.wire_id);
    }
    conn.rx.inbound = Inbound { target, offset: 0, end: eager };
    deliver::on_more(conn, cx, payload)
}

/// Takes a message that no held one is ahead of.
#[inline(always)]
fn on_offer(
    conn: &mut Connection,
    cx: &mut Services,
    offer: &Offer,
    is_resumed: bool,
) -> Step<Target> {
    if let Some(receive) = find_receive(cx, conn.inbox, &offer.envelope) {
        return give(conn, cx, offer, receive);
    } else if is_resumed {
        holding::spend_credit(conn, cx, offer.eager as usize);
    }
    let Some(id) = cx.unexpected.add(conn.inbox, offer) else {
        holding::refuse(conn, cx, offer);
        return Ok(Target::Discard);
    };
    cx.statistics.messages_stored += 1;
    let is_partial = cx.unexpected[id].is_partial();
    conn.rx.owed += u32::from(is_partial);
    Ok(if is_partial { Target::Unexpected(id) } else { Target::Discard })
}

/// Takes the header of a message that its sender holds. Only a receive whose serial number is below
/// `limit` can have it.
fn on_held(conn: &mut Connection, cx: &mut Services, offer: &Offer, limit: u64) -> Step {
    let receive = find_receive(cx, conn.inbox, &offer.envelope);
    let Some(receive) = receive.filter(|&it| cx.receives.serial(it) < limit) else {
        holding::refuse(conn, cx, offer);
        return Ok(());
    };
    give(conn, cx, offer, receive)?;
    // The sender must not resume it, so it must have the grant before it can drain.
    if conn.holding.is_sweeping() {
        control::object(conn, cx, Kind::Grant, offer.wire_id);
    }
    holding::forget_held(conn, cx, offer.wire_id);
    Ok(())
}

/// Gives a message to `receive`, and says where its eager bytes go. A peer may stall in the middle of
/// its messages, so for those in multi-receives it gets a fifth of the slots that are left.
pub fn give(
    conn: &mut Connection,
    cx: &mut Services,
    offer: &Offer,
    receive: RxId,
) -> Step<Target> {
    let has_share = conn.rx.notices as usize <= cx.cq.room(Slot::Notice) / 4;
    if cx.receives[receive].multi.is_some() && !(has_share && cx.cq.has_notice()) {
        return Err(Delivery::Later);
    } else if cx.receives[receive].is_filled_by(offer.envelope.len) {
        receive::dequeue(cx, receive);
    }
    let arrival = receive::start_arrival(cx, receive, &offer.envelope).ok_or(Delivery::Later)?;
    cx.probes.forget(conn.peer.id(), offer.wire_id);
    Ok(rendezvous::expect(conn, cx, arrival, offer, 0))
}

/// The oldest receive of `inbox` that accepts `message`.
#[inline(never)]
pub fn find_receive(cx: &mut Services, inbox: Endpoint, message: &Envelope) -> Option<RxId> {
    let is_directed = cx.av[message.peer.id()].directed > 0;
    cx.receives.find(Query { inbox, tag: message.tag, source: message.peer, is_directed })
}
