//! The control path.

use std::sync::atomic::Ordering;

use barewire_port::{Device, Fault, Filter, Link, PortInfo, SetupError};
use rustix::io::Errno;
use rustix::net::sockopt;

use super::bell::Bell;
use super::interface::Interface;
use super::membership::Memberships;
use super::socket::Socket;
use super::steering::Steering;

pub(super) struct Xdp<'m> {
    pub info: PortInfo,
    pub interface: Interface,
    pub steering: Steering,
    pub memberships: Memberships,
    pub sockets: Vec<Socket>,
    pub bells: Vec<&'m Bell>,
}

fn fault(errno: Errno) -> Fault {
    match errno {
        Errno::NODEV | Errno::NOLINK => Fault::Gone,
        _ => Fault::Os(errno.raw_os_error()),
    }
}

impl Device for Xdp<'_> {
    fn info(&self) -> PortInfo {
        self.info
    }

    fn check(&mut self) -> Result<Link, Fault> {
        // An interface that leaves the namespace unbinds its sockets, even if it comes back.
        match self.sockets.first().map(sockopt::socket_error) {
            Some(Ok(Err(Errno::NETDOWN))) => Err(Fault::Gone),
            _ => self.interface.link().map_err(fault),
        }
    }

    fn set_filter(&mut self, filter: &Filter) -> Result<(), SetupError> {
        let outcome = self.memberships.replace(filter, || self.steering.set_filter(filter));
        outcome.map_err(|errno| fault(errno).into())
    }

    fn hardware_counters(&mut self, report: &mut dyn FnMut(&'static str, u64)) {
        let (mut rx_dropped, mut no_buffer, mut invalid) = (0, 0, 0);
        for counts in self.sockets.iter().filter_map(|it| sockopt::xdp_statistics(it).ok()) {
            rx_dropped += counts.rx_dropped + counts.rx_ring_full.unwrap_or(0);
            no_buffer += counts.rx_fill_ring_empty_descs.unwrap_or(0);
            invalid += counts.rx_invalid_descs + counts.tx_invalid_descs;
        }
        report("rx_dropped", rx_dropped);
        report("rx_other_queue", self.steering.missed());
        report("rx_fill_ring_empty", no_buffer);
        report(
            "tx_dropped",
            self.bells.iter().map(|it| it.tx_dropped.load(Ordering::Relaxed)).sum(),
        );
        report("invalid_descriptors", invalid);
    }

    /// The program stays until the sockets have gone, which keeps other ports off the queues.
    fn stop(&mut self) -> bool {
        let interface = self.interface.index();
        (0..).zip(self.sockets.drain(..)).all(|(queue, socket)| socket.close(interface, queue))
    }
}
