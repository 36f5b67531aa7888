//! One life of a peer follows another, or none does.

use core::mem;
use core::time::Duration;

use barewire_hal_core::Instant;
use barewire_queues::{Bump, Id};
use barewire_transport::admission::{Life, Secret};

use super::{batch, cancel, closing, receive, teardown};
use crate::connection::Connection;
use crate::engine::Engine;
use crate::ids::PeerId;
use crate::matching::{Anchor, Filter};
use crate::services::{Services, Status, TxFlags};
use crate::{Failure, Limits, Path};

/// The peers that had been lost when a receive named them. Each is called once a period, and has until the
/// limit on silence to come back.
pub struct Absences<'m> {
    /// For each such peer, the periods that it has had.
    periods: &'m mut [u32],
    period: Duration,
    max_periods: u32,
    /// When the present period ends, if any peer may be absent.
    due: Option<Instant>,
    is_new: bool,
}

impl<'m> Absences<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits, silence_limit: Duration) -> Self {
        let period = (silence_limit / 8).clamp(Duration::from_millis(1), Duration::from_secs(1));
        let max_periods =
            silence_limit.as_nanos().div_ceil(period.as_nanos()).try_into().unwrap_or(u32::MAX);
        Self { periods: bump.zeroed(limits.peers), period, max_periods, due: None, is_new: false }
    }

    #[cold]
    pub fn start(&mut self, peer: PeerId) {
        self.periods[peer.at()] = 0;
        if self.due.is_none() {
            (self.due, self.is_new) = (Some(Instant(0)), true);
        }
    }

    #[inline(always)]
    pub const fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Whether a period has ended. If so there is no next one, unless a peer is [counted](count_absence).
    pub fn has_elapsed(&mut self, now: Instant) -> bool {
        if mem::take(&mut self.is_new) {
            self.due = Some(now + self.period);
        }
        self.due.take_if(|due| *due <= now).is_some()
    }
}

/// Counts a period against `peer` if it is absent, and says whether it is to be called.
pub fn count_absence(Engine { cx, absences, .. }: &mut Engine, peer: PeerId, now: Instant) -> bool {
    let Some(why) = cx.av.peers().at(peer).filter(|it| it.directed > 0).and_then(|it| it.loss)
    else {
        return false;
    };
    absences.periods[peer.at()] += 1;
    let has_time = absences.periods[peer.at()] <= absences.max_periods;
    let is_sought = has_time && cx.av[peer].cm.carries_traffic();
    cx.av[peer].status.set(Status::SOUGHT, is_sought);
    if has_time {
        absences.due = Some(now + absences.period);
    } else {
        cx.work += 1;
        teardown::fail_directed_receives(cx, peer, why.into());
    }
    is_sought
}

/// A link has opened a connection to `life`.
pub fn meet(engine: &mut Engine, peer: PeerId, life: Life) {
    let path = engine.cx.av[peer].path;
    if !engine.cx.av[peer].life.allows(life) {
        end_life(engine, peer);
    }
    let state = &mut engine.cx.av[peer];
    (state.life, state.loss, state.path) = (life, None, path);
    state.status = (state.status - (Status::DEPARTED | Status::SOUGHT)) | Status::OPEN;
    let way = if path == Some(Path::SharedMemory) { "shared memory" } else { "the network" };
    log::info!("connected to {} by {way}", state.route.address());
}

/// Whether an address with `secret`, which is being inserted, is of another life than `peer` is.
pub fn is_other_life(cx: &Services, peer: PeerId, secret: Secret) -> bool {
    match secret {
        Secret::NONE => {
            cx.av.secret(peer) != secret && cx.av[peer].status.contains(Status::DEPARTED)
        }
        _ => !cx.av[peer].life.allows(secret.life()),
    }
}

/// Another life has the address of `peer`, to which no link is open. Fails all that was meant for the
/// last one alone.
pub fn end_life(engine: &mut Engine, peer: PeerId) {
    if !engine.cx.av.is_server(peer) {
        teardown::end_peer(engine, peer, Failure::Reset, false);
        let cx = &mut engine.cx;
        let endpoint = &mut cx.endpoints[cx.av[peer].endpoint];
        cx.av.free_index(peer, &mut endpoint.lowest_index);
        cx.av.set_secret(peer, Secret::NONE);
    }
    let cx = &mut engine.cx;
    let mut conn = engine.connections.of_mut(cx, peer);
    if let Some(conn) = &mut conn {
        batch::split(conn, cx);
        let (mut search, orphans) = (cx.transmits.search(conn.id), conn.tx.orphans);
        while let Some(id) = cx.transmits.next(&mut search) {
            if cx.transmits[id].flags.contains(TxFlags::PINNED) {
                cancel::cancel(conn, cx, id, Failure::Reset);
            }
        }
        closing::tell_of_undelivered(conn, cx, orphans - conn.tx.orphans, Failure::Reset);
    }
    (cx.av[peer].life, cx.av[peer].loss) = (Life::UNKNOWN, None);
    restamp(conn, cx, peer, Failure::Reset);
}

/// Ends the handles that name the present life or connection of `peer`, and the receives that have those.
pub fn restamp(conn: Option<&mut Connection>, cx: &mut Services, peer: PeerId, why: Failure) {
    if cx.av[peer].directed > 0 {
        let has_ended: fn(&Filter) -> bool = match cx.av[peer].index() {
            None => |_| true,
            Some(_) => |filter| filter.source.is_some_and(|it| it.stamp() != 0),
        };
        receive::fail_all(cx, Some(Anchor::Peer(peer)), why, has_ended);
    }
    cx.av.restamp(peer);
    if let Some(conn) = conn {
        conn.peer = cx.av.stamped(peer);
    }
}
