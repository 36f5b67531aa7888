//! The virtio driver against a vhost-user back end, such as DPDK's, Open vSwitch or VPP.
//!
//! The back end maps the whole arena, so it is trusted as a device with no IOMMU is. When it goes
//! away the link is down, until the port connects to another, or another connects to the port.

mod connection;
mod listener;
mod signals;
#[cfg(test)]
mod tests;
mod transport;

use std::io;
use std::path::Path;
use std::time::Duration;

use barewire_dma::Arena;
use barewire_drivers::virtio;
use barewire_hal_core::Clock;
use barewire_hal_linux::MonotonicClock;
use barewire_port::{Config, Port, SetupError};

use self::connection::{Connection, MEMORY_BASE, Memory, STARTING};
use self::listener::Listener;
use self::signals::Signals;
use self::transport::{Rendezvous, VhostUser};

/// How long opening waits for a client. DPDK tries to connect each second, and VPP every three.
const CONNECT_TIME: Duration = Duration::from_secs(4);

/// Why a vhost-user port could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No back end took the connection.
    #[error(
        "cannot connect: {0}; start the back end first, as the server of this socket, \
         or add listen=on if it is a client"
    )]
    Connect(io::Error),
    /// The port's socket could not be made.
    #[error("cannot listen: {0}; the socket's directory must exist, and be writable")]
    Listen(io::Error),
    /// Something listens where the port was to.
    #[error(
        "a process listens there already; stop it, or leave out listen=on if it is the back end"
    )]
    SocketInUse,
    /// Some other file is where the port was to listen.
    #[error("cannot listen: a file that is not a socket has that name; choose another path")]
    NotSocket,
    /// The arena is not memory that another process can map.
    #[error("the arena is in static memory, which a back end cannot map")]
    Unshareable,
    /// The system ran out of descriptors.
    #[error(transparent)]
    Linux(#[from] barewire_hal_linux::Error),
    /// The driver could not start.
    #[error(transparent)]
    Setup(#[from] SetupError),
}

/// Opens a port on the back end that listens at `path`.
pub fn open<'m>(arena: &'m Arena, path: &Path, config: &Config) -> Result<Port<'m>, Error> {
    let memory = Memory::of(arena.region()).ok_or(Error::Unshareable)?;
    let connection = Connection::open(path).map_err(Error::Connect)?;
    start(arena, memory, Rendezvous::client_of(path), Some(connection), config)
}

/// Opens a port that listens at `path`. If no back end connects soon, it opens with its link down.
pub fn listen<'m>(arena: &'m Arena, path: &Path, config: &Config) -> Result<Port<'m>, Error> {
    listen_within(CONNECT_TIME, arena, path, config)
}

fn listen_within<'m>(
    limit: Duration,
    arena: &'m Arena,
    path: &Path,
    config: &Config,
) -> Result<Port<'m>, Error> {
    let memory = Memory::of(arena.region()).ok_or(Error::Unshareable)?;
    let rendezvous = Rendezvous::Server(Listener::bind(path)?);
    let connection = <dyn Clock>::wait_for(&MonotonicClock, limit, || rendezvous.connection());
    start(arena, memory, rendezvous, connection, config)
}

fn start<'m>(
    arena: &'m Arena,
    memory: Memory,
    rendezvous: Rendezvous,
    connection: Option<Connection>,
    config: &Config,
) -> Result<Port<'m>, Error> {
    let signals = Signals::new(config.queues)?;
    // SAFETY: what comes from the lease goes into the driver, which stops the back end if it fails.
    // One that has rings and does not answer keeps the lease.
    unsafe {
        Port::open_with(arena, &MonotonicClock, config, std::process::id, |lease| {
            lease.set_base(MEMORY_BASE);
            let signals = lease.place(signals).map_err(SetupError::from)?;
            let transport = VhostUser::new(rendezvous, connection, memory, signals, config);
            let driver = virtio::open(transport, lease, config);
            if matches!(driver, Err(SetupError::Timeout(STARTING))) {
                lease.abandon();
            }
            Ok(driver?)
        })
    }
}
