//! A worker on a network of the caller's making, for barewire's own simulator.

use core::net::SocketAddr;
use core::time::Duration;
use std::boxed::Box;

use barewire_hal_core::Instant;
use barewire_net::datagram::{
    Datagram, IcmpError, Network, OpenError, Receiver, Route, SendError, Socket, Traffic,
    Unroutable, Verdict,
};

use super::backend::Backend;
use super::{Worker, WorkerPlan};
use crate::{Counters, DropReason, Error, Fault};

impl WorkerPlan {
    /// Makes a worker on `network`, whose time is what `clock` says and whose randomness all comes
    /// from `seed`. This is not part of the supported API.
    #[doc(hidden)]
    pub fn simulate<'m>(
        &self,
        network: impl Network + Send + 'm,
        seed: u128,
    ) -> Result<Worker<'m>, Error> {
        let simulated = Simulated { network: Box::new(network) };
        let payload = simulated.max_payload();
        self.in_fresh_memory(payload, seed, |_| Backend::Simulated(simulated))
    }
}

type Write<'a> = &'a mut dyn FnMut(&mut [u8]) -> Option<usize>;

/// Passes the methods of [`Network`] that are not generic through a `dyn`, by other names.
macro_rules! erase {
    ($($name:ident as $erased:ident($this:ident: $self:ty $(, $argument:ident: $type:ty)*) -> $output:ty;)*) => {
        trait Erased: Send {
            $(fn $erased($this: $self $(, $argument: $type)*) -> $output;)*
            fn dyn_send(&mut self, to: &mut Route, room: usize, write: Write) -> Result<(), SendError>;
            fn dyn_receive(&mut self, now: Instant, to: &mut dyn Receiver) -> Result<usize, Fault>;
        }

        impl<N: Network + Send> Erased for N {
            $(fn $erased($this: $self $(, $argument: $type)*) -> $output {
                $this.$name($($argument),*)
            })*

            fn dyn_send(&mut self, to: &mut Route, room: usize, write: Write) -> Result<(), SendError> {
                self.send(to, room, write)
            }

            fn dyn_receive(&mut self, now: Instant, to: &mut dyn Receiver) -> Result<usize, Fault> {
                self.receive(now, &mut AnyReceiver(to))
            }
        }

        impl Network for Simulated<'_> {
            $(fn $name($this: $self $(, $argument: $type)*) -> $output {
                $this.network.$erased($($argument),*)
            })*

            #[cold]
            fn send(
                &mut self,
                route: &mut Route,
                room: usize,
                write: impl FnOnce(&mut [u8]) -> Option<usize>,
            ) -> Result<(), SendError> {
                let mut write = Some(write);
                self.network.dyn_send(route, room, &mut |bytes| write.take()?(bytes))
            }

            #[cold]
            fn receive(&mut self, now: Instant, to: &mut impl Receiver) -> Result<usize, Fault> {
                self.network.dyn_receive(now, to)
            }
        }
    };
}

erase! {
    now as dyn_now(self: &Self) -> Instant;
    open as dyn_open(self: &mut Self, service: u16, traffic: Traffic) -> Result<Socket, OpenError>;
    close as dyn_close(self: &mut Self, socket: Socket) -> ();
    address as dyn_address(self: &Self, socket: Socket) -> SocketAddr;
    max_payload as dyn_max_payload(self: &Self) -> usize;
    backlog as dyn_backlog(self: &Self) -> usize;
    route as dyn_route(self: &Self, socket: Socket, to: SocketAddr) -> Result<Route, Unroutable>;
    flush as dyn_flush(self: &mut Self) -> Result<(), Fault>;
    is_drained as dyn_is_drained(self: &mut Self) -> Result<bool, Fault>;
    wait as dyn_wait(self: &mut Self, timeout: Duration) -> Result<(), Fault>;
    counters as dyn_counters(self: &Self) -> &Counters;
    count_drop as dyn_count_drop(self: &mut Self, reason: DropReason) -> ();
}

pub(super) struct Simulated<'m> {
    network: Box<dyn Erased + 'm>,
}

struct AnyReceiver<'a>(&'a mut dyn Receiver);

impl Receiver for AnyReceiver<'_> {
    fn datagram(&mut self, datagram: Datagram<'_>) -> Verdict {
        self.0.datagram(datagram)
    }

    fn icmp_error(&mut self, route: Route, why: IcmpError, quote: &[u8]) {
        self.0.icmp_error(route, why, quote);
    }
}
