//! Taking the link's fragments apart.

use core::mem;

use barewire_buffers::VolatileSlice;
use barewire_transport::link::{Delivery, Lane};

use super::{
    Step, cancel, closing, cm, holding, message, offering, pull, remote, rendezvous, require,
    retire, valid, wait_for,
};
use crate::connection::{Closing, Connection, Inbound, Target};
use crate::record::{Header, Kind, VOID};
use crate::services::Services;

#[inline(always)]
pub fn on_fragment(
    conn: &mut Connection,
    cx: &mut Services,
    lane: Lane,
    fragment: VolatileSlice,
) -> Step {
    match lane {
        Lane::Request => {
            let rest = message::take_expected(conn, cx, fragment);
            if !rest.is_empty() {
                on_requests(conn, cx, fragment.len(), rest)?;
            }
        }
        Lane::Reply => on_replies(conn, cx, fragment)?,
    }
    cx.work += 1;
    Ok(())
}

/// Takes the `rest` of a fragment of `len` bytes, from where it was left.
#[inline(never)]
fn on_requests(conn: &mut Connection, cx: &mut Services, len: usize, rest: VolatileSlice) -> Step {
    let mut rest = valid(rest.skip(mem::take(&mut conn.rx.taken)))?;
    loop {
        let taken = len - rest.len();
        let step = match conn.rx.objection {
            Some(_) => Err(Delivery::Later),
            None if rest.is_empty() => return Ok(()),
            None => {
                let (header, payload) = valid(Header::read(&mut rest))?;
                on_request(conn, cx, &header, payload)
            }
        };
        if step.is_err() {
            conn.rx.taken = taken;
            return step;
        } else if !rest.is_empty() {
            rest = message::take_expected(conn, cx, rest);
        }
    }
}

#[inline(always)]
fn on_request(
    conn: &mut Connection,
    cx: &mut Services,
    header: &Header,
    payload: VolatileSlice,
) -> Step {
    let (is_between, is_open) = (conn.rx.inbound.is_done(), cx.av[conn.peer.id()].takes_traffic);
    // What it sends a closed endpoint could never be received, so it must not be acknowledged.
    wait_for(conn.closing == Closing::No)?;
    match header.kind {
        Kind::More if !is_between => {
            if header.flags & VOID != 0 {
                cancel::spoil_inbound(conn, cx);
            }
            on_more(conn, cx, payload)
        }
        Kind::Abort => cancel::on_abort(conn, cx, header.id),
        _ if !is_between => Err(Delivery::Malformed),
        Kind::Message if is_open => message::on_message(conn, cx, header, payload),
        Kind::Write if is_open => remote::on_write(conn, cx, header, payload),
        Kind::Read if is_open => remote::on_read(conn, cx, header),
        Kind::Atomic | Kind::Fetch if is_open => remote::on_atomic(conn, cx, header, payload),
        Kind::Resume => holding::on_resume(conn, cx, header),
        Kind::Found => holding::on_found(conn, cx, header),
        kind => cm::on_record(conn, cx, kind, payload),
    }
}

/// Takes the next bytes of the message or write that is coming in.
pub fn on_more(conn: &mut Connection, cx: &mut Services, payload: VolatileSlice) -> Step {
    let Inbound { target, offset, end } = conn.rx.inbound;
    let reached = offset + payload.len() as u64;
    require(reached <= end)?;
    match target {
        Target::Discard => {}
        Target::Arrival(id) => {
            rendezvous::on_eager(conn, cx, id, (offset, payload), reached == end)
        }
        Target::Unexpected(id) => {
            cx.unexpected.append(id, payload);
            conn.rx.owed -= u32::from(!cx.unexpected[id].is_partial());
        }
        Target::Region { .. } => remote::write_on(conn, cx, payload, reached == end)?,
    }
    conn.rx.inbound.offset = reached;
    Ok(())
}

#[inline(never)]
fn on_replies(conn: &mut Connection, cx: &mut Services, mut rest: VolatileSlice) -> Step {
    while !rest.is_empty() {
        let (header, payload) = valid(Header::read(&mut rest))?;
        match header.kind {
            Kind::Granted => rendezvous::on_granted(conn, cx, &header, payload),
            Kind::Result | Kind::Revoked => retire::on_result(conn, cx, &header, payload),
            Kind::Grant => rendezvous::on_grant(conn, cx, &header),
            Kind::Deny => retire::on_deny(conn, cx, header.id),
            Kind::Refuse => offering::on_refuse(conn, cx, header.id),
            Kind::Sweep => offering::on_sweep(conn, cx, &header),
            Kind::Seek => offering::on_seek(conn, cx, &header),
            Kind::Keep => offering::on_keep(conn, cx, header.id),
            Kind::Withdraw => cancel::on_withdraw(conn, cx, header.id),
            Kind::Withdrawn => cancel::on_withdrawn(conn, cx, header.id),
            Kind::Closing => closing::on_closing(conn, cx),
            _ => Err(Delivery::Malformed),
        }?;
    }
    pull::wake_if_ready(conn, cx);
    Ok(())
}
