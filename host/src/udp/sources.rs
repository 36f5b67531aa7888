//! The local addresses at which a port that listens on all of them has been called.
//!
//! The kernel picks a datagram's source by its route, but a caller takes answers only from the
//! address that it called. So each arrival's route carries a [source](Route::source) number, and a
//! send along that route names the address again.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use barewire_net::datagram::Route;
use zerocopy::FromZeros;

/// How many IPv6 addresses have numbers. One more takes the number of the oldest.
const MAX_IPV6: usize = 1024;
/// The entries of the cache of recent callers.
const RECENT: usize = 4096;

/// An address of this host, and the interface on which it was called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Source {
    pub ip: IpAddr,
    pub interface: u32,
}

/// An IPv4 address is its own number, and an IPv6 address has its index plus one.
#[derive(Default)]
pub(super) struct Sources {
    /// Never longer than its capacity.
    ipv6: Vec<Source>,
    oldest: usize,
    /// The last arrival from each caller, by hash. It serves routes that were made from an address.
    recent: Vec<Route>,
}

impl Sources {
    /// For a port whose sockets are bound to `bound`.
    pub fn new(bound: IpAddr) -> Self {
        if !bound.is_unspecified() {
            return Self::default();
        }
        let ipv6 = Vec::with_capacity(if bound.is_ipv6() { MAX_IPV6 } else { 0 });
        Self { ipv6, oldest: 0, recent: vec![Route::new_zeroed(); RECENT] }
    }

    /// Records in `from` the address that it came to, which a packet-info control message gives.
    pub fn note(&mut self, from: &mut Route, level: i32, info: &[u8]) -> Option<()> {
        let number = if level == libc::SOL_IP {
            // The local address, which for a broadcast is not the packet's destination.
            u32::from_be_bytes(*info.get(4..)?.first_chunk()?)
        } else {
            let (ip, interface) = info.split_first_chunk()?;
            let ip = Some(Ipv6Addr::from(*ip)).filter(|ip| !ip.is_multicast())?.into();
            self.number(Source { ip, interface: u32::from_ne_bytes(*interface.first_chunk()?) })
        };
        from.set_source(number);
        *self.recent.get_mut(from.hash(0) as usize % RECENT)? = *from;
        Some(())
    }

    fn number(&mut self, source: Source) -> u32 {
        let index = self.ipv6.iter().position(|it| *it == source).unwrap_or_else(|| {
            if self.ipv6.len() < MAX_IPV6 {
                self.ipv6.push(source);
                return self.ipv6.len() - 1;
            }
            let index = self.oldest;
            (self.ipv6[index], self.oldest) = (source, (index + 1) % MAX_IPV6);
            index
        });
        index as u32 + 1
    }

    /// `route`, or if it has no source and its far end has called lately, the way back from that call.
    #[inline]
    pub fn complete<'a>(&'a self, route: &'a Route) -> &'a Route {
        if self.recent.is_empty() || route.source() != 0 {
            return route;
        }
        Some(&self.recent[route.hash(0) as usize % RECENT])
            .filter(|it| *it == route)
            .unwrap_or(route)
    }

    /// Where a datagram along `route` is to leave from, unless the kernel may pick.
    #[inline]
    pub fn of(&self, route: &Route) -> Option<Source> {
        match route.source() {
            0 => None,
            number if route.address().is_ipv4() => {
                Some(Source { ip: Ipv4Addr::from(number).into(), interface: 0 })
            }
            number => self.ipv6.get(number as usize - 1).copied(),
        }
    }
}
