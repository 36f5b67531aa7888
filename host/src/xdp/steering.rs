//! Keeping the program on the interface. It hangs from a BPF link, which dies with the process.

use std::os::fd::{AsFd, OwnedFd};

use barewire_drivers::Filter;
use rustix::io::Errno;

use super::bpf::{self, Mode};
use super::interface::Interface;
use super::program::{self, Claim};
use super::socket::Socket;
use super::{Error, once_released};

/// What the kernel answers if the interface has a program in the same mode, or in the other.
const OCCUPIED: &[Errno] = &[Errno::BUSY, Errno::EXIST];

pub(super) struct Steering {
    link: OwnedFd,
    sockets: OwnedFd,
    claim: Claim,
    mode: Mode,
}

impl Steering {
    /// Attaches the program, in the driver if that will have it. It takes no frame yet.
    pub fn attach(interface: &Interface, claim: Claim, queues: u16) -> Result<Self, Error> {
        let failed = |step| {
            move |errno| match errno {
                Errno::INVAL => Error::old_kernel(step),
                Errno::BUSY | Errno::EXIST => {
                    Error::ProgramAttached { name: interface.name().into() }
                }
                _ => Error::at(step)(errno),
            }
        };
        let sockets = bpf::create_socket_map(queues).map_err(failed("BPF maps of sockets"))?;
        let program = bpf::load(&program::assemble(claim, &Filter::default(), sockets.as_fd()))
            .map_err(failed("XDP programs"))?;
        let link = |mode| bpf::link(program.as_fd(), interface.index(), mode).map(|it| (it, mode));
        let (link, mode) = once_released(OCCUPIED, || match link(Mode::Native) {
            Err(errno) if !OCCUPIED.contains(&errno) => link(Mode::Generic),
            outcome => outcome,
        })
        .map_err(failed("XDP links"))?;
        Ok(Self { link, sockets, claim, mode })
    }

    pub fn is_native(&self) -> bool {
        self.mode == Mode::Native
    }

    /// Sends the port's frames on `queue` to `socket`, until that closes.
    pub fn steer(&self, queue: u32, socket: &Socket) -> Result<(), Error> {
        bpf::insert_socket(self.sockets.as_fd(), queue, socket.as_fd())
            .map_err(Error::at("steering frames to a socket"))
    }

    pub fn set_filter(&self, filter: &Filter) -> Result<(), Errno> {
        let program = bpf::load(&program::assemble(self.claim, filter, self.sockets.as_fd()))?;
        bpf::relink(self.link.as_fd(), program.as_fd())
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        // If this is refused, closing the link still detaches it, once no forked child has it.
        let _ = bpf::unlink(self.link.as_fd());
    }
}
