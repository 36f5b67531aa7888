//! Calls that come in, until it is known who they are from.

use barewire_transport::datagram::{Route, Socket};
use barewire_transport::link::Failure;
use barewire_transport::shared::{Event, VERSION};

use rustix::io::Errno;

use super::line::{Heard, Line, Notice};
use super::{Exchange, Listener, Memory, Source};

/// How many callers may have yet to say hello. One that is pushed out calls again.
pub(super) const SEATS: usize = 64;

/// A line, and the socket of ours that it belongs to.
pub(super) struct Caller {
    pub line: Line,
    pub socket: Socket,
}

impl Exchange {
    /// Accepts a call on `socket`, and gives its seat. Says none if there is no call.
    pub(super) fn seat(&mut self, socket: Socket) -> Option<usize> {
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
        self.seated += 1;
        let seat = self.lobby.iter().position(Option::is_none).unwrap_or(self.seated % SEATS);
        self.unseat(seat).into_iter().for_each(|old| old.line.hang_up());
        self.watch(&line, Source::Seat(seat)).ok()?;
        self.lobby[seat] = Some(Caller { line, socket });
        Some(seat)
    }

    pub(super) fn unseat(&mut self, seat: usize) -> Option<Caller> {
        self.lobby[seat].take().inspect(|caller| self.unwatch(&caller.line))
    }

    /// The call of the one in `seat`, if it has said hello and may attach.
    pub(super) fn hear_caller(&mut self, seat: usize) -> Option<Event<Memory>> {
        let hello = match self.lobby[seat].as_ref()?.line.hear() {
            Heard::Nothing => return None,
            Heard::Notice(notice, _) => Some(notice),
            Heard::HungUp => None,
        };
        let Caller { line, socket } = self.unseat(seat)?;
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
