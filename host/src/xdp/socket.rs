//! One queue's AF_XDP socket: making it, and being sure that it has stopped.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use barewire_dma::Pool;
use barewire_hal_core::Region;
use barewire_wire::ethernet::longest_frame;
use memmap2::{MmapOptions, MmapRaw};
use rustix::io::Errno;
use rustix::net::xdp::{
    self, SocketAddrXdp, SocketAddrXdpFlags as Bind, SocketAddrXdpWithSharedUmem, XdpOptionsFlags,
    XdpRingOffset, XdpUmemReg, XdpUmemRegFlags,
};
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};
use rustix::process::{Resource, getrlimit};

use super::interface::Interface;
use super::plan::Plan;
use super::ring::{Descriptor, End, Ring};
use super::{Error, once_released};

/// The kernel's unit of the UMEM. No descriptor may cross from one into the next, so of a longer
/// buffer it receives into the first alone.
pub(super) const CHUNK: usize = 4096;
/// What the kernel leaves before a received frame.
pub(super) const KERNEL_HEADROOM: usize = 256;
const _: () = assert!(KERNEL_HEADROOM + longest_frame(3822) == CHUNK, "a message has this MTU");

/// The memory that a port's sockets share.
pub(super) struct Umem<'m> {
    pub pool: &'m Pool,
    pub region: &'m Region,
    /// The driver must not be offered it.
    pub copy: bool,
}

/// A socket's rings. They, and its [`Bell`], must not be used once it is closed.
pub(super) struct Rings {
    pub fill: Ring<u64>,
    pub rx: Ring<Descriptor>,
    pub tx: Ring<Descriptor>,
    pub completion: Ring<u64>,
}

pub(super) struct Socket {
    descriptor: OwnedFd,
    maps: Vec<MmapRaw>,
    /// For [`close`](Self::close). By then the thread may have another namespace, or no privilege.
    successor: OwnedFd,
}

