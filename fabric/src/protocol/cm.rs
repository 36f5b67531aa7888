//! Connection management: connect, accept, reject and shutdown.
//!
//! These are ordinary requests on the link to a peer. Accepting moves the peer to the endpoint that
//! is to serve it, while its packets keep to the listener's socket.

use barewire_buffers::VolatileSlice;
use barewire_transport::link::Delivery;

use super::{Step, batch, lives, teardown, transmit, valid, wait_for};
use crate::connection::Connection;
use crate::engine::Engine;
use crate::ids::PeerId;
use crate::record::Kind;
use crate::services::{CmState, Owner, Services, Slot, Status, TxFlags, TxRequest};
use crate::{
    ConnectionEvent, ConnectionEventKind, Endpoint, EndpointKind, Failure, Peer, SetupError,
};

const MAX_DATA: usize = ConnectionEvent::MOST_DATA;

pub fn set_state(cx: &mut Services, peer: PeerId, to: CmState) {
    let state = &mut cx.av[peer];
    let requests = &mut cx.endpoints[state.endpoint].requests;
    *requests += usize::from(to == CmState::Requested);
    *requests -= usize::from(state.cm == CmState::Requested);
    state.cm = to;
    state.takes_traffic |= to == CmState::Connected;
}

/// Changes a connection's state, and queues the event, for which there is room.
fn announce(
    conn: &mut Connection,
    cx: &mut Services,
    (to, kind): (CmState, ConnectionEventKind),
    data: &[u8],
) {
    let peer = conn.peer.id();
    // Each connection is a peer of its own. All that the last one sent has come by now.
    if matches!(
        (cx.av[peer].cm, to),
        (CmState::Connecting, CmState::Connected) | (_, CmState::Requested)
    ) {
        if cx.av[peer].status.contains(Status::USED) {
            lives::restamp(Some(conn), cx, peer, Failure::NotConnected);
        }
        cx.av[peer].status.insert(Status::USED);
    }
    set_state(cx, peer, to);
    cx.events.push((kind, conn.peer, conn.endpoint), data);
}

/// Queues a record of connection management, which takes a `slot`.
fn send(
    conn: &mut Connection,
    cx: &mut Services,
    (kind, slot): (Kind, Slot),
    data: &[u8],
) -> Result<(), Failure> {
    match slot {
        _ if data.len() > MAX_DATA => return Err(Failure::TooLong { most: MAX_DATA as u32 }),
        Slot::Send => transmit::take_slot(conn, cx)?,
        _ if cx.cq.has(slot) => cx.cq.take(slot),
        _ => return Err(Failure::Again),
    }
    let id = cx.transmits.add(|id| {
        let mut request = TxRequest::new(kind, Owner::Cm(slot), conn.id, id.0);
        (request.len, request.eager) = (data.len(), data.len());
        request.flags = TxFlags::REQUESTING | TxFlags::COPIED | TxFlags::WATCHED;
        request
    });
    cx.transmits.scratch_mut(id)[..data.len()].copy_from_slice(data);
    transmit::enqueue(conn, cx, id);
    conn.wake(cx);
    Ok(())
}

pub fn connect(engine: &mut Engine, peer: PeerId, data: &[u8]) -> Result<(), SetupError> {
    let Engine { connections, cx, .. } = engine;
    if !matches!(cx.av[peer].cm, CmState::None | CmState::ShutDown) || cx.events.has_ending(peer) {
        let why = "there is a connection to that address, or an unread event of one";
        return Err(SetupError::InUse(why));
    }
    send(connections.open(cx, peer), cx, (Kind::Connect, Slot::Send), data)?;
    set_state(cx, peer, CmState::Connecting);
    Ok(())
}

pub fn accept(
    Engine { connections, cx, .. }: &mut Engine,
    peer: Peer,
    endpoint: Endpoint,
    data: &[u8],
) -> Result<(), SetupError> {
    let conn = connections.open(cx, requested(cx, peer)?);
    let state = &cx.av[peer.id()];
    let is_tied = || state.index().is_some() || state.directed > 0 || has_traffic(conn, cx);
    if cx.endpoints.get(endpoint)?.kind != EndpointKind::Connected {
        return Err(SetupError::Invalid("a connection needs a connected endpoint"));
    } else if endpoint != state.endpoint && is_tied() {
        let why = "the listener has inserted that peer, or has operations under way with it";
        return Err(SetupError::InUse(why));
    } else if !cx.events.has_room() {
        return Err(Failure::Again.into());
    }
    send(conn, cx, (Kind::Accept, Slot::Send), data)?;
    set_state(cx, peer.id(), CmState::Connected);
    rehome(conn, cx, endpoint);
    announce(conn, cx, (CmState::Connected, ConnectionEventKind::Connected), &[]);
    Ok(())
}

