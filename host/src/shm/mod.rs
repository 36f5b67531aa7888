//! Setting up shared memory: who is on this host, and may they attach?
//!
//! Peers meet on a Unix socket that is named after an endpoint's address. It carries the pair's sealed
//! memfd, then wake-ups, and at last the news that the peer has gone. Nothing has a file, so nothing
//! outlives the processes.

mod backlog;
mod line;
mod memory;
mod null_network;
mod windows;

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use barewire_buffers::UserBuffer;
use barewire_net::datagram::{OpenError, Route, Socket};
use barewire_port::Fault;
use barewire_transport::admission::{Credentials, Life, Secret};
use barewire_transport::link::{Failure, PeerId};
use barewire_transport::shm::{Connector, Event, Rights, VERSION};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::io::Errno;

use self::backlog::{BACKLOG_LEN, Caller};
use self::line::{Heard, Line, Notice};
pub use self::memory::Memory;
pub use self::null_network::NullNetwork;
pub use self::windows::{Import, Window};

/// The most descriptors that one look attends to.
const SOURCES_A_LOOK: usize = 64;

/// What a descriptor is.
#[derive(Clone, Copy)]
enum Source {
    Network,
    Listener(Socket),
    Pending(usize),
    Line(PeerId),
}

impl Source {
    fn to_bits(self) -> u64 {
        match self {
            Self::Network => 0,
            Self::Listener(socket) => 1 << 32 | u64::from(socket.0),
            Self::Pending(slot) => 2 << 32 | slot as u64,
            Self::Line(peer) => 3 << 32 | u64::from(peer.0),
        }
    }

    fn from_bits(bits: u64) -> Self {
        match (bits >> 32, bits as u32) {
            (1, socket) => Self::Listener(Socket(socket as u16)),
            (2, slot) => Self::Pending(slot as usize),
            (3, peer) => Self::Line(PeerId(peer)),
            _ => Self::Network,
        }
    }
}

/// Where one of our endpoints takes calls, and from whom.
struct Listener {
    socket: OwnedFd,
    address: SocketAddr,
    credentials: Credentials,
}

/// Linux's [`Connector`].
pub struct UnixConnector {
    epoll: OwnedFd,
    /// A descriptor to give up when there is no other with which to turn a caller down.
    spare: Option<OwnedFd>,
    // These two never outgrow their capacities.
    listeners: Vec<Option<Listener>>,
    lines: Vec<Option<Caller>>,
    backlog: Box<[Option<Caller>; BACKLOG_LEN]>,
    accepted: usize,
    /// The last call.
    caller: Option<Caller>,
    ready: Vec<Source>,
    exports: BTreeMap<u64, (Window, OwnedFd)>,
    imports: BTreeMap<(PeerId, u64), Import>,
}

fn place<T>(table: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    table.resize_with(table.len().max(index + 1), || None);
    &mut table[index]
}

impl UnixConnector {
    /// For a worker with these limits, whose `network` may have a descriptor to sleep on too.
    pub fn new(
        (sockets, peers): (usize, usize),
        network: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let exchange = Self {
            spare: Some(epoll.try_clone()?),
            epoll,
            listeners: Vec::with_capacity(sockets),
            lines: Vec::with_capacity(peers),
            backlog: Box::new([const { None }; _]),
            accepted: 0,
            caller: None,
            ready: Vec::with_capacity(SOURCES_A_LOOK),
            exports: BTreeMap::new(),
            imports: BTreeMap::new(),
        };
        network.map(|it| exchange.watch(it, Source::Network)).transpose()?;
        Ok(exchange)
    }

    /// Readable when a peer has called, rung or gone, or the network's descriptor is readable.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// Sleeps until the descriptor is readable, or `timeout` passes. It may return early.
    pub fn wait(&self, timeout: Duration) -> Result<(), Fault> {
        let timeout = Timespec::try_from(timeout).ok();
        match poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(Fault::Os(errno.raw_os_error())),
        }
    }

    fn watch(&self, fd: impl AsFd, source: Source) -> Result<(), Errno> {
        epoll::add(
            &self.epoll,
            fd,
            epoll::EventData::new_u64(source.to_bits()),
            epoll::EventFlags::IN,
        )
    }

    /// Closing a descriptor would do this, but not while a forked child has it too.
    fn unwatch(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.epoll, fd);
    }

    fn line(&self, peer: PeerId) -> Option<&Line> {
        Some(&self.lines.get(peer.0 as usize)?.as_ref()?.line)
    }

    fn listener(&self, socket: Socket) -> Option<&Listener> {
        self.listeners.get(usize::from(socket.0))?.as_ref()
    }

    /// The `HELLO` or `WELCOME` of the endpoint on `socket`.
    fn handshake(&self, kind: u8, socket: Socket, secret: Secret) -> Option<Notice> {
        self.listener(socket).map(|it| Notice::handshake(kind, it.address, &it.credentials, secret))
    }

    fn take_welcome(
        &self,
        peer: PeerId,
        welcome: &Notice,
        file: Option<OwnedFd>,
    ) -> Result<Event<Memory>, Failure> {
        let line = self.lines.get(peer.0 as usize).and_then(Option::as_ref);
        let listener = line.and_then(|it| self.listener(it.socket)).ok_or(Failure::Violation)?;
        let life = welcome.vet(&listener.credentials)?;
        let memory = file.and_then(|file| Memory::map(&file)).ok_or(Failure::NoSharedMemory)?;
        Ok(Event::Welcome(peer, life, memory))
    }

    fn hear_peer(&mut self, peer: PeerId) -> Option<Event<Memory>> {
        let (notice, file) = match self.line(peer)?.hear() {
            Heard::Nothing => return None,
            Heard::HungUp => return Some(Event::HungUp(peer)),
            Heard::Notice(notice, file) => (notice, file),
        };
        let why = match notice.kind {
            _ if notice.version != VERSION => Failure::Version(notice.version),
            Notice::RING => return None,
            Notice::ASK => {
                self.answer(peer, &notice);
                return None;
            }
            Notice::WINDOW => {
                self.take_answer(peer, &notice, file);
                return None;
            }
            Notice::REFUSAL => notice.reason(),
            Notice::WELCOME => match self.take_welcome(peer, &notice, file) {
                Ok(event) => return Some(event),
                Err(why) => why,
            },
            _ => Failure::Violation,
        };
        Some(Event::TurnedDown(peer, why))
    }
}

