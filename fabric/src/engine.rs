//! The engine: every table of a worker that is above its links.

use barewire_net::datagram::Route;
use barewire_queues::Bump;

use crate::datagram::Unresolved;
use crate::endpoint::Endpoints;
use crate::matching::{Receives, Store};
use crate::peers::Peers;
use crate::protocol::{
    Absences, Arrivals, Closings, Connection, Conversations, Crowd, Events, Outbounds, Probes,
    Seekers,
};
use crate::regions::Regions;
use crate::reports::Reports;
use crate::{Endpoint, EndpointKind, Limits, Settings, Statistics, derive};

/// Its methods are in the modules of their subjects: [`datagram`](crate::datagram) and
/// [`protocol`](crate::protocol).
pub struct Engine<'m> {
    pub limits: Limits,
    pub endpoints: Endpoints<'m>,
    pub peers: Peers<'m>,
    pub reports: Reports<'m>,
    pub receives: Receives<'m>,
    pub store: Store<'m>,
    pub arrivals: Arrivals<'m>,
    pub seekers: Seekers<'m>,
    pub outbound: Outbounds<'m>,
    pub talks: Conversations<'m>,
    pub regions: Regions<'m>,
    pub probes: Probes<'m>,
    pub events: Events<'m>,
    pub crowd: Crowd,
    pub absences: Absences<'m>,
    pub closings: Closings,
    pub unresolved: Unresolved<'m>,
    /// Only its running totals are kept here.
    pub statistics: Statistics,
    /// How many polls there have been.
    pub polls: u32,
    /// How many runs of records the links have asked for.
    pub runs_pulled: u32,
    /// How many things have happened that no poll has reported yet.
    pub work: usize,
}

impl<'m> Engine<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits, settings: &Settings, seed: u128) -> Self {
        Self {
            limits: *limits,
            endpoints: Endpoints::new(bump, limits),
            peers: Peers::new(bump, limits, derive(seed, b"peers   ", 0)),
            reports: Reports::new(bump, limits),
            receives: Receives::new(bump, limits),
            store: Store::new(bump, limits),
            arrivals: Arrivals::new(bump, limits),
            seekers: Seekers::new(bump, limits),
            outbound: Outbounds::new(bump, limits),
            talks: Conversations::new(bump, limits),
            regions: Regions::new(bump, limits, seed),
            probes: Probes::new(bump, limits),
            events: Events::new(bump, limits),
            crowd: Crowd::new(settings.silence_limit),
            absences: Absences::new(bump, limits, settings.silence_limit),
            closings: Closings::new(settings.silence_limit),
            unresolved: Unresolved::new(bump, limits),
            statistics: Statistics::default(),
            polls: 0,
            runs_pulled: 0,
            work: 0,
        }
    }

    /// Adds a peer that is not there yet to an open endpoint, unless the table is full.
    pub fn add_peer(&mut self, endpoint: Endpoint, route: Route) -> Option<u32> {
        let connection = match self.endpoints.slab[endpoint.0.index()].kind {
            EndpointKind::Datagram => Connection::Datagram,
            EndpointKind::Reliable => Connection::Implicit,
            EndpointKind::Connected => Connection::None,
        };
        let peer = self.peers.add(endpoint, route, connection)?;
        self.endpoints.use_socket(route.socket());
        Some(peer)
    }
}
