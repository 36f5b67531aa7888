//! The `udp` port: datagrams through the kernel's own sockets, with no privileges.
//!
//! A system call is shared as widely as it can be. Datagrams to one address leave as one buffer that
//! the kernel cuts up (GSO), arrive glued together again (GRO), and many such buffers go in a call.

mod address;
mod bounce;
mod error;
mod inbox;
mod interface;
mod outbox;
mod socket;
#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use barewire_drivers::{Counters, DropReason, Fault};
use barewire_hal_core::Instant;
use barewire_transport::datagram::{
    Network, OpenError, Receiver, Route, SendError, Socket, Traffic, Unroutable,
};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::io::Errno;

pub use self::error::Error;
use self::inbox::Inbox;
use self::interface::Home;
use self::outbox::Outbox;
use self::socket::Open;

/// The MTU on an interface that allows more, such as the loopback.
const LARGEST_MTU: u16 = 9216;
const UDP_HEADER: usize = 8;
/// With more sockets than this, asking which are ready costs less than trying each.
const FEW_SOCKETS: usize = 2;
/// The most sockets that one poll reads.
const SOCKETS_A_POLL: usize = 8;
/// The longest sleep while the kernel will not take what is queued.
const NAP: Duration = Duration::from_micros(200);

/// Which address of this host to use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Config<'a> {
    /// An address, or a subnet to pick one from: the default route's interface first, and the
    /// loopback last. The unspecified address, with its full prefix, listens on all of them.
    pub ip: Option<(IpAddr, u8)>,
    /// The interface to pick it from. With neither, the address is 127.0.0.1.
    pub iface: Option<&'a str>,
    /// An MTU below the interface's.
    pub mtu: Option<u16>,
    /// How many sockets may be open.
    pub sockets: usize,
}

/// Kernel UDP sockets on one address.
pub struct Sockets {
    home: Home,
    max_payload: usize,
    backlog: usize,
    /// Never longer than its capacity, and its last entry is open.
    sockets: Vec<Option<Open>>,
    limit: usize,
    epoll: OwnedFd,
    /// The process that made the port. A forked child shares `epoll`, and must leave it alone.
    creator: u32,
    inbox: Inbox,
    outbox: Outbox,
    counters: Counters,
}

fn fault(errno: Errno) -> Fault {
    Fault::Os(errno.raw_os_error())
}

impl Sockets {
    /// Finds the address. It opens no service yet, so any number of processes can share it.
    pub fn new(config: &Config<'_>) -> Result<Self, Error> {
        let home = Home::find(config.ip, config.iface)?;
        let mtu = config.mtu.unwrap_or(home.mtu.min(LARGEST_MTU));
        if mtu > home.mtu {
            return Err(Error::Mtu { asked: mtu, most: home.mtu, name: home.name });
        }
        let ip_header = if home.ip.is_ipv4() { 20 } else { 40 };
        let max_payload = usize::from(mtu).saturating_sub(ip_header + UDP_HEADER);
        let trial = Open::new(&home, 0, Traffic::Reliable)
            .map_err(|errno| Error::Bind { ip: home.bound, source: errno.into() })?;
        Ok(Self {
            max_payload,
            backlog: trial.backlog(max_payload),
            sockets: Vec::with_capacity(config.sockets),
            limit: config.sockets.min(u16::MAX.into()),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)
                .map_err(|errno| Error::Os(errno.into()))?,
            creator: std::process::id(),
            inbox: Inbox::new(max_payload),
            outbox: Outbox::new(trial.can_segment(), home.scope),
            counters: Counters::default(),
            home,
        })
    }

    /// The address that others reach this port at.
    pub fn ip(&self) -> IpAddr {
        self.home.ip
    }

    /// The name of the interface that has the address.
    pub fn interface(&self) -> &str {
        &self.home.name
    }

    /// Readable when the kernel has something for any socket. Sleep on it only after a
    /// [`receive`](Network::receive) that found nothing.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// Flushes, and says how much of `timeout` a sleep on the descriptor may last.
    pub fn arm(&mut self, timeout: Duration) -> Result<Duration, Fault> {
        let timeout = if self.is_drained()? { timeout } else { timeout.min(NAP) };
        Ok(if !self.inbox.is_empty() || self.outbox.has_news() { Duration::ZERO } else { timeout })
    }

    fn get(&self, socket: Socket) -> Option<&Open> {
        self.sockets.get(usize::from(socket.0))?.as_ref()
    }

    /// Reads one socket, unless what was read before is not finished.
    fn read(&mut self, index: usize, receiver: &mut impl Receiver) -> Result<usize, Fault> {
        let Some(Some(open)) = self.sockets.get_mut(index).filter(|_| self.inbox.is_empty()) else {
            return Ok(0);
        };
        let socket = Socket(index as u16);
        self.inbox.fill(socket, open, &mut self.counters).map_err(fault)?;
        let mut count = self.inbox.deliver(receiver, &mut self.counters);
        // A peer's last words come before the news that it has gone.
        if open.may_have_errors && self.inbox.is_exhausted() {
            count += bounce::drain(socket, open, receiver);
        }
        Ok(count)
    }
}

