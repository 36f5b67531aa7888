//! What peers do to our regions: writes, reads and atomics.
//!
//! They take effect in the order that a peer posted them. A read's bytes are fetched as they leave, and
//! again if they are lost. So a later write or atomic that overlaps them waits until the peer has them.

use core::ops::Range;

use barewire_buffers::{UserBuffer, VolatileSlice};
use barewire_queues::list::Link;

use super::{Step, control, deliver, valid, wait_for};
use crate::completion::Origin;
use crate::connection::{Connection, Inbound, Target};
use crate::ids::TxId;
use crate::record::{Header, Kind, VOID};
use crate::services::{Detail, Owner, Services, Slot, TxFlags, TxRequest};
use crate::{Access, Atomic, Completion, Operation, Region, RemoteAddress};

pub fn on_write(
    conn: &mut Connection,
    cx: &mut Services,
    header: &Header,
    payload: VolatileSlice,
) -> Step {
    let len = header.total.unwrap_or(payload.len() as u64);
    if payload.len() as u64 == len {
        wait_for_notice(cx, header.data)?;
    }
    let target = match admit(conn, cx, header, len, Access::Write)? {
        Some((region, start)) => {
            Target::Region { region, start, wire_id: header.id, data: header.data }
        }
        None => Target::Discard,
    };
    conn.rx.inbound = Inbound { target, offset: 0, end: len };
    deliver::on_more(conn, cx, payload)
}

/// Applies the next bytes of the write that is coming in.
pub fn write_on(
    conn: &mut Connection,
    cx: &mut Services,
    payload: VolatileSlice,
    is_last: bool,
) -> Step {
    let Inbound { target, offset, end } = conn.rx.inbound;
    let Target::Region { region, start, wire_id, data } = target else { return Ok(()) };
    wait_for_notice(cx, data.filter(|_| is_last))?;
    let Ok(state) = cx.regions.get_mut(region) else {
        conn.rx.inbound.target = Target::Discard;
        deny(conn, cx, wire_id);
        return Ok(());
    };
    state.buffer.write(start + offset as usize, payload);
    if is_last {
        report_write(conn, cx, (region, start..start + end as usize), data, false);
    }
    Ok(())
}

pub fn on_read(conn: &mut Connection, cx: &mut Services, header: &Header) -> Step {
    let len = valid(header.total)?;
    wait_for_answer(conn, cx)?;
    if let Some(source) = admit(conn, cx, header, len, Access::Read)? {
        answer(conn, cx, header.id, Some(source), len as usize);
    }
    Ok(())
}

pub fn on_atomic(
    conn: &mut Connection,
    cx: &mut Services,
    header: &Header,
    payload: VolatileSlice,
) -> Step {
    let mut copy = [0; 2 * Atomic::MOST_BYTES];
    let payload = valid(payload.copy_into(&mut copy))?;
    let atomic = valid(Atomic::decode(valid(header.extra)?, payload))?;
    let (len, fetches) = (atomic.operands.len(), header.kind == Kind::Fetch);
    let access = atomic.needs(fetches);
    wait_for_notice(cx, header.data)?;
    if fetches {
        wait_for_answer(conn, cx)?;
    }
    let Some((region, start)) = admit(conn, cx, header, len as u64, access)? else { return Ok(()) };
    let (elements, state) = (&mut [0; Atomic::MOST_BYTES][..len], &mut cx.regions[region]);
    let is_applied =
        state.is_shared && atomic.apply_atomically(&mut state.buffer, start, elements).is_some();
    if !is_applied {
        state.buffer.read(start, &mut *elements);
    }
    if fetches {
        // The old values are kept until they are acknowledged, so nothing is applied twice.
        let id = answer(conn, cx, header.id, None, len);
        cx.transmits.scratch_mut(id)[..len].copy_from_slice(elements);
    }
    if access != Access::Read {
        if !is_applied {
            atomic.apply(elements);
            cx.regions[region].buffer.write(start, elements);
        }
        report_write(conn, cx, (region, start..start + len), header.data, fetches);
    }
    Ok(())
}

