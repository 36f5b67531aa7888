//! Messages that have matched a receive, and are not all here.

use core::mem;
use core::ops::Range;

use barewire_queues::list::{Chain, Link, Neighbours};
use barewire_queues::{Bump, Slab};

use crate::ids::{ArrivalId, ConnectionId, DeferredId, RxId};
use crate::lazy_index::LazyIndex;
use crate::{Limits, Region};

pub struct Arrival {
    /// How it will end. This holds its buffer, and says which part of that it fills.
    pub completion: DeferredId,
    pub silent: bool,
    /// The multi-receive that it is part of, and that one's region.
    pub parent: Option<(RxId, Region)>,
    pub awaits_eager: bool,
    pub awaits_granted: bool,
    /// The bytes that are to come by grant, and have not.
    pub granted: Range<u64>,
    /// The connection that owes it bytes.
    connection: Link<ConnectionId>,
    /// What its sender calls it.
    wire_id: u32,
    /// Its grant has yet to be pulled.
    owes_grant: bool,
}

impl Arrival {
    /// Whether `connection` owes it bytes, and has been sent its grant.
    pub fn is_granted_to(&self, connection: ConnectionId) -> bool {
        self.connection == Link::to(connection) && self.awaits_granted && !self.owes_grant
    }
}

fn name(connection: Link<ConnectionId>, wire_id: u32) -> u64 {
    connection.get().map_or(u64::MAX, |it| u64::from(it.0) << 32 | u64::from(wire_id))
}

pub struct Arrivals<'m> {
    table: Slab<'m, Arrival, ArrivalId>,
    /// The links of each connection's arrivals, and of those whose grants have yet to be pulled.
    links: &'m mut [Neighbours<ArrivalId>],
    grant_links: &'m mut [Neighbours<ArrivalId>],
    by_name: LazyIndex<'m, Arrival>,
}

impl<'m> Arrivals<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        let capacity = limits.arrivals();
        Self {
            table: bump.slab(capacity),
            links: bump.zeroed(capacity),
            grant_links: bump.zeroed(capacity),
            by_name: LazyIndex::new(bump, capacity, |it| name(it.connection, it.wire_id)),
        }
    }

    #[inline]
    pub fn get(&self, id: ArrivalId) -> Option<&Arrival> {
        self.table.at(id)
    }

    /// Adds one that no connection owes anything yet.
    pub fn add(
        &mut self,
        completion: DeferredId,
        silent: bool,
        parent: Option<(RxId, Region)>,
    ) -> ArrivalId {
        let arrival = Arrival {
            completion,
            silent,
            parent,
            awaits_eager: false,
            awaits_granted: false,
            granted: 0..0,
            connection: Link::NONE,
            wire_id: 0,
            owes_grant: false,
        };
        self.table.add(arrival).expect("there is one for each slot")
    }

    /// Frees one that is in no list.
    pub fn remove(&mut self, id: ArrivalId) -> Option<Arrival> {
        self.table.remove(id)
    }

    /// Puts an arrival in the `list` of the connection that calls it `wire_id`.
    pub fn attach(
        &mut self,
        list: &mut Chain<ArrivalId>,
        id: ArrivalId,
        (connection, wire_id): (ConnectionId, u32),
    ) {
        (self.table[id].connection, self.table[id].wire_id) = (Link::to(connection), wire_id);
        list.push(self.links, id);
        self.by_name.note(&self.table, id);
    }

    pub fn detach(&mut self, list: &mut Chain<ArrivalId>, id: ArrivalId) {
        list.unlink(self.links, id);
    }

    /// Puts an arrival among the `grants` that are to be pulled.
    pub fn queue_grant(&mut self, grants: &mut Chain<ArrivalId>, id: ArrivalId) {
        self.table[id].owes_grant = true;
        grants.push(self.grant_links, id);
    }

    /// Takes an arrival out of those, if it is there, and gives its wire id.
    pub fn dequeue_grant(&mut self, grants: &mut Chain<ArrivalId>, id: ArrivalId) -> u32 {
        if mem::take(&mut self.table[id].owes_grant) {
            grants.unlink(self.grant_links, id);
        }
        self.table[id].wire_id
    }

    /// The arrival that `connection` calls `wire_id`.
    pub fn named(&mut self, connection: ConnectionId, wire_id: u32) -> Option<ArrivalId> {
        self.by_name.find(&self.table, name(Link::to(connection), wire_id), |_| true)
    }
}

crate::index_by!(Arrivals: ArrivalId => Arrival, table);