impl Connector for UnixConnector {
    type Memory = Memory;

    fn listen(
        &mut self,
        socket: Socket,
        address: SocketAddr,
        credentials: Credentials,
    ) -> Result<(), OpenError> {
        let listener = line::listen(address)
            .and_then(|it| self.watch(&it, Source::Listener(socket)).map(|()| it))
            .map_err(|errno| match errno {
                Errno::ADDRINUSE => OpenError::InUse(address.port()),
                _ => OpenError::Os(errno.raw_os_error()),
            })?;
        *place(&mut self.listeners, socket.0.into()) =
            Some(Listener { socket: listener, address, credentials });
        Ok(())
    }

    fn stop_listening(&mut self, socket: Socket) {
        if let Some(Listener { socket: listener, .. }) =
            place(&mut self.listeners, socket.0.into()).take()
        {
            self.unwatch(&listener);
            // Or while a forked child has it too, callers would wait for an answer.
            let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
        }
        for slot in 0..BACKLOG_LEN {
            if self.backlog[slot].as_ref().is_some_and(|it| it.socket == socket) {
                self.take_pending(slot).into_iter().for_each(|it| it.line.hang_up());
            }
        }
    }

    fn address(&self, socket: Socket) -> Option<(SocketAddr, Life)> {
        self.listener(socket).map(|it| (it.address, it.credentials.secret.life()))
    }

    fn call(&mut self, peer: PeerId, route: &Route, secret: Secret) -> Result<bool, Failure> {
        let socket = route.socket();
        let hello = self.handshake(Notice::HELLO, socket, secret).ok_or(Failure::Refused)?;
        let line = match Line::connect(route.address()) {
            Ok(line) if line.is_our_users() => line,
            Ok(_) => return Err(Failure::OtherUser),
            Err(Errno::AGAIN) => return Ok(false),
            Err(Errno::CONNREFUSED) => return Err(Failure::Refused),
            Err(_) => return Err(Failure::NoSharedMemory),
        };
        // If it has been hung up on already, the line will say so.
        let _ = line.send(&hello, None);
        self.watch(&line, Source::Line(peer)).map_err(|_| Failure::NoSharedMemory)?;
        *place(&mut self.lines, peer.0 as usize) = Some(Caller { line, socket });
        Ok(true)
    }

    fn memory(&mut self) -> Result<Memory, Failure> {
        Ok(Memory::create().ok_or(Failure::NoSharedMemory)?.0)
    }

    fn gather(&mut self) {
        let mut events = [MaybeUninit::uninit(); SOURCES_A_LOOK];
        self.ready.clear();
        if let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) {
            self.ready.extend(
                events.iter().map(|&epoll::Event { data, .. }| Source::from_bits(data.u64())),
            );
        }
    }

    fn next_event(&mut self) -> Option<Event<Memory>> {
        self.caller.take().into_iter().for_each(|it| it.line.hang_up());
        loop {
            let event = match self.ready.pop()? {
                Source::Network => None,
                Source::Listener(socket) => {
                    self.accept(socket).and_then(|slot| self.hear_caller(slot))
                }
                Source::Pending(slot) => self.hear_caller(slot),
                Source::Line(peer) => self.hear_peer(peer),
            };
            if event.is_some() {
                return event;
            }
        }
    }

    fn welcome(&mut self, peer: PeerId) -> Option<Memory> {
        let Caller { line, socket } = self.caller.as_ref()?;
        let welcome = self.handshake(Notice::WELCOME, *socket, Secret::NONE)?;
        let made = Memory::create().filter(|(_, file)| {
            self.watch(line, Source::Line(peer)).is_ok()
                && line.send(&welcome, Some(file.as_fd())).is_ok()
        });
        let Some((memory, _)) = made else {
            self.unwatch(line);
            self.turn_down(Failure::NoSharedMemory);
            return None;
        };
        self.hang_up(peer);
        *place(&mut self.lines, peer.0 as usize) = self.caller.take();
        Some(memory)
    }

    fn turn_down(&mut self, why: Failure) {
        if let Some(Caller { line, .. }) = self.caller.take() {
            let _ = line.send(&Notice::refusal(why), None);
        }
    }

    fn is_up(&self, peer: PeerId) -> bool {
        self.line(peer).is_some_and(Line::is_up)
    }

    fn ring(&mut self, peer: PeerId) {
        // A socket that is full will wake it just as well.
        let _ = self.line(peer).map(|line| line.send(&Notice::new(Notice::RING), None));
    }

    #[inline]
    fn window(&mut self, peer: PeerId, key: u64) -> Option<(UserBuffer<'_>, Rights)> {
        let Import::Mapped(window) = self.imports.get_mut(&(peer, key))? else { return None };
        window.lend()
    }

    fn hang_up(&mut self, peer: PeerId) {
        self.imports.extract_if((peer, 0)..=(peer, u64::MAX), |_, _| true).for_each(drop);
        if let Some(Caller { line, .. }) =
            self.lines.get_mut(peer.0 as usize).and_then(Option::take)
        {
            self.unwatch(&line);
            line.hang_up();
        }
    }
}