/// The region and the offset that a request names, or else it is denied.
fn admit(
    conn: &mut Connection,
    cx: &mut Services,
    header: &Header,
    len: u64,
    access: Access,
) -> Step<Option<(Region, usize)>> {
    let address = RemoteAddress { key: valid(header.tag)?, offset: valid(header.offset)? };
    let place = cx.regions.admit(address, len, access);
    match place {
        None => deny(conn, cx, header.id),
        Some(_) if header.flags & VOID != 0 => return Ok(None),
        Some((region, start)) if access != Access::Read && conn.tx.answers > 0 => {
            wait_for(!is_being_read(conn, cx, region, start..start + len as usize))?;
        }
        Some(_) => {}
    }
    Ok(place)
}

/// Whether a read of the peer's is being answered from any of `bytes`. Regions may overlap, so it goes
/// by addresses.
fn is_being_read(conn: &Connection, cx: &Services, region: Region, bytes: Range<usize>) -> bool {
    let addresses = |region, bytes| cx.regions.get(region).ok()?.buffer.addresses(bytes);
    let Some(written) = addresses(region, bytes) else { return false };
    let mut reads = cx.transmits.iter(&conn.tx.replies).filter_map(|it| match it.detail {
        Detail::Reply { region, until, .. } => addresses(region?, it.start..it.start + until),
        _ => None,
    });
    reads.any(|it| it.start.max(written.start) < it.end.min(written.end))
}

fn deny(conn: &mut Connection, cx: &mut Services, wire_id: u32) {
    log::debug!("denied {} an access to memory", cx.av.address(conn.peer.id()));
    cx.statistics.accesses_denied += 1;
    control::object(conn, cx, Kind::Deny, wire_id);
}

/// Holds the peer back if it sends completion data, and there is no slot to report that.
fn wait_for_notice(cx: &Services, data: Option<u64>) -> Step {
    wait_for(data.is_none() || cx.cq.has_notice())
}

/// Holds the peer back until there is a slot to answer it with. One that has stopped polling keeps only
/// its share from the others, and each can have a spare slot.
fn wait_for_answer(conn: &Connection, cx: &Services) -> Step {
    let answers = conn.tx.answers as usize;
    let has_share = answers < cx.limits.replies.div_ceil(4) && cx.cq.has(Slot::Reply);
    wait_for(has_share || (answers == 0 && cx.cq.has_spare()))
}

/// Queues the `len` bytes that answer the request `wire_id`. They are read from `source` as they are
/// pulled, or else are in the answer's scratch.
fn answer(
    conn: &mut Connection,
    cx: &mut Services,
    wire_id: u32,
    source: Option<(Region, usize)>,
    len: usize,
) -> TxId {
    cx.cq.take(Slot::Reply);
    let id = cx.transmits.add(|id| {
        let mut answer = TxRequest::new(Kind::Result, Owner::Peer, conn.id, id.0);
        let (region, start) = source.unzip();
        answer.detail = Detail::Reply { id: wire_id, from: 0, until: len, region };
        (answer.start, answer.flags) = (start.unwrap_or(0), TxFlags::REPLYING);
        answer.flags.set(TxFlags::COPIED, source.is_none());
        answer
    });
    conn.tx.answers += 1;
    if cx.transmits.enqueue(&mut conn.tx.replies, id) {
        conn.wake(cx);
    }
    id
}

fn report_write(
    conn: &Connection,
    cx: &mut Services,
    (region, bytes): (Region, Range<usize>),
    data: Option<u64>,
    fetches: bool,
) {
    let mut binding = cx.endpoints[conn.endpoint].binding(Operation::RemoteWrite);
    if fetches {
        // An endpoint counts each operation once, and this one as a read.
        binding.counter = Link::NONE;
    }
    cx.cq.tally(cx.regions[region].counter, true);
    if data.is_none() {
        return cx.cq.tally(binding.counter, true);
    }
    let done =
        Completion::new(Operation::RemoteWrite, conn.endpoint, region.to_bits(), UserBuffer::EMPTY)
            .from(Origin::peer(conn.peer, None, data))
            .moved(bytes.start, bytes.len(), bytes.len() as u64);
    cx.cq.take(Slot::Notice);
    cx.cq.finish(binding, Slot::Notice, false, done);
}
