//! The connections whose peers hold messages for us, and the receives that those must be asked about.
//! [`holding`](crate::protocol::holding) has the exchange.

use core::mem;

use barewire_queues::Bump;
use barewire_queues::list::{Chain, Neighbours};

use super::{Filter, Probes, Receives};
use crate::ids::{ConnectionId, ProbeId, RxId};
use crate::{Endpoint, HAS_RELIABLE, Limits};

/// What a held message may be sought for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seeker {
    Receive(RxId),
    Probe(ProbeId),
}

/// What a [`Seeker`] waits for.
#[derive(Clone, Copy)]
pub struct Want {
    pub serial: u64,
    pub inbox: Endpoint,
    pub filter: Filter,
}

impl Seeker {
    const PROBE: u32 = 1 << 31;

    pub const fn to_bits(self) -> u32 {
        match self {
            Self::Receive(id) => id.0,
            Self::Probe(id) => id.0 | Self::PROBE,
        }
    }

    pub const fn from_bits(bits: u32) -> Self {
        match bits & Self::PROBE {
            0 => Self::Receive(RxId(bits)),
            _ => Self::Probe(ProbeId(bits & !Self::PROBE)),
        }
    }

    /// What it waits for, unless it has ended.
    pub fn want(self, receives: &Receives, probes: &Probes) -> Option<Want> {
        match self {
            Self::Probe(id) => probes.want(id),
            Self::Receive(id) => receives.waiting(id).map(|it| Want {
                serial: receives.serial(id),
                inbox: it.endpoint,
                filter: it.filter,
            }),
        }
    }
}

pub struct Holders<'m> {
    connections: Chain<ConnectionId>,
    links: &'m mut [Neighbours<ConnectionId>],
    /// The first `len` are the seekers, in the order posted. One that has ended stays until room is
    /// needed, so matching never looks here.
    serials: &'m mut [u64],
    seekers: &'m mut [u32],
    len: usize,
}

impl<'m> Holders<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        let most = limits.receives + Probes::capacity(limits);
        let capacity = if HAS_RELIABLE { most + most / 4 + 1 } else { 0 };
        Self {
            connections: Chain::default(),
            links: bump.zeroed(limits.peers),
            serials: bump.zeroed(capacity),
            seekers: bump.zeroed(capacity),
            len: 0,
        }
    }

    #[inline(always)]
    pub fn first(&self) -> Option<ConnectionId> {
        self.connections.first()
    }

    pub fn after(&self, id: ConnectionId) -> Option<ConnectionId> {
        Chain::after(self.links, id)
    }

    pub fn push(&mut self, id: ConnectionId) {
        self.connections.push(self.links, id);
    }

    pub fn remove(&mut self, id: ConnectionId) {
        self.connections.unlink(self.links, id);
    }

    /// Adds the newest seeker. `is_waiting` tells which of the others are still of use.
    pub fn add_seeker(
        &mut self,
        serial: u64,
        seeker: Seeker,
        is_waiting: impl Fn(u64, Seeker) -> bool,
    ) {
        if self.len == self.serials.len() {
            for at in 0..mem::take(&mut self.len) {
                let (serial, bits) = (self.serials[at], self.seekers[at]);
                (self.serials[self.len], self.seekers[self.len]) = (serial, bits);
                self.len += usize::from(is_waiting(serial, Seeker::from_bits(bits)));
            }
        }
        (self.serials[self.len], self.seekers[self.len]) = (serial, seeker.to_bits());
        self.len += 1;
    }

    /// The seekers from the serial number `first` on.
    pub fn seekers_from(&self, first: u64) -> impl Iterator<Item = (u64, Seeker)> {
        let start = self.serials[..self.len].partition_point(|&it| it < first);
        (start..self.len).map(|at| (self.serials[at], Seeker::from_bits(self.seekers[at])))
    }
}
