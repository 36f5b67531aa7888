//! Endpoints, and the sockets that lead to them.

use barewire_queues::{Carver, Slab};
use barewire_transport::datagram::Socket;

use crate::list::{Fifo, Link};
use crate::reports::{Outlet, Reports};
use crate::{CompletionQueue, Counter, Endpoint, Failure, Limits, Operation, SetupError};

/// What an endpoint promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndpointKind {
    /// Plain UDP.
    Datagram,
}

/// How to open an endpoint.
#[derive(Clone, Copy)]
pub struct EndpointConfig<'a, 'm> {
    /// What it promises.
    pub kind: EndpointKind,
    /// Its UDP port number, or 0 for any that is free.
    pub service: u16,
    /// Where the operations that it starts complete.
    pub transmit_queue: &'a CompletionQueue<'m>,
    /// Where all others do.
    pub receive_queue: &'a CompletionQueue<'m>,
    /// The counter of each [`Operation`].
    pub counters: [Option<Counter>; Operation::COUNT],
    /// The operations that it starts are silent by default.
    pub silent_transmits: bool,
    /// Its receives are silent by default.
    pub silent_receives: bool,
}

impl<'a, 'm> EndpointConfig<'a, 'm> {
    /// An endpoint on any service, which reports everything to `queue`.
    pub const fn new(kind: EndpointKind, queue: &'a CompletionQueue<'m>) -> Self {
        Self {
            kind,
            service: 0,
            transmit_queue: queue,
            receive_queue: queue,
            counters: [None; Operation::COUNT],
            silent_transmits: false,
            silent_receives: false,
        }
    }
}

pub struct EndpointState {
    pub socket: Socket,
    outlets: [Outlet; Operation::COUNT],
    pub silent_transmits: bool,
    pub silent_receives: bool,
    /// The posted receives that are in no bucket, as they name no one tag.
    pub wildcards: Fifo,
    /// No lower index of its address vector is free.
    pub lowest_index: u32,
}

impl EndpointState {
    #[inline(always)]
    pub const fn outlet(&self, operation: Operation) -> Outlet {
        self.outlets[operation as usize]
    }
}

pub struct Endpoints<'m> {
    pub slab: Slab<'m, EndpointState>,
    by_socket: &'m mut [Link],
}

impl<'m> Endpoints<'m> {
    pub fn new(carver: &mut Carver<'m>, limits: &Limits) -> Self {
        Self { slab: carver.slab(limits.endpoints), by_socket: carver.zeroed(limits.endpoints) }
    }

    /// Makes an endpoint on the socket that `open` gives.
    pub fn open(
        &mut self,
        config: &EndpointConfig<'_, 'm>,
        reports: &mut Reports<'m>,
        open: impl FnOnce() -> Result<Socket, SetupError>,
    ) -> Result<Endpoint, SetupError> {
        let mut outlets = [Outlet::default(); Operation::COUNT];
        for (index, outlet) in outlets.iter_mut().enumerate() {
            let is_inbound = Operation::is_inbound(index);
            let queue = if is_inbound { config.receive_queue } else { config.transmit_queue };
            *outlet = reports.outlet(queue, config.counters[index])?;
        }
        let limit = SetupError::Limit("endpoints", self.slab.capacity());
        let vacancy = self.slab.vacancy().ok_or(limit)?;
        let socket = open()?;
        outlets.iter().for_each(|&outlet| reports.bind(outlet, 1));
        let (key, _) = vacancy.fill(EndpointState {
            socket,
            outlets,
            silent_transmits: config.silent_transmits,
            silent_receives: config.silent_receives,
            wildcards: Fifo::default(),
            lowest_index: 0,
        });
        self.by_socket[usize::from(socket.0)] = Link::to(key.index());
        Ok(Endpoint(key))
    }

    /// Frees an endpoint that has nothing posted.
    pub fn close(&mut self, index: u32, reports: &mut Reports<'m>) {
        if let Some(state) = self.slab.remove(index) {
            state.outlets.iter().for_each(|&outlet| reports.bind(outlet, -1));
            self.by_socket[usize::from(state.socket.0)] = Link::NONE;
        }
    }

    #[inline(always)]
    pub fn get(&self, endpoint: Endpoint) -> Result<&EndpointState, Failure> {
        self.slab.get(endpoint.0).ok_or(Failure::Stale)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, endpoint: Endpoint) -> Result<&mut EndpointState, Failure> {
        self.slab.get_mut(endpoint.0).ok_or(Failure::Stale)
    }

    #[inline(always)]
    pub fn on(&self, socket: Socket) -> Option<Endpoint> {
        let index = self.by_socket.get(usize::from(socket.0))?.get()?;
        Some(Endpoint(self.slab.key(index)))
    }
}
