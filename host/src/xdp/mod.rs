//! AF_XDP: a kernel interface's queues, with the arena's buffers as the sockets' UMEM.
//!
//! A small `program` on the interface picks the port's frames and steers each to the `socket` of
//! the queue that it arrived on. The kernel is treated as any other device: buffers go to it and
//! come back through `loans`, which believes no address that it did not lend.

mod assembler;
mod bpf;
mod device;
mod error;
mod interface;
mod loans;
mod membership;
mod program;
mod ring;
mod rx;
mod socket;
mod steering;
mod tx;

use std::net::Ipv4Addr;
use std::time::Duration;

use barewire_dma::{Arena, Lease, Pool};
use barewire_drivers::{Capability, Config, Driver, Port, PortInfo, QueuePair, SetupError};
use barewire_firmware_if::ethernet::{STANDARD_MTU, longest_frame};
use barewire_hal_core::Clock;
use barewire_hal_linux::MonotonicClock;
use rustix::io::Errno;

use self::device::Xdp;
pub use self::error::Error;
use self::interface::Interface;
use self::loans::Loans;
use self::membership::Memberships;
use self::program::Claim;
use self::rx::Rx;
use self::socket::{CHUNK, KERNEL_HEADROOM, Socket, Umem};
use self::steering::Steering;
use self::tx::Tx;

/// How long the kernel may take to free what a closed socket or a dead process held.
const RELEASE_TIME: Duration = Duration::from_secs(3);

/// Opens a port on the interface `name`. With `ip`, it takes only the traffic for that address.
pub fn open<'m>(
    arena: &'m Arena,
    name: &str,
    ip: Option<Ipv4Addr>,
    config: &Config,
) -> Result<Port<'m>, Error> {
    let interface = Interface::find(name)?;
    let plan = Plan::new(&interface, arena.pool(), config)?;
    let claim = Claim { mac: interface.mac(), ip, vlan: config.vlan };
    // SAFETY: what comes from the lease goes into the driver. No buffer is lent before it is returned.
    unsafe {
        Port::open_with(arena, &MonotonicClock, config, std::process::id, |lease| {
            start(lease, interface, &plan, claim)
        })
    }
}

/// The settings of a port, once they are known to suit the interface and the arena.
struct Plan {
    mtu: u16,
    queues: u16,
    ring: u16,
    /// A frame may be longer than a chunk, and then moves in pieces.
    pieces: bool,
    /// The sender may be a kernel that left its checksums to a NIC that is not there.
    open_checksums: bool,
}

impl Plan {
    fn new(interface: &Interface, pool: &Pool, config: &Config) -> Result<Self, Error> {
        let name = || interface.name().to_owned();
        if config.checksum == Some(true) {
            return Err(SetupError::Lacks(Capability::TxChecksum).into());
        }
        let most = interface.mtu();
        let mtu = config.mtu.unwrap_or(STANDARD_MTU.min(most));
        if mtu > most {
            return Err(Error::Mtu { name: name(), asked: mtu, most });
        }
        let needed = (KERNEL_HEADROOM + longest_frame(mtu)).next_multiple_of(CHUNK);
        if !pool.stride().is_multiple_of(CHUNK) || pool.stride() < needed {
            return Err(Error::Arena { stride: pool.stride(), needed });
        }

        let asked = config.queues;
        let channels = interface.channels();
        if u32::from(asked) > channels.count {
            return Err(Error::TooFewQueues { name: name(), asked, channels });
        }
        let reached = interface.queues_reached().unwrap_or(channels.count);
        if reached > asked.into() {
            return Err(Error::TooManyQueues { name: name(), asked, reached, channels });
        }
        let driver = interface.driver();
        match (config.vlan, driver.as_str()) {
            // A veth claims to strip tags, and does not.
            (None, _) | (_, "veth") => {}
            (_, "bridge" | "macvlan" | "ipvlan") => return Err(Error::Stacked { name: name() }),
            _ if interface.strips_vlan_tags() => return Err(Error::StripsTags { name: name() }),
            _ => {}
        }
        Ok(Self {
            mtu,
            queues: config.queues_within(asked)?,
            ring: config.ring_within(u16::MAX)?,
            pieces: needed > CHUNK,
            open_checksums: driver == "veth" && config.checksum.is_none(),
        })
    }
}

fn start<'m>(
    lease: &Lease<'m>,
    interface: Interface,
    plan: &Plan,
    claim: Claim,
) -> Result<Driver<'m>, Error> {
    // First, so that a missing privilege is found before the interface is disturbed.
    let mut sockets = (0..plan.queues).map(|_| Socket::new()).collect::<Result<Vec<_>, _>>()?;
    let memberships = Memberships::new(interface.index())?;
    let steering = Steering::attach(&interface, claim, plan.queues)?;
    let (first, others) = sockets.split_first_mut().ok_or(SetupError::Refused("zero queues"))?;
    let umem = Umem { pool: lease.pool(), region: lease.region(), copy: !steering.is_native() };
    let mut rings = vec![first.bind(&interface, plan, &umem)?];
    for (queue, socket) in (1..).zip(others) {
        rings.push(socket.bind_beside(first, &interface, plan, queue)?);
    }

    let zero_copy = first.is_zero_copy();
    let (mut queues, mut bells) = (Vec::new(), Vec::new());
    for ((queue, socket), rings) in (0..).zip(&sockets).zip(rings) {
        steering.steer(queue, socket)?;
        let bell = &*lease.place(socket.bell(zero_copy)).map_err(SetupError::from)?;
        let loans = || Loans::new(lease, plan.ring).map_err(SetupError::from);
        let rx = Rx::new(rings.fill, rings.rx, loans()?, bell, plan);
        let tx = Tx::new(rings.tx, rings.completion, loans()?, bell);
        queues.push(QueuePair::place(lease, rx, tx)?);
        bells.push(bell);
    }

    let capabilities = [
        (Capability::ZeroCopy, zero_copy),
        (Capability::MultiQueue, interface.channels().most > 1),
        (Capability::VlanFilter, true),
        (Capability::JumboFrames, interface.mtu() > STANDARD_MTU),
        (Capability::Promiscuous, true),
        (Capability::MulticastFilter, true),
        (Capability::HardwareCounters, true),
        (Capability::LinkState, true),
        (Capability::Interrupts, true),
    ];
    let driver = if steering.is_native() { "xdp" } else { "xdp-generic" };
    let info = PortInfo::new(driver, claim.mac, plan.mtu, plan.queues, plan.ring, &capabilities);
    let device = Xdp { info, interface, steering, memberships, sockets, bells };
    let device = lease.place(device).map_err(SetupError::from)?;
    Ok(Driver { device, queues: queues.into_iter().collect() })
}

/// Repeats `step` while it fails with one of `held`, for the kernel frees things late.
fn once_released<T>(
    held: &[Errno],
    mut step: impl FnMut() -> Result<T, Errno>,
) -> Result<T, Errno> {
    let mut last = Errno::BUSY;
    let settled = <dyn Clock>::wait_for(&MonotonicClock, RELEASE_TIME, || match step() {
        Err(errno) if held.contains(&errno) => {
            last = errno;
            None
        }
        outcome => Some(outcome),
    });
    settled.unwrap_or(Err(last))
}

/// The outcome of a raw system call.
fn checked(status: impl Into<i64>) -> Result<i64, Errno> {
    match status.into() {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}
