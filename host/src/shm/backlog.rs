//! Calls that come in, until it is known who they are from.

use barewire_net::datagram::{Route, Socket};
use barewire_transport::link::Failure;
use barewire_transport::shm::{Event, VERSION};
use rustix::io::Errno;

use super::line::{Heard, Line, Notice};
use super::{Listener, Memory, Source, UnixConnector};

/// How many callers may have yet to say hello. One that is pushed out calls again.
pub(super) const BACKLOG_LEN: usize = 64;

/// A line, and the socket of ours that it belongs to.
pub(super) struct Caller {
    pub line: Line,
    pub socket: Socket,
}

impl UnixConnector {
    /// Accepts a call on `socket`, and gives its slot. Says none if there is no call.
    pub(super) fn accept(&mut self, socket: Socket) -> Option<usize> {
        let listener = &self.listeners.get(usize::from(socket.0))?.as_ref()?.socket;
        let line = match Line::accept(listener) {
            Err(Errno::MFILE | Errno::NFILE) => {
                // The caller would wait, and the listener be readable, for as long as none is free.
                self.spare = None;
                let refusal = Notice::refusal(Failure::NoSharedMemory);
                let _ = Line::accept(listener).and_then(|line| line.send(&refusal, None));
                self.spare = self.epoll.try_clone().ok();
                return None;
            }
            line => line.ok()?,
        };
        if !line.is_our_users() {
            let _ = line.send(&Notice::refusal(Failure::OtherUser), None);
            return None;
        }
        self.accepted += 1;
        let slot =
            self.backlog.iter().position(Option::is_none).unwrap_or(self.accepted % BACKLOG_LEN);
        self.take_pending(slot).into_iter().for_each(|old| old.line.hang_up());
        self.watch(&line, Source::Pending(slot)).ok()?;
        self.backlog[slot] = Some(Caller { line, socket });
        Some(slot)
    }

    pub(super) fn take_pending(&mut self, slot: usize) -> Option<Caller> {
        self.backlog[slot].take().inspect(|caller| self.unwatch(&caller.line))
    }

    /// The call of the one in `slot`, if it has said hello and may attach.
    pub(super) fn hear_caller(&mut self, slot: usize) -> Option<Event<Memory>> {
        let hello = match self.backlog[slot].as_ref()?.line.hear() {
            Heard::Nothing => return None,
            Heard::Notice(notice, _) => Some(notice),
            Heard::HungUp => None,
        };
        let Caller { line, socket } = self.take_pending(slot)?;
        let (hello, &Listener { address, credentials, .. }) = hello.zip(self.listener(socket))?;
        let life = if hello.version != VERSION {
            Err(Failure::Version(VERSION))
        } else if hello.kind != Notice::HELLO || hello.address() == address {
            Err(Failure::NotAdmitted)
        } else {
            hello.vet(&credentials)
        };
        let life = life.inspect_err(|&why| _ = line.send(&Notice::refusal(why), None)).ok()?;
        // One that has gone must not displace its successor.
        self.caller = line.is_up().then_some(Caller { line, socket });
        let route = Route::new(socket, address.port(), hello.address());
        self.caller.as_ref().map(|_| Event::Call(route, life))
    }
}
