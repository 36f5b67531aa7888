//! Mapped windows: regions that a peer on this host can use with no help from their owner.

use std::time::Duration;

use barewire_host::shm::{Import, Window};
use barewire_transport::link;
use barewire_transport::shm::Rights;

use super::{Access, Failure, Path, Peer, Region, Worker};
use crate::{Error, ErrorKind};

/// Mapped windows.
impl Worker<'_> {
    /// Makes a region of `len` zeros, which a peer on shared memory may [`map`](Self::map). To other
    /// peers it is like any region. Reach its bytes with [`load`](Self::load) and [`store`](Self::store).
    ///
    /// A peer that has mapped it changes it at any time, and no counter here counts that. Deregistering
    /// cannot take the mapping away: it only detaches the memory from this process.
    pub fn allocate_window(&mut self, len: usize, access: Access) -> Result<Region, Error> {
        let read = matches!(access, Access::Read | Access::ReadWrite);
        let write = matches!(access, Access::Write | Access::ReadWrite);
        if !(read || write) {
            return Err(Error::new(ErrorKind::Invalid, "a window is for peers to read or write"));
        }
        self.connector()?;
        let (window, file) = Window::create(len, Rights { read, write }).ok_or_else(|| {
            let why =
                format_args!("there is no memory, or no descriptor, for a window of {len} bytes");
            Error::new(ErrorKind::Exhausted, why)
        })?;
        // SAFETY: the window is ours to write, and is withdrawn only once its region has ended.
        let mut registration = self.register(unsafe { window.bytes() }, access);
        registration.request.is_shared = true;
        let region = registration.post()?;
        let key = self.key(region)?;
        self.connector()?.export(key, window, file);
        Ok(region)
    }

    /// Maps the region of `peer` that has `key`, waiting up to `timeout` for the peer to poll and agree.
    /// The region must have been [allocated](Self::allocate_window), and the peer be on shared memory.
    ///
    /// From then on a write, a read or an atomic there is carried out, and completes, as it is posted.
    /// It goes to the peer as before if it has [data](super::Transmit::data), if it is an atomic on
    /// elements that are not aligned or have 128 bits, or if something before it is not complete.
    pub fn map(&mut self, peer: Peer, key: u64, timeout: Duration) -> Result<(), Error> {
        self.connector()?;
        self.inner.reach(peer)?;
        let (line, mut has_asked) = (link::PeerId(peer.index()), false);
        let mut outcome = Err(Failure::Silent.into());
        let mut step = |worker: &mut Self| -> Result<bool, Error> {
            match worker.peer_statistics(peer)?.path {
                None if worker.inner.is_calling(peer) => return Ok(false),
                None => return Err(Failure::NoEndpoint.into()),
                Some(Path::SharedMemory) => {}
                Some(_) => {
                    let why = "the peer is reached by the network, so its memory cannot be mapped";
                    return Err(Error::new(ErrorKind::Unsupported, why));
                }
            }
            let connector = worker.connector()?;
            has_asked = has_asked || connector.ask(line, key);
            match connector.import(line, key).filter(|_| has_asked) {
                Some(Import::Mapped(_)) => Ok(true),
                Some(Import::Denied) => Err(Failure::Access.into()),
                Some(Import::Failed) => Err(Failure::NoSharedMemory.into()),
                None if has_asked => Err(Failure::Reset.into()),
                Some(Import::Asked) | None => Ok(false),
            }
        };
        self.wait_until(timeout, |worker| match step(worker) {
            Ok(false) => false,
            ended => {
                outcome = ended.map(drop);
                true
            }
        })?;
        outcome.inspect_err(|_| self.unmap(peer, key))
    }

    /// Undoes a [`map`](Self::map), as losing or removing the peer does.
    pub fn unmap(&mut self, peer: Peer, key: u64) {
        if self.peer_address(peer).is_some()
            && let Ok(connector) = self.connector()
        {
            connector.unmap(link::PeerId(peer.index()), key);
        }
    }

    pub(super) fn connector(&mut self) -> Result<&mut barewire_host::shm::UnixConnector, Error> {
        let why = "windows need shared memory; turn it on in the WorkerPlan";
        self.inner.connector_mut().ok_or_else(|| Error::new(ErrorKind::Unsupported, why))
    }
}