impl Network for Sockets {
    fn open(&mut self, service: u16, traffic: Traffic) -> Result<Socket, OpenError> {
        let index = self.sockets.iter().position(Option::is_none).unwrap_or(self.sockets.len());
        if index >= self.limit {
            return Err(OpenError::Limit(self.limit));
        }
        let refusal = |errno| match errno {
            Errno::ADDRINUSE => OpenError::InUse(service),
            Errno::ACCESS if service != 0 => OpenError::Privileged(service),
            _ => OpenError::Os(errno.raw_os_error()),
        };
        let open = Open::new(&self.home, service, traffic).map_err(refusal)?;
        let data = epoll::EventData::new_u64(index as u64);
        epoll::add(&self.epoll, &open.fd, data, epoll::EventFlags::IN).map_err(refusal)?;
        match self.sockets.get_mut(index) {
            Some(vacancy) => *vacancy = Some(open),
            None => self.sockets.push(Some(open)),
        }
        Ok(Socket(index as u16))
    }

    fn close(&mut self, socket: Socket) {
        if self.creator == std::process::id() {
            self.outbox.flush(&mut self.sockets, &mut self.counters);
            // Closing would do this, but not while a forked child has the socket too.
            self.get(socket).map(|open| epoll::delete(&self.epoll, &open.fd));
        }
        self.outbox.forget(socket, &mut self.counters);
        self.inbox.forget(socket);
        self.sockets.get_mut(usize::from(socket.0)).map(Option::take);
        while self.sockets.pop_if(|last| last.is_none()).is_some() {}
    }

    fn address(&self, socket: Socket) -> SocketAddr {
        SocketAddr::new(self.home.ip, self.get(socket).map_or(0, |open| open.service))
    }

    #[inline]
    fn max_payload(&self) -> usize {
        self.max_payload
    }

    #[inline]
    fn backlog(&self) -> usize {
        self.backlog
    }

    fn route(&self, socket: Socket, to: SocketAddr) -> Result<Route, Unroutable> {
        let ip = to.ip().to_canonical();
        if ip.is_ipv4() != self.home.ip.is_ipv4() {
            Err(Unroutable::Family)
        } else if ip.is_unspecified() || to.port() == 0 {
            Err(Unroutable::Unspecified)
        } else if self.home.bound.is_loopback()
            && !ip.is_loopback()
            && !self.home.host.contains(&ip)
        {
            Err(Unroutable::Loopback)
        } else {
            Ok(Route::new(socket, self.address(socket).port(), to))
        }
    }

    #[inline]
    fn send(
        &mut self,
        route: &mut Route,
        room: usize,
        write: impl FnOnce(&mut [u8]) -> Option<usize>,
    ) -> Result<(), SendError> {
        if room > self.max_payload {
            return Err(SendError::TooLong);
        }
        if self.outbox.is_ripe(room) {
            self.outbox.flush(&mut self.sockets, &mut self.counters);
        }
        self.outbox.push(route, room, write)
    }

    #[inline]
    fn flush(&mut self) -> Result<(), Fault> {
        if !self.outbox.is_empty() {
            self.outbox.flush(&mut self.sockets, &mut self.counters);
        }
        Ok(())
    }

    fn receive(&mut self, _: Instant, receiver: &mut impl Receiver) -> Result<usize, Fault> {
        let mut count = self.outbox.report(receiver);
        if !self.inbox.is_empty() {
            return Ok(count + self.inbox.deliver(receiver, &mut self.counters));
        }
        if self.sockets.len() <= FEW_SOCKETS {
            // The socket that was read last goes last, so that a busy one starves no other.
            let len = self.sockets.len();
            let last = usize::from(self.inbox.socket().0);
            for turn in 1..=len {
                count += self.read((last + turn) % len, receiver)?;
            }
            return Ok(count);
        }
        let mut events = [MaybeUninit::uninit(); SOCKETS_A_POLL];
        let events = match epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) {
            Err(Errno::INTR) => &mut [],
            events => events.map_err(fault)?.0,
        };
        for &mut epoll::Event { flags, data, .. } in events {
            let index = data.u64() as usize;
            if let Some(Some(open)) = self.sockets.get_mut(index) {
                open.may_have_errors |= flags.contains(epoll::EventFlags::ERR);
            }
            count += self.read(index, receiver)?;
        }
        Ok(count)
    }

    fn is_drained(&mut self) -> Result<bool, Fault> {
        self.flush().map(|()| self.outbox.is_empty())
    }

    fn wait(&mut self, timeout: Duration) -> Result<(), Fault> {
        let timeout = self.arm(timeout)?;
        if timeout.is_zero() {
            return Ok(());
        }
        let timeout = Timespec::try_from(timeout).ok();
        match poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(fault(errno)),
        }
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn count_drop(&mut self, reason: DropReason) {
        self.counters.drops.add(reason, 1);
    }
}
