//! Opening the NIC's own address filter, through a packet socket that receives nothing.
//!
//! The kernel counts memberships, so they disturb no other user of the interface, and it drops them
//! with the socket, so they do not outlive the process.

use std::os::fd::{AsRawFd, OwnedFd};

use barewire_port::Filter;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::{Error, checked};

pub(super) struct Memberships {
    socket: OwnedFd,
    interface: u32,
    always_promiscuous: bool,
    held: Vec<libc::packet_mreq>,
}

impl Memberships {
    pub fn new(interface: u32, always_promiscuous: bool) -> Result<Self, Error> {
        let socket =
            socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)
                .map_err(Error::at("packet sockets"))?;
        let mut this = Self { socket, interface, always_promiscuous, held: Vec::new() };
        this.replace(&Filter::default(), || Ok(())).map_err(Error::at("promiscuous mode"))?;
        Ok(this)
    }

    /// Joins what `filter` asks for, runs `apply`, and then leaves what was joined before. If
    /// anything fails, the earlier memberships stay.
    pub fn replace(
        &mut self,
        filter: &Filter,
        apply: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let modes = [
            (filter.promiscuous || self.always_promiscuous, libc::PACKET_MR_PROMISC),
            (filter.all_multicast, libc::PACKET_MR_ALLMULTI),
        ];
        let modes = modes.iter().filter(|mode| mode.0).map(|mode| self.request(mode.1, &[]));
        let groups =
            filter.groups.iter().map(|it| self.request(libc::PACKET_MR_MULTICAST, &it.octets()));
        let mut joined = Vec::new();
        let outcome = modes
            .chain(groups)
            .try_for_each(|it| self.set(libc::PACKET_ADD_MEMBERSHIP, &it).map(|()| joined.push(it)))
            .and_then(|()| apply());
        let unwanted =
            if outcome.is_ok() { std::mem::replace(&mut self.held, joined) } else { joined };
        for request in &unwanted {
            // This fails only if the interface has gone, and its memberships with it.
            let _ = self.set(libc::PACKET_DROP_MEMBERSHIP, request);
        }
        outcome
    }

    fn request(&self, kind: i32, address: &[u8]) -> libc::packet_mreq {
        libc::packet_mreq {
            mr_ifindex: self.interface as _,
            mr_type: kind as _,
            mr_alen: address.len() as _,
            mr_address: std::array::from_fn(|at| address.get(at).copied().unwrap_or(0)),
        }
    }

    fn set(&self, option: i32, request: &libc::packet_mreq) -> Result<(), Errno> {
        let (socket, len) = (self.socket.as_raw_fd(), size_of_val(request) as _);
        let request = std::ptr::from_ref(request).cast();
        // SAFETY: the kernel reads the `len` bytes of the request.
        checked(unsafe { libc::setsockopt(socket, libc::SOL_PACKET, option, request, len) })?;
        Ok(())
    }
}
