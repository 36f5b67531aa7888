//! The sender's side of a full store: it holds the messages that its peer has refused, and offers them
//! as the peer asks. [`holding`](super::holding) has the whole exchange.

use super::control::Control;
use super::{Step, batch, require, valid};
use crate::connection::{Connection, SendMode};
use crate::ids::TxId;
use crate::matching::{Credit, Filter};
use crate::record::{Header, Kind};
use crate::services::{REQUESTS, SendQueue, Services, TxFlags};

/// The bits of a `Found`'s `extra`. It always has every field, so that its length never changes.
pub const FOUND: u64 = 1 << 0;
pub const FOUND_TAG: u64 = 1 << 1;
pub const FOUND_DATA: u64 = 1 << 2;

/// The oldest message that a sender holds, and the room that it would take in a store.
#[derive(Clone, Copy)]
pub struct Head {
    pub wire_id: u32,
    pub cost: Credit,
}

impl Head {
    fn encode(head: Option<Self>) -> u64 {
        head.map_or(u64::MAX, |it| u64::from(it.cost.cells) << 32 | u64::from(it.wire_id))
    }

    pub fn decode(bits: u64) -> Option<Self> {
        let cost = Credit { messages: 1, cells: (bits >> 32) as u32 };
        (bits != u64::MAX).then_some(Self { wire_id: bits as u32, cost })
    }

    fn of(cx: &Services, id: TxId) -> Self {
        let request = &cx.transmits[id];
        Self { wire_id: request.wire_id, cost: Credit::of(cx.limits.eager_part(request.len)) }
    }
}

/// The peer has not kept the message `wire_id`, nor will it any that is behind it.
pub fn on_refuse(conn: &mut Connection, cx: &mut Services, wire_id: u32) -> Step {
    require(conn.tx.mode == SendMode::Freely)?;
    batch::split(conn, cx);
    let sent = TxFlags::REQUESTING | TxFlags::STARTED;
    let mut next = cx.transmits.named(conn.id, wire_id, sent);
    require(next.is_some_and(|id| cx.transmits[id].kind == Kind::Message))?;
    conn.tx.mode = SendMode::Headers;
    while let Some(id) = next
        && let request = &cx.transmits[id]
        && request.flags.contains(TxFlags::STARTED)
    {
        next = request.after(REQUESTS).get();
        let is_settled = request.flags.intersects(TxFlags::REPLYING | TxFlags::HELD);
        if request.kind == Kind::Message && !is_settled {
            cx.transmits.hold(id);
        }
    }
    Ok(())
}

pub fn on_seek(conn: &mut Connection, cx: &mut Services, seek: &Header) -> Step {
    let (tag, ignore) = (valid(seek.tag)?, valid(seek.offset)?);
    let filter = Filter { tag: (seek.id != 0).then_some(tag), ignore, source: None };
    require(conn.tx.mode == SendMode::Headers)?;
    conn.tx.mode = SendMode::Answering(cx.transmits.find_held(conn.id, &filter).into());
    Ok(())
}

/// Fills in the `Found` that tells of the message `found`, or that there is none.
pub fn found_header(cx: &Services, plain: Header, found: Option<TxId>) -> Header {
    let fields = found.and_then(|id| cx.transmits.requests().at(id)).map_or([0; 4], |request| {
        let has = request.tag().map_or(0, |_| FOUND_TAG) | request.data().map_or(0, |_| FOUND_DATA);
        [request.tag, request.data, request.len as u64, FOUND | has]
    });
    let [tag, data, total, extra] = fields.map(Some);
    Header { tag, data, total, extra, ..plain }
}

/// The peer has claimed the held message `wire_id`, and needs no more offers of it.
pub fn on_keep(conn: &Connection, cx: &mut Services, wire_id: u32) -> Step {
    let id = valid(cx.transmits.named(conn.id, wire_id, TxFlags::EXPECTING))?;
    cx.transmits.unhold(id);
    Ok(())
}

pub fn on_sweep(conn: &mut Connection, cx: &mut Services, sweep: &Header) -> Step {
    let cells = valid(sweep.extra.and_then(|it| it.try_into().ok()))?;
    require(conn.tx.mode == SendMode::Headers)?;
    conn.tx.mode = SendMode::Draining(Credit { messages: sweep.id, cells });
    resume_if_drained(conn, cx);
    Ok(())
}

/// Puts the oldest held messages back at the front of the send queue, if that is wanted and can be done.
#[inline]
pub fn resume_if_drained(conn: &mut Connection, cx: &mut Services) {
    if let SendMode::Draining(credit) = conn.tx.mode
        && conn.tx.requests.oldest_sent().is_none()
        && conn.tx.requests.offset == 0
    {
        resume(conn, cx, credit);
    }
}

fn resume(conn: &mut Connection, cx: &mut Services, mut credit: Credit) {
    let (mut resumed, mut count) = (SendQueue::<REQUESTS>::default(), 0);
    while let Some(id) = cx.transmits.oldest_held(conn.id)
        && let Some(left) = credit.less(Head::of(cx, id).cost)
    {
        cx.transmits.unhold(id);
        let request = &mut cx.transmits[id];
        request.eager = cx.limits.eager_part(request.len);
        let needs_grant = request.eager < request.len || request.flags.contains(TxFlags::MATCH);
        request.flags |= TxFlags::REQUESTING;
        request.flags.set(TxFlags::EXPECTING, needs_grant);
        cx.transmits.enqueue(&mut resumed, id);
        (credit, count) = (left, count + 1);
    }
    cx.transmits.prepend(&mut conn.tx.requests, resumed);
    conn.tx.unfinished -= count;
    conn.tx.mode = SendMode::Resuming(count);
}

/// The answer to the peer's question, if it is ready and no record is half sent.
pub fn next_answer(conn: &mut Connection, cx: &Services) -> Option<Control> {
    match conn.tx.mode {
        SendMode::Answering(found) if conn.tx.requests.offset == 0 => {
            conn.tx.mode = SendMode::Headers;
            let request = found.get().and_then(|id| cx.transmits.requests().at(id));
            let detail = found.get().map_or(0, |id| u64::from(id.0) + 1);
            Some(Control { kind: Kind::Found, id: request.map_or(0, |it| it.wire_id), detail })
        }
        SendMode::Resuming(count) => {
            let head = cx.transmits.oldest_held(conn.id).map(|id| Head::of(cx, id));
            conn.tx.mode = if head.is_some() { SendMode::Headers } else { SendMode::Freely };
            Some(Control { kind: Kind::Resume, id: count, detail: Head::encode(head) })
        }
        _ => None,
    }
}