impl Socket {
    pub fn new() -> Result<Self, Error> {
        let make = || {
            socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)
                .map_err(Error::at("AF_XDP sockets"))
        };
        Ok(Self { descriptor: make()?, maps: Vec::new(), successor: make()? })
    }

    /// Registers the memory, and binds to the first queue: with no copy, if the driver can.
    pub fn bind(
        &mut self,
        interface: &Interface,
        plan: &Plan,
        umem: &Umem<'_>,
    ) -> Result<Rings, Error> {
        let page = rustix::param::page_size();
        let needed = (umem.pool.capacity() * umem.pool.stride()).next_multiple_of(page);
        let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        // Memory that would fit may still be charged to a socket that has just closed.
        let held: &[Errno] = if needed as u64 <= limit { &[Errno::NOBUFS] } else { &[] };
        let start = umem.region.start.as_ptr();
        once_released(held, || register(self.as_fd(), start, needed.min(umem.region.len)))
            .map_err(|errno| match errno {
                Errno::NOBUFS => Error::LockedMemory { needed, limit },
                _ => Error::at("registering the arena")(errno),
            })?;

        let rings = self.map_rings(plan)?;
        let mut flags = Bind::XDP_USE_NEED_WAKEUP;
        flags.set(Bind::XDP_COPY, umem.copy);
        flags.set(Bind::XDP_USE_SG, plan.pieces);
        match self.take_queue(interface, 0, &SocketAddrXdp::new(flags, interface.index(), 0)) {
            Err(Error::Os { cause: Errno::INVAL, .. }) if plan.pieces => Err(Error::OldKernel {
                feature: "AF_XDP frames that span buffers",
                remedy: "Linux 6.6 or later, or an mtu of at most 3822",
            }),
            outcome => outcome.map(|()| rings),
        }
    }

    /// Binds to another queue, with the memory and the mode of `first`.
    pub fn bind_beside(
        &mut self,
        first: &Self,
        interface: &Interface,
        plan: &Plan,
        queue: u32,
    ) -> Result<Rings, Error> {
        let rings = self.map_rings(plan)?;
        let addr = SocketAddrXdp::new(Bind::XDP_SHARED_UMEM, interface.index(), queue);
        let shared = SocketAddrXdpWithSharedUmem { addr, shared_umem_fd: first.as_fd() };
        self.take_queue(interface, queue, &shared).map(|()| rings)
    }

    fn take_queue(
        &self,
        interface: &Interface,
        queue: u32,
        address: &impl rustix::net::addr::SocketAddrArg,
    ) -> Result<(), Error> {
        once_released(&[Errno::BUSY], || bind(self, address)).map_err(|errno| match errno {
            Errno::BUSY => Error::QueueTaken { name: interface.name().into(), queue },
            _ => Error::at("binding to a queue")(errno),
        })
    }

    fn map_rings(&mut self, plan: &Plan) -> Result<Rings, Error> {
        let (rx_size, size) = (plan.buffers.zero_copy.next_power_of_two(), plan.ring);
        let mut map = || {
            size_rings(self.as_fd(), rx_size.into(), size.into())?;
            let at = sockopt::xdp_mmap_offsets(&*self)?;
            Ok(Rings {
                fill: self.map(xdp::XDP_UMEM_PGOFF_FILL_RING, at.fr, rx_size, End::Producer)?,
                rx: self.map(xdp::XDP_PGOFF_RX_RING, at.rx, rx_size, End::Consumer)?,
                tx: self.map(xdp::XDP_PGOFF_TX_RING, at.tx, size, End::Producer)?,
                completion: self.map(
                    xdp::XDP_UMEM_PGOFF_COMPLETION_RING,
                    at.cr,
                    size,
                    End::Consumer,
                )?,
            })
        };
        map().map_err(Error::at("making the rings"))
    }

    fn map<T: Copy>(
        &mut self,
        which: u64,
        layout: XdpRingOffset,
        size: u16,
        end: End,
    ) -> Result<Ring<T>, Errno> {
        let len = layout.desc as usize + usize::from(size) * size_of::<T>();
        let map = MmapOptions::new().offset(which).len(len).populate().map_raw(&self.descriptor);
        let map = map.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOMEM))?;
        let start = NonNull::new(map.as_mut_ptr()).ok_or(Errno::NOMEM)?;
        self.maps.push(map);
        // SAFETY: this is the kernel's own layout, and the entries are integers. The mapping lasts
        // until the device stops, after which a port only resets its queues, which touches no ring.
        Ok(unsafe { Ring::new(start, layout, size, end) })
    }

    pub fn is_zero_copy(&self) -> bool {
        sockopt::xdp_options(self)
            .is_ok_and(|it| it.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    /// Closes the socket, and says whether the kernel has let go of its buffers.
    ///
    /// A driver stops its DMA some time after the close, and only then is the queue free. So the
    /// proof is that another socket can be bound to it.
    pub fn close(self, interface: u32, queue: u32) -> bool {
        let Self { descriptor, maps, successor } = self;
        drop((descriptor, maps));
        let Ok(page) = MmapOptions::new().len(rustix::param::page_size()).map_anon() else {
            return false;
        };
        let (page, successor) = (MmapRaw::from(page), successor.as_fd());
        let address = SocketAddrXdp::new(Bind::XDP_COPY, interface, queue);
        once_released(&[Errno::NOBUFS], || register(successor, page.as_mut_ptr(), page.len()))
            .and_then(|()| size_rings(successor, 1, 1))
            .is_ok_and(|()| {
                let bound = once_released(&[Errno::BUSY], || bind(successor, &address));
                matches!(bound, Ok(()) | Err(Errno::NODEV))
            })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// The kernel pins the memory, and writes only to the chunks that the fill ring names.
fn register(socket: BorrowedFd<'_>, start: *mut u8, len: usize) -> Result<(), Errno> {
    let umem = XdpUmemReg {
        addr: start.expose_provenance() as u64,
        len: len as u64,
        chunk_size: CHUNK as u32,
        headroom: 0,
        flags: XdpUmemRegFlags::empty(),
        tx_metadata_len: 0,
    };
    sockopt::set_xdp_umem_reg(socket, umem)
}

fn size_rings(socket: BorrowedFd<'_>, rx: u32, tx: u32) -> Result<(), Errno> {
    sockopt::set_xdp_umem_fill_ring_size(socket, rx)?;
    sockopt::set_xdp_rx_ring_size(socket, rx)?;
    sockopt::set_xdp_tx_ring_size(socket, tx)?;
    sockopt::set_xdp_umem_completion_ring_size(socket, tx)
}
