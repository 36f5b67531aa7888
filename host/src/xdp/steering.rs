//! Keeping the program on the interface. It hangs from a BPF link, which dies with the process.

use std::os::fd::{AsFd, OwnedFd};

use barewire_port::Filter;
use rustix::io::Errno;

use super::bpf::{self, Counter, Mode};
use super::fallback::Fallback;
use super::interface::Interface;
use super::program::{self, Claim};
use super::socket::Socket;
use super::{Error, netlink, once_released};

/// What the kernel answers if the interface has a program in the same mode, or in the other.
const OCCUPIED: &[Errno] = &[Errno::BUSY, Errno::EXIST];

pub(super) struct Steering {
    link: OwnedFd,
    sockets: OwnedFd,
    missed: Counter,
    claim: Claim,
}

impl Steering {
    /// Attaches the program, in the driver if that will have it, or else with the reason why not.
    /// It takes no frame yet.
    pub fn attach(interface: &Interface, claim: Claim) -> Result<(Self, Option<Fallback>), Error> {
        let failed = |step| {
            move |errno| match errno {
                Errno::INVAL => Error::old_kernel(step),
                Errno::BUSY | Errno::EXIST => {
                    Error::ProgramAttached { name: interface.name().into() }
                }
                _ => Error::at(step)(errno),
            }
        };
        let sockets =
            bpf::create_socket_map(claim.queues).map_err(failed("BPF maps of sockets"))?;
        let missed = Counter::new().map_err(failed("mapped BPF arrays"))?;
        let code = program::assemble(claim, &Filter::default(), sockets.as_fd(), missed.as_fd());
        let program = bpf::load(&code).map_err(failed("XDP programs"))?;
        let link = |mode| bpf::link(program.as_fd(), interface.index(), mode);
        let (link, fallback) = once_released(OCCUPIED, || match link(Mode::Native) {
            Err(errno) if !OCCUPIED.contains(&errno) => {
                let words = netlink::native_refusal(interface.index(), program.as_fd());
                let fallback = Fallback::new(interface, claim.queues, errno, words);
                Ok((link(Mode::Generic)?, Some(fallback)))
            }
            outcome => Ok((outcome?, None)),
        })
        .map_err(failed("XDP links"))?;
        Ok((Self { link, sockets, missed, claim }, fallback))
    }

    /// How many of the port's frames went to the kernel because their queue has no socket.
    pub fn missed(&self) -> u64 {
        self.missed.get()
    }

    /// Sends the port's frames on `queue` to `socket`, until that closes.
    pub fn steer(&self, queue: u32, socket: &Socket) -> Result<(), Error> {
        bpf::insert_socket(self.sockets.as_fd(), queue, socket.as_fd())
            .map_err(Error::at("steering frames to a socket"))
    }

    pub fn set_filter(&self, filter: &Filter) -> Result<(), Errno> {
        let code = program::assemble(self.claim, filter, self.sockets.as_fd(), self.missed.as_fd());
        let program = bpf::load(&code)?;
        bpf::relink(self.link.as_fd(), program.as_fd())
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        // If this is refused, closing the link still detaches it, once no forked child has it.
        let _ = bpf::unlink(self.link.as_fd());
    }
}