pub fn reject(engine: &mut Engine, peer: Peer, data: &[u8]) -> Result<(), SetupError> {
    let Engine { connections, cx, .. } = engine;
    send(connections.open(cx, requested(cx, peer)?), cx, (Kind::Reject, Slot::Send), data)?;
    set_state(cx, peer.id(), CmState::None);
    Ok(())
}

pub fn shutdown(Engine { connections, cx, .. }: &mut Engine, peer: Peer) -> Result<(), SetupError> {
    match state_of(cx, peer)? {
        CmState::Connected => {
            send(connections.open(cx, peer.id()), cx, (Kind::Shutdown, Slot::Send), &[])?;
        }
        CmState::ShutDown => {}
        _ => return Err(Failure::NotConnected.into()),
    }
    set_state(cx, peer.id(), CmState::ShutDown);
    Ok(())
}

/// The state of the connection that `peer` names.
fn state_of(cx: &Services, peer: Peer) -> Result<CmState, Failure> {
    let state = cx.av.entry(peer)?;
    Ok(if cx.av.is_current(peer) { state.cm } else { CmState::None })
}

fn requested(cx: &Services, peer: Peer) -> Result<PeerId, SetupError> {
    let why = "the peer is not asking to connect: it has been answered, or has gone";
    (state_of(cx, peer)? == CmState::Requested).then_some(peer.id()).ok_or(SetupError::Invalid(why))
}

/// Whether operations of an earlier connection are under way, which tie the peer to its endpoint.
fn has_traffic(conn: &Connection, cx: &Services) -> bool {
    (conn.tx.unfinished, conn.tx.answers, conn.rx.owed) != (0, 0, 0)
        || conn.holding.is_on()
        || cx.transmits.iter(&conn.tx.requests).any(|it| matches!(it.owner, Owner::User(_)))
}

fn rehome(conn: &mut Connection, cx: &mut Services, endpoint: Endpoint) {
    cx.av.rehome(conn.peer.id(), endpoint);
    (conn.endpoint, conn.inbox) = (endpoint, cx.endpoints[endpoint].inbox);
}

/// Takes a record of connection management.
pub fn on_record(
    conn: &mut Connection,
    cx: &mut Services,
    kind: Kind,
    data: VolatileSlice,
) -> Step {
    use ConnectionEventKind as Event;

    let (peer, mut copy) = (conn.peer.id(), [0; MAX_DATA]);
    let data = valid(data.copy_into(&mut copy))?;
    let has_room = cx.events.has_room() && !cx.events.has_ending(peer);
    let change = match (kind, cx.av[peer].cm) {
        // When connects cross, each is the other's accept.
        (Kind::Connect | Kind::Accept, CmState::Connecting) => {
            (CmState::Connected, Event::Connected)
        }
        (Kind::Reject, CmState::Connecting) => (CmState::None, Event::Rejected),
        (Kind::Shutdown, CmState::Connected) => (CmState::ShutDown, Event::Shutdown),
        // It crossed our own.
        (Kind::Shutdown, CmState::ShutDown | CmState::Connecting) => return Ok(()),
        (Kind::Connect, CmState::None | CmState::ShutDown | CmState::Implicit) => {
            let listener = cx.endpoints.on(cx.av[peer].route.socket()).filter(|&listener| {
                let it = &cx.endpoints[listener];
                it.requests < it.backlog && (listener == conn.endpoint || !has_traffic(conn, cx))
            });
            let Some(listener) = listener else {
                return send(conn, cx, (Kind::Reject, Slot::Reply), &[]).or(Err(Delivery::Later));
            };
            if has_room && conn.endpoint != listener {
                teardown::fail_directed_receives(cx, peer, Failure::NotConnected);
                rehome(conn, cx, listener);
            }
            (CmState::Requested, Event::Requested)
        }
        _ => return Err(Delivery::Malformed),
    };
    wait_for(has_room)?;
    batch::seal(conn, cx);
    announce(conn, cx, change, data);
    Ok(())
}
