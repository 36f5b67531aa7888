//! The virtio driver against a vhost-user back end, such as DPDK's, Open vSwitch or VPP.
//!
//! The back end maps the whole arena, so it is trusted as a device with no IOMMU is. When it goes
//! away the link is down, and the port connects again as soon as one listens.

mod connection;
mod signals;
#[cfg(test)]
mod tests;
mod transport;

use std::io;
use std::path::Path;

use barewire_dma::Arena;
use barewire_drivers::{Config, Port, SetupError, virtio};
use barewire_hal_linux::MonotonicClock;

use self::connection::{Connection, MEMORY_BASE, STARTING};
use self::signals::Signals;
use self::transport::VhostUser;

/// Why a vhost-user port could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No back end took the connection.
    #[error("cannot connect: {0}; start the back end first, as the server of this socket")]
    Connect(io::Error),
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
    let memory = connection::Memory::of(arena.region()).ok_or(Error::Unshareable)?;
    let connection = Connection::open(path).map_err(Error::Connect)?;
    let signals = Signals::new(config.queues)?;
    // SAFETY: what comes from the lease goes into the driver, which stops the back end if it fails.
    // One that has rings and does not answer keeps the lease.
    unsafe {
        Port::open_with(arena, &MonotonicClock, config, std::process::id, |lease| {
            lease.set_base(MEMORY_BASE);
            let signals = lease.place(signals).map_err(SetupError::from)?;
            let driver =
                virtio::open(VhostUser::new(path, connection, memory, signals), lease, config);
            if matches!(driver, Err(SetupError::Timeout(STARTING))) {
                lease.abandon();
            }
            Ok(driver?)
        })
    }
}
